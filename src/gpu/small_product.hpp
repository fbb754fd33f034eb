#pragma once

#include <optional>

#include "loops.hpp"

/// Matrix products as generated kernels. They suit one whose time goes to its launch and to waiting
/// for memory, and not to arithmetic.
namespace rt::gpu {

bool is_small(const Product& product);

/// The kernel of any product: `rows` for a small one, and else `reduce`.
Kernel sum_of_products_kernel(DType operand_dtype, Kernel::Kind kind);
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
