#pragma once

#include <cstdint>

#include <rt/ops/operand.hpp>

namespace rt {

/// `maximum(x, 0)`, with gradient 0 at 0.
inline Tensor relu(const Tensor& x) {
  return apply_op(detail::builtin(detail::Builtin::relu, x), x);
}

/// `1 / (1 + exp(-x))`
inline Tensor sigmoid(const Tensor& x) {
  detail::require_floating("sigmoid", x.dtype());
  return apply_op(detail::builtin(detail::Builtin::sigmoid, x), x);
}

/// `exp(x) / sum(exp(x))` along one axis, without overflow.
inline Tensor softmax(const Tensor& x, std::int64_t axis = -1) {
  detail::require_floating("softmax", x.dtype());
  return detail::along_axis(detail::Builtin::softmax, x, axis);
}

/// `log(softmax(x))`, without underflow.
inline Tensor log_softmax(const Tensor& x, std::int64_t axis = -1) {
  detail::require_floating("log_softmax", x.dtype());
  return detail::along_axis(detail::Builtin::log_softmax, x, axis);
}

}  // namespace rt
