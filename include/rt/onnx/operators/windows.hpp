#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/onnx/operators/indexing.hpp>

/// Convolution and pooling.
namespace rt::detail::onnx {

inline Shape spatial_shape(const Tensor& x) {
  require_rank(x, 3);
  return x.shape().range(2, x.rank());
}

/// `x`, a value for each channel, shaped to broadcast against `like`.
inline Tensor per_channel(const Tensor& x, const Tensor& like, int axis = 1) {
  return reshape(x, Shape::filled(like.rank(), 1).with(axis, x.size()));
}

/// How a window moves over the spatial axes.
struct Window {
  enum class Padding : std::uint8_t { given, none, more_after, more_before };

  Window(const Call& in, const Dims& its_size) : size(its_size) {
    const int axes = size.rank();
    const auto list = [&](std::string_view name, int count, std::int64_t least) {
      Integers given = in.integers(name);
      if (given.empty()) given.assign(static_cast<std::size_t>(count), least);
      require(given.size() == static_cast<std::size_t>(count), name, " has ", given.size(),
              " entries, and needs ", count);
      for (const std::int64_t each : given) bounded(name, each, least);
      return given;
    };
    for (const std::int64_t each : size) bounded("the window's size", each, 1);
    stride = list("strides", axes, 1);
    dilation = list("dilations", axes, 1);
    surplus = list("output_padding", axes, 0);
    padding = in.choice<Padding>("auto_pad", {{"NOTSET", Padding::given},
                                              {"", Padding::given},
                                              {"VALID", Padding::none},
                                              {"SAME_UPPER", Padding::more_after},
                                              {"SAME_LOWER", Padding::more_before}});
    before = after = Dims::filled(axes, 0);
    if (padding != Padding::given) return;
    const Integers pads = list("pads", 2 * axes, 0);
    std::copy_n(pads.begin(), axes, before.begin());
    std::copy_n(pads.begin() + axes, axes, after.begin());
  }

  /// One that slides over `x`.
  static Window over(const Tensor& x, const Call& in, const Dims& size) {
    const Shape image = spatial_shape(x);
    require(image.rank() == size.rank(), "the window ", size, " does not fit the shape ",
            x.shape());
    Window window(in, size);
    for (int axis = 0; axis < size.rank() && window.keeps_size(); ++axis) {
      const std::int64_t last_start = (image[axis] - 1) / window.stride[axis] * window.stride[axis];
      window.share(axis, std::max<std::int64_t>(last_start + window.reach(axis) - image[axis], 0));
    }
    return window;
  }

  [[nodiscard]] bool keeps_size() const { return padding >= Padding::more_after; }
  [[nodiscard]] std::int64_t reach(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }

  /// Divides the padding of an axis between its ends.
  void share(int axis, std::int64_t total) {
    const std::int64_t less = total >> 1;
    before[axis] = padding == Padding::more_after ? less : total - less;
    after[axis] = total - before[axis];
  }

  [[nodiscard]] ConvOptions conv_options(const Call& in) const {
    return {.stride = stride,
            .padding = before,
            .padding_after = after,
            .dilation = dilation,
            .groups = in.integer("group", 1)};
  }
  [[nodiscard]] PoolOptions pool_options(const Call& in) const {
    return {.stride = stride,
            .padding = before,
            .padding_after = after,
            .dilation = dilation,
            .ceil_mode = in.flag("ceil_mode") && padding == Padding::given,
            .count_padding = in.flag("count_include_pad")};
  }

  Dims size;
  Dims stride;
  Dims dilation;
  Dims surplus;
  Dims before;
  Dims after;
  Padding padding;
};

/// `bias` may be empty.
inline Tensor convolve(const Call& in, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const ConvOptions options = Window::over(x, in, spatial_shape(weight)).conv_options(in);
  return bias.has_value() ? conv(x, weight, bias, options) : conv(x, weight, options);
}

inline Values convolve_transposed(Call& in) {
  const Shape image = spatial_shape(in[0]);
  Window window(in, spatial_shape(in[1]));
  const int axes = window.size.rank();
  const Dims wanted = in.integers("output_shape");
  require(image.rank() == axes && (wanted.empty() || wanted.rank() >= axes),
          "its shapes differ in rank");
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t full = (bounded("a size", image[axis], 0) - 1) * window.stride[axis] +
                              window.reach(axis) + window.surplus[axis];
    if (!wanted.empty()) {
      window.share(axis, full - bounded("output_shape", wanted[axis - axes], 0));
    } else if (window.keeps_size()) {
      window.share(axis, full - image[axis] * window.stride[axis]);
    }
    window.after[axis] -= window.surplus[axis];
  }
  const ConvOptions options = window.conv_options(in);
  return {in.has(2) ? conv_transpose(in[0], in[1], in[2], options)
                    : conv_transpose(in[0], in[1], options)};
}

