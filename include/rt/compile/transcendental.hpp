#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <numbers>
#include <span>

#include <rt/compile/builder.hpp>

/// The float32 transcendental functions, as branch-free kernel code. They are as accurate with a
/// fused multiply-add as without. Polynomials are minimax fits of the relative error.
namespace rt::ir {

/// Coefficients go from the constant term up.
inline Value polynomial(Value x, std::span<const double> coefficients) {
  Value total = x.builder->constant(x.dtype, coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) total = fma(total, x, coefficients[i]);
  return total;
}

// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 45426.0 / 65536;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// exp(x) = 2^n * exp(r), with |r| <= ln(2) / 2.
inline Value exp_float32(Value input) {
  const Value x = minimum(maximum(input, -104), 89);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  constexpr double shifter = 0x1.8p23 + 254;
  const Value shifted = fma(x, std::numbers::log2e, shifter);
  const Value n = shifted - shifter;
  const Value r = fma(n, -ln2_low, fma(n, -ln2_high, x));
  const Value near_one = polynomial(
      r, std::array{1.0, 1.0, 0.49999994, 0.166665211, 0.041668389, 0.0083687352, 0.00138145604});
  // Two factors of about 2^(n/2) reach the subnormals and overflow with just one rounding.
  const Value biased = bitcast(shifted, uint32);
  const Value first = biased >> 1 << 23;
  const Value second = (biased << 23) - first;
  const Value scaled = near_one * bitcast(first, float32);
  return scaled * bitcast(second, float32);
}

/// log(x) = e * ln(2) + log(1 + f), with 1 + f within a factor of sqrt(2) of 1.
inline Value log_float32(Value x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr int sqrt_half = 0x3f3504f3;
  const Value is_subnormal = x < 0x1p-126;
  const Value offset = bitcast(where(is_subnormal, x * 0x1p23, x), int32) - sqrt_half;
  const Value exponent = cast(offset >> 23, float32);
  const Value e = where(is_subnormal, exponent - 23, exponent);
  const Value f = bitcast((offset & 0x7fffff) + sqrt_half, float32) - 1;
  const Value tail =
      polynomial(f, std::array{-0.5, 0.333333313, -0.250008225, 0.200012267, -0.16623354,
                               0.142017424, -0.131602079, 0.127617031, -0.0763458982});
  const Value square = f * f;
  const Value result = fma(e, ln2_high, fma(square, tail, e * ln2_low) + f);
  // The square root is NaN below zero, and passes NaN and infinity on.
  const Value special = where(equal(x, 0), -infinity, unary(Op::sqrt, x));
  const Value is_positive = 0 < x;
  return where(is_positive & (x < infinity), result, special);
}

/// A rational function, which passes 1 between 9 and 11.
inline Value tanh_float32(Value input) {
  const Value x = minimum(maximum(input, -11), 11);
  const Value square = x * x;
  const Value numerator = x * polynomial(square, std::array{1.0, 0.133826807, 0.00349744991,
                                                            2.06356926e-05, 1.33841098e-08});
  const Value denominator = polynomial(
      square, std::array{1.0, 0.467160016, 0.0258843303, 0.000328850438, 7.79017512e-07});
  return minimum(maximum(numerator / denominator, -1), 1);
}

/// x / (2 pi) less the nearest integer, in float64. The pieces of 1 / (2 pi) have 26 bits, so each
/// product is exact, and the result is accurate for every float32.
inline Value turns(Value x) {
  constexpr std::array pieces{0x1.45f306p-3,         0x1.b9391p-28,  0x1.529fc2p-54,
                              0x1.d5f47dp-80,        0x1.34ddcp-106, 0x1.b6c52bp-131,
                              0x1.93c439041fe51p-158};
  const auto wrap = [](Value angle) { return angle - unary(Op::round, angle); };
  const Value wide = cast(x, float64);
  Value total = wrap(wide * pieces.front());
  for (const double piece : std::span(pieces).subspan(1)) total = wrap(total + wrap(wide * piece));
  return total;
}

/// For at most a quarter turn either way.
inline Value sine_of_turns(Value angle) {
  constexpr std::array coefficients{6.283185307046694, -41.341702096929616, 81.60522369046453,
                                    -76.704170265024,  42.0077973524094,    -14.381392069510184};
  return cast(angle * polynomial(angle * angle, coefficients), float32);
}

inline Value sin_float32(Value x) {
  const Value angle = turns(x);
  const Value lowered = minimum(angle, 0.5 - angle);
  const Value sine = sine_of_turns(maximum(lowered, -0.5 - angle));
  return where(equal(x, 0), x, sine);
}

inline Value cos_float32(Value x) { return sine_of_turns(0.25 - unary(Op::abs, turns(x))); }

/// Replaces exp, log, tanh, sin and cos of float32 in a legal kernel.
[[gnu::cold]] inline Kernel expand_transcendentals(const Kernel& kernel) {
  return rewrite(kernel, [](Pending& pending, std::size_t /*id*/) {
    const Value x = pending.args[0];
    switch (pending.step.dtype == float32 ? pending.step.op : Op::copy) {
      case Op::exp: return exp_float32(x);
      case Op::log: return log_float32(x);
      case Op::tanh: return tanh_float32(x);
      case Op::sin: return sin_float32(x);
      case Op::cos: return cos_float32(x);
      default: return pending.keep();
    }
  });
}

}  // namespace rt::ir
