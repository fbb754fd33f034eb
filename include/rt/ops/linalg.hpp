#pragma once

#include <rt/ops/manipulation.hpp>

namespace rt {
namespace detail {

inline Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(a.dtype(), b.dtype());
  if (dtype == bool_) fail(Code::invalid_argument, "matmul: needs a numeric dtype, and got bool");
  const DType wide = widened(dtype);
  const Operation product = is_floating(dtype) && a.shape().back() > 0
                                ? Operation{.op = Op::matmul}
                                : builtin(Builtin::matmul, a);
  const Tensor left = astype(a, wide);
  return astype(apply_op(product, left, astype(b, wide)), dtype);
}

}  // namespace detail

/// The product of the matrices in the last two axes; the other axes broadcast. A vector acts as a
/// row on the left and as a column on the right. 16-bit floats accumulate in float32.
inline Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail(Code::invalid_argument, "matmul: ", a.shape(), " by ", b.shape(),
         ": an operand has no axes; use * to scale");
  }
  if (a.shape().back() != b.size(b.rank() == 1 ? 0 : -2)) {
    fail(Code::invalid_argument, "matmul: ", a.shape(), " by ", b.shape(),
         ": the inner sizes differ; transpose one operand?");
  }
  if (a.rank() > 1 && b.rank() > 1) return detail::matrix_product(a, b);
  const Tensor left = a.rank() == 1 ? expand_dims(a, 0) : a;
  const Tensor product = detail::matrix_product(left, b.rank() == 1 ? expand_dims(b, 1) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return squeeze(product, added);
}

}  // namespace rt
