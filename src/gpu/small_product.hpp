#pragma once

#include <optional>

#include "loops.hpp"

/// Matrix products as generated kernels. They keep no tile in registers, so they suit only a
/// product whose time is mostly that of its launch.
namespace rt::gpu {

bool is_small(const Matmul& product);

/// The `reduce` kernel of any product.
Kernel sum_of_products_kernel(DType operand_dtype);
/// Its loops. The batch leaves room for three more axes.
Loops sum_of_products_loops(const Matmul& product, const Matrices& matrices);

/// A kernel with the loops that it runs in.
struct Nest {
  Kernel kernel;
  Loops loops;
};

/// A step that is no program as one generated kernel, unless it is a product that is too large for
/// that, or a batch of them with an epilogue.
std::optional<Nest> as_one_kernel(const detail::Step& step);

}  // namespace rt::gpu
