#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/ops/elementwise.hpp>
#include <rt/ops/reduction.hpp>

namespace rt {
namespace detail {

/// `x` in the dtype of its arithmetic, less its maximum, so that `exp` cannot overflow.
inline Tensor shifted_by_max(const Tensor& x, const Axes& axis) {
  const Tensor wide = astype(x, widened(x.dtype()));
  return x.size() == 0 ? wide : wide - max(wide, axis, keepdims);
}

[[gnu::visibility("hidden")]] inline constexpr Composite relu_op{
    "relu",
    [](const Operation& /*op*/, Inputs x, std::span<Tensor> y) { y[0] = maximum(*x[0], 0); },
    [](const Backward& op, std::size_t /*input*/) {
      return where(op.outputs[0] <= 0, 0, op.output_gradients[0]);
    }};

[[gnu::visibility("hidden")]] inline constexpr Composite sigmoid_op{
    "sigmoid",
    [](const Operation& /*op*/, Inputs inputs, std::span<Tensor> y) {
      // exp(-|x|) cannot overflow, so tiny results keep their digits.
      const Tensor x = astype(*inputs[0], widened(inputs[0]->dtype()));
      const Tensor decay = exp(-abs(x));
      const Tensor numerator = where(x < 0, decay, 1);
      y[0] = astype(numerator / (decay + 1), inputs[0]->dtype());
    },
    [](const Backward& op, std::size_t /*input*/) {
      const Tensor& y = op.outputs[0];
      return op.output_gradients[0] * (y * (1 - y));
    }};

[[gnu::visibility("hidden")]] inline constexpr Composite softmax_op{
    "softmax",
    [](const Operation& op, Inputs x, std::span<Tensor> y) {
      const Tensor weights = exp(shifted_by_max(*x[0], op.ints));
      y[0] = astype(weights * (1 / sum(weights, op.ints, keepdims)), x[0]->dtype());
    },
    [](const Backward& op, std::size_t /*input*/) {
      const Tensor& y = op.outputs[0];
      const Tensor& gradient = op.output_gradients[0];
      return y * (gradient - sum(gradient * y, op.operation.ints, keepdims));
    }};

[[gnu::visibility("hidden")]] inline constexpr Composite log_softmax_op{
    "log_softmax",
    [](const Operation& op, Inputs x, std::span<Tensor> y) {
      const Tensor shifted = shifted_by_max(*x[0], op.ints);
      y[0] = astype(shifted - log(sum(exp(shifted), op.ints, keepdims)), x[0]->dtype());
    },
    [](const Backward& op, std::size_t /*input*/) {
      const Tensor& gradient = op.output_gradients[0];
      const Tensor total = sum(gradient, op.operation.ints, keepdims);
      return gradient - exp(op.outputs[0]) * total;
    }};

}  // namespace detail

/// `maximum(x, 0)`, with gradient 0 at 0.
inline Tensor relu(const Tensor& x) {
  return apply_op({.op = Op::composite, .composite = &detail::relu_op}, x);
}

/// `1 / (1 + exp(-x))`
inline Tensor sigmoid(const Tensor& x) {
  detail::require_floating("sigmoid", x.dtype());
  return apply_op({.op = Op::composite, .composite = &detail::sigmoid_op}, x);
}

/// `exp(x) / sum(exp(x))` along one axis, without overflow.
inline Tensor softmax(const Tensor& x, std::int64_t axis = -1) {
  detail::require_floating("softmax", x.dtype());
  return detail::along_axis(detail::softmax_op, x, axis);
}

/// `log(softmax(x))`, without underflow.
inline Tensor log_softmax(const Tensor& x, std::int64_t axis = -1) {
  detail::require_floating("log_softmax", x.dtype());
  return detail::along_axis(detail::log_softmax_op, x, axis);
}

}  // namespace rt
