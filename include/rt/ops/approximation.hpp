#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numbers>

#include <rt/ops/floating.hpp>
#include <rt/ops/logic.hpp>

/// What the transcendental functions share, for float32 and float64. It is only arithmetic, which
/// every back end vectorises, and holds with a fused multiply-add as without. Polynomials are
/// minimax fits, weighted by their share in the relative error of the result.
namespace rt::detail::math {

/// From the constant term up.
using Coefficients = std::initializer_list<double>;

inline Tensor polynomial(const Tensor& x, Coefficients coefficients) {
  auto next = std::rbegin(coefficients);
  Tensor total = constant(x, *next);
  while (++next != std::rend(coefficients)) total = total * x + *next;
  return total;
}

inline Tensor polynomial(const Tensor& x, Coefficients for_float32, Coefficients for_float64) {
  return polynomial(x, x.dtype() == float32 ? for_float32 : for_float64);
}

inline int fraction_bits(const Tensor& x) { return x.dtype() == float32 ? 23 : 52; }

/// A constant in two parts. The first has so few bits that its product with an exponent is exact.
struct SplitConstant {
  double high;
  double low;
};
constexpr SplitConstant ln_2{45426.0 / 65536, 1.4286068203094173e-06};

/// Beyond this, `exp` overflows; and beyond its negative, even `x * exp(x)` rounds to zero.
inline double exp_limit(const Tensor& x) { return x.dtype() == float32 ? 112 : 896; }

/// exp(x) = 2^n * (1 + excess), for |x| up to `exp_limit`. Scaling by 2^n comes last, so that a
/// product with exp(x) does not overflow or underflow early.
class SplitExp {
 public:
  explicit SplitExp(const Tensor& x) : SplitExp(x, constant(x, -0.0)) {}

  /// Of `high + low`, without rounding that sum.
  SplitExp(const Tensor& high, const Tensor& low) {
    // Adding this rounds to an integer, and leaves that in the low bits with twice the bias.
    const double shifter = high.dtype() == float32 ? 0x1.8p23 + 254 : 0x1.8p52 + 2046;
    const Tensor shifted = (high + low) * std::numbers::log2e + shifter;
    const Tensor n = shifted - shifter;
    const Tensor r = (high - n * ln_2.high) + (n * -ln_2.low + low);
    const Tensor tail = polynomial(
        r, {0.49999997, 0.16666545, 0.0416674763, 0.00836639851, 0.00138669147},
        {0.5, 0.16666666666666677, 0.041666666666666644, 0.00833333333332155, 0.0013888888888907195,
         0.00019841269886199282, 2.480158726631466e-05, 2.7557244197933174e-06,
         2.755733136605448e-07, 2.5109030210573714e-08, 2.089538672310986e-09});
    excess_ = square(r) * tail + r;
    const Tensor biased = bitcast(shifted, high.dtype() == float32 ? uint32 : uint64);
    const Tensor half = biased >> 1 << fraction_bits(high);
    first_ = bitcast(half, high.dtype());
    second_ = bitcast((biased << fraction_bits(high)) - half, high.dtype());
  }

  [[nodiscard]] Tensor value() const { return scaled(excess_ + 1); }
  [[nodiscard]] Tensor times(const Tensor& factor) const { return scaled(unscaled(factor)); }
  [[nodiscard]] Tensor times_ratio(const Tensor& numerator, const Tensor& denominator) const {
    return scaled(unscaled(numerator) / denominator);
  }
  [[nodiscard]] Tensor less_one() const {
    return (excess_ * first_ + (first_ - 1 / second_)) * second_;
  }

 private:
  [[nodiscard]] Tensor unscaled(const Tensor& factor) const { return factor * excess_ + factor; }
  [[nodiscard]] Tensor scaled(const Tensor& x) const { return x * first_ * second_; }

  Tensor excess_;
  /// Their product is 2^n, which may lie outside the dtype's range.
  Tensor first_;
  Tensor second_;
};

/// exp(-|x|), for any x.
inline SplitExp decay(const Tensor& x) { return SplitExp(maximum(-abs(x), -exp_limit(x))); }

/// The logarithm in the base where those of 2 and e are `of_2` and `of_e`. It splits x into
/// 2^n * (1 + f), with 1 + f within a factor of sqrt(2) of 1.
inline Tensor logarithm(const Tensor& x, SplitConstant of_2, double of_e) {
  const DType dtype = x.dtype();
  const int shift = fraction_bits(x);
  const std::int64_t unit = std::int64_t{1} << shift;
  const std::uint64_t sqrt_half = Scalar(std::numbers::sqrt2 / 2).to_bits(dtype);
  const Tensor is_subnormal = x < finfo(dtype).smallest_normal;
  const Tensor offset = bits_of(where(is_subnormal, x * unit, x)) - sqrt_half;
  const Tensor exponent = astype(astype(offset >> shift, int32), dtype);
  const Tensor n = where(is_subnormal, exponent - shift, exponent);
  const Tensor f = bitcast((offset & (unit - 1)) + sqrt_half, dtype) - 1;

  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Tensor s = f / (f + 2);
  const Tensor z = square(s);
  const Tensor tail =
      polynomial(z, {0.666667759, 0.399775833, 0.298708081},
                 {0.6666666666666734, 0.3999999999941663, 0.28571428742038324, 0.22222198603125906,
                  0.18183562997121894, 0.15314079995714835, 0.14795692396479296});
  const Tensor natural = f - s * (f - z * tail);
  const Tensor result = n * of_2.high + (n * of_2.low + natural * of_e);
  const Tensor special = where(x == 0, -infinity, where(x < 0, not_a_number, x));
  return where((x > 0) & (x < infinity), result, special);
}

}  // namespace rt::detail::math
