#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include <rt/ops/interpolation.hpp>
#include <rt/ops/sweep.hpp>

namespace rt {
namespace detail {

/// Result `i` is the mean from `floor(i * length / results)` up to `ceil((i + 1) * length /
/// results)`.
inline Blend even_shares(std::int64_t length, std::int64_t results) {
  check_shape("adaptive_avg_pool", {length, results});
  const auto start = [&](std::int64_t i) { return i * length / results; };
  const auto count = [&](std::int64_t i) {
    return ((i + 1) * length - 1) / results + 1 - start(i);
  };
  std::int64_t taps = 1;
  for (std::int64_t i = 0; i < results; ++i) taps = std::max(taps, count(i));
  Blend blend(taps, results);
  for (std::int64_t i = 0; i < results; ++i) {
    for (std::int64_t tap = 0; tap < count(i); ++tap)
      blend.set(i, tap, start(i) + tap, 1 / static_cast<double>(count(i)));
  }
  return blend;
}

}  // namespace detail

/// Means over windows that are spread evenly over each spatial axis, so that it gets the given
/// size. `size` has one entry for all of them, or one for each. Integers and bools give float32.
inline Tensor adaptive_avg_pool(const Tensor& x, const Dims& size) {
  constexpr std::string_view op = "adaptive_avg_pool";
  const int axes = detail::checked_image(op, x.shape());
  const Dims sizes = detail::per_axis(op, "size", size, Dims::filled(axes, 0), 1);
  if (detail::spatial_part(x.shape()).product() == 0)
    fail(Code::invalid_argument, op, ": the shape ", x.shape(), " has an empty spatial axis");
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : float32;
  Axes whole;
  for (int axis = -axes; axis < 0; ++axis) {
    if (sizes[axis] == 1) whole.push_back(axis);
  }
  Tensor y = astype(x, widened(dtype));
  if (!whole.empty()) y = mean(y, whole, keepdims);
  for (int axis = -axes; axis < 0; ++axis) {
    if (y.size(axis) == sizes[axis]) continue;
    y = detail::even_shares(y.size(axis), sizes[axis]).of(y, x.rank() + axis);
  }
  return astype(y, dtype);
}

}  // namespace rt
