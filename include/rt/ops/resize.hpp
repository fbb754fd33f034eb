#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <rt/ops/interpolation.hpp>

namespace rt {

/// Where element `i` of `m` in the result lies among the `n` of the input, for a scale `s`.
enum class Coordinates : std::uint8_t {
  half_pixel,            ///< `(i + 0.5) / s - 0.5`
  half_pixel_symmetric,  ///< The same, but centred if `m` is not `n * s`.
  pytorch_half_pixel,    ///< The same as `half_pixel`, but 0 if `m` is 1.
  align_corners,         ///< `i * (n - 1) / (n * s - 1)`
  asymmetric,            ///< `i / s`
  tf_half_pixel_for_nn,  ///< `(i + 0.5) / s`
  crop,                  ///< As `align_corners`, but over `ResizeOptions::crop`.
};

/// How `Interpolation::nearest` rounds. The first two differ only for ties.
enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil };

struct ResizeOptions {
  Interpolation mode = Interpolation::linear;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::prefer_floor;
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;  ///< Leaves out what lies past an edge, instead of repeating it.
  bool antialias = false;        ///< Widens the filter on an axis that shrinks.
  double outside_value = 0;      ///< For results that a crop puts outside the input.
  std::vector<double> scales{};  ///< One for each axis; by default the ratios of the sizes.
  std::vector<double> crop{};    ///< All starts and then all ends, where 0 to 1 is a whole axis.
};

namespace detail {

/// One axis of a resize. Coordinates and weights are worked out on the host, in float64.
class ResizedAxis {
 public:
  ResizedAxis(const Shape& input, const Shape& result, int axis, const ResizeOptions& options)
      : options_(options),
        axis_(axis),
        count_(result[axis]),
        length_(static_cast<double>(input[axis])),
        scaled_(static_cast<double>(count_)) {
    const auto index = static_cast<std::size_t>(axis);
    if (!options.scales.empty()) scaled_ = length_ * options.scales[index];
    if (options.coordinates != Coordinates::crop || options.crop.empty()) return;
    start_ = options.crop[index];
    end_ = options.crop[index + options.crop.size() / 2];
  }

  [[nodiscard]] Tensor resized(const Tensor& x) const {
    const bool stays = count_ == x.size(axis_) && scaled_ == length_ && start_ == 0 && end_ == 1;
    if (stays) return x;
    if (options_.mode != Interpolation::nearest) return blend().of(x, axis_);
    std::vector<std::int64_t> places(static_cast<std::size_t>(count_));
    std::int64_t i = 0;
    for (std::int64_t& place : places) place = clamped(rounded(coordinate(i++)));
    return take(x, table_beside(x, places, {count_}), axis_);
  }

  /// `y` with `outside_value` wherever the crop leaves the input.
  [[nodiscard]] Tensor masked(const Tensor& y) const {
    if (std::min(start_, end_) >= 0 && std::max(start_, end_) <= 1) return y;
    std::vector<std::uint8_t> outside(static_cast<std::size_t>(count_));
    std::int64_t i = 0;
    for (std::uint8_t& flag : outside) flag = is_inside(coordinate(i++)) ? 0 : 1;
    const Tensor mask = table_beside(y, outside, Shape::filled(y.rank(), 1).with(axis_, count_));
    const Tensor value =
        filled(*y.state().runtime, {float64, {}}, options_.outside_value, &y.device());
    return where(mask == 1, from_blend(value, y.dtype()), y);
  }

 private:
  [[nodiscard]] double coordinate(std::int64_t result) const {
    const auto i = static_cast<double>(result);
    const double centre = (i + 0.5) * length_ / scaled_;
    const double last = length_ - 1;
    switch (options_.coordinates) {
      case Coordinates::half_pixel_symmetric:
        return centre - 0.5 + length_ / 2 * (1 - static_cast<double>(count_) / scaled_);
      case Coordinates::pytorch_half_pixel: return count_ > 1 ? centre - 0.5 : 0;
      case Coordinates::align_corners: return scaled_ > 1 ? i * last / (scaled_ - 1) : 0;
      case Coordinates::asymmetric: return i * length_ / scaled_;
      case Coordinates::tf_half_pixel_for_nn: return centre;
      case Coordinates::crop:
        if (scaled_ <= 1) return (start_ + end_) / 2 * last;
        return std::lerp(start_ * last, end_ * last, i / (scaled_ - 1));
      default: return centre - 0.5;
    }
  }

  [[nodiscard]] double rounded(double x) const {
    switch (options_.rounding) {
      case Rounding::prefer_ceil: return std::floor(x + 0.5);
      case Rounding::floor: return std::floor(x);
      case Rounding::ceil: return std::ceil(x);
      default: return std::ceil(x - 0.5);
    }
  }

