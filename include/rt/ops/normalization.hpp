#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <rt/ops/network_inputs.hpp>
#include <rt/ops/reduction.hpp>

/// Normalisations. Each keeps the dtype and shape of `x`. An empty `Tensor{}` stands for an absent
/// scale or bias.
namespace rt {
namespace detail::network {

/// What values are measured from.
enum class Origin : std::uint8_t { mean, zero };

/// The sets of elements that are normalised together. Trailing axes count as one, because only
/// reductions over the last axis fuse with their users; but not if that would copy a parameter.
struct Slices {
  Slices(const Shape& its_whole, const Axes& sorted_axes, Inputs parameters = {})
      : whole(its_whole), shape(whole), axes(sorted_axes) {
    if (axes.empty() || axes[0] != whole.rank() - axes.rank()) return;
    const auto first = static_cast<int>(axes[0]);
    const auto length = [&](const Shape& of) {
      return of.range(std::max(of.rank() - axes.rank(), 0), of.rank()).product();
    };
    for (const Tensor* parameter : parameters) {
      if (length(parameter->shape()) != 1 && length(parameter->shape()) != length(whole)) return;
    }
    shape = whole.range(0, first);
    shape.push_back(length(whole));
    axes = {first};
  }

  [[nodiscard]] Tensor aligned(const Tensor& parameter) const {
    if (shape == whole || parameter.size() == 1) return parameter;
    return reshape(broadcast_to(parameter, whole), shape);
  }
  [[nodiscard]] Tensor of(const Tensor& x) const { return reshape(widen(x), shape); }
  [[nodiscard]] Tensor average(const Tensor& x) const { return mean(x, axes, keepdims); }

  /// A large mean is rounded by more than the deviations can bear, so a second pass removes what
  /// the first has left.
  [[nodiscard]] Tensor deviations(const Tensor& x) const {
    const Tensor rough = x - stop_gradient(average(x));
    return rough - average(rough);
  }

  /// The normalised slices of `x`, and the factor that each was given.
  [[nodiscard]] std::pair<Tensor, Tensor> normalized(Origin origin, const Tensor& x,
                                                     const Tensor& epsilon) const {
    const Tensor distances = origin == Origin::mean ? deviations(of(x)) : of(x);
    const Tensor factor = rsqrt(average(square(distances)) + epsilon);
    return {distances * factor, factor};
  }

  Shape whole;
  Shape shape;
  Axes axes;
};

/// [axes] (x, epsilon, scale, bias)
template <Origin From>
void compute_norm(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor& x = *in[0];
  const Slices slices(x.shape(), op.ints, in.subspan(2));
  const Tensor unit = slices.normalized(From, x, *in[1]).first;
  const Tensor scaled = unit * slices.aligned(*in[2]) + slices.aligned(*in[3]);
  out[0] = reshape(astype(scaled, x.dtype()), x.shape());
}

/// [axes] (x, epsilon, scale, the result's gradient)
template <Origin From>
void compute_norm_gradient(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor& x = *in[0];
  const Slices slices(x.shape(), op.ints, in.subspan(2, 1));
  const auto [unit, factor] = slices.normalized(From, x, *in[1]);
  const Tensor given = slices.of(*in[3]) * slices.aligned(*in[2]);
  Tensor gradient = given - unit * slices.average(given * unit);
  if (From == Origin::mean) gradient -= slices.average(given);
  out[0] = reshape(astype(gradient * factor, x.dtype()), x.shape());
}

template <Origin From>
Tensor norm_gradient(const Backward& op, std::size_t input) {
  static constexpr Composite of_x{"norm_gradient", compute_norm_gradient<From>};
  const Tensor& x = op.inputs[0];
  const Tensor& epsilon = op.inputs[1];
  const Tensor& gradient = op.output_gradients[0];
  switch (input) {
    case 0:
      return apply_op(operation_of(of_x, op.operation.ints), x, epsilon, op.inputs[2], gradient);
    case 2: return apply_op(op.operation, widen(x), epsilon, widen(gradient), term_for(x, {}));
    case 3: return widen(gradient);
    default: return {};
  }
}

template <Origin From>
const Composite& norm_op() {
  static constexpr Composite op{From == Origin::mean ? "standardize" : "rms_norm",
                                compute_norm<From>, norm_gradient<From>};
  return op;
}

inline Tensor epsilon_for(std::string_view op, const Tensor& x, double epsilon) {
  require_floating(op, x.dtype());
  if (epsilon >= 0) return number_for(x, epsilon);
  fail(Code::invalid_argument, op, ": epsilon is ", epsilon, ", and must be 0 or more");
}

template <Origin From = Origin::mean>
Tensor normalize(std::string_view op, const Tensor& x, const Axes& axes, double epsilon,
                 const Tensor& scale, const Tensor& bias) {
  const Tensor floor = epsilon_for(op, x, epsilon);
  require_broadcast(op, "scale", scale, x.shape());
  require_broadcast(op, "bias", bias, x.shape());
  return apply_op(operation_of(norm_op<From>(), Over(axes).of(op, x.shape())), x, floor,
                  factor_for(x, scale), term_for(x, bias));
}

inline Axes axes_from(std::string_view op, const Tensor& x, std::int64_t first) {
  return all_axes(x.rank()).range(checked_axis(op, first, x.shape()), x.rank());
}

inline std::int64_t channels_of(std::string_view op, const Tensor& x) {
  if (x.rank() >= 2) return x.size(1);
  fail(Code::invalid_argument, op, ": needs the axes [batch, channels, ...], and got ", x.shape());
}

/// An optional vector with an entry for each channel of `x`, in a shape that broadcasts.
inline Tensor per_channel(std::string_view op, std::string_view role, const Tensor& vector,
                          const Tensor& x, const Shape& shape) {
  require_shape(op, role, vector, {x.size(1)});
  return vector.has_value() ? reshape(vector, shape) : vector;
}

inline Tensor normalize_groups(std::string_view op, const Tensor& x, std::int64_t groups,
                               std::int64_t group_size, const Tensor& scale, const Tensor& bias,
                               double epsilon) {
  const Shape grouped{x.size(0), groups, group_size, x.shape().range(2, x.rank()).product()};
  const Shape channels{groups, group_size, 1};
  const Tensor factor = per_channel(op, "scale", scale, x, channels);
  const Tensor term = per_channel(op, "bias", bias, x, channels);
  return reshape(normalize(op, reshape(x, grouped), {2, 3}, epsilon, factor, term), x.shape());
}

/// [axes] (x)
inline void compute_moments(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor& x = *in[0];
  const Slices slices(x.shape(), op.ints);
  const Tensor values = slices.of(x);
  out[0] = astype(mean(values, slices.axes), x.dtype());
  out[1] = astype(mean(square(slices.deviations(values)), slices.axes), x.dtype());
}

/// (x, epsilon, scale, bias, mean, variance)
inline void compute_batch_norm(const Operation& /*op*/, Inputs in, std::span<Tensor> out) {
  const Tensor factor = *in[2] / sqrt(*in[5] + *in[1]);
  out[0] = astype((widen(*in[0]) - *in[4]) * factor + *in[3], in[0]->dtype());
}

}  // namespace detail::network

struct Moments {
  Tensor mean;
  Tensor variance;  ///< The mean of the squared deviations.
};

/// The statistics that `standardize` uses, without the `axes`.
inline Moments moments(const Tensor& x, const Axes& axes) {
  using namespace detail::network;
  static constexpr Composite op{.name = "moments", .decompose = compute_moments, .outputs = 2};
  detail::require_floating(op.name, x.dtype());
  std::array<Tensor, 2> both;
  x.context().execute(operation_of(op, Over(axes).of(op.name, x.shape())), std::array{&x}, both);
  return {both[0], both[1]};
}

/// `(x - mean) / sqrt(variance + epsilon)` over `axes`. A large mean costs no digits.
inline Tensor standardize(const Tensor& x, const Axes& axes, double epsilon = 1e-5) {
  return detail::network::normalize("standardize", x, axes, epsilon, {}, {});
}

/// Standardises the axes from `first_axis` on. `scale` and `bias` broadcast to `x`.
inline Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                         double epsilon = 1e-5, std::int64_t first_axis = -1) {
  using namespace detail::network;
  return normalize("layer_norm", x, axes_from("layer_norm", x, first_axis), epsilon, scale, bias);
}

