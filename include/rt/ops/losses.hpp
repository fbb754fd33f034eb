#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <rt/ops/network_inputs.hpp>
#include <rt/ops/reduction.hpp>

/// Losses that compare each element with a target of the same shape. They have the dtype of the
/// prediction.
namespace rt {

/// What a loss gives: each of its terms, their mean, or their sum.
enum class Reduction : std::uint8_t { none, mean, sum };

namespace detail::network {

inline Tensor reduced(const Tensor& terms, Reduction reduction) {
  if (reduction == Reduction::none) return terms;
  return reduction == Reduction::mean ? mean(terms) : sum(terms);
}

/// `weight * logarithm`, in which an event that has no weight may be impossible.
inline Tensor weighted_log(const Tensor& weight, const Tensor& logarithm) {
  return weight * where((weight == 0) & (logarithm == minus_infinity), 0, logarithm);
}

using LossTerms = Tensor (*)(const Tensor& x, const Tensor& target, Inputs settings);

/// [reduction] (x, target, settings...)
template <LossTerms Terms>
void compute_loss(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor terms = Terms(widen(*in[0]), astype(*in[1], widened(in[0]->dtype())), in.subspan(2));
  out[0] = astype(reduced(terms, static_cast<Reduction>(op.ints[0])), in[0]->dtype());
}

/// Broadcasting is refused, because [n, 1] against [n] would compare every pair.
inline void check_target(std::string_view op, const Tensor& x, const Tensor& target) {
  require_floating(op, x.dtype());
  require_shape(op, "target", target, x.shape());
}

inline Operation loss_of(const Composite& loss, Reduction reduction) {
  return operation_of(loss, {static_cast<int>(reduction)});
}

inline Tensor squared_error(const Tensor& x, const Tensor& target, Inputs /*settings*/) {
  return square(x - target);
}

inline Tensor absolute_error(const Tensor& x, const Tensor& target, Inputs /*settings*/) {
  return abs(x - target);
}

inline Tensor huber_slope(const Tensor& error, const Tensor& low, const Tensor& high) {
  return clip(error, low, high);
}
inline Tensor huber_value(const Tensor& error, const Tensor& low, const Tensor& high) {
  const Tensor slope = huber_slope(error, low, high);
  return slope * (error - slope * 0.5);
}
inline constexpr math::Formula huber_op = math::formula<huber_value, huber_slope>("huber");

inline Tensor huber_error(const Tensor& x, const Tensor& target, Inputs bounds) {
  return apply_op(operation_of(huber_op.op), x - target, *bounds[0], *bounds[1]);
}

inline Tensor divergence(const Tensor& x, const Tensor& target, Inputs /*settings*/) {
  return -weighted_log(target, x - log(where(target == 0, 1, target)));
}

}  // namespace detail::network

inline Tensor mse_loss(const Tensor& x, const Tensor& target,
                       Reduction reduction = Reduction::mean) {
  using namespace detail::network;
  static constexpr Composite op{"mse_loss", compute_loss<squared_error>};
  check_target(op.name, x, target);
  return apply_op(loss_of(op, reduction), x, target);
}

inline Tensor l1_loss(const Tensor& x, const Tensor& target,
                      Reduction reduction = Reduction::mean) {
  using namespace detail::network;
  static constexpr Composite op{"l1_loss", compute_loss<absolute_error>};
  check_target(op.name, x, target);
  return apply_op(loss_of(op, reduction), x, target);
}

/// Half the squared error up to `delta`, and from there on a line of that slope.
inline Tensor huber_loss(const Tensor& x, const Tensor& target,
                         Reduction reduction = Reduction::mean, double delta = 1) {
  using namespace detail::network;
  static constexpr Composite op{"huber_loss", compute_loss<huber_error>};
  check_target(op.name, x, target);
  if (delta > 0) {
    return apply_op(loss_of(op, reduction), x, target, number_for(x, -delta), number_for(x, delta));
  }
  fail(Code::invalid_argument, "huber_loss: delta is ", delta, ", and must be above 0");
}

/// `target * (log(target) - log_probabilities)`, which is 0 where the target is. The mean is over
/// all elements; for the mean divergence of a batch, divide the sum by the batch's size.
inline Tensor kl_div(const Tensor& log_probabilities, const Tensor& target,
                     Reduction reduction = Reduction::mean) {
  using namespace detail::network;
  static constexpr Composite op{"kl_div", compute_loss<divergence>};
  check_target(op.name, log_probabilities, target);
  return apply_op(loss_of(op, reduction), log_probabilities, target);
}

}  // namespace rt
