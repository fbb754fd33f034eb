#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include <rt/api.hpp>
#include <rt/ops/math.hpp>

#include "support/op_rows.hpp"
#include "support/reference.hpp"

namespace rt::test {
namespace {

using namespace rows;
using N = Number;

/// Moves the ordinary samples of a row into the domain of its function.
OpCase inside(N (*move)(N), OpCase op) {
  op.samples = [move](DType dtype) {
    Samples samples = unary_samples(dtype);
    for (Sample& sample : samples) {
      if (sample.is_special) continue;
      for (N& x : sample.inputs[0].values) x = fit(dtype, move(x));
    }
    return samples;
  };
  return op;
}
N within_one(N x) { return x / 4.5L; }
N above_one(N x) { return 1 + std::abs(x); }

/// Counts the ULPs of a row at another magnitude, which comes from the larger input and the result.
OpCase scaled(N (*scale)(N larger, N y), OpCase op) {
  op.reference = [scale, plain = op.reference](const Sample& sample) {
    Expected expected = plain(sample);
    for_each_index(expected.exact.shape, [&](const Dims& index) {
      const N larger = std::max(sample.inputs.front()[index], sample.inputs.back()[index]);
      expected.scale.push_back(scale(larger, expected.exact[index]));
    });
    return expected;
  };
  return op;
}

N next_after(DType dtype, N from, N towards) {
  if (std::isnan(from) || std::isnan(towards)) return not_a_number;
  if (from == towards) return towards;
  if (from == 0) return std::copysign(ulp(dtype, 0), towards);
  if (std::isinf(from)) return std::copysign(highest(dtype), from);
  const N size = std::abs(from);
  const bool grows = from > 0 ? towards > from : towards < from;
  const N step = grows ? ulp(dtype, size) : -ulp(dtype, std::nextafter(size, 0.0L));
  return std::copysign(size + step, from);
}

N truncated_remainder(DType dtype, N a, N b) {
  if (is_floating(dtype)) return std::fmod(a, b);
  return b == 0 ? 0 : fit(dtype, std::fmod(a, b));
}

N floored_remainder(DType dtype, N a, N b) {
  const N rest = truncated_remainder(dtype, a, b);
  if (rest == 0) return is_integer(dtype) ? 0 : std::copysign(0.0L, b);
  return (rest < 0) != (b < 0) ? reference::add(dtype, rest, b) : rest;
}

N integer_power(DType dtype, N base, N exponent) {
  if (exponent < 0) return std::abs(base) == 1 ? std::pow(base, exponent) : 0;
  std::uint64_t power = 1;
  for (int bit = 63; bit >= 0; --bit) {
    power *= power * ((to_word(exponent) >> bit & 1U) != 0 ? to_word(base) : 1);
  }
  return from_word(dtype, power);
}

N exact_sign(DType /*dtype*/, N x) {
  if (x == 0) return 0;
  return std::isnan(x) ? x : std::copysign(1.0L, x);
}

N exact_softplus(N x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::abs(x))); }
N exact_logaddexp(DType /*dtype*/, N a, N b) {
  if (std::isnan(a) || std::isnan(b)) return not_a_number;
  return std::max(a, b) + (a == b ? std::numbers::ln2_v<N> : exact_softplus(-std::abs(a - b)));
}

/// `x * share`, where the share vanishes at minus infinity.
N gated(N x, N share) { return x == -infinity ? -0.0L : x * share; }
N logistic(N x) { return 1 / (1 + std::exp(-x)); }
N gelu_gate(N x) { return std::sqrt(8 / std::numbers::pi_v<N>) * (x + 0.044715L * x * x * x); }
N exact_elu(N x, N alpha, N width = 1) { return x > 0 ? x : alpha * std::expm1(x / width); }

Expected exact_logsumexp(const Sample& sample) {
  const Array& x = sample.inputs[0];
  Shape kept = x.shape;
  for (int i = 0; i < sample.ints.rank(); ++i) kept[sample.axis(i)] = 1;
  Expected result = reference::filled(x.dtype, kept, 0);
  std::vector<N>& totals = result.exact.values;
  std::ranges::fill(totals, -infinity);
  for_each_index(x.shape, [&](const Dims& index) {
    N& total = totals[result.exact.position(index)];
    total = exact_logaddexp(x.dtype, total, x[index]);
  });
  // The largest element, up to 4, and a logarithm are added, and may cancel.
  for (const N total : totals) result.scale.push_back(std::max(std::abs(total), 4.0L));
  result.exact.shape = reference::sum(sample).exact.shape;
  return result;
}

