#pragma once

#include <cstdint>
#include <numbers>

#include <rt/ops/activation.hpp>
#include <rt/ops/approximation.hpp>
#include <rt/ops/error_function.hpp>
#include <rt/ops/exponential.hpp>
#include <rt/ops/formula.hpp>

/// The activations beyond ops/activation.hpp, of floats. At an infinity each gives its limit.
namespace rt {
namespace detail::math {

/// Far enough out that the slopes are constant, so that none multiplies 0 by infinity.
inline Tensor bounded(const Tensor& x) { return clip(x, -1000, 1000); }

inline Tensor gelu_value(const Tensor& x) {
  const Tensor t = tail_distance(x, 0.5);
  return where(x < 0, -0.0, x) - gaussian_tail(t, 0.5, t * 0.5);
}
inline Tensor gelu_slope(const Tensor& input) {
  const Tensor u = bounded(input) * (std::numbers::sqrt2 / 2);
  return (erfc(-u) + u * erf_slope(u)) * 0.5;
}

/// `x * sigmoid(gate)`, for a gate that has the sign of x and is no smaller.
inline Tensor gated(const Tensor& x, const Tensor& gate) {
  const SplitExp odds = decay(gate);
  const Tensor total = odds.value() + 1;
  return where(x < 0, odds.times_ratio(maximum(x, -exp_limit(x)), total), x / total);
}
/// `stretch` is x times the derivative of the gate.
inline Tensor gated_slope(const Tensor& gate, const Tensor& stretch) {
  const Tensor share = sigmoid(gate);
  return share * (stretch * (1 - share) + 1);
}

inline Tensor silu_value(const Tensor& x) { return gated(x, x); }
inline Tensor silu_slope(const Tensor& x) { return gated_slope(x, bounded(x)); }

/// sqrt(8 / pi) * (x + weight * 0.044715 * x^3)
inline Tensor gelu_cubic(const Tensor& x, double weight) {
  constexpr double scale = 1.5957691216057308;
  return x * (square(x) * (weight * 0.044715 * scale) + scale);
}
inline Tensor gelu_tanh_value(const Tensor& x) { return gated(x, gelu_cubic(x, 1)); }
inline Tensor gelu_tanh_slope(const Tensor& input) {
  const Tensor x = bounded(input);
  return gated_slope(gelu_cubic(x, 1), gelu_cubic(x, 3));
}

inline Tensor softplus_value(const Tensor& x) {
  return maximum(x, 0) + log1p_value(decay(x).value());
}
inline constexpr Formula softplus_op = formula<softplus_value, sigmoid>("softplus");

inline Tensor log_sigmoid_value(const Tensor& x) { return -softplus_value(-x); }
inline Tensor log_sigmoid_slope(const Tensor& x) { return sigmoid(-x); }

/// tanh(softplus(x)) = e / (e + 2 / (e + 2)) with e = exp(x), which rounds to 1 from x = 20 on.
inline Tensor mish_value(const Tensor& input) {
  const Tensor x = maximum(input, -exp_limit(input));
  const SplitExp growth(minimum(x, 20));
  const Tensor e = growth.value();
  return where((x > 20) | (x == 0), x, growth.times_ratio(x, e + 2 / (e + 2)));
}
inline Tensor mish_slope(const Tensor& x) {
  const Tensor share = tanh(softplus_op(x));
  return share + bounded(x) * sigmoid(x) * (1 - square(share));
}

inline Tensor softsign_value(const Tensor& input) {
  const Tensor x = clip(input, -0x1p60, 0x1p60);
  return x / (abs(x) + 1);
}
inline Tensor softsign_slope(const Tensor& x) { return 1 / square(abs(x) + 1); }

inline Tensor hard_swish_value(const Tensor& x) {
  return maximum(x, -3) * (clip(x + 3, 0, 6) * (1.0 / 6));
}
inline Tensor hard_swish_slope(const Tensor& x) {
  return where(x <= -3, 0, where(x >= 3, 1, x * (1.0 / 3) + 0.5));
}

inline Tensor hard_sigmoid_value(const Tensor& x, const Tensor& slope, const Tensor& offset) {
  return clip(x * slope + offset, 0, 1);
}
inline Tensor hard_sigmoid_slope(const Tensor& x, const Tensor& slope, const Tensor& offset) {
  const Tensor y = x * slope + offset;
  return where((y <= 0) | (y >= 1), 0, slope);
}

inline Tensor leaky_value(const Tensor& x, const Tensor& slope) {
  return where(x > 0, x, x * slope);
}
inline Tensor leaky_by_x(const Tensor& x, const Tensor& slope) { return where(x > 0, 1, slope); }
inline Tensor leaky_by_slope(const Tensor& x, const Tensor& /*slope*/) {
  return where(x > 0, 0, x);
}

inline Tensor elu_value(const Tensor& x, const Tensor& alpha) {
  return where(x > 0, x, alpha * expm1_value(x));
}
inline Tensor elu_slope(const Tensor& x, const Tensor& alpha) {
  return where(x > 0, 1, alpha * exp(where(x > 0, 0, x)));
}

inline Tensor celu_value(const Tensor& x, const Tensor& alpha) {
  return where(x > 0, x, alpha * expm1_value(x / alpha));
}
inline Tensor celu_slope(const Tensor& x, const Tensor& alpha) {
  return exp(where(x > 0, 0, x / alpha));
}

constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_depth = 1.7580993408473768;  ///< The scale times alpha.
inline Tensor selu_value(const Tensor& x) {
  return where(x > 0, x * selu_scale, expm1_value(x) * selu_depth);
}
inline Tensor selu_slope(const Tensor& x) {
  return elu_slope(x, constant(x, selu_depth / selu_scale)) * selu_scale;
}

inline constexpr Formula gelu_op = formula<gelu_value, gelu_slope>("gelu");
inline constexpr Formula gelu_tanh_op = formula<gelu_tanh_value, gelu_tanh_slope>("gelu_tanh");
inline constexpr Formula silu_op = formula<silu_value, silu_slope>("silu");
inline constexpr Formula mish_op = formula<mish_value, mish_slope>("mish");
inline constexpr Formula log_sigmoid_op =
    formula<log_sigmoid_value, log_sigmoid_slope>("log_sigmoid");
inline constexpr Formula softsign_op = formula<softsign_value, softsign_slope>("softsign");
inline constexpr Formula hard_swish_op = formula<hard_swish_value, hard_swish_slope>("hard_swish");
inline constexpr Formula hard_sigmoid_op =
    formula<hard_sigmoid_value, hard_sigmoid_slope>("hard_sigmoid");
inline constexpr Formula leaky_relu_op =
    formula<leaky_value, leaky_by_x, leaky_by_slope>("leaky_relu");
inline constexpr Composite integer_leaky_relu_op{"leaky_relu", as_given<leaky_value>};
inline constexpr Formula elu_op = formula<elu_value, elu_slope>("elu");
inline constexpr Formula celu_op = formula<celu_value, celu_slope>("celu");
inline constexpr Formula selu_op = formula<selu_value, selu_slope>("selu");

}  // namespace detail::math

enum class Gelu : std::uint8_t {
  exact,  ///< `x * (1 + erf(x / sqrt(2))) / 2`
  tanh,   ///< `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`
};

inline Tensor gelu(const Tensor& x, Gelu form = Gelu::exact) {
  return form == Gelu::exact ? detail::math::gelu_op(x) : detail::math::gelu_tanh_op(x);
}

/// `x * sigmoid(x)`
inline Tensor silu(const Tensor& x) { return detail::math::silu_op(x); }
/// `x * tanh(softplus(x))`
inline Tensor mish(const Tensor& x) { return detail::math::mish_op(x); }
/// `log(1 + exp(x))`
inline Tensor softplus(const Tensor& x) { return detail::math::softplus_op(x); }
/// `log(sigmoid(x))`
inline Tensor log_sigmoid(const Tensor& x) { return detail::math::log_sigmoid_op(x); }
/// `x / (1 + abs(x))`
inline Tensor softsign(const Tensor& x) { return detail::math::softsign_op(x); }
/// `x * hard_sigmoid(x)`
inline Tensor hard_swish(const Tensor& x) { return detail::math::hard_swish_op(x); }

/// `clip(slope * x + offset, 0, 1)`
inline Tensor hard_sigmoid(const Tensor& x, double slope = 1.0 / 6, double offset = 0.5) {
  return detail::math::hard_sigmoid_op(x, slope, offset);
}

/// `x` where it is positive, and `slope * x` elsewhere. A tensor of slopes broadcasts, and gets a
/// gradient. It takes integers too.
inline Tensor leaky_relu(const Tensor& x, const Operand& slope = 0.01) {
  const DType dtype = detail::common_dtype(x, slope);
  detail::math::require_numeric("leaky_relu", dtype);
  if (is_integer(dtype)) {
    return detail::math::fused(detail::math::integer_leaky_relu_op, dtype, x, slope);
  }
  if (!slope.is_number()) return detail::math::leaky_relu_op.of_pair(x, slope);
  return detail::math::leaky_relu_op(astype(x, dtype), slope.number());
}

/// `x` where it is positive, and `alpha * expm1(x)` elsewhere.
inline Tensor elu(const Tensor& x, double alpha = 1) { return detail::math::elu_op(x, alpha); }

/// `x` where it is positive, and `alpha * expm1(x / alpha)` elsewhere.
inline Tensor celu(const Tensor& x, double alpha = 1) {
  if (alpha == 0) fail(Code::invalid_argument, "celu: alpha cannot be 0; relu is that limit");
  return detail::math::celu_op(x, alpha);
}

/// `1.0507... * elu(x, 1.6732...)`, with the constants that keep a mean of 0 and a variance of 1.
inline Tensor selu(const Tensor& x) { return detail::math::selu_op(x); }

}  // namespace rt
