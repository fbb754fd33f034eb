#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "cublaslt.hpp"
#include "cudnn.hpp"
#include "generated_kernel.hpp"
#include "script.hpp"

namespace rt::gpu {

/// Adds any product to a script. One that is not small goes to cuBLASLt, after a dense copy of
/// each operand that it cannot address. One over windows goes to cuDNN.
class Multiplier {
 public:
  Multiplier(Queue& queue, bool allows_tf32);

  // The script may then run on any buffers whose matrices are aligned as they are in these.

  void add(Script& script, const Product& product, const Matrices& matrices,
           std::byte* const* buffers);
  /// With a dense bias for each column. Returns false, having added nothing, if cuBLASLt cannot
  /// take the product as it is.
  bool add_with_bias(Script& script, const Product& product, const Matrices& matrices, Address bias,
                     std::byte* const* buffers);

 private:
  struct Kernels {
    explicit Kernels(DType operand_dtype);

    GeneratedKernel copy;
    GeneratedKernel small;
    GeneratedKernel sum_of_products;
  };

  void add_plain(Script& script, const Product& product, const Matrices& matrices,
                 std::byte* const* buffers);
  /// Returns false, having added nothing, if cuDNN cannot take it.
  bool add_convolution(Script& script, const Product& product, const Matrices& matrices,
                       std::byte* const* buffers);
  /// Copies the windows into rows, a bounded piece at a time.
  void add_in_pieces(Script& script, const Product& product, const Matrices& matrices,
                     std::byte* const* buffers);
  bool add_to_library(Script& script, const Gemm& gemm, const Matrices& matrices,
                      std::optional<Address> bias, std::byte* const* buffers);

  CublasLt cublas_;
  Cudnn cudnn_;
  std::map<DType, Kernels> kernels_;  ///< By the dtype of the operands.
};

}  // namespace rt::gpu
