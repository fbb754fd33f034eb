#pragma once

#include <cstddef>
#include <optional>

#include "cublaslt.hpp"
#include "generated_kernel.hpp"
#include "script.hpp"

namespace rt::gpu {

/// Adds any `Matmul` to a script. One that is not small goes to cuBLASLt, after a dense copy of
/// each operand that it cannot address.
class Multiplier {
 public:
  explicit Multiplier(Queue& queue) : cublas_(queue) {}

  // The script may then run on any buffers whose matrices are aligned as they are in these.

  void add(Script& script, const Matmul& product, const Matrices& matrices,
           std::byte* const* buffers);
  /// With a dense bias for each column. Returns false, having added nothing, if cuBLASLt cannot
  /// take the product as it is.
  bool add_with_bias(Script& script, const Matmul& product, const Matrices& matrices, Address bias,
                     std::byte* const* buffers);

 private:
  struct Kernels {
    explicit Kernels(DType dtype);

    GeneratedKernel copy;
    GeneratedKernel sum_of_products;
  };

  Kernels& kernels(DType dtype) { return dtype == float64 ? for_float64_ : for_float32_; }
  bool add_to_library(Script& script, const Gemm& gemm, const Matrices& matrices,
                      std::optional<Address> bias, std::byte* const* buffers);

  CublasLt cublas_;
  Kernels for_float32_{float32};
  Kernels for_float64_{float64};
};

}  // namespace rt::gpu
