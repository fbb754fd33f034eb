#pragma once

#include <cstddef>

#include <rt/compile/launch.hpp>

#include "cublaslt.hpp"
#include "generated_kernel.hpp"
#include "queue.hpp"

namespace rt::gpu {

/// Runs any `Matmul`: through cuBLASLt, after a dense copy of each operand that it cannot address.
class Multiplier {
 public:
  explicit Multiplier(Queue& queue);

  void multiply(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c);

 private:
  struct Kernels {
    Kernels(Queue& queue, DType dtype);

    GeneratedKernel copy;
    GeneratedKernel sum_of_products;
  };

  Kernels& kernels(DType dtype) { return dtype == float64 ? for_float64_ : for_float32_; }

  Queue& queue_;
  CublasLt cublas_;
  Kernels for_float32_;
  Kernels for_float64_;
};

/// The `reduce` kernel that computes a product for which cuBLASLt has no algorithm.
Kernel sum_of_products_kernel(DType dtype);

}  // namespace rt::gpu
