#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <rt/ops/activation.hpp>
#include <rt/ops/indexing.hpp>
#include <rt/ops/losses.hpp>

/// Losses for a choice among classes. Scores are [batch, classes, ...], or [classes] for one
/// example, and labels have that shape without the classes. A label that is neither a class nor
/// ignored throws with `Code::out_of_range`.
namespace rt {

struct ClassLossOptions {
  /// A factor for each class. The mean divides by the sum of the labels' factors.
  Tensor weight{};
  /// A label that adds nothing to the loss, to its gradient or to the divisor of the mean.
  std::optional<std::int64_t> ignore_index{};
  Reduction reduction = Reduction::mean;
  /// The part of each target that is spread evenly over the classes.
  double label_smoothing = 0;
};

namespace detail::network {

inline int class_axis(const Tensor& scores) { return scores.rank() > 1 ? 1 : 0; }

inline Shape label_shape(const Tensor& scores) {
  Shape shape = scores.shape().range(0, class_axis(scores));
  for (int axis = 2; axis < scores.rank(); ++axis) shape.push_back(scores.size(axis));
  return shape;
}

inline void check_scores(std::string_view op, const Tensor& scores,
                         const ClassLossOptions& options) {
  require_floating(op, scores.dtype());
  if (scores.rank() == 0 || scores.size(class_axis(scores)) == 0) {
    fail(Code::invalid_argument, op, ": the scores ", scores.shape(),
         " have no classes; they need the axes [batch, classes, ...]");
  }
  require_shape(op, "weight", options.weight, {scores.size(class_axis(scores))});
  require_fraction(op, "label smoothing", options.label_smoothing);
}

inline void check_labels(std::string_view op, const Tensor& scores, const Tensor& labels) {
  require_integers(op, "labels", labels);
  if (labels.shape() == label_shape(scores)) return;
  fail(Code::invalid_argument, op, ": scores of ", scores.shape(), " need labels of ",
       label_shape(scores), ", and got ", labels.shape(), "; the classes are axis ",
       class_axis(scores));
}

/// The weights of the classes, to broadcast against the scores.
inline Tensor class_weights(const Tensor& scores, const Tensor& weight) {
  Tensor factor = factor_for(scores, weight);
  if (!weight.has_value()) return factor;
  return reshape(factor, Shape::filled(scores.rank(), 1).with(class_axis(scores), weight.size()));
}

/// The integer attributes of the composite below.
struct LabelRules {
  Reduction reduction = Reduction::mean;
  bool is_smoothed = false;
  std::optional<std::int64_t> ignored{};

  static LabelRules from(const Dims& ints) {
    return {static_cast<Reduction>(ints[0]), ints[1] != 0,
            ints.rank() > 2 ? std::optional(ints[2]) : std::nullopt};
  }
  [[nodiscard]] Dims ints() const {
    Dims all{static_cast<int>(reduction), is_smoothed ? 1 : 0};
    if (ignored) all.push_back(*ignored);
    return all;
  }
};

/// [`LabelRules`] (log-probabilities, int64 labels, class weights, the label's own share of a
/// target, and each class's share)
inline void compute_nll_loss(const Operation& op, Inputs in, std::span<Tensor> out) {
  const LabelRules rules = LabelRules::from(op.ints);
  const Tensor& logs = *in[0];
  const Tensor& labels = *in[1];
  const Tensor& weights = *in[2];
  const int axis = class_axis(logs);
  const auto unless_ignored = [&](const Tensor& x) {
    return rules.ignored ? where(labels == *rules.ignored, 0, x) : x;
  };
  const Tensor classes =
      expand_dims(without_wrapping(unless_ignored(labels), logs.size(axis)), axis);
  const auto at_labels = [&](const Tensor& x) {
    return squeeze(take_along_axis(x, classes, axis), axis);
  };
  const Tensor weight =
      weights.rank() == 0 ? broadcast_to(weights, labels.shape()) : at_labels(weights);
  Tensor terms = weighted_log(weight * *in[3], unless_ignored(at_labels(logs)));
  if (rules.is_smoothed) terms += sum(weighted_log(weights, logs), axis) * *in[4];
  terms = unless_ignored(-terms);
  out[0] = rules.reduction == Reduction::mean ? sum(terms) / sum(unless_ignored(weight))
                                              : reduced(terms, rules.reduction);
}

/// [reduction] (log-probabilities, probabilities, class weights, the two shares as above)
inline void compute_soft_loss(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor targets = (*in[1] * *in[3] + *in[4]) * *in[2];
  out[0] = reduced(-sum(weighted_log(targets, *in[0]), class_axis(*in[0])),
                   static_cast<Reduction>(op.ints[0]));
}

inline Tensor apply_class_loss(const Operation& loss, const Tensor& logs, const Tensor& targets,
                               const ClassLossOptions& options) {
  const double smoothing = options.label_smoothing;
  const auto classes = static_cast<double>(logs.size(class_axis(logs)));
  return apply_op(loss, logs, targets, class_weights(logs, options.weight),
                  number_for(logs, 1 - smoothing), number_for(logs, smoothing / classes));
}

inline Tensor loss_at_labels(const Tensor& logs, const Tensor& labels,
                             const ClassLossOptions& options) {
  static constexpr Composite op{"nll_loss", compute_nll_loss};
  const LabelRules rules{options.reduction, options.label_smoothing > 0, options.ignore_index};
  return apply_class_loss(operation_of(op, rules.ints()), logs, astype(labels, int64), options);
}

inline Tensor soft_cross_entropy(const Tensor& logits, const Tensor& probabilities,
                                 const ClassLossOptions& options) {
  static constexpr Composite op{"cross_entropy", compute_soft_loss};
  if (probabilities.shape() != logits.shape() || options.ignore_index) {
    fail(Code::invalid_argument, "cross_entropy: targets of ", probabilities.spec(),
         " are probabilities, which need the shape ", logits.shape(),
         " and no ignore_index; labels need an integer dtype");
  }
  return apply_class_loss(loss_of(op, options.reduction), log_softmax(logits, class_axis(logits)),
                          astype(probabilities, logits.dtype()), options);
}

}  // namespace detail::network

/// Minus the log-probability of each label. The mean of no labels is NaN, with a gradient of zeros.
inline Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels,
                       const ClassLossOptions& options = {}) {
  using namespace detail::network;
  check_scores("nll_loss", log_probabilities, options);
  check_labels("nll_loss", log_probabilities, labels);
  return astype(loss_at_labels(widen(log_probabilities), labels, options),
                log_probabilities.dtype());
}

/// `nll_loss` of `log_softmax(logits)`. The targets may also be the probability of each class, in
/// the shape of the logits; the mean then divides by the number of examples.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                            const ClassLossOptions& options = {}) {
  using namespace detail::network;
  check_scores("cross_entropy", logits, options);
  Tensor scores = widen(logits);
  if (is_floating(targets.dtype())) {
    return astype(soft_cross_entropy(scores, targets, options), logits.dtype());
  }
  check_labels("cross_entropy", logits, targets);
  const int axis = class_axis(logits);
  if (options.ignore_index) {  // Padding that is not finite must not reach the gradient.
    scores = where(expand_dims(astype(targets, int64) == *options.ignore_index, axis), 0, scores);
  }
  return astype(loss_at_labels(log_softmax(scores, axis), targets, options), logits.dtype());
}

}  // namespace rt
