#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include <rt/nn/layer.hpp>
#include <rt/ops/normalization.hpp>

namespace rt::nn {

struct NormOptions {
  double epsilon = 1e-5;
  bool affine = true;  ///< Whether there is a weight and a bias.
  bool bias = true;
  DType dtype = float32;
};

struct RMSNormOptions {
  /// By default the gap from 1 to the next number, in the dtype of the arithmetic.
  std::optional<double> epsilon{};
  bool affine = true;
  DType dtype = float32;
};

struct BatchNormOptions {
  double epsilon = 1e-5;
  /// The share of each batch in the running statistics.
  double momentum = 0.1;
  bool affine = true;
  DType dtype = float32;
};

namespace detail {

/// A weight that starts as ones, and a bias that starts as zeros.
struct Affine {
  Affine(std::string_view layer, AbstractContext& context, const Shape& shape,
         const NormOptions& options)
      : weight(filled_if(options.affine, checked(layer, context, shape, options.dtype), shape, 1,
                         options.dtype)),
        bias(filled_if(options.affine && options.bias, context, shape, 0, options.dtype)) {}

  [[nodiscard]] Members members() const { return {{"weight", weight}, {"bias", bias}}; }

  std::optional<Variable> weight;
  std::optional<Variable> bias;
};

/// The axis of `x` from which it has the sizes `shape`.
inline int start_of(std::string_view layer, const Shape& shape, const Tensor& x) {
  const int first = x.rank() - shape.rank();
  if (first >= 0 && x.shape().range(first, x.rank()) == shape) return first;
  fail(Code::invalid_argument, layer, ": the input ", x.shape(), " must end in the sizes ", shape);
}

}  // namespace detail

/// Standardises the last axes, whose sizes are `shape`.
class LayerNorm : public detail::Affine {
 public:
  LayerNorm(AbstractContext& context, const Shape& shape, const NormOptions& options = {})
      : Affine("LayerNorm", context, shape, options), shape_(shape), epsilon_(options.epsilon) {}

  Tensor operator()(const Tensor& x) const {
    const int first = detail::start_of("LayerNorm", shape_, x);
    return layer_norm(x, detail::read(weight), detail::read(bias), epsilon_, first);
  }

 private:
  Shape shape_;
  double epsilon_;
};

/// Divides the last axes, whose sizes are `shape`, by their root mean square.
class RMSNorm {
 public:
  RMSNorm(AbstractContext& context, const Shape& shape, const RMSNormOptions& options = {})
      : weight(detail::filled_if(options.affine,
                                 detail::checked("RMSNorm", context, shape, options.dtype), shape,
                                 1, options.dtype)),
        shape_(shape),
        epsilon_(options.epsilon) {}

  Tensor operator()(const Tensor& x) const {
    const double gap = x.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                            : std::numeric_limits<float>::epsilon();
    const int first = detail::start_of("RMSNorm", shape_, x);
    return rms_norm(x, detail::read(weight), epsilon_.value_or(gap), first);
  }

  [[nodiscard]] Members members() const { return {{"weight", weight}}; }

  std::optional<Variable> weight;

 private:
  Shape shape_;
  std::optional<double> epsilon_;
};

/// Standardises each group of channels in each example of [batch, channels, ...].
class GroupNorm : public detail::Affine {
 public:
  GroupNorm(AbstractContext& context, std::int64_t groups, std::int64_t channels,
            const NormOptions& options = {})
      : Affine("GroupNorm", context, {channels}, options),
        groups_(groups),
        epsilon_(options.epsilon) {
    if (groups < 1 || channels % groups != 0) {
      fail(Code::invalid_argument, "GroupNorm: ", channels, " channels do not divide into ", groups,
           " groups");
    }
  }

  Tensor operator()(const Tensor& x) const {
    return group_norm(x, groups_, detail::read(weight), detail::read(bias), epsilon_);
  }

 private:
  std::int64_t groups_;
  double epsilon_;
};

/// Standardises each channel of [batch, channels, ...]. Training uses the statistics of the batch,
/// and moves the running ones towards them; inference uses the running ones.
class BatchNorm : public detail::Affine {
 public:
  BatchNorm(AbstractContext& context, std::int64_t channels, const BatchNormOptions& options = {})
      : Affine("BatchNorm", context, {channels},
               {.affine = options.affine, .dtype = options.dtype}),
        running_mean(context.zeros({channels}, options.dtype)),
        running_var(context.ones({channels}, options.dtype)),
        num_batches_tracked(context.zeros({}, int64)),
        options_(options) {
    detail::require_fraction("BatchNorm", "momentum", options.momentum);
  }

  Tensor operator()(const Tensor& x, Phase phase) const {
    const Tensor scale = detail::read(weight);
    const Tensor shift = detail::read(bias);
    if (phase == Phase::inference) {
      return batch_norm(x, scale, shift, running_mean, running_var, options_.epsilon);
    }
    Tensor y = batch_norm(x, scale, shift, {}, {}, options_.epsilon);
    track(stop_gradient(x));
    return y;
  }

  [[nodiscard]] Members members() const {
    return {{"", Affine::members()},
            {"running_mean", untrained(running_mean)},
            {"running_var", untrained(running_var)},
            {"num_batches_tracked", num_batches_tracked}};
  }

  Variable running_mean;
  Variable running_var;
  Variable num_batches_tracked;

 private:
  void track(const Tensor& x) const {
    const std::int64_t channels = running_mean.shape()[0];
    const std::int64_t count = x.size() / channels;
    if (x.size(1) != channels || count < 2) {
      fail(Code::invalid_argument, "BatchNorm: training needs ", channels,
           " channels with 2 or more values each, and got ", x.shape());
    }
    Axes axes{0};
    while (axes.rank() < x.rank() - 1) axes.push_back(axes.rank() + 1);
    const DType wide = widened(x.dtype());
    const Moments batch = moments(astype(x, wide), axes);
    const auto blended = [&](const Variable& running, const Tensor& value) {
      const Tensor kept = astype(running, result_type(running.dtype(), wide));
      return astype(kept * (1 - options_.momentum) + value * options_.momentum, running.dtype());
    };
    const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
    const Tensor next_mean = blended(running_mean, batch.mean);
    const Tensor next_variance = blended(running_var, batch.variance * unbiasing);
    running_mean.assign(next_mean);
    running_var.assign(next_variance);
    num_batches_tracked.assign(num_batches_tracked + 1);
  }

  BatchNormOptions options_;
};

}  // namespace rt::nn
