#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <rt/onnx/operators/windows.hpp>

/// Operators that read an image between its pixels.
namespace rt::detail::onnx {

inline Interpolation interpolation_of(const Call& in, Interpolation otherwise) {
  if (!in.has("mode")) return otherwise;
  using enum Interpolation;
  return in.choice<Interpolation>("mode", {{"nearest", nearest},
                                           {"linear", linear},
                                           {"bilinear", linear},
                                           {"cubic", cubic},
                                           {"bicubic", cubic}});
}

/// Exporters choose scales for which this product is right in float32.
inline std::int64_t scaled_size(std::int64_t size, double scale) {
  const float product = static_cast<float>(scale) * static_cast<float>(size);
  require(scale > 0 && product < 0x1p59F, "the scale ", scale, " is out of range");
  return scale == 1 ? size : static_cast<std::int64_t>(product);
}

/// Rounds `place` to an element of an axis of `size`.
inline std::int64_t nearest_element(double place, Rounding rounding, std::int64_t size) {
  if (rounding == Rounding::prefer_floor) place -= 0.5;
  if (rounding == Rounding::prefer_ceil) place += 0.5;
  const bool goes_up = rounding == Rounding::ceil || rounding == Rounding::prefer_floor;
  const double whole = goes_up ? std::ceil(place) : std::floor(place);
  return static_cast<std::int64_t>(std::clamp(whole, 0.0, static_cast<double>(size - 1)));
}

/// The element that each of `count` results takes from an axis of this size.
inline Integers nearest_places(std::int64_t size, std::int64_t count, float scale,
                               const ResizeOptions& options) {
  using enum Coordinates;
  const Coordinates kind = options.coordinates;
  const float shift = kind == half_pixel || kind == pytorch_half_pixel ? 0.5F : 0;
  Integers places(static_cast<std::size_t>(count));
  if (kind == pytorch_half_pixel && count == 1) return places;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const float place = (static_cast<float>(i) + (kind == asymmetric ? 0 : 0.5F)) / scale;
    places[i] = nearest_element(place - shift, options.rounding, size);
  }
  return places;
}

/// `resize`, but with nearest elements found in float32, as runtimes find them. A scale of 0.3 is
/// stored as a little more, and exact arithmetic would then take element 9 where 10 is meant.
inline Tensor resample(Tensor x, const Shape& shape, const ResizeOptions& options) {
  using enum Coordinates;
  const Coordinates kind = options.coordinates;
  const bool is_centered = kind == half_pixel || kind == pytorch_half_pixel;
  if (options.mode != Interpolation::nearest || shape.product() == 0 ||
      !(is_centered || kind == asymmetric || kind == tf_half_pixel_for_nn)) {
    return resize(x, shape, options);
  }
  check_resize(x.spec(), shape, options);
  const auto pick_along = [&](int axis) {
    const std::int64_t size = x.size(axis);
    const float scale = options.scales.empty()
                            ? static_cast<float>(shape[axis]) / static_cast<float>(size)
                            : static_cast<float>(options.scales[static_cast<std::size_t>(axis)]);
    if (scale == 1 && shape[axis] == size) return;
    const Integers places = nearest_places(size, shape[axis], scale, options);
    x = take(x, x.context().tensor(places, {shape[axis]}), axis);
  };
  // Picking along the last axis costs the most, so it is done while the tensor is smallest.
  const Shape given = x.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] <= given[axis]) pick_along(axis);
  }
  for (int axis = shape.rank(); axis-- > 0;) {
    if (shape[axis] > given[axis]) pick_along(axis);
  }
  return x;
}

inline Tensor resize_by_scales(const Call& in, const Tensor& x, const Reals& scales,
                               ResizeOptions options) {
  Shape shape = x.shape();
  options.scales.assign(static_cast<std::size_t>(x.rank()), 1);
  const double* scale = scales.data();
  bool is_rounded = false;
  for (const std::int64_t axis : axes_or_first(in.integers("axes"), shape, scales.size())) {
    shape[axis] = scaled_size(x.size(axis), *scale);
    is_rounded |=
        *scale * static_cast<double>(x.size(axis)) > static_cast<double>(shape[axis]) + 1e-3;
    options.scales[static_cast<std::size_t>(axis)] = *scale++;
  }
  if (options.coordinates == Coordinates::align_corners) {
    // PyTorch means what opset 19 settled on.
    if (is_rounded && !in.activation().function.is_from_pytorch)
      refuse_disputed(in, 19, "where align_corners puts a corner when a size is rounded");
    options.scales.clear();
  }
  return resample(x, shape, options);
}

