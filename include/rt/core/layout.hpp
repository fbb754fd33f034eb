#pragma once

#include <cstdint>
#include <optional>

#include <rt/core/primitive.hpp>
#include <rt/core/shape.hpp>

namespace rt::detail {

inline Strides dense_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

/// Where the elements of a view lie in a buffer.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  static Layout dense(const Shape& shape) { return {shape, dense_strides(shape)}; }

  /// Whether the elements are in row-major order with no gaps or repeats, from `offset` on.
  [[nodiscard]] bool is_dense() const {
    std::int64_t expected = 1;
    bool ordered = true;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      ordered = ordered && (shape[axis] == 1 || strides[axis] == expected);
      expected *= shape[axis];
    }
    return ordered || expected == 0;
  }

  /// `target` must be a shape that this one broadcasts to.
  [[nodiscard]] Layout broadcast(const Shape& target) const {
    Layout result{target, Strides::filled(target.rank(), 0), offset};
    const int added = target.rank() - shape.rank();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
    }
    return result;
  }

  [[nodiscard]] Layout permuted(const Axes& axes) const {
    Layout result = *this;
    for (int axis = 0; axis < axes.rank(); ++axis) {
      result.shape[axis] = shape[static_cast<int>(axes[axis])];
      result.strides[axis] = strides[static_cast<int>(axes[axis])];
    }
    return result;
  }

  /// `range` is [axis, start, count, step].
  [[nodiscard]] Layout sliced(const Dims& range) const {
    const int axis = static_cast<int>(range[0]);
    Layout result = *this;
    result.shape[axis] = range[2];
    if (range[2] > 1) result.strides[axis] *= range[3];
    if (result.shape.product() > 0) result.offset += range[1] * strides[axis];
    return result;
  }

  /// `window` is [axis, size, step, dilation], and fits in its axis.
  [[nodiscard]] Layout windowed(const Dims& window) const {
    const int axis = static_cast<int>(window[0]);
    const std::int64_t count = (shape[axis] - 1 - (window[1] - 1) * window[3]) / window[2] + 1;
    Layout result = sliced({axis, 0, count, window[2]});
    result.shape.push_back(window[1]);
    result.strides.push_back(window[1] > 1 ? strides[axis] * window[3] : 0);
    return result;
  }

  /// The part with these sizes that begins at the index `corner`.
  [[nodiscard]] Layout box(const Dims& corner, const Shape& sizes) const {
    Layout result{sizes, strides, offset};
    for (int axis = 0; axis < sizes.rank(); ++axis) result.offset += corner[axis] * strides[axis];
    return result;
  }

  /// Nothing if the elements would have to move.
  [[nodiscard]] std::optional<Layout> reshaped(const Shape& target) const {
    Layout result{target, dense_strides(target), offset};
    if (is_dense()) return result;
    // From the last axis on, each new axis takes its share of a run of evenly spaced elements.
    int next = shape.rank() - 1;
    std::int64_t run = 1;
    std::int64_t stride = 0;
    for (int axis = target.rank() - 1; axis >= 0; --axis) {
      for (; run % target[axis] != 0; run *= shape[next--]) {
        if (shape[next] == 1) continue;
        if (run == 1) stride = strides[next];
        if (strides[next] != stride * run) return std::nullopt;
      }
      result.strides[axis] = stride;
      stride *= target[axis];
      run /= target[axis];
    }
    return result;
  }

  /// The result of a view primitive; nothing for a reshape that must copy.
  [[nodiscard]] std::optional<Layout> viewed(const Operation& view) const {
    switch (view.op) {
      case Op::reshape: return reshaped(view.ints);
      case Op::broadcast_to: return broadcast(view.ints);
      case Op::permute_dims: return permuted(view.ints);
      case Op::slice: return sliced(view.ints);
      case Op::window: return windowed(view.ints);
      default: return *this;
    }
  }
};

}  // namespace rt::detail
