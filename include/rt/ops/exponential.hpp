#pragma once

#include <numbers>
#include <span>

#include <rt/ops/activation.hpp>
#include <rt/ops/approximation.hpp>
#include <rt/ops/formula.hpp>
#include <rt/ops/reduction.hpp>

/// Exponentials and logarithms, of floats.
namespace rt {
namespace detail::math {

inline Tensor expm1_value(const Tensor& x) {
  return where(x == 0, x, SplitExp(clip(x, -exp_limit(x), exp_limit(x))).less_one());
}

inline Tensor log1p_value(const Tensor& x) {
  const Tensor rounded = x + 1;
  const Tensor lost = x - (rounded - 1);
  const Tensor result = logarithm(rounded, ln_2, 1);
  return where(rounded == 1, x, where(is_finite(result), result + lost / rounded, result));
}
inline Tensor log1p_slope(const Tensor& x) { return 1 / (x + 1); }

inline Tensor log2_value(const Tensor& x) { return logarithm(x, {1, 0}, std::numbers::log2e); }
inline Tensor log2_slope(const Tensor& x) { return std::numbers::log2e / x; }

inline Tensor log10_value(const Tensor& x) {
  return logarithm(x, {19728.0 / 65536, 4.605038981195214e-06}, std::numbers::log10e);
}
inline Tensor log10_slope(const Tensor& x) { return std::numbers::log10e / x; }

inline Tensor logaddexp_value(const Tensor& a, const Tensor& b) {
  const Tensor high = maximum(a, b);
  const Tensor low = minimum(a, b);
  const Tensor gap = low - high;
  // False too for the NaN between equal infinities.
  const Tensor is_near = gap > -exp_limit(gap);
  const Tensor ratio = SplitExp(gap, (low - gap) - high).value();
  return high + where(is_near, log1p_value(ratio), 0);
}

/// Equal infinities share the gradient.
inline Tensor logaddexp_by_first(const Tensor& a, const Tensor& b) {
  return sigmoid(where(is_infinite(a) & (a == b), 0, a - b));
}
inline Tensor logaddexp_by_second(const Tensor& left, const Tensor& right) {
  return logaddexp_by_first(right, left);
}

/// [axes] Each stays, with size 1.
inline void compute_logsumexp(const Operation& op, Inputs inputs, std::span<Tensor> y) {
  const Tensor x = widen(*inputs[0]);
  Tensor shift = constant(x, 0);
  if (x.size() != 0) {
    const Tensor largest = max(stop_gradient(x), op.ints, keepdims);
    shift = where(is_finite(largest), largest, 0);
  }
  y[0] = astype(log(sum(exp(x - shift), op.ints, keepdims)) + shift, inputs[0]->dtype());
}

inline constexpr Formula expm1_op = formula<expm1_value, exp>("expm1");
inline constexpr Formula log1p_op = formula<log1p_value, log1p_slope>("log1p");
inline constexpr Formula log2_op = formula<log2_value, log2_slope>("log2");
inline constexpr Formula log10_op = formula<log10_value, log10_slope>("log10");
inline constexpr Formula logaddexp_op =
    formula<logaddexp_value, logaddexp_by_first, logaddexp_by_second>("logaddexp");
inline constexpr Composite logsumexp_op{"logsumexp", compute_logsumexp};

}  // namespace detail::math

/// `exp(x) - 1`, accurate near 0.
inline Tensor expm1(const Tensor& x) { return detail::math::expm1_op(x); }
/// `log(1 + x)`, accurate near 0.
inline Tensor log1p(const Tensor& x) { return detail::math::log1p_op(x); }
/// Exact for powers of 2.
inline Tensor log2(const Tensor& x) { return detail::math::log2_op(x); }
/// Exact for the powers of 10 that the dtype holds.
inline Tensor log10(const Tensor& x) { return detail::math::log10_op(x); }

/// `log(exp(a) + exp(b))`, without overflow.
inline Tensor logaddexp(const Operand& a, const Operand& b) {
  return detail::math::logaddexp_op.of_pair(a, b);
}

/// `log(sum(exp(x)))`, without overflow. An empty axis gives minus infinity.
inline Tensor logsumexp(const Tensor& x, const Over& over = {}, Reduced reduced = dropdims) {
  detail::require_floating("logsumexp", x.dtype());
  const Axes axes = over.of("logsumexp", x.shape());
  const Tensor result =
      apply_op({.op = Op::composite, .composite = &detail::math::logsumexp_op, .ints = axes}, x);
  return reduced == keepdims ? result : squeeze(result, axes);
}

}  // namespace rt
