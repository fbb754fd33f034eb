#pragma once

#include <rt/ops/creation.hpp>
#include <rt/ops/floating.hpp>
#include <rt/ops/formula.hpp>

/// Signs and remainders.
namespace rt {
namespace detail::math {

inline Tensor sign_of(const Tensor& x) {
  if (is_unsigned_integer(x.dtype())) return minimum(x, 1);
  if (is_signed_integer(x.dtype())) return clip(x, -1, 1);
  return where(x > 0, 1, where(x < 0, -1, abs(x)));
}

inline Tensor signs_differ(const Tensor& a, const Tensor& b) { return (a < 0) ^ (b < 0); }

inline Tensor float_remainder(const Tensor& a, const Tensor& b) {
  const Tensor rest = binary(Op::fmod, a, b);
  return with_sign(where((rest != 0) & signs_differ(a, b), rest + b, rest), b);
}

inline Tensor remainder_by_divisor(const Tensor& a, const Tensor& b) { return -floor_divide(a, b); }

inline Tensor integer_remainder(const Tensor& a, const Tensor& b) {
  return where(b == 0, 0, a - floor_divide(a, b) * b);
}

inline Tensor integer_fmod(const Tensor& a, const Tensor& b) {
  const Tensor rest = integer_remainder(a, b);
  return where((rest != 0) & signs_differ(a, b), rest - b, rest);
}

inline constexpr Composite sign_op{"sign", as_given<sign_of>};
inline constexpr Composite integer_remainder_op{"remainder", as_given<integer_remainder>};
inline constexpr Composite integer_fmod_op{"fmod", as_given<integer_fmod>};
inline constexpr Formula remainder_op =
    formula<float_remainder, unit_slope, remainder_by_divisor>("remainder");

}  // namespace detail::math

/// `x` itself.
inline Tensor positive(const Tensor& x) {
  detail::math::require_numeric("positive", x.dtype());
  return x;
}

/// `1 / x`: integers give float32.
inline Tensor reciprocal(const Tensor& x) {
  detail::math::require_numeric("reciprocal", x.dtype());
  return divide(1, x);
}

/// -1, 0 or 1; NaN for NaN.
inline Tensor sign(const Tensor& x) {
  detail::math::require_numeric("sign", x.dtype());
  return detail::math::fused(detail::math::sign_op, x);
}

/// Has the sign of `b`, like Python's `%`. For integers, a divisor of 0 gives 0.
inline Tensor remainder(const Operand& a, const Operand& b) {
  const DType dtype = detail::common_dtype(a, b);
  detail::math::require_numeric("remainder", dtype);
  if (is_floating(dtype)) return detail::math::remainder_op.of_pair(a, b);
  return detail::math::fused(detail::math::integer_remainder_op, dtype, a, b);
}

/// Has the sign of `a`, like C's `%` and `fmod`, and is exact. For integers, a divisor of 0 gives
/// 0.
inline Tensor fmod(const Operand& a, const Operand& b) {
  const DType dtype = detail::common_dtype(a, b);
  detail::math::require_numeric("fmod", dtype);
  if (is_floating(dtype)) return detail::binary(Op::fmod, a, b);
  return detail::math::fused(detail::math::integer_fmod_op, dtype, a, b);
}

/// Every dtype is real, so these give `x`, `x` and zeros.
inline Tensor real(const Tensor& x) { return x; }
inline Tensor conj(const Tensor& x) { return x; }
inline Tensor imag(const Tensor& x) { return zeros_like(x); }

inline Tensor operator+(const Tensor& x) { return positive(x); }
/// `remainder`, not `fmod`.
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }

}  // namespace rt
