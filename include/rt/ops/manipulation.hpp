#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include <rt/core/abstract_function.hpp>
#include <rt/ops/operand.hpp>

/// Ops that rearrange elements. All but `update_slice`, `concat` and `stack` give views, which copy
/// nothing.
namespace rt {

/// The same value, through which no gradient flows.
inline Tensor stop_gradient(const Tensor& x) { return detail::unary(Op::stop_gradient, x); }

/// One size may be -1, and is then worked out. Copies only if no view can express the result.
inline Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != -1) continue;
    target[axis] = 1;
    detail::check_shape("reshape", target);
    const std::int64_t known = target.product();
    if (known == 0 || x.size() % known != 0) {
      fail(Code::invalid_argument, "reshape: no size for -1 makes ", shape, " hold the ", x.size(),
           " elements of ", x.shape());
    }
    target[axis] = x.size() / known;
  }
  return apply_op({.op = Op::reshape, .ints = target}, x);
}

inline Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return apply_op({.op = Op::broadcast_to, .ints = shape}, x);
}

/// Axis `i` of the result is axis `axes[i]` of `x`.
inline Tensor permute_dims(const Tensor& x, Axes axes) {
  for (std::int64_t& axis : axes) axis = detail::checked_axis("permute_dims", axis, x.shape());
  return apply_op({.op = Op::permute_dims, .ints = axes}, x);
}

/// Swaps the last two axes.
inline Tensor matrix_transpose(const Tensor& x) {
  const int rows = detail::checked_axis("matrix_transpose", -2, x.shape());
  return permute_dims(x, detail::all_axes(x.rank()).with(rows, rows + 1).with(rows + 1, rows));
}

/// Adds an axis of size 1, which becomes `axis` of the result.
inline Tensor expand_dims(const Tensor& x, std::int64_t axis) {
  if (axis < -x.rank() - 1 || axis > x.rank()) {
    fail(Code::invalid_argument, "expand_dims: axis ", axis, " is out of range for the shape ",
         x.shape());
  }
  const int position = static_cast<int>(axis < 0 ? axis + x.rank() + 1 : axis);
  Shape shape = x.shape().range(0, position);
  shape.push_back(1);
  for (const std::int64_t size : x.shape().range(position, x.rank())) shape.push_back(size);
  return reshape(x, shape);
}

/// Removes axes of size 1.
inline Tensor squeeze(const Tensor& x, const Axes& axes) {
  const detail::AxisSet removed = detail::checked_axes("squeeze", axes, x.shape());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!detail::contains(removed, axis)) {
      shape.push_back(x.shape()[axis]);
    } else if (x.shape()[axis] != 1) {
      fail(Code::invalid_argument, "squeeze: axis ", axis, " of ", x.shape(), " is not of size 1");
    }
  }
  return reshape(x, shape);
}

/// The elements from `start` up to `stop` along one axis, `step` apart. Negative bounds count from
/// the end; a bound beyond the axis is an error.
inline Tensor slice(const Tensor& x, std::int64_t axis, std::int64_t start, std::int64_t stop,
                    std::int64_t step = 1) {
  const int index = detail::checked_axis("slice", axis, x.shape());
  const std::int64_t size = x.shape()[index];
  if (start < -size || start > size || stop < -size || stop > size) {
    fail(Code::out_of_range, "slice: [", start, ", ", stop, ") is out of range for axis ", index,
         " of the shape ", x.shape());
  }
  if (step < 1)
    fail(Code::invalid_argument, "slice: the step is ", step, "; flip reverses an axis");
  const std::int64_t first = start < 0 ? start + size : start;
  const std::int64_t length = (stop < 0 ? stop + size : stop) - first;
  const std::int64_t count = length > 0 ? (length - 1) / step + 1 : 0;
  return apply_op({.op = Op::slice, .ints = {index, first, count, step}}, x);
}

/// Reverses one axis.
inline Tensor flip(const Tensor& x, std::int64_t axis) {
  const int index = detail::checked_axis("flip", axis, x.shape());
  const std::int64_t size = x.shape()[index];
  return apply_op({.op = Op::slice, .ints = {index, size - 1, size, -1}}, x);
}

/// `x` with `update` written over it, from `start` along `axis`. The two have one rank and dtype.
inline Tensor update_slice(const Tensor& x, const Tensor& update, std::int64_t axis,
                           std::int64_t start) {
  const int index = detail::checked_axis("update_slice", axis, x.shape());
  if (update.rank() != x.rank()) {
    fail(Code::invalid_argument, "update_slice: ", update.shape(), " and ", x.shape(),
         " differ in rank");
  }
  const std::int64_t first = start < 0 ? start + x.shape()[index] : start;
  return apply_op({.op = Op::update_slice, .ints = {index, first, update.shape()[index], 1}}, x,
                  update);
}

/// Joins tensors along an axis. They agree on the other axes, and are promoted to one dtype.
inline Tensor concat(std::span<const Tensor> parts, std::int64_t axis = 0) {
  if (parts.empty()) fail(Code::invalid_argument, "concat: needs at least one tensor");
  const int index = detail::checked_axis("concat", axis, parts[0].shape());
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = result_type(dtype, part.dtype());
  detail::TensorList converted(parts.size());
  InlineVector<const Tensor*, 8> inputs;
  for (const Tensor& part : parts)
    inputs.push_back(&(converted[inputs.size()] = astype(part, dtype)));
  return detail::apply(*parts[0].state().runtime, {.op = Op::concat, .ints = {index}}, inputs);
}
inline Tensor concat(std::initializer_list<Tensor> parts, std::int64_t axis = 0) {
  return concat(std::span(parts), axis);
}

/// Joins tensors of one shape along a new axis, which becomes `axis` of the result.
inline Tensor stack(std::span<const Tensor> parts, std::int64_t axis = 0) {
  detail::TensorList expanded;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      fail(Code::invalid_argument, "stack: the shapes ", parts[0].shape(), " and ", part.shape(),
           " differ");
    }
    expanded.push_back(expand_dims(part, axis));
  }
  return concat(expanded, axis);
}
inline Tensor stack(std::initializer_list<Tensor> parts, std::int64_t axis = 0) {
  return stack(std::span(parts), axis);
}

}  // namespace rt