/// `x / sqrt(mean(x * x) + epsilon) * scale`, over the axes from `first_axis` on.
inline Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon,
                       std::int64_t first_axis = -1) {
  using namespace detail::network;
  const Axes axes = axes_from("rms_norm", x, first_axis);
  return normalize<Origin::zero>("rms_norm", x, axes, epsilon, scale, {});
}

/// Standardises each group of channels in each example of [batch, channels, ...]. `scale` and
/// `bias` have an entry a channel.
inline Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& scale,
                         const Tensor& bias, double epsilon = 1e-5) {
  using namespace detail::network;
  const std::int64_t channels = channels_of("group_norm", x);
  if (groups < 1 || channels % groups != 0) {
    fail(Code::invalid_argument, "group_norm: the ", channels, " channels of ", x.shape(),
         " do not divide into ", groups, " groups");
  }
  return normalize_groups("group_norm", x, groups, channels / groups, scale, bias, epsilon);
}

/// `group_norm` with a group for each channel.
inline Tensor instance_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                            double epsilon = 1e-5) {
  using namespace detail::network;
  const std::int64_t channels = channels_of("instance_norm", x);
  return normalize_groups("instance_norm", x, channels, 1, scale, bias, epsilon);
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias` for each channel of [batch, channels,
/// ...]. If `mean` and `variance` are absent they are those of the batch, as in training.
inline Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                         const Tensor& mean, const Tensor& variance, double epsilon = 1e-5) {
  using namespace detail::network;
  static constexpr Composite op{"batch_norm", compute_batch_norm};
  const std::int64_t channels = channels_of(op.name, x);
  const auto aligned = [&](std::string_view role, const Tensor& vector) {
    return per_channel(op.name, role, vector, x, Shape::filled(x.rank() - 1, 1).with(0, channels));
  };
  const Tensor factor = aligned("scale", scale);
  const Tensor term = aligned("bias", bias);
  if (mean.has_value() != variance.has_value()) {
    fail(Code::invalid_argument, "batch_norm: needs both a mean and a variance, or neither");
  }
  if (!mean.has_value()) {
    return normalize(op.name, x, axes_from(op.name, x, 1).with(0, 0), epsilon, factor, term);
  }
  const Tensor floor = epsilon_for(op.name, x, epsilon);
  return apply_op(operation_of(op), x, floor, factor_for(x, factor), term_for(x, term),
                  term_for(x, aligned("mean", mean)), term_for(x, aligned("variance", variance)));
}

}  // namespace rt
