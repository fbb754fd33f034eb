#pragma once

#include <array>
#include <cstdint>

#include <rt/onnx/operators/reductions.hpp>
#include <rt/onnx/operators/windows.hpp>

/// Normalisations, and the losses of classifiers.
namespace rt::detail::onnx {

inline double epsilon_of(const Call& in) { return in.real("epsilon", 1e-5); }
inline Tensor wide_input(const Call& in) { return astype(in[0], widened(in[0].dtype())); }

inline Values normalize_batch(Call& in) {
  Tensor x = in[0].rank() == 1 ? expand_dims(in[0], 1) : in[0];
  // With spatial = 0, each element of an example may be a channel.
  if (in[1].rank() > 1 && !in.flag("spatial", true)) x = as_matrix(x, 1);
  const auto flat = [](const Tensor& values) { return reshape(values, {values.size()}); };
  const auto normalize = [&](const Tensor& center, const Tensor& variance) {
    return reshape(astype(batch_norm(x, flat(in[1]), flat(in[2]), center, variance, epsilon_of(in)),
                          x.dtype()),
                   in[0].shape());
  };
  const bool is_training = in.opset() >= 14 ? in.flag("training_mode") : in.outputs() > 1;
  if (!is_training) return {normalize(flat(in[3]), flat(in[4]))};
  Axes axes = spatial_axes(x);
  axes.push_back(0);
  const Tensor wide = astype(x, widened(x.dtype()));
  const Tensor center = mean(wide, axes);
  const Tensor variance = var(wide, axes);
  const double momentum = in.real("momentum", 0.9);
  const auto running = [&](const Tensor& old, const Tensor& now) {
    return astype(old * momentum + reshape(now, old.shape()) * (1 - momentum), old.dtype());
  };
  return {normalize(center, variance), running(in[3], center), running(in[4], variance)};
}

inline Values normalize_layer(Call& in) {
  const int rank = in[0].rank();
  const Axes axes = all_axes(rank).range(in.axis(in[0].shape(), -1), rank);
  const Tensor x = wide_input(in);
  Tensor y = standardize(x, axes, epsilon_of(in)) * in[1];
  if (in.has(2)) y += in[2];
  y = astype(y, in[0].dtype());
  if (!in.wants(1) && !in.wants(2)) return {y};
  const DType stash = in.dtype("stash_type", float32);
  return {y, astype(mean(x, axes, keepdims), stash),
          astype(rsqrt(var(x, axes, keepdims) + epsilon_of(in)), stash)};
}

inline Values normalize_magnitude(Call& in) {
  const Tensor unit = rms_norm(wide_input(in), {}, epsilon_of(in), in.integer("axis", -1));
  return {astype(unit * in[1], in[1].dtype())};
}

/// Before opset 21, the scale and the bias have a value for each group.
inline Values normalize_groups(Call& in) {
  require_rank(in[0], 2);
  const std::int64_t groups = bounded("num_groups", in.integer("num_groups"), 1);
  const auto by_channel = [&](const Tensor& x) {
    return x.size() == groups ? repeat(x, in[0].size(1) / groups, 0) : x;
  };
  return {group_norm(in[0], groups, by_channel(in[1]), by_channel(in[2]), epsilon_of(in))};
}

inline Values normalize_mean_and_variance(Call& in) {
  const Axes axes = in.has("axes") ? Axes(in.integers("axes")) : Axes{0, 2, 3};
  const Over over = axes.empty() ? Over() : Over(axes);
  const Tensor x = wide_input(in);
  const Tensor spread = sqrt(var(x, over, keepdims)) + in.real("epsilon", 1e-9);
  return {astype((x - mean(x, over, keepdims)) / spread, in[0].dtype())};
}

inline Values normalize_length(Call& in) {
  const int axis = in.axis(in[0].shape(), -1);
  const Tensor norm =
      norm_by(in, [&](const Tensor& x) { return sum(x, axis, keepdims); })[0].tensor;
  return {in[0] / where(norm == 0, 1, norm)};
}

inline Values normalize_across_channels(Call& in) {
  require_rank(in[0], 2);
  const std::int64_t size = bounded("size", in.integer("size"), 1);
  const Tensor x = wide_input(in);
  const Tensor squares =
      reshape(x * x, {x.size(0), 1, x.size(1), x.shape().range(2, x.rank()).product()});
  const Tensor sums =
      sum_pool(squares, {size, 1},
               {.stride = {1}, .padding = {(size - 1) / 2, 0}, .padding_after = {size / 2, 0}});
  const Tensor base =
      reshape(sums, x.shape()) * (in.real("alpha", 1e-4) / static_cast<double>(size)) +
      in.real("bias", 1);
  return {astype(x / pow(base, in.real("beta", 0.75)), in[0].dtype())};
}

inline Tensor class_loss(const Call& in, const Tensor& logarithms) {
  ClassLossOptions options{
      .weight = in.optional(2),
      .reduction = in.choice<Reduction>(
          "reduction",
          {{"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}})};
  if (in.has("ignore_index")) options.ignore_index = in.integer("ignore_index");
  return nll_loss(logarithms, in[1], options);
}

inline Values softmax_cross_entropy(Call& in) {
  const Tensor logarithms = log_probabilities(in[0], 1);
  return {class_loss(in, logarithms), logarithms};
}

constexpr Uses with_class_weights{.statistics = 0b100};

// clang-format off
inline constexpr auto normalization_operators = std::to_array<Operator>({
    {"BatchNormalization", normalize_batch, {.statistics = 0b11000}, 6},
    {"GroupNormalization", normalize_groups},
    {"InstanceNormalization", [](Call& in) { return Values{instance_norm(in[0], in[1], in[2], epsilon_of(in))}; }},
    {"LRN", normalize_across_channels},
    {"LayerNormalization", normalize_layer},
    {"LpNormalization", normalize_length},
    {"MeanVarianceNormalization", normalize_mean_and_variance},
    {"NegativeLogLikelihoodLoss", [](Call& in) { return Values{class_loss(in, in[0])}; }, with_class_weights},
    {"RMSNormalization", normalize_magnitude},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, with_class_weights},
});
// clang-format on

}  // namespace rt::detail::onnx
