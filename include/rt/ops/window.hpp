#pragma once

#include <cstdint>
#include <utility>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>
#include <rt/ops/reduction.hpp>

namespace rt {

/// A view of each window of `size` elements that fits along `axis`. That axis counts the windows,
/// which start `step` apart. A new last axis holds their elements, which lie `dilation` apart.
inline Tensor sliding_window(const Tensor& x, std::int64_t axis, std::int64_t size,
                             std::int64_t step = 1, std::int64_t dilation = 1) {
  const int index = detail::checked_axis("sliding_window", axis, x.shape());
  return apply_op({.op = Op::window, .ints = {index, size, step, dilation}}, x);
}

namespace detail {

/// Moves the axis `from` to the place `to`.
inline Tensor move_axis(const Tensor& x, int from, int to) {
  if (from == to) return x;
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.rank() == to) axes.push_back(from);
    if (axis != from) axes.push_back(axis);
  }
  if (axes.rank() == to) axes.push_back(from);
  return permute_dims(x, axes);
}

/// Zeros with `length` along `axis`, and as much of `x` as fits from `start` on, `step` apart.
[[gnu::cold]] inline Tensor among_zeros(const Tensor& x, int axis, std::int64_t length,
                                        std::int64_t start = 0, std::int64_t step = 1) {
  const std::int64_t room = (length - 1 - start) / step + 1;
  Tensor part = x.size(axis) > room ? slice(x, axis, 0, room) : x;
  if (part.size(axis) == length) return part;
  return apply_op({.op = Op::update_slice, .ints = {axis, start, part.size(axis), step}},
                  literal_zeros(x, x.shape().with(axis, length)), part);
}

/// Cuts the first axis into runs of `run`, moves run `i` by `i * shift` along `axis`, and adds
/// them up. With zeros after each line, the moved runs are windows on one flat buffer.
[[gnu::cold]] inline Tensor skewed_sum(const Tensor& x, std::int64_t run, int axis,
                                       std::int64_t shift) {
  const std::int64_t runs = (x.size(0) - 1) / run + 1;
  Tensor padded =
      among_zeros(among_zeros(x, 0, runs * run), axis, x.size(axis) + (runs - 1) * shift);
  if (runs == 1) return padded;
  const Shape shape = padded.shape().with(0, run);
  const std::int64_t step = shape.product() - shift * shape.range(axis + 1, x.rank()).product();
  const Tensor moved = sliding_window(reshape(padded, {-1}), 0, shape.product(), step);
  const Tensor total = reduce(Op::sum, slice(moved, 0, 0, runs), 0, keepdims, widened(x.dtype()));
  return reshape(astype(total, x.dtype()), shape);
}

/// The transpose of `sliding_window`: adds each window into its place on an axis of `length`.
///
/// Elements of a window that are `step` apart share a phase: they land on the same positions of
/// each `step`. So each phase is summed alone, and then the phases are interleaved.
[[gnu::cold, gnu::noinline]] inline Tensor overlap_add(const Tensor& windows, int axis,
                                                       std::int64_t length, std::int64_t step,
                                                       std::int64_t dilation) {
  const int last = windows.rank() - 1;
  const Shape shape = windows.shape().range(0, last).with(axis, length);
  if (windows.size() == 0) return reshape(windows, shape);
  Tensor taps = move_axis(windows, last, 0);
  const int along = axis + 1;
  // The two axes are interchangeable, and padding the one that reaches further at most doubles it.
  if ((taps.size(0) - 1) * dilation > (taps.size(along) - 1) * step) {
    taps = permute_dims(taps, all_axes(last + 1).with(0, along).with(along, 0));
    std::swap(step, dilation);
  }
  if (taps.size(along) == 1) step = 1;

  constexpr std::int64_t few = 4;  // Phases that are too few to be the innermost axis of a copy.
  const std::int64_t phases = taps.size(0) < step ? taps.size(0) : step;
  if (dilation == 1 && (phases > few || along < last)) {
    const Tensor sums = move_axis(skewed_sum(taps, step, along, 1), 0, along);
    return among_zeros(reshape(sums, shape.with(axis, -1)), axis, length);
  }
  const Tensor sums = skewed_sum(taps, phases, along, dilation);
  Tensor total;
  for (std::int64_t phase = 0; phase < phases; ++phase) {
    const Tensor part =
        among_zeros(slice(sums, 0, phase, phase + 1), along, length, phase * dilation, step);
    total = phase == 0 ? part : total + part;
  }
  return reshape(total, shape);
}

}  // namespace detail
}  // namespace rt
