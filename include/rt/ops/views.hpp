#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include <rt/ops/manipulation.hpp>

/// More ways to see a tensor, or parts of it. None of them copies.
namespace rt {

/// The slice at `index` of `axis`, without that axis: `x[index]` in Python, or `x[:, index]`.
inline Tensor at(const Tensor& x, std::int64_t index, std::int64_t axis = 0) {
  const int dropped = detail::checked_axis("at", axis, x.shape());
  const std::int64_t size = x.shape()[dropped];
  if (index < -size || index >= size) {
    fail(Code::out_of_range, "at: the index ", index, " is out of range for axis ", dropped,
         " of the shape ", x.shape());
  }
  const std::int64_t start = index < 0 ? index + size : index;
  return squeeze(slice(x, dropped, start, start + 1), dropped);
}

/// One index for each of the first axes: `at(x, {i, j})` is `x[i, j]` in Python.
inline Tensor at(const Tensor& x, const Dims& indices) {
  if (indices.rank() > x.rank()) {
    fail(Code::invalid_argument, "at: ", indices, " has more indices than ", x.shape(),
         " has axes");
  }
  Tensor part = x;
  for (const std::int64_t index : indices) part = at(part, index);
  return part;
}

/// Each slice along `axis`, without that axis.
inline std::vector<Tensor> unstack(const Tensor& x, std::int64_t axis = 0) {
  const std::int64_t size = x.shape()[detail::checked_axis("unstack", axis, x.shape())];
  std::vector<Tensor> parts;
  parts.reserve(static_cast<std::size_t>(size));
  for (std::int64_t i = 0; i < size; ++i) parts.push_back(at(x, i, axis));
  return parts;
}

/// Consecutive parts of `axis`, whose `sizes` add up to its own.
inline std::vector<Tensor> split(const Tensor& x, std::span<const std::int64_t> sizes,
                                 std::int64_t axis = 0) {
  const int index = detail::checked_axis("split", axis, x.shape());
  const std::int64_t total = x.shape()[index];
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > total - start) {
      fail(Code::invalid_argument, "split: ", size, " elements from ", start,
           " do not lie in axis ", index, " of the shape ", x.shape());
    }
    parts.push_back(slice(x, index, start, start + size));
    start += size;
  }
  if (start != total) {
    fail(Code::invalid_argument, "split: the sizes add up to ", start, ", and axis ", index, " of ",
         x.shape(), " has ", total);
  }
  return parts;
}
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> sizes,
                                 std::int64_t axis = 0) {
  return split(x, std::span(sizes), axis);
}

/// Moves each of the axes `from` to its place in `to`. The others keep their order.
inline Tensor moveaxis(const Tensor& x, const Axes& from, const Axes& to) {
  if (from.rank() != to.rank()) {
    fail(Code::invalid_argument, "moveaxis: ", from, " and ", to, " differ in length");
  }
  const detail::AxisSet moved = detail::checked_axes("moveaxis", from, x.shape());
  const detail::AxisSet taken = detail::checked_axes("moveaxis", to, x.shape());
  Axes order = Axes::filled(x.rank(), 0);
  for (int i = 0; i < from.rank(); ++i) order[to[i]] = from[i];
  for (int axis = 0, place = 0; axis < x.rank(); ++axis) {
    if (detail::contains(moved, axis)) continue;
    while (detail::contains(taken, place)) ++place;
    order[place++] = axis;
  }
  return permute_dims(x, order);
}

/// Reverses several axes.
inline Tensor flip(const Tensor& x, const Axes& axes) {
  detail::checked_axes("flip", axes, x.shape());
  Tensor result = x;
  for (const std::int64_t axis : axes) result = flip(result, axis);
  return result;
}
/// Reverses every axis.
inline Tensor flip(const Tensor& x) { return flip(x, detail::all_axes(x.rank())); }

/// Adds axes of size 1, which become `axes` of the result.
inline Tensor expand_dims(const Tensor& x, const Axes& axes) {
  Shape shape = Shape::filled(x.rank() + axes.rank(), 1);
  const detail::AxisSet added = detail::checked_axes("expand_dims", axes, shape);
  for (int axis = 0, old = 0; axis < shape.rank(); ++axis) {
    if (!detail::contains(added, axis)) shape[axis] = x.shape()[old++];
  }
  return reshape(x, shape);
}

/// The shape that all of these broadcast to.
inline Shape broadcast_shapes(std::span<const Shape> shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    detail::check_shape("broadcast_shapes", shape);
    result = detail::broadcast_shapes("broadcast_shapes", result, shape);
  }
  return result;
}
inline Shape broadcast_shapes(std::initializer_list<Shape> shapes) {
  return broadcast_shapes(std::span(shapes));
}

/// Each tensor, broadcast to the shape of them all.
inline std::vector<Tensor> broadcast_arrays(std::span<const Tensor> tensors) {
  Shape shape;
  for (const Tensor& x : tensors)
    shape = detail::broadcast_shapes("broadcast_arrays", shape, x.shape());
  std::vector<Tensor> views;
  for (const Tensor& x : tensors) views.push_back(broadcast_to(x, shape));
  return views;
}
inline std::vector<Tensor> broadcast_arrays(std::initializer_list<Tensor> tensors) {
  return broadcast_arrays(std::span(tensors));
}

}  // namespace rt