  [[nodiscard]] bool is_inside(double x) const { return x >= 0 && x <= length_ - 1; }
  [[nodiscard]] std::int64_t clamped(double x) const {
    return x > 0 ? static_cast<std::int64_t>(std::min(x, length_ - 1)) : 0;
  }

  [[nodiscard]] double weight_at(double distance) const {
    if (options_.mode == Interpolation::linear) return std::max(1 - distance, 0.0);
    if (distance <= 1) return cubic_near(distance, options_.cubic_coefficient);
    return distance < 2 ? cubic_far(distance, options_.cubic_coefficient) : 0;
  }

  [[nodiscard]] Blend blend() const {
    const double stretch = options_.antialias ? std::clamp(length_ / scaled_, 1.0, 2 * length_) : 1;
    const double radius = std::ceil(stretch * (options_.mode == Interpolation::cubic ? 2 : 1));
    const std::int64_t taps = 2 * static_cast<std::int64_t>(radius);
    Blend result(taps, count_);
    for (std::int64_t i = 0; i < count_; ++i) {
      const double x = coordinate(i);
      const auto place = [&](std::int64_t tap) {
        return std::floor(x) + 1 - radius + static_cast<double>(tap);
      };
      const auto weight = [&](std::int64_t tap) {
        const bool counts = !options_.exclude_outside || is_inside(place(tap));
        return counts ? weight_at(std::abs(place(tap) - x) / stretch) : 0;
      };
      double total = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) total += weight(tap);
      for (std::int64_t tap = 0; tap < taps && total != 0; ++tap)
        result.set(i, tap, clamped(place(tap)), weight(tap) / total);
    }
    return result;
  }

  const ResizeOptions& options_;
  int axis_;
  std::int64_t count_;
  double length_;
  double scaled_;  ///< The length times the scale, which need not be a whole number.
  double start_ = 0;
  double end_ = 1;
};

inline void check_resize(const Spec& input, const Shape& shape, const ResizeOptions& options) {
  check_shape("resize", shape);
  if (shape.rank() != input.shape.rank() || (input.shape.product() == 0 && shape.product() > 0)) {
    fail(Code::invalid_argument, "resize: cannot make ", shape, " from ", input.shape,
         "; give a size for every axis, and an input with elements");
  }
  const auto rank = static_cast<std::size_t>(shape.rank());
  const auto is_finite = [](double x) { return std::isfinite(x); };
  const auto is_scale = [](double x) { return std::isfinite(x) && x > 0; };
  const std::vector<double>& scales = options.scales;
  const std::vector<double>& crop = options.crop;
  if (!scales.empty() && (scales.size() != rank || !std::ranges::all_of(scales, is_scale))) {
    fail(Code::invalid_argument, "resize: the shape ", shape, " needs no scales, or ", rank,
         " that are positive and finite");
  }
  if (!crop.empty() && (crop.size() != 2 * rank || !std::ranges::all_of(crop, is_finite))) {
    fail(Code::invalid_argument, "resize: a crop of the shape ", input.shape, " needs ", 2 * rank,
         " finite numbers: all starts, and then all ends");
  }
  if (options.mode == Interpolation::nearest && options.antialias)
    fail(Code::invalid_argument, "resize: antialias needs linear or cubic interpolation");
  if (options.mode != Interpolation::nearest && input.dtype == bool_)
    fail(Code::invalid_argument, "resize: bool needs Interpolation::nearest");
}

}  // namespace detail

/// `x` resampled to `shape`, which has a size for every axis, as ONNX's Resize does it. The dtype
/// stays: integers round to nearest and saturate.
inline Tensor resize(const Tensor& x, const Shape& shape, const ResizeOptions& options = {}) {
  detail::check_resize(x.spec(), shape, options);
  if (shape.product() == 0) {
    return reshape(x.size() == 0 ? x : slice(reshape(x, {-1}), 0, 0, 0), shape);
  }
  const auto along = [&](int axis) { return detail::ResizedAxis(x.shape(), shape, axis, options); };
  const bool blends = options.mode != Interpolation::nearest;
  Tensor y = blends ? astype(x, detail::blending_dtype(x.dtype())) : x;
  // Picking along the last axis costs the most, so it is done while the tensor is smallest.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] <= x.size(axis)) y = along(axis).resized(y);
  }
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] > x.size(axis)) y = along(axis).resized(y);
  }
  if (blends) y = detail::from_blend(y, x.dtype());
  for (int axis = 0; axis < x.rank(); ++axis) y = along(axis).masked(y);
  return y;
}

}  // namespace rt
