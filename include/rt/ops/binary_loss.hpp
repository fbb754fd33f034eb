#pragma once

#include <rt/ops/losses.hpp>
#include <rt/ops/nonlinearity.hpp>

namespace rt {

struct BinaryLossOptions {
  /// A factor for each term. It broadcasts to the logits, and so does the next.
  Tensor weight{};
  /// A factor for the part of each term that comes from a target of 1.
  Tensor positive_weight{};
  Reduction reduction = Reduction::mean;
};

namespace detail::network {

inline Tensor binary_surprise(const Tensor& logits, const Tensor& target, Inputs weights) {
  const Tensor if_true = weighted_log(target * *weights[1], log_sigmoid(logits));
  return -(if_true + weighted_log(1 - target, log_sigmoid(-logits))) * *weights[0];
}

}  // namespace detail::network

/// The cross entropy of `sigmoid(logits)` against targets from 0 to 1, for logits of any size.
inline Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                               const BinaryLossOptions& options = {}) {
  using namespace detail::network;
  static constexpr Composite op{"binary_cross_entropy_with_logits", compute_loss<binary_surprise>};
  check_target(op.name, logits, target);
  require_broadcast(op.name, "weight", options.weight, logits.shape());
  require_broadcast(op.name, "positive weight", options.positive_weight, logits.shape());
  return apply_op(loss_of(op, options.reduction), logits, target,
                  factor_for(logits, options.weight), factor_for(logits, options.positive_weight));
}

}  // namespace rt
