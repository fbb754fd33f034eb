#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>

/// Tensors whose elements follow from their positions.
namespace rt {
namespace detail {

/// [count] (start, step, last) The last is given, so that no rounding moves it.
inline void progression(const Operation& op, Inputs numbers, std::span<Tensor> result) {
  const Tensor& start = *numbers[0];
  const std::int64_t count = op.ints[0];
  const Tensor i = start.context().arange(count, index_dtype(count));
  const Tensor values = start + astype(i, start.dtype()) * *numbers[1];
  result[0] = astype(where(i == count - 1, *numbers[2], values), op.dtype);
}

/// `Wide` is the type of the arithmetic: `std::int64_t` or `double`.
template <class Wide>
Tensor evenly_spaced(const Composite& op, AbstractContext& context, Wide start, Wide step,
                     Wide last, std::int64_t count, DType dtype) {
  check_shape(op.name, {count});
  Runtime& runtime = context.runtime();
  if (count > 0) {  // These throw unless all fit.
    runtime.literal(dtype, start);
    runtime.literal(dtype, last);
  }
  const auto number = [&](Wide value) { return runtime.literal(dtype_of<Wide>(), value); };
  return apply_op({.op = Op::composite, .dtype = dtype, .composite = &op, .ints = {count}},
                  number(start), number(step), number(last));
}

/// [rows, columns] (k)
inline void mark_diagonal(const Operation& op, Inputs k, std::span<Tensor> result) {
  const auto counted = [&](int axis) {
    return k[0]->context().arange(op.ints[axis], k[0]->dtype());
  };
  const Tensor rows = expand_dims(counted(0), 1);
  result[0] = astype(counted(1) - *k[0] == rows, op.dtype);
}

/// (x, k) Keeps the elements for which `Keeps(column - k, row)` holds.
template <Tensor (*Keeps)(const Operand&, const Operand&)>
void keep_triangle(const Operation& /*op*/, Inputs inputs, std::span<Tensor> result) {
  const Tensor& x = *inputs[0];
  const Tensor& k = *inputs[1];
  const Tensor rows = positions(x, x.rank() - 2, k.dtype());
  result[0] = where(Keeps(positions(x, x.rank() - 1, k.dtype()) - k, rows), x, false);
}

/// The number of a diagonal as a literal. Those outside the matrix are all alike.
inline Tensor diagonal_number(Runtime& runtime, std::int64_t k, std::int64_t rows,
                              std::int64_t columns) {
  return runtime.literal(index_dtype(rows + columns), std::clamp(k, -rows, columns));
}

inline Tensor triangle(const Composite& op, const Tensor& x, std::int64_t k) {
  if (x.rank() < 2) {
    fail(Code::invalid_argument, op.name, ": needs matrices, and got the shape ", x.shape());
  }
  return apply_op({.op = Op::composite, .composite = &op}, x,
                  diagonal_number(*x.state().runtime, k, x.size(-2), x.size(-1)));
}

}  // namespace detail

/// `start`, `start + step` and so on, short of `stop`. Integers are exact, and must fit int64; with
/// a floating number among the three, the arithmetic is float64.
inline Tensor arange(AbstractContext& context, Scalar start, Scalar stop, Scalar step,
                     DType dtype) {
  static constexpr Composite op{"arange", detail::progression};
  const auto refuse = [&](std::string_view reason) {
    fail(Code::invalid_argument, "arange: from ", start, " to ", stop, " in steps of ", step, ": ",
         reason);
  };
  const double stride = step.to_double();
  if (stride == 0) refuse("the step is 0");
  if (dtype == bool_ || (is_integer(dtype) && stride != std::trunc(stride))) {
    refuse(detail::join("the dtype ", dtype, " cannot take such steps"));
  }
  if (start.kind() == float64 || stop.kind() == float64 || step.kind() == float64) {
    const double first = start.to_double();
    const double count = std::max(std::ceil((stop.to_double() - first) / stride), 0.0);
    if (!(count <= 0x1p59) || std::isinf(stride)) refuse("that is no countable range");
    return detail::evenly_spaced(op, context, first, stride, first + (count - 1) * stride,
                                 static_cast<std::int64_t>(count), dtype);
  }
  // Distances are unsigned, as they may not fit int64.
  const std::uint64_t first = start.to_bits(int64);
  const std::uint64_t end = stop.to_bits(int64);
  const std::uint64_t by = step.to_bits(int64);
  const auto as_signed = [](std::uint64_t bits) { return static_cast<std::int64_t>(bits); };
  std::uint64_t count = 0;
  if (as_signed(by) > 0 && as_signed(first) < as_signed(end)) count = (end - first - 1) / by + 1;
  if (as_signed(by) < 0 && as_signed(first) > as_signed(end)) count = (first - end - 1) / -by + 1;
  if (count > INT64_MAX) refuse("that is no countable range");
  return detail::evenly_spaced(op, context, as_signed(first), as_signed(by),
                               as_signed(first + (count - 1) * by), as_signed(count), dtype);
}

/// `count` evenly spaced floats from `start` to exactly `stop`; or without the `endpoint`, to one
/// step short of it.
inline Tensor linspace(AbstractContext& context, double start, double stop, std::int64_t count,
                       DType dtype = float32, bool endpoint = true) {
  static constexpr Composite op{"linspace", detail::progression};
  detail::require_floating(op.name, dtype);
  if (count <= 1) return detail::evenly_spaced(op, context, start, 0.0, start, count, dtype);
  const double step = (stop - start) / static_cast<double>(endpoint ? count - 1 : count);
  if (!std::isfinite(step)) {
    fail(Code::invalid_argument, "linspace: the distance from ", start, " to ", stop,
         " is not finite");
  }
  const double last = endpoint ? stop : start + static_cast<double>(count - 1) * step;
  return detail::evenly_spaced(op, context, start, step, last, count, dtype);
}

/// Zeros, with ones on diagonal `k`. That is above the main one if positive.
inline Tensor eye(AbstractContext& context, std::int64_t rows, std::int64_t columns,
                  std::int64_t k = 0, DType dtype = float32) {
  static constexpr Composite op{"eye", detail::mark_diagonal};
  detail::check_shape(op.name, {rows, columns});
  return apply_op({.op = Op::composite, .dtype = dtype, .composite = &op, .ints = {rows, columns}},
                  detail::diagonal_number(context.runtime(), k, rows, columns));
}
inline Tensor eye(AbstractContext& context, std::int64_t size, DType dtype = float32) {
  return eye(context, size, size, 0, dtype);
}

/// `x` with zeros above diagonal `k` of its last two axes.
inline Tensor tril(const Tensor& x, std::int64_t k = 0) {
  static constexpr Composite op{"tril", detail::keep_triangle<less_equal>};
  return detail::triangle(op, x, k);
}
/// `x` with zeros below diagonal `k` of its last two axes.
inline Tensor triu(const Tensor& x, std::int64_t k = 0) {
  static constexpr Composite op{"triu", detail::keep_triangle<greater_equal>};
  return detail::triangle(op, x, k);
}

/// With `xy`, the first two axes of a `meshgrid` change places, as in a plot.
enum class Indexing : std::uint8_t { xy, ij };

/// A view of each vector along an axis of its own, repeated along those of the others.
inline std::vector<Tensor> meshgrid(std::span<const Tensor> vectors,
                                    Indexing indexing = Indexing::xy) {
  Shape shape;
  for (const Tensor& vector : vectors) {
    if (vector.rank() != 1) {
      fail(Code::invalid_argument, "meshgrid: needs vectors, and got the shape ", vector.shape());
    }
    shape.push_back(vector.size());
  }
  Axes axes = detail::all_axes(shape.rank());
  if (indexing == Indexing::xy && shape.rank() > 1) axes = axes.with(0, 1).with(1, 0);
  std::vector<Tensor> grids;
  for (int axis = 0; const Tensor& vector : vectors) {
    const Shape along = Shape::filled(shape.rank(), 1).with(axis++, vector.size());
    grids.push_back(permute_dims(broadcast_to(reshape(vector, along), shape), axes));
  }
  return grids;
}
inline std::vector<Tensor> meshgrid(std::initializer_list<Tensor> vectors,
                                    Indexing indexing = Indexing::xy) {
  return meshgrid(std::span(vectors), indexing);
}

/// Zeros. A tensor never changes, so one without values would be of no use.
inline Tensor empty(AbstractContext& context, const Shape& shape, DType dtype = float32) {
  return context.zeros(shape, dtype);
}
inline Tensor empty_like(const Tensor& x) { return zeros_like(x); }

}  // namespace rt
