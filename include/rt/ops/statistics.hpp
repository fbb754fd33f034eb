#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include <rt/ops/reduction.hpp>

/// Reductions that are made of others.
namespace rt {
namespace detail {

/// Applies a composite that takes [axes] and keeps them.
template <class... Numbers>
Tensor reduce_by(const Composite& op, const Tensor& x, const Over& over, Reduced reduced,
                 const Numbers&... numbers) {
  const Axes axes = over.of(op.name, x.shape());
  const Tensor result =
      apply_op({.op = Op::composite, .composite = &op, .ints = axes}, x, numbers...);
  return reduced == keepdims ? result : squeeze(result, axes);
}

inline void count_truths(const Operation& op, Inputs x, std::span<Tensor> result) {
  result[0] = sum(astype(*x[0], bool_), op.ints, keepdims);
}

/// `Op::min` for `all`, and `Op::max` for `any`.
template <Op Extreme>
void extreme_truth(const Operation& op, Inputs x, std::span<Tensor> result) {
  const Tensor truths = astype(*x[0], bool_);
  result[0] = truths.size() > 0 ? extreme(Extreme, truths, op.ints, keepdims)
                                : sum(truths, op.ints, keepdims) == (Extreme == Op::min ? 0 : 1);
}

/// (x, divisor) The mean is taken off first, so that a large one costs no digits. It is measured
/// from one of the elements, and so is exact if all are equal.
template <bool TakesRoot>
void compute_spread(const Operation& op, Inputs inputs, std::span<Tensor> result) {
  const Tensor& divisor = *inputs[1];
  const Tensor x = astype(*inputs[0], divisor.dtype());
  Tensor first = stop_gradient(x);
  for (const std::int64_t axis : op.ints) first = slice(first, axis, 0, x.size(axis) > 0 ? 1 : 0);
  const Tensor center = first + mean(x - first, op.ints, keepdims);
  Tensor spread = sum(square(x - center), op.ints, keepdims) / divisor;
  if (TakesRoot) {  // Equal elements get gradients of 0, and not NaN.
    const Tensor is_zero = spread == 0;
    spread = where(is_zero, 0, sqrt(where(is_zero, 1, spread)));
  }
  result[0] = astype(spread, is_floating(inputs[0]->dtype()) ? inputs[0]->dtype() : float32);
}

inline Tensor spread_by(const Composite& op, const Tensor& x, const Over& over, Reduced reduced,
                        double correction) {
  const auto count = static_cast<double>(reduced_count(x.shape(), over.of(op.name, x.shape())));
  const bool is_defined = count > 0 && count > correction;
  const double divisor = is_defined ? count - correction : std::numeric_limits<double>::quiet_NaN();
  const DType dtype = is_floating(x.dtype()) ? widened(x.dtype()) : float64;
  return reduce_by(op, x, over, reduced, x.state().runtime->literal(dtype, divisor));
}

}  // namespace detail

/// Whether no element is zero. NaN is not zero.
inline Tensor all(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  static constexpr Composite op{"all", detail::extreme_truth<Op::min>};
  return detail::reduce_by(op, x, axes, reduced);
}

/// Whether some element is not zero.
inline Tensor any(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  static constexpr Composite op{"any", detail::extreme_truth<Op::max>};
  return detail::reduce_by(op, x, axes, reduced);
}

/// The int64 number of elements that are not zero.
inline Tensor count_nonzero(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  static constexpr Composite op{"count_nonzero", detail::count_truths};
  return detail::reduce_by(op, x, axes, reduced);
}

/// The sum of squared distances from the mean, over their number less `correction`; NaN unless that
/// is positive. Integers and bools give float32.
inline Tensor var(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims,
                  double correction = 0) {
  static constexpr Composite op{"var", detail::compute_spread<false>};
  return detail::spread_by(op, x, axes, reduced, correction);
}

/// The square root of `var`: the array API's `std`.
inline Tensor stddev(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims,
                     double correction = 0) {
  static constexpr Composite op{"stddev", detail::compute_spread<true>};
  return detail::spread_by(op, x, axes, reduced, correction);
}

}  // namespace rt
