#pragma once

#include <numbers>

#include <rt/ops/approximation.hpp>
#include <rt/ops/exponential.hpp>
#include <rt/ops/formula.hpp>
#include <rt/ops/trigonometric.hpp>

/// The hyperbolic functions beyond `tanh`, of floats.
namespace rt {

inline Tensor sinh(const Tensor& x);
inline Tensor cosh(const Tensor& x);

namespace detail::math {

/// exp(|x|) / 2
inline Tensor half_growth(const Tensor& x) {
  return SplitExp(minimum(abs(x), exp_limit(x))).times(constant(x, 0.5));
}

inline Tensor sinh_value(const Tensor& x) {
  const Tensor z = square(x);
  const Tensor tail = polynomial(
      z, {0.166666672, 0.00833331142, 0.000198426351, 2.78392508e-06},
      {0.16666666666666669, 0.008333333333332915, 0.00019841269841589334, 2.755731910840652e-06,
       2.5052130699458434e-08, 1.6056684144885046e-10, 7.775819119951912e-13});
  const Tensor half = half_growth(x);
  return where(z < 1, x * z * tail + x, with_sign(half - 0.25 / half, x));
}

inline Tensor cosh_value(const Tensor& x) {
  const Tensor half = half_growth(x);
  return half + 0.25 / half;
}

/// log(1 + excess), where that sum nears 2 x for a large x, and may have overflowed.
inline Tensor area(const Tensor& x, const Tensor& excess) {
  const Tensor is_large = x > 0x1p60;
  const Tensor result = log1p_value(where(is_large, x, excess));
  return where(is_large, result + std::numbers::ln2, result);
}

inline Tensor asinh_value(const Tensor& x) {
  const Tensor z = square(x);
  return with_sign(area(abs(x), abs(x) + z / (sqrt(z + 1) + 1)), x);
}
inline Tensor asinh_slope(const Tensor& x) { return 1 / hypot(x, 1); }

inline Tensor acosh_value(const Tensor& x) {
  const Tensor t = x - 1;
  return where(x < 1, not_a_number, area(x, t + sqrt(square(t) + (t + t))));
}
inline Tensor acosh_slope(const Tensor& x) { return 1 / (sqrt(x - 1) * sqrt(x + 1)); }

inline Tensor atanh_value(const Tensor& x) {
  const Tensor a = abs(x);
  return with_sign(log1p_value(a / (1 - a) * 2) * 0.5, x);
}
inline Tensor atanh_slope(const Tensor& x) { return 1 / ((1 - x) * (1 + x)); }

inline constexpr Formula sinh_op = formula<sinh_value, cosh>("sinh");
inline constexpr Formula cosh_op = formula<cosh_value, sinh>("cosh");
inline constexpr Formula asinh_op = formula<asinh_value, asinh_slope>("asinh");
inline constexpr Formula acosh_op = formula<acosh_value, acosh_slope>("acosh");
inline constexpr Formula atanh_op = formula<atanh_value, atanh_slope>("atanh");

}  // namespace detail::math

inline Tensor sinh(const Tensor& x) { return detail::math::sinh_op(x); }
inline Tensor cosh(const Tensor& x) { return detail::math::cosh_op(x); }
inline Tensor asinh(const Tensor& x) { return detail::math::asinh_op(x); }
inline Tensor acosh(const Tensor& x) { return detail::math::acosh_op(x); }
inline Tensor atanh(const Tensor& x) { return detail::math::atanh_op(x); }

}  // namespace rt
