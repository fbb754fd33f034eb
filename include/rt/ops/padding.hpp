#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include <rt/ops/manipulation.hpp>
#include <rt/ops/tiling.hpp>

namespace rt {

/// What lies beyond the ends of `a b c`.
enum class Border : std::uint8_t {
  constant,  ///< `0 0 | a b c | 0 0`
  edge,      ///< `a a | a b c | c c`
  reflect,   ///< `c b | a b c | b a`
  wrap,      ///< `b c | a b c | a b`
};

namespace detail {

/// The `width` elements that follow the end of `axis`.
inline Tensor margin_after(const Tensor& x, int axis, std::int64_t width, Border border,
                           const Tensor& value) {
  const Shape shape = x.shape().with(axis, width);
  const std::int64_t size = x.shape()[axis];
  if (border == Border::constant) return broadcast_to(value, shape);
  if (border == Border::edge || size == 1) return broadcast_to(slice(x, axis, -1, size), shape);
  Tensor period = border == Border::wrap ? x : flip(slice(x, axis, 0, -1), axis);
  if (border == Border::reflect && width >= size) {
    period = concat({period, slice(x, axis, 1, size)}, axis);
  }
  const std::int64_t periods = (width - 1) / period.size(axis) + 1;
  return slice(repeat_blocks("pad", period, axis, axis, periods), axis, 0, width);
}

/// Pads the axes from `axis` on, whose widths start at `op.ints[next]`. Each corner is a view of
/// `x`, so nothing is written twice.
// NOLINTNEXTLINE(*-no-recursion): once for each padded axis
inline Tensor with_margins(const Tensor& x, const Operation& op, int axis, int next,
                           const Tensor& value) {
  while (axis < x.rank() && !contains(static_cast<AxisSet>(op.ints[1]), axis)) ++axis;
  if (axis == x.rank()) return x;
  const auto border = static_cast<Border>(op.ints[0]);
  const Tensor middle = with_margins(x, op, axis + 1, next + 2, value);
  const Tensor& source = border == Border::constant ? middle : x;
  TensorList parts;
  for (const int side : {0, 1}) {
    if (side == 1) parts.push_back(middle);
    const std::int64_t width = op.ints[next + side];
    if (width == 0) continue;
    const Tensor margin =
        side == 0 ? flip(margin_after(flip(source, axis), axis, width, border, value), axis)
                  : margin_after(source, axis, width, border, value);
    parts.push_back(
        border == Border::constant ? margin : with_margins(margin, op, axis + 1, next + 2, value));
  }
  return concat(parts, axis);
}

/// [border, set of axes, and the widths before and after each of those] (x, value)
inline void add_margins(const Operation& op, Inputs inputs, std::span<Tensor> result) {
  result[0] = with_margins(*inputs[0], op, 0, 2, *inputs[1]);
}

inline Shape padded_shape(const Shape& input, const Dims& before, const Dims& after) {
  if (before.rank() != input.rank() || after.rank() != input.rank()) {
    fail(Code::invalid_argument, "pad: ", before, " before and ", after,
         " after need one width for each axis of ", input);
  }
  Shape shape = input;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::int64_t& size = shape[axis];
    if (__builtin_add_overflow(size, before[axis], &size) ||
        __builtin_add_overflow(size, after[axis], &size) || size < 0) {
      fail(Code::invalid_argument, "pad: ", before, " before and ", after, " after leave axis ",
           axis, " of ", input, " with a negative or overflowing size");
    }
  }
  check_shape("pad", shape);
  return shape;
}

}  // namespace detail

/// `x` with so many elements added before and after each axis. A negative width crops, and does so
/// first. `value` is a number or a tensor of rank 0, and takes the dtype of `x`.
inline Tensor pad(const Tensor& x, const Dims& before, const Dims& after,
                  Border border = Border::constant, const Operand& value = 0) {
  static constexpr Composite op{"pad", detail::add_margins};
  const Shape shape = detail::padded_shape(x.shape(), before, after);
  Tensor holder;
  const Tensor& fill = value.as(x.dtype(), *x.state().runtime, holder);
  if (fill.rank() != 0) {
    fail(Code::invalid_argument, "pad: the value needs rank 0, and has the shape ", fill.shape());
  }

  Tensor result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    const auto cropped = [&](std::int64_t width) {
      return -std::clamp<std::int64_t>(width, -size, 0);
    };
    if (before[axis] >= 0 && after[axis] >= 0) continue;
    result = slice(result, axis, cropped(before[axis]), size - cropped(after[axis]));
  }
  // The attributes have room for three axes at a time.
  for (int axis = 0; result.shape() != shape;) {
    Dims ints{static_cast<int>(border), 0};
    for (; axis < x.rank() && ints.rank() < max_rank; ++axis) {
      const std::int64_t added = shape[axis] - result.shape()[axis];
      if (added == 0) continue;
      if (added == shape[axis] && border != Border::constant) {
        fail(Code::invalid_argument, "pad: axis ", axis, " of ", x.shape(),
             " has no elements left to repeat; use Border::constant");
      }
      ints[1] |= 1 << axis;
      ints.push_back(std::clamp<std::int64_t>(before[axis], 0, added));
      ints.push_back(added - ints.back());
    }
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    result = apply_op({.op = Op::composite, .composite = &op, .ints = ints}, result, fill);
  }
  return result;
}

}  // namespace rt