inline Values resize_to_sizes(Call& in, ResizeOptions options) {
  enum class Fit : std::uint8_t { stretch, inside, outside };
  const Fit fit = in.choice<Fit>(
      "keep_aspect_ratio_policy",
      {{"stretch", Fit::stretch}, {"not_larger", Fit::inside}, {"not_smaller", Fit::outside}});
  const Tensor& x = in[0];
  const Integers sizes = in.integers(3);
  const Axes axes = axes_or_first(in.integers("axes"), x.shape(), sizes.size());
  Shape shape = x.shape();
  Reals ratios;
  for (const std::int64_t axis : axes) {
    shape[axis] = bounded("a size", sizes[ratios.size()], 0);
    ratios.push_back(static_cast<double>(shape[axis]) / static_cast<double>(x.size(axis)));
  }
  if (fit == Fit::stretch || x.size() == 0) return {resample(x, shape, options)};
  const double scale = fit == Fit::inside ? std::ranges::min(ratios) : std::ranges::max(ratios);
  options.scales.assign(static_cast<std::size_t>(x.rank()), 1);
  for (const std::int64_t axis : axes) {
    shape[axis] = std::llround(scale * static_cast<double>(x.size(axis)));
    options.scales[static_cast<std::size_t>(axis)] = scale;
  }
  return {resample(x, shape, options)};
}

inline Reals crop_of(Call& in) {
  const auto rank = static_cast<std::size_t>(in[0].rank());
  const Reals given = in.reals(1);
  Reals crop(rank, 0);
  crop.resize(2 * rank, 1);
  std::size_t i = 0;
  for (const std::int64_t axis :
       axes_or_first(in.integers("axes"), in[0].shape(), given.size() / 2)) {
    crop[static_cast<std::size_t>(axis)] = given[i];
    crop[rank + static_cast<std::size_t>(axis)] = given[given.size() / 2 + i++];
  }
  return crop;
}

/// The nearest element is the one after a place on an axis that shrinks, and else the one before.
inline Values upsample(Call& in) {
  Reals scales = in.has(1) ? in.reals(1) : in.reals("scales");
  ResizeOptions options{.mode = interpolation_of(in, Interpolation::nearest),
                        .coordinates = Coordinates::asymmetric,
                        .rounding = Rounding::ceil};
  if (options.mode != Interpolation::nearest) return {resize_by_scales(in, in[0], scales, options)};
  Reals shrinking = scales;
  for (double& scale : shrinking) scale = std::min(scale, 1.0);
  for (double& scale : scales) scale = std::max(scale, 1.0);
  const Tensor shrunk = resize_by_scales(in, in[0], shrinking, options);
  options.rounding = Rounding::floor;
  return {resize_by_scales(in, shrunk, scales, options)};
}

inline Values resized(Call& in) {
  if (in.opset() < 11) return upsample(in);
  using enum Coordinates;
  ResizeOptions options{
      .mode = interpolation_of(in, Interpolation::nearest),
      .coordinates = in.choice<Coordinates>("coordinate_transformation_mode",
                                            {{"half_pixel", half_pixel},
                                             {"half_pixel_symmetric", half_pixel_symmetric},
                                             {"pytorch_half_pixel", pytorch_half_pixel},
                                             {"align_corners", align_corners},
                                             {"asymmetric", asymmetric},
                                             {"tf_half_pixel_for_nn", tf_half_pixel_for_nn},
                                             {"tf_crop_and_resize", crop}}),
      .rounding =
          in.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::prefer_floor},
                                               {"round_prefer_ceil", Rounding::prefer_ceil},
                                               {"floor", Rounding::floor},
                                               {"ceil", Rounding::ceil}}),
      .cubic_coefficient = in.real("cubic_coeff_a", -0.75),
      .exclude_outside = in.flag("exclude_outside"),
      .antialias = in.flag("antialias"),
      .outside_value = in.real("extrapolation_value", 0)};
  if (options.coordinates == crop) options.crop = crop_of(in);
  if (in.has(3) && in[3].size() > 0) return resize_to_sizes(in, options);
  const Reals scales = in.reals(2);
  require(!scales.empty(), "it has neither scales nor sizes");
  return {resize_by_scales(in, in[0], scales, options)};
}

