#pragma once

#include <rt/ops/operand.hpp>

/// Ops on each element. Operands broadcast and promote as in the array API standard.
namespace rt {

inline Tensor negative(const Tensor& x) { return detail::unary(Op::negative, x); }
inline Tensor abs(const Tensor& x) { return detail::unary(Op::abs, x); }
inline Tensor sqrt(const Tensor& x) { return detail::unary(Op::sqrt, x); }
inline Tensor exp(const Tensor& x) { return detail::unary(Op::exp, x); }
inline Tensor log(const Tensor& x) { return detail::unary(Op::log, x); }
inline Tensor tanh(const Tensor& x) { return detail::unary(Op::tanh, x); }
inline Tensor sin(const Tensor& x) { return detail::unary(Op::sin, x); }
inline Tensor cos(const Tensor& x) { return detail::unary(Op::cos, x); }

namespace detail {

inline Tensor rounded(Op op, const Tensor& x) { return is_integer(x.dtype()) ? x : unary(op, x); }

inline Tensor floating_binary(Op op, const Operand& a, const Operand& b) {
  const DType dtype = common_dtype(a, b);
  return binary_as(is_integer(dtype) ? float32 : dtype, op, a, b);
}

}  // namespace detail

inline Tensor floor(const Tensor& x) { return detail::rounded(Op::floor, x); }
inline Tensor ceil(const Tensor& x) { return detail::rounded(Op::ceil, x); }
inline Tensor trunc(const Tensor& x) { return detail::rounded(Op::trunc, x); }
/// Ties go to even.
inline Tensor round(const Tensor& x) { return detail::rounded(Op::round, x); }

inline Tensor add(const Operand& a, const Operand& b) { return detail::binary(Op::add, a, b); }
inline Tensor subtract(const Operand& a, const Operand& b) {
  return detail::binary(Op::subtract, a, b);
}
inline Tensor multiply(const Operand& a, const Operand& b) {
  return detail::binary(Op::multiply, a, b);
}
/// True division: integers give float32.
inline Tensor divide(const Operand& a, const Operand& b) {
  return detail::floating_binary(Op::divide, a, b);
}
/// `floor(a / b)`. For integers it is exact, and a divisor of 0 gives 0.
inline Tensor floor_divide(const Operand& a, const Operand& b) {
  return floor(detail::binary(Op::divide, a, b));
}
/// Integers wrap. Their negative powers are 0, unless the base is 1 or -1.
inline Tensor pow(const Operand& base, const Operand& exponent) {
  return detail::binary(Op::pow, base, exponent);
}
/// NaN if either is.
inline Tensor maximum(const Operand& a, const Operand& b) {
  return detail::binary(Op::maximum, a, b);
}
/// NaN if either is.
inline Tensor minimum(const Operand& a, const Operand& b) {
  return detail::binary(Op::minimum, a, b);
}

inline Tensor square(const Tensor& x) { return multiply(x, x); }
inline Tensor rsqrt(const Tensor& x) { return divide(1, sqrt(x)); }
/// The result has the dtype of `x`, unless a bound is of a higher kind.
inline Tensor clip(const Tensor& x, const Operand& low, const Operand& high) {
  const Tensor y = minimum(maximum(x, low), high);
  const bool keeps_kind =
      is_floating(x.dtype()) || (is_integer(x.dtype()) && is_integer(y.dtype()));
  return keeps_kind ? astype(y, x.dtype()) : y;
}

inline Tensor equal(const Operand& a, const Operand& b) { return detail::binary(Op::equal, a, b); }
inline Tensor not_equal(const Operand& a, const Operand& b) {
  return detail::binary(Op::not_equal, a, b);
}
inline Tensor less(const Operand& a, const Operand& b) { return detail::binary(Op::less, a, b); }
inline Tensor less_equal(const Operand& a, const Operand& b) {
  return detail::binary(Op::less_equal, a, b);
}
inline Tensor greater(const Operand& left, const Operand& right) { return less(right, left); }
inline Tensor greater_equal(const Operand& left, const Operand& right) {
  return less_equal(right, left);
}
inline Tensor isnan(const Tensor& x) { return not_equal(x, x); }

/// The bitwise ops take integers or bools.
inline Tensor bitwise_and(const Operand& a, const Operand& b) {
  return detail::binary(Op::bitwise_and, a, b);
}
inline Tensor bitwise_or(const Operand& a, const Operand& b) {
  return detail::binary(Op::bitwise_or, a, b);
}
inline Tensor bitwise_xor(const Operand& a, const Operand& b) {
  return detail::binary(Op::bitwise_xor, a, b);
}
/// A count that is negative, or the dtype's width or more, shifts every bit out.
inline Tensor bitwise_left_shift(const Operand& x, const Operand& count) {
  return detail::binary(Op::shift_left, x, count);
}
/// Signed integers keep their sign. Counts are as for `bitwise_left_shift`.
inline Tensor bitwise_right_shift(const Operand& x, const Operand& count) {
  return detail::binary(Op::shift_right, x, count);
}
inline Tensor logical_not(const Tensor& x) { return equal(x, false); }

/// The same bytes, read as another numeric dtype of the same size.
inline Tensor bitcast(const Tensor& x, DType dtype) {
  return apply_op({.op = Op::bitcast, .dtype = dtype}, x);
}

/// `if_true` where the bool `condition` holds, and `if_false` elsewhere.
inline Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  const DType dtype = detail::common_dtype(if_true, if_false);
  detail::Runtime& runtime = *condition.state().runtime;
  Tensor true_holder;
  Tensor false_holder;
  const Tensor& chosen = if_true.as(dtype, runtime, true_holder);
  return apply_op({.op = Op::where}, condition, chosen, if_false.as(dtype, runtime, false_holder));
}

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Tensor operator==(const Operand& a, const Operand& b) { return equal(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }

/// These rebind the handle on the left. Other handles keep the old value.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

}  // namespace rt
