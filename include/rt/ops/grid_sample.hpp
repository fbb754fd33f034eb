#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <rt/ops/interpolation.hpp>
#include <rt/ops/sweep.hpp>

namespace rt {

/// What lies past the edges of an image.
enum class Outside : std::uint8_t { zeros, border, reflection };

struct SampleOptions {
  Interpolation mode = Interpolation::linear;
  Outside outside = Outside::zeros;
  /// Whether -1 and 1 are the centres of the outermost elements, and not their outer edges.
  bool align_corners = false;
};

namespace detail {

/// One of the elements that make up each sample. Its tensors are [batch, 1, samples].
struct Neighbour {
  Tensor place;
  Tensor is_inside;
  Tensor weight;
};

/// A grid's coordinate in elements. One that is far outside comes nearer, if that reads the same.
inline Tensor in_elements(const Tensor& unit, double length, const SampleOptions& options) {
  const double margin = options.align_corners ? 0 : 0.5;
  Tensor x = (unit + 1) * ((length - 1) / 2 + margin) - margin;
  if (options.outside == Outside::zeros) return clip(x, -3, length + 2);
  if (options.outside == Outside::reflection) return x;
  return where(x < -margin, 0, where(x > length - 1 + margin, length - 1, x));
}

/// Where a whole coordinate reads, which is outside the axis only for `Outside::zeros` and NaN.
inline Tensor folded_back(const Tensor& x, double length, const SampleOptions& options) {
  if (options.outside == Outside::zeros) return x;
  if (options.outside == Outside::border || length == 1) return clip(x, 0, length - 1);
  const double period = 2 * (options.align_corners ? length - 1 : length);
  const Tensor turn = x - floor(x / period) * period;
  return minimum(turn, (options.align_corners ? period : period - 1) - turn);
}

inline std::vector<Neighbour> neighbours_along(const Tensor& unit, std::int64_t size, DType index,
                                               const SampleOptions& options) {
  const auto length = static_cast<double>(size);
  const Tensor x = in_elements(unit, length, options);
  const auto at = [&](const Tensor& whole, const Tensor& weight) {
    const Tensor place = folded_back(whole, length, options);
    return Neighbour{clip(astype(place, index), 0, size - 1), (place >= 0) & (place < length),
                     weight};
  };
  if (options.mode == Interpolation::nearest) return {at(round(x), {})};
  const Tensor left = floor(x);
  const Tensor t = x - left;
  if (options.mode == Interpolation::linear) return {at(left, 1 - t), at(left + 1, t)};
  constexpr double a = -0.75;
  return {at(left - 1, cubic_far(t + 1, a)), at(left, cubic_near(t, a)),
          at(left + 1, cubic_near(1 - t, a)), at(left + 2, cubic_far(2 - t, a))};
}

/// `points` is [batch, samples, axes], with the last spatial axis first.
inline std::vector<Neighbour> neighbours(const Tensor& points, const Shape& sizes,
                                         const SampleOptions& options) {
  const DType index = sizes.product() > INT32_MAX ? int64 : int32;
  const auto along = [&](int axis) {
    const int column = sizes.rank() - 1 - axis;
    return neighbours_along(matrix_transpose(slice(points, 2, column, column + 1)), sizes[axis],
                            index, options);
  };
  std::vector<Neighbour> all = along(0);
  for (int axis = 1; axis < sizes.rank(); ++axis) {
    const std::vector<Neighbour> inner = along(axis);
    for (const Neighbour& a : std::exchange(all, {})) {
      for (const Neighbour& b : inner) {
        all.push_back({a.place * sizes[axis] + b.place, a.is_inside & b.is_inside,
                       a.weight.has_value() ? a.weight * b.weight : Tensor()});
      }
    }
  }
  return all;
}

/// [mode, outside, align_corners] (x, grid)
inline void sample_grid(const Operation& operation, Inputs inputs, std::span<Tensor> result) {
  const Dims& ints = operation.ints;
  const SampleOptions options{static_cast<Interpolation>(ints[0]), static_cast<Outside>(ints[1]),
                              ints[2] != 0};
  const Tensor& x = *inputs[0];
  const Tensor& grid = *inputs[1];
  const bool blends = options.mode != Interpolation::nearest;
  const DType real = result_type(grid.dtype(), blends ? blending_dtype(x.dtype()) : float32);
  const Shape sizes = spatial_part(x.shape());
  const Shape samples = grid.shape().range(1, grid.rank() - 1);
  const Tensor points = reshape(astype(grid, real), {x.size(0), samples.product(), sizes.rank()});
  const Tensor planes = reshape(x, {x.size(0), x.size(1), sizes.product()});
  Tensor total;
  for (const auto& [place, is_inside, weight] : neighbours(points, sizes, options)) {
    const Tensor value = where(is_inside, take_along_axis(planes, place), false);
    const Tensor term = blends ? astype(value, real) * weight : value;
    total = total.has_value() ? total + term : term;
  }
  Shape shape{x.size(0), x.size(1)};
  for (const std::int64_t size : samples) shape.push_back(size);
  result[0] = reshape(blends ? from_blend(total, x.dtype()) : total, shape);
}

}  // namespace detail

/// Reads `x` [batch, channels, 1 to 3 spatial axes] at the points of `grid` [batch, samples...,
/// coordinates], as ONNX's GridSample does. Coordinates run from -1 to 1 and start with the last
/// spatial axis. The result is [batch, channels, samples...], of the dtype of `x`.
inline Tensor grid_sample(const Tensor& x, const Tensor& grid, const SampleOptions& options = {}) {
  static constexpr Composite op{"grid_sample", detail::sample_grid};
  const int axes = detail::checked_image(op.name, x.shape());
  detail::require_floating(op.name, grid.dtype());
  if (grid.rank() != x.rank() || grid.size(0) != x.size(0) || grid.size(-1) != axes) {
    fail(Code::invalid_argument, "grid_sample: the input ", x.shape(), " needs a grid of [",
         x.size(0), ", ", axes, " axes of samples, ", axes, "], and got ", grid.shape());
  }
  if (detail::spatial_part(x.shape()).product() == 0)
    fail(Code::invalid_argument, "grid_sample: the shape ", x.shape(),
         " has an empty spatial axis");
  if (options.mode != Interpolation::nearest && x.dtype() == bool_)
    fail(Code::invalid_argument, "grid_sample: bool needs Interpolation::nearest");
  const Dims ints{static_cast<int>(options.mode), static_cast<int>(options.outside),
                  options.align_corners ? 1 : 0};
  return apply_op({.op = Op::composite, .composite = &op, .ints = ints}, x, grid);
}

}  // namespace rt
