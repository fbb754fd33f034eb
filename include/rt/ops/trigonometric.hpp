#pragma once

#include <numbers>

#include <rt/ops/approximation.hpp>
#include <rt/ops/formula.hpp>

/// Trigonometry beyond `sin` and `cos`, of floats. Angles are in radians.
namespace rt {
namespace detail::math {

inline Tensor hypot_value(const Tensor& a, const Tensor& b) {
  // Scaling by a power of two keeps the larger square in range.
  const double limit = a.dtype() == float32 ? 0x1p48 : 0x1p384;
  const double step = limit * limit;
  const Tensor larger = maximum(abs(a), abs(b));
  const auto by_size = [&](double if_large, double if_small) {
    return where(larger > limit, if_large, where(larger < 1 / limit, if_small, constant(a, 1)));
  };
  const Tensor scale = by_size(1 / step, step);
  const Tensor length = sqrt(square(a * scale) + square(b * scale)) * by_size(step, 1 / step);
  return where(is_infinite(a) | is_infinite(b), infinity, length);
}

inline Tensor hypot_by_first(const Tensor& a, const Tensor& b);
inline Tensor hypot_by_second(const Tensor& left, const Tensor& right) {
  return hypot_by_first(right, left);
}
inline constexpr Formula hypot_op = formula<hypot_value, hypot_by_first, hypot_by_second>("hypot");

/// 1 at the origin, so that gradients are 0 there.
inline Tensor nonzero_radius(const Tensor& a, const Tensor& b) {
  const Tensor radius = hypot_op.of_pair(a, b);
  return where(radius == 0, 1, radius);
}
inline Tensor hypot_by_first(const Tensor& a, const Tensor& b) { return a / nonzero_radius(a, b); }

/// `multiple * pi - angle`, with the digits of pi that the dtype lacks. `multiple` is 1 or 1/2.
inline Tensor pi_less(double multiple, const Tensor& angle) {
  constexpr double pi = std::numbers::pi;
  const double high = angle.dtype() == float32 ? double{std::numbers::pi_v<float>} : pi;
  const double low = (pi - high) + 1.2246467991473532e-16;
  return (multiple * high - angle) + multiple * low;
}

inline Tensor tan_value(const Tensor& x) { return sin(x) / cos(x); }
inline Tensor tan_slope(const Tensor& x) { return 1 / square(cos(x)); }

/// asin(|x|) where `is_small`, which is up to 1/2; and acos(|x|) / 2 elsewhere.
inline Tensor reduced_arcsine(const Tensor& x, const Tensor& is_small) {
  const Tensor z = where(is_small, square(x), 0.5 - abs(x) * 0.5);
  const Tensor sine = where(is_small, abs(x), sqrt(z));
  const Tensor tail = polynomial(
      z, {0.166667536, 0.0749525279, 0.0454759076, 0.0241528526, 0.0422104225},
      {0.16666666666665383, 0.07500000000342887, 0.0446428568236173, 0.030381959325604786,
       0.022371753659465997, 0.017359769058157955, 0.013884618538709386, 0.012173149245163087,
       0.006511407014156918, 0.019572417087607458, -0.016291779017587212, 0.031957421614283506});
  return sine * z * tail + sine;
}

inline Tensor asin_value(const Tensor& x) {
  const Tensor is_small = abs(x) <= 0.5;
  const Tensor angle = reduced_arcsine(x, is_small);
  return with_sign(where(is_small, angle, pi_less(0.5, angle * 2)), x);
}
inline Tensor asin_slope(const Tensor& x) { return rsqrt((1 - x) * (1 + x)); }

inline Tensor acos_value(const Tensor& x) {
  const Tensor is_small = abs(x) <= 0.5;
  const Tensor angle = reduced_arcsine(x, is_small);
  const Tensor near_an_end = where(x > 0, angle * 2, pi_less(1, angle * 2));
  return where(is_small, pi_less(0.5, with_sign(angle, x)), near_an_end);
}
inline Tensor acos_slope(const Tensor& x) { return -asin_slope(x); }

/// The angle of a point whose coordinates are not negative.
inline Tensor first_quadrant_angle(const Tensor& y, const Tensor& x) {
  const Tensor is_steep = y > x;
  const Tensor ratio = where(is_steep, x, y) / where(is_steep, y, x);
  const Tensor t = where(y == x, astype(y > 0, y.dtype()), ratio);  // For two zeros or infinities.
  const Tensor z = square(t);
  const Tensor tail =
      polynomial(z,
                 {-0.333331525, 0.199937671, -0.14211005, 0.106657974, -0.0755176097, 0.0432064235,
                  -0.0163645521, 0.00291984389},
                 {-0.33333333333333065,   0.19999999999951087,    -0.1428571428255748,
                  0.11111111006579404,    -0.09090906995965997,   0.07692279764771802,
                  -0.06666403495240128,   0.058805246855050376,   -0.05253505391114235,
                  0.047222796560054674,   -0.042190720074142284,  0.03663981106571917,
                  -0.02990063549075039,   0.021981005010742544,   -0.013897025787035857,
                  0.007194056374186963,   -0.0028836840084478007, 0.0008308937331245254,
                  -0.0001520696488301754, 1.3216076862684869e-05});
  const Tensor angle = t * z * tail + t;
  return where(is_steep, pi_less(0.5, angle), angle);
}

inline Tensor atan_value(const Tensor& x) {
  return with_sign(first_quadrant_angle(abs(x), constant(x, 1)), x);
}
inline Tensor atan_slope(const Tensor& x) { return 1 / (square(x) + 1); }

inline Tensor atan2_value(const Tensor& y, const Tensor& x) {
  const Tensor angle = first_quadrant_angle(abs(y), abs(x));
  return with_sign(where(has_sign_bit(x), pi_less(1, angle), angle), y);
}
inline Tensor atan2_by_y(const Tensor& y, const Tensor& x) {
  const Tensor radius = nonzero_radius(y, x);
  return x / radius / radius;
}
inline Tensor atan2_by_x(const Tensor& y, const Tensor& x) {
  const Tensor radius = nonzero_radius(y, x);
  return -y / radius / radius;
}

inline constexpr Formula tan_op = formula<tan_value, tan_slope>("tan");
inline constexpr Formula asin_op = formula<asin_value, asin_slope>("asin");
inline constexpr Formula acos_op = formula<acos_value, acos_slope>("acos");
inline constexpr Formula atan_op = formula<atan_value, atan_slope>("atan");
inline constexpr Formula atan2_op = formula<atan2_value, atan2_by_y, atan2_by_x>("atan2");

}  // namespace detail::math

inline Tensor tan(const Tensor& x) { return detail::math::tan_op(x); }
inline Tensor asin(const Tensor& x) { return detail::math::asin_op(x); }
inline Tensor acos(const Tensor& x) { return detail::math::acos_op(x); }
inline Tensor atan(const Tensor& x) { return detail::math::atan_op(x); }

/// The angle of the point (x, y), from -pi to pi.
inline Tensor atan2(const Operand& y, const Operand& x) {
  return detail::math::atan2_op.of_pair(y, x);
}

/// `sqrt(a * a + b * b)`, without overflow or underflow on the way.
inline Tensor hypot(const Operand& a, const Operand& b) {
  return detail::math::hypot_op.of_pair(a, b);
}

}  // namespace rt
