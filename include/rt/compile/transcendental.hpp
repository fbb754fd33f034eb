#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>

#include <rt/compile/builder.hpp>

/// Transcendental functions, as branch-free kernel code. They are as accurate with a
/// fused multiply-add as without. The float32 polynomials are minimax fits of the relative error,
/// and the float64 ones Taylor series.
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

/// Whether no value of it is above zero, as in a softmax or a sigmoid.
inline bool is_never_positive(Value x) {
  const auto definition = [&](std::uint32_t id) { return x.builder->definition({x.builder, id}); };
  const Instruction step = definition(x.id);
  if (step.op == Op::negative) return definition(step.args[0]).op == Op::abs;
  if (step.op != Op::subtract) return false;
  Instruction peak = definition(step.args[1]);
  if (peak.op == Op::maximum) peak = definition(peak.args[0]);
  return peak.op == Op::max && peak.args[0] == step.args[0];
}

/// exp(x) = 2^n * exp(r), with |r| <= ln(2) / 2. Two factors make 2^n, so as to reach the
/// subnormals and overflow with just one rounding. If x is not positive, one is a constant in the
/// polynomial.
inline Value exp_float32(Value input) {
  const bool is_bounded = is_never_positive(input);
  const Value low = maximum(input, -104);
  const Value x = is_bounded ? low : minimum(low, 89);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const double shifter = 0x1.8p23 + (is_bounded ? 127 + 32 : 2 * 127);
  const Value shifted = fma(x, std::numbers::log2e, shifter);
  const Value n = shifted - shifter;
  const Value r = fma(n, -ln2_low, fma(n, -ln2_high, x));
  std::array coefficients{1.0,         1.0,          0.49999994,   0.166665211,
                          0.041668389, 0.0083687352, 0.00138145604};
  for (double& each : coefficients) each *= is_bounded ? 0x1p-32 : 1;
  const Value near_one = polynomial(r, coefficients);
  const Value biased = bitcast(shifted, uint32);
  if (is_bounded) return near_one * bitcast(biased << 23, float32);
  const Value first = biased >> 1 << 23;
  const Value second = (biased << 23) - first;
  const Value scaled = near_one * bitcast(first, float32);
  return scaled * bitcast(second, float32);
}

/// `result` where `x` is positive and finite.
inline Value with_special_logarithms(Value x, Value result) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  // The square root is NaN below zero, and passes NaN and infinity on.
  const Value special = where(equal(x, 0), -infinity, unary(Op::sqrt, x));
  const Value is_positive = 0 < x;
  return where(is_positive & (x < infinity), result, special);
}

/// log(x) = e * ln(2) + log(1 + f), with 1 + f within a factor of sqrt(2) of 1.
inline Value log_float32(Value x) {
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
  return with_special_logarithms(x, fma(e, ln2_high, fma(square, tail, e * ln2_low) + f));
}

/// A rational function, which passes 1 between 9 and 11.
inline Value tanh_float32(Value x) {
  const Value square = minimum(x * x, 11 * 11);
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

// The same two parts of ln 2, for float64.
constexpr double long_ln2_high = 2977044471.0 / 0x1p32;
constexpr double long_ln2_low = 1.9082149292705877e-10;

/// x = n * ln(2) + r, as exp(r) - 1 and a word that ends in n + bias.
struct SplitExponential {
  SplitExponential(Value x, int bias) {
    const double shifter = 0x1.8p52 + bias;
    const Value shifted = fma(x, std::numbers::log2e, shifter);
    const Value n = shifted - shifter;
    const Value r = fma(n, -long_ln2_low, fma(n, -long_ln2_high, x));
    std::array<double, 12> series{};
    double factorial = 1;
    for (int power = 2; double& term : series) term = 1 / (factorial *= power++);
    const Value tail = polynomial(r, series);
    less_one = fma(r * r, tail, r);
    biased = bitcast(shifted, uint64);
  }

  Value less_one;
  Value biased;
};

inline Value exp_float64(Value x) {
  const SplitExponential parts(minimum(maximum(x, -746), 710), 2 * 1023);
  const Value first = parts.biased >> 1 << 52;
  const Value second = (parts.biased << 52) - first;
  const Value scaled = fma(parts.less_one, bitcast(first, float64), bitcast(first, float64));
  return scaled * bitcast(second, float64);
}

/// tanh(x) = e / (e + 2), where e = exp(2 x) - 1.
inline Value tanh_float64(Value x) {
  const SplitExponential parts(minimum(unary(Op::abs, x), 20) * 2, 1023);
  const Value power = bitcast(parts.biased << 52, float64);
  const Value e = fma(power, parts.less_one, power - 1);
  const Value magnitude = bitcast(e / (e + 2), uint64);
  return bitcast(magnitude | (bitcast(x, uint64) & std::uint64_t{1} << 63), float64);
}

/// log(1 + f) = 2 atanh(s), where s = f / (2 + f), arranged so that f is not rounded.
inline Value log_float64(Value x) {
  constexpr std::int64_t sqrt_half = 0x3fe6a09e667f3bcd;
  const Value is_subnormal = x < 0x1p-1022;
  const Value offset = bitcast(where(is_subnormal, x * 0x1p52, x), int64) - sqrt_half;
  const Value exponent = cast(cast(offset >> 52, int32), float64);
  const Value e = where(is_subnormal, exponent - 52, exponent);
  const Value f = bitcast((offset & ((std::int64_t{1} << 52) - 1)) + sqrt_half, float64) - 1;
  const Value s = f / (f + 2);
  std::array<double, 10> series{};
  for (int power = 1; double& term : series) term = 2.0 / (power += 2);
  const Value half_square = f * f * 0.5;
  const Value tail = fma(polynomial(s * s, series), s * s, half_square);
  const Value correction = half_square - fma(s, tail, e * long_ln2_low);
  return with_special_logarithms(x, fma(e, long_ln2_high, f - correction));
}

/// Replaces exp, log and tanh in a legal kernel, and sin and cos of float32.
[[gnu::cold]] inline Kernel expand_transcendentals(const Kernel& kernel) {
  return rewrite(kernel, [](Pending& pending, std::size_t /*id*/) {
    const Value x = pending.args[0];
    const bool is_double = pending.step.dtype == float64;
    switch (pending.step.op) {
      case Op::exp: return is_double ? exp_float64(x) : exp_float32(x);
      case Op::log: return is_double ? log_float64(x) : log_float32(x);
      case Op::tanh: return is_double ? tanh_float64(x) : tanh_float32(x);
      case Op::sin: return is_double ? pending.keep() : sin_float32(x);
      case Op::cos: return is_double ? pending.keep() : cos_float32(x);
      default: return pending.keep();
    }
  });
}

}  // namespace rt::ir