Samples logsumexp_samples(DType dtype) {
  Samples samples = sum_samples(dtype);
  const Array large{dtype, {3, 2}, {1024, 1023, -1024, -1025, -infinity, -infinity}};
  samples.push_back({.inputs = {large}, .ints = {1}, .is_special = true});
  return samples;
}

/// Long inputs try how kernels are cut up, which the rows of the primitives cover.
OpCase without_long_samples(OpCase op) {
  op.samples = [all = op.samples](DType dtype) {
    Samples samples = all(dtype);
    std::erase_if(samples, [](const Sample& sample) {
      return !sample.is_special && sample.inputs[0].values.size() > 200;
    });
    return samples;
  };
  return op;
}

// clang-format off
std::vector<OpCase> exact_rows() {
  constexpr Smooth nowhere = Smooth::nowhere;
  return {
      unary("positive", numeric, rt::positive, [](DType, N x) { return x; }),
      unary("real", any, rt::real, [](DType, N x) { return x; }),
      unary("conj", any, conj, [](DType, N x) { return x; }),
      unary("imag", any, imag, [](DType, N) { return 0.0L; }, exact, nowhere),
      unary("reciprocal", numeric, reciprocal, [](DType t, N x) { return reference::divide(t, 1, x); },
            exact, smooth, rows::real),
      unary("sign", numeric, sign, exact_sign),
      unary("signbit", numeric, signbit, [](DType, N x) -> N { return std::signbit(x); },
            exact, nowhere, boolean),
      unary("isfinite", any, isfinite, [](DType, N x) -> N { return std::isfinite(x); },
            exact, nowhere, boolean),
      unary("isinf", any, isinf, [](DType, N x) -> N { return std::isinf(x); },
            exact, nowhere, boolean),
      unary("bitwise_invert", bitwise, bitwise_invert,
            [](DType t, N x) { return t == bool_ ? 1 - x : from_word(t, ~to_word(x)); }, exact, nowhere),
      binary("copysign", floating, copysign, [](DType, N a, N b) { return std::copysign(a, b); }),
      binary("nextafter", floating, nextafter, next_after),
      binary("fmod", numeric, fmod, truncated_remainder),
      binary("remainder", numeric, remainder, floored_remainder),
      binary("pow_of_integers", integer, pow, integer_power, exact, nowhere),
      binary("logical_and", any, logical_and, [](DType, N a, N b) -> N { return a != 0 && b != 0; },
             exact, nowhere, boolean),
      binary("logical_or", any, logical_or, [](DType, N a, N b) -> N { return a != 0 || b != 0; },
             exact, nowhere, boolean),
      binary("logical_xor", any, logical_xor, [](DType, N a, N b) -> N { return (a != 0) != (b != 0); },
             exact, nowhere, boolean),
  };
}

