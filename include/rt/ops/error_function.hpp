#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include <rt/ops/approximation.hpp>
#include <rt/ops/formula.hpp>

namespace rt {
namespace detail::math {

/// |x|, up to where exp(-rate * x^2) has vanished.
inline Tensor tail_distance(const Tensor& x, double rate) {
  return minimum(abs(x), std::sqrt(exp_limit(x) / rate));
}

/// `factor * erfc(sqrt(rate) * t)`, for a `tail_distance` t and a rate of 1 or 1/2. It rests on
/// erfc(u) = exp(-u^2) / (sqrt(pi) u + 1 - u R(u)), where an error in the rational R counts little.
inline Tensor gaussian_tail(const Tensor& t, double rate, const Tensor& factor) {
  // The leading half of the digits has an exact square.
  const std::int64_t mask = -(std::int64_t{2} << fraction_bits(t) / 2);
  const Tensor head = bitcast(bits_of(t) & mask, t.dtype());
  const SplitExp bell(square(head) * -rate, (head - t) * (head + t) * rate);
  const Tensor u = t * std::sqrt(rate);
  const Tensor numerator =
      polynomial(u, {0.644073606, 0.559833288, 0.223100871, 0.0387832597},
                 {0.644074683810003, 1.2552546384755516, 1.2151273801646745, 0.7511595820954925,
                  0.32365131813006376, 0.10036407338485312, 0.02238709646236518,
                  0.0034736988241143058, 0.0003426019875172295, 1.6590491408178173e-05});
  const Tensor denominator =
      polynomial(u, {1, 1.29341292, 0.789978325, 0.257323295, 0.0387879424},
                 {1, 2.3731629601848763, 2.788125062205128, 2.097796825019125, 1.1095189376384622,
                  0.42920314037155005, 0.12285137407913008, 0.025731505554879956,
                  0.003790352072364381, 0.00035730492769938033, 1.659049140824455e-05});
  const double incline = rate == 1 ? 1.772453850905516 : 1.2533141373155003;  // sqrt(pi * rate)
  return bell.times_ratio(factor, t * incline + (1 - u * (numerator / denominator)));
}

inline Tensor erfc_of_magnitude(const Tensor& x) {
  return gaussian_tail(tail_distance(x, 1), 1, constant(x, 1));
}

/// erfc(|x|) for |x| from 1 up, with only the absolute error small. It spares float32 an `exp`.
inline Tensor rough_erfc(const Tensor& x) {
  if (x.dtype() == float64) return erfc_of_magnitude(x);
  return square(square(polynomial(
      minimum(abs(x), 4) - 1, {0.629769564, -0.41549015, 0.00439135032, 0.0504616126,
                               -0.00288879778, -0.00652873563, 0.00199486106, -0.000187766942})));
}

inline Tensor erf_value(const Tensor& x) {
  const Tensor z = square(x);
  const Tensor tail = polynomial(
      z, {0.128379121, -0.37612325, 0.112801753, -0.0267112274, 0.00491748378, -0.000563121634},
      {0.12837916709551256, -0.37612638903183376, 0.11283791670938538, -0.0268661706422198,
       0.005223977598839657, -0.0008548325581761917, 0.00012055283224671033,
       -1.4924514327232628e-05, 1.644470111882657e-06, -1.6187802463195725e-07,
       1.3631380574498604e-08, -7.631802648539913e-10});
  return with_sign(where(z < 1, x * tail + x, 1 - rough_erfc(x)), x);
}
inline Tensor erf_slope(const Tensor& x) {
  return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi);
}

inline Tensor erfc_value(const Tensor& x) {
  const Tensor tail = erfc_of_magnitude(x);
  return where(x < 0, 2 - tail, tail);
}
inline Tensor erfc_slope(const Tensor& x) { return -erf_slope(x); }

inline constexpr Formula erf_op = formula<erf_value, erf_slope>("erf");
inline constexpr Formula erfc_op = formula<erfc_value, erfc_slope>("erfc");

}  // namespace detail::math

/// The error function, of floats.
inline Tensor erf(const Tensor& x) { return detail::math::erf_op(x); }
/// `1 - erf(x)`, accurate for a large `x`.
inline Tensor erfc(const Tensor& x) { return detail::math::erfc_op(x); }

}  // namespace rt
