#pragma once

#include <cstdint>
#include <limits>

#include <rt/ops/dtype_info.hpp>
#include <rt/ops/formula.hpp>

/// Ops on the representation of floats. All are exact.
namespace rt {
namespace detail::math {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The bits of a float, as a signed integer.
inline Tensor bits_of(const Tensor& x) {
  return bitcast(x, integer_dtype(true, size_of(x.dtype())));
}

inline Tensor has_sign_bit(const Tensor& x) { return bits_of(x) < 0; }
inline Tensor is_finite(const Tensor& x) { return abs(x) < infinity; }
inline Tensor is_infinite(const Tensor& x) { return abs(x) == infinity; }

inline Tensor with_sign(const Tensor& magnitude, const Tensor& sign) {
  const Tensor bits = bits_of(magnitude);
  const IntegerInfo masks = iinfo(bits.dtype());
  return bitcast((bits & masks.max) | (bits_of(sign) & masks.min), magnitude.dtype());
}

inline Tensor copysign_slope(const Tensor& magnitude, const Tensor& sign) {
  const Tensor one = constant(magnitude, 1);
  return where(magnitude == 0, 0, where(has_sign_bit(magnitude) == has_sign_bit(sign), one, -1));
}

inline Tensor next_float(const Tensor& from, const Tensor& towards) {
  const Tensor bits = bits_of(from);
  const Tensor grows = (from < towards) == (from > 0);
  const Tensor leaves_zero = (bits_of(towards) & iinfo(bits.dtype()).min) | 1;
  const Tensor next = where(from == 0, leaves_zero, where(grows, bits + 1, bits - 1));
  const Tensor result = where(from == towards, towards, bitcast(next, from.dtype()));
  return where(isnan(from) | isnan(towards), not_a_number, result);
}

inline Tensor unit_slope(const Tensor& a, const Tensor& /*b*/) { return constant(a, 1); }

inline constexpr Composite signbit_op{"signbit", as_given<has_sign_bit>};
inline constexpr Composite isfinite_op{"isfinite", as_given<is_finite>};
inline constexpr Composite isinf_op{"isinf", as_given<is_infinite>};
inline constexpr Formula copysign_op =
    formula<with_sign, copysign_slope>("copysign", as_given<with_sign>);
inline constexpr Formula nextafter_op =
    formula<next_float, unit_slope>("nextafter", as_given<next_float>);

}  // namespace detail::math

/// True for every integer and bool.
inline Tensor isfinite(const Tensor& x) {
  return is_floating(x.dtype()) ? detail::math::fused(detail::math::isfinite_op, x) : equal(x, x);
}

inline Tensor isinf(const Tensor& x) {
  return is_floating(x.dtype()) ? detail::math::fused(detail::math::isinf_op, x) : not_equal(x, x);
}

/// Whether the sign bit is set, as it is in -0.
inline Tensor signbit(const Tensor& x) {
  detail::math::require_numeric("signbit", x.dtype());
  return is_floating(x.dtype()) ? detail::math::fused(detail::math::signbit_op, x) : x < 0;
}

inline Tensor copysign(const Operand& magnitude, const Operand& sign) {
  return detail::math::copysign_op.of_pair(magnitude, sign);
}

/// The neighbour of `from` in its dtype, or `towards` if they are equal.
inline Tensor nextafter(const Operand& from, const Operand& towards) {
  return detail::math::nextafter_op.of_pair(from, towards);
}

}  // namespace rt