/// The tolerances follow the errors in docs/math.md.
std::vector<OpCase> transcendental_rows() {
  return {
      unary("expm1", floating, expm1, [](DType, N x) { return std::expm1(x); }, {3}),
      unary("log1p", floating, log1p, [](DType, N x) { return std::log1p(x); }, {2}, rows::positive),
      unary("log2", floating, log2, [](DType, N x) { return std::log2(x); }, {2}, rows::positive),
      unary("log10", floating, log10, [](DType, N x) { return std::log10(x); }, {3}, rows::positive),
      scaled([](N larger, N y) { return std::max(std::abs(larger), std::abs(y)); },
             binary("logaddexp", floating, logaddexp, exact_logaddexp, {4})),
      row("logsumexp", floating, logsumexp_samples,
          [](In in) { return logsumexp(in[0], in.sample.ints, in.sample.reduced); },
          exact_logsumexp, summed),
      binary("hypot", floating, hypot, [](DType, N a, N b) { return std::hypot(a, b); }, {2}),
      // The bound that follows from CUDA's sine and cosine. Differences fail near a pole.
      inside(within_one, unary("tan", floating, tan, [](DType, N x) { return std::tan(x); }, {4})),
      inside(within_one, unary("asin", floating, asin, [](DType, N x) { return std::asin(x); }, {3})),
      inside(within_one, unary("acos", floating, acos, [](DType, N x) { return std::acos(x); }, {2})),
      unary("atan", floating, atan, [](DType, N x) { return std::atan(x); }, {2}),
      binary("atan2", floating, atan2, [](DType, N y, N x) { return std::atan2(y, x); }, {2}),
      unary("sinh", floating, sinh, [](DType, N x) { return std::sinh(x); }, {2}),
      unary("cosh", floating, cosh, [](DType, N x) { return std::cosh(x); }, {2}),
      unary("asinh", floating, asinh, [](DType, N x) { return std::asinh(x); }, {3}),
      inside(above_one, unary("acosh", floating, acosh, [](DType, N x) { return std::acosh(x); }, {3})),
      inside(within_one, unary("atanh", floating, atanh, [](DType, N x) { return std::atanh(x); }, {3})),
      unary("erf", floating, erf, [](DType, N x) { return std::erf(x); }, {2}),
      unary("erfc", floating, erfc, [](DType, N x) { return std::erfc(x); }, {4}),
  };
}

std::vector<OpCase> activation_rows() {
  using T = const Tensor&;
  return {
      unary("gelu", floating, [](T x) { return gelu(x); },
            [](DType, N x) { return gated(x, std::erfc(-x / std::numbers::sqrt2_v<N>) / 2); }, {4}),
      // Below zero, the exponential multiplies the rounding of the gate by its size.
      scaled([](N x, N y) { return y * std::clamp(-gelu_gate(x), 1.0L, 1000.0L); },
             unary("gelu_tanh", floating, [](T x) { return gelu(x, Gelu::tanh); },
                   [](DType, N x) { return gated(x, logistic(gelu_gate(x))); }, {4})),
      unary("silu", floating, silu, [](DType, N x) { return gated(x, logistic(x)); }, {4}),
      unary("mish", floating, mish,
            [](DType, N x) { return gated(x, std::tanh(exact_softplus(x))); }, {4}),
      unary("softplus", floating, softplus, [](DType, N x) { return exact_softplus(x); }, {3}),
      unary("log_sigmoid", floating, log_sigmoid, [](DType, N x) { return -exact_softplus(-x); }, {3}),
      unary("softsign", floating, softsign,
            [](DType t, N x) { return std::isinf(x) ? exact_sign(t, x) : x / (1 + std::abs(x)); }, {2}),
      // Three roundings, and that of 1/6.
      unary("hard_swish", floating, hard_swish,
            [](DType, N x) { return gated(x, std::clamp(x + 3, 0.0L, 6.0L) / 6); }, {3}),
      scaled([](N, N) { return 1.0L; },
             unary("hard_sigmoid", floating, [](T x) { return hard_sigmoid(x, 0.2, 0.4); },
                   [](DType, N x) { return std::clamp(0.2L * x + 0.4L, 0.0L, 1.0L); }, {1})),
      binary("leaky_relu", numeric,
             [](const Operand& x, const Operand& slope) {
               const Tensor& known = *(x.is_number() ? slope : x).tensor();
               Tensor holder;
               return leaky_relu(x.as(known.dtype(), *known.state().runtime, holder), slope);
             },
             [](DType t, N x, N slope) { return x > 0 ? x : reference::multiply(t, x, slope); }),
      unary("elu", floating, [](T x) { return elu(x, 2); }, [](DType, N x) { return exact_elu(x, 2); }, {2}),
      unary("celu", floating, [](T x) { return celu(x, 0.5); },
            [](DType, N x) { return exact_elu(x, 0.5, 0.5); }, {2}),
      unary("selu", floating, selu,
            [](DType, N x) { return 1.05070098735548049342L * exact_elu(x, 1.67326324235437728482L); }, {3}),
  };
}
// clang-format on

}  // namespace

std::vector<OpCase> rows::math_rows() {
  std::vector<OpCase> all;
  for (const auto some : {exact_rows, transcendental_rows, activation_rows}) {
    for (const OpCase& op : some()) all.push_back(without_long_samples(op));
  }
  return all;
}

}  // namespace rt::test