inline Values convolve_causally(Call& in) {
  require_rank(in[0], 3, 3);
  require_rank(in[1], 3, 3);
  const DType wide = widened(in[0].dtype());
  const std::int64_t dilation = bounded("dilation", in.integer("dilation", 1), 1);
  const std::int64_t length = in[0].size(2);
  const Shape history =
      in[0].shape().with(2, (bounded("the kernel's size", in[1].size(2), 1) - 1) * dilation);
  const Tensor past =
      in.has(3) ? reshape(in[3], history) : in.context().zeros(history, in[0].dtype());
  if (length == 0) return {in[0], past};
  const Tensor all = concat({past, in[0]}, 2);
  Tensor y =
      conv(astype(all, wide), astype(in[1], wide), {.dilation = {dilation}, .groups = history[1]});
  if (in.has(2)) y += per_channel(in[2], y);
  if (in.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}}))
    y = silu(y);
  return {astype(y, in[0].dtype()), slice(all, 2, length, all.size(2))};
}

template <Tensor (*Pool)(const Tensor&, const Dims&, const PoolOptions&)>
Tensor pool(const Call& in, const Tensor& x) {
  const Window window = Window::over(x, in, in.integers("kernel_shape"));
  return Pool(x, window.size, window.pool_options(in));
}

/// The indices count through the whole input.
inline Values pool_maxima(Call& in) {
  const Tensor& x = in[0];
  const Tensor maxima = pool<max_pool>(in, x);
  if (!in.wants(1)) return {maxima};
  const Shape image = spatial_shape(x);
  Tensor places = pool<max_pool_indices>(in, x);
  if (in.flag("storage_order")) {
    Tensor rest = std::exchange(places, zeros_like(places));
    for (int axis = image.rank(); axis-- > 0; rest = floor_divide(rest, image[axis])) {
      places = places * image[axis] + remainder(rest, image[axis]);
    }
  }
  return {maxima, places + (places_along(x, 0) * x.size(1) + places_along(x, 1)) * image.product()};
}

/// The `p`-norm, given how to add up.
template <class Sum>
Values norm_by(const Call& in, const Sum& add_up) {
  const auto power = static_cast<double>(bounded("p", in.integer("p", 2), 1));
  const Tensor x = astype(in[0], widened(in[0].dtype()));
  const Tensor norm = power == 2 ? sqrt(add_up(x * x)) : pow(add_up(pow(abs(x), power)), 1 / power);
  return {astype(norm, in[0].dtype())};
}

inline Axes spatial_axes(const Tensor& x) { return all_axes(x.rank()).range(2, x.rank()); }

inline Values pool_norms(Call& in) {
  return norm_by(in, [&](const Tensor& x) { return pool<sum_pool>(in, x); });
}
inline Values pool_norms_globally(Call& in) {
  return norm_by(in, [](const Tensor& x) { return sum(x, spatial_axes(x), keepdims); });
}

inline Values unpool(Call& in) {
  const Tensor& x = in[0];
  const Window window = Window::over(x, in, in.integers("kernel_shape"));
  Shape shape = x.shape();
  for (int axis = 0; axis < window.size.rank(); ++axis) {
    shape[axis + 2] = (bounded("a size", shape[axis + 2], 0) - 1) * window.stride[axis] +
                      window.size[axis] - window.before[axis] - window.after[axis];
  }
  if (const Shape natural = shape; in.has(2)) {
    shape = in.integers(2);
    if (shape != natural) refuse_disputed(in, 22, "what the indices mean for another output_shape");
  }
  const Tensor zeros = reshape(in.context().zeros(shape, x.dtype()), {-1});
  return {reshape(scatter(zeros, reshape(in[1], {x.size()}), reshape(x, {x.size()})), shape)};
}

inline Values columns_to_image(Call& in) {
  const Dims image = in.integers(1);
  const Window window(in, in.integers(2));
  return {fold(in[0], image, window.size, window.conv_options(in))};
}

// clang-format off
inline constexpr auto window_operators = std::to_array<Operator>({
    {"AveragePool", [](Call& in) { return Values{pool<avg_pool>(in, in[0])}; }},
    {"CausalConvWithState", convolve_causally},
    {"Col2Im", columns_to_image, {.settings = 0b110}},
    {"Conv", [](Call& in) { return Values{convolve(in, in[0], in[1], in.optional(2))}; }},
    {"ConvTranspose", convolve_transposed},
    {"GlobalAveragePool", [](Call& in) { return Values{mean(in[0], spatial_axes(in[0]), keepdims)}; }},
    {"GlobalLpPool", pool_norms_globally, {}, 2},
    {"GlobalMaxPool", [](Call& in) { return Values{max(in[0], spatial_axes(in[0]), keepdims)}; }},
    {"LpPool", pool_norms, {}, 2},
    {"MaxPool", pool_maxima},
    {"MaxUnpool", unpool, {.settings = 0b100}},
});
// clang-format on

}  // namespace rt::detail::onnx