inline Values sample_grid(Call& in) {
  const auto outside = in.choice<Outside>("padding_mode", {{"zeros", Outside::zeros},
                                                           {"border", Outside::border},
                                                           {"reflection", Outside::reflection}});
  return {grid_sample(in[0], in[1],
                      {.mode = interpolation_of(in, Interpolation::linear),
                       .outside = outside,
                       .align_corners = in.flag("align_corners")})};
}

inline Values affine_grid(Call& in) {
  const Shape size = in.integers(1);
  check_shape("its size", size);
  const Shape image = size.range(2, size.rank());
  const DType dtype = widened(in[0].dtype());
  require_rank(in[0], 3, 3);
  std::vector<Tensor> coordinates;
  for (int axis = image.rank(); axis-- > 0;) {
    const std::int64_t count = image[axis];
    const Tensor doubled = in.context().arange(count, dtype) * 2 + (1 - count);
    const Tensor line =
        doubled / std::max<std::int64_t>(in.flag("align_corners") ? count - 1 : count, 1);
    coordinates.push_back(
        broadcast_to(reshape(line, Shape::filled(image.rank(), 1).with(axis, count)), image));
  }
  coordinates.push_back(in.context().ones(image, dtype));
  const Tensor points = reshape(stack(coordinates, -1), {image.product(), image.rank() + 1});
  Shape shape{in[0].size(0)};
  for (const std::int64_t count : image) shape.push_back(count);
  shape.push_back(image.rank());
  return {astype(reshape(matmul(points, matrix_transpose(in[0])), shape), in[0].dtype())};
}

/// Samples each tap of the kernel at its moved place, and multiplies as a plain convolution does.
inline Values convolve_deformably(Call& in) {
  const Tensor& x = in[0];
  const Window window = Window::over(x, in, spatial_shape(in[1]));
  const Shape image = spatial_shape(x);
  const Shape result = spatial_shape(in[2]);
  const int axes = image.rank();
  require(result.rank() == axes, "the offsets and the input differ in rank");
  const std::int64_t taps = window.size.product();
  const std::int64_t groups = bounded("group", in.integer("group", 1), 1);
  const std::int64_t fields = x.size(0) * bounded("offset_group", in.integer("offset_group", 1), 1);
  // In float64, so that a whole place is still whole once it has been a share of the image.
  const Tensor offsets = reshape(astype(in[2], float64), {fields, taps, axes, result.product()});
  const auto index_along = [&](const Shape& shape, int axis) {
    const Tensor all = in.context().arange(shape.product());
    return remainder(floor_divide(all, shape.range(axis + 1, axes).product()), shape[axis]);
  };
  std::vector<Tensor> coordinates;
  for (int axis = axes; axis-- > 0;) {
    const Tensor tap = expand_dims(index_along(window.size, axis) * window.dilation[axis], 1);
    const Tensor place =
        tap + index_along(result, axis) * window.stride[axis] - window.before[axis];
    const Tensor moved = squeeze(slice(offsets, 2, axis, axis + 1), 2) + place;
    coordinates.push_back((moved * 2 + 1) / image[axis] - 1);
  }
  const Shape grid = Shape::filled(axes + 2, 1).with(0, fields).with(1, -1).with(axes + 1, axes);
  Tensor columns = grid_sample(reshape(x, x.shape().with(0, fields).with(1, -1)),
                               reshape(stack(coordinates, -1), grid));
  columns = reshape(columns, {fields, -1, taps, result.product()});
  if (in.has(4)) columns *= reshape(in[4], {fields, 1, taps, result.product()});
  const Tensor weights = reshape(in[1], {groups, in[1].size(0) / groups, -1});
  const Tensor y =
      reshape(matmul(weights, reshape(columns, {x.size(0), groups, -1, result.product()})),
              in[2].shape().with(1, in[1].size(0)));
  return {in.has(3) ? y + per_channel(in[3], y) : y};
}

// clang-format off
inline constexpr auto resampling_operators = std::to_array<Operator>({
    {"AffineGrid", affine_grid, second_is_setting},
    {"DeformConv", convolve_deformably},
    {"GridSample", sample_grid},
    {"Resize", resized, {.settings = 0b1110}},
    {"Upsample", upsample, second_is_setting, 7},
});
// clang-format on

}  // namespace rt::detail::onnx
