#pragma once

#include <cstdint>
#include <string_view>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>

/// Indices may have any integer dtype. A negative one counts from the end, and one outside the axis
/// throws with `Code::out_of_range`.
namespace rt {

/// Picks along `axis`, separately for each position on the other axes, which broadcast.
inline Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis = -1) {
  const int index = detail::checked_axis("take_along_axis", axis, x.shape());
  return apply_op({.op = Op::gather, .ints = {index}}, x, indices);
}

/// Picks whole slices along `axis`. In the result, the shape of `indices` replaces that axis.
inline Tensor take(const Tensor& x, const Tensor& indices, std::int64_t axis = 0) {
  const int index = detail::checked_axis("take", axis, x.shape());
  Shape shape = x.shape().range(0, index);
  for (const std::int64_t size : indices.shape()) shape.push_back(size);
  for (const std::int64_t size : x.shape().range(index + 1, x.rank())) shape.push_back(size);
  const Shape along = Shape::filled(x.rank(), 1).with(index, indices.size());
  return reshape(take_along_axis(x, reshape(indices, along), index), shape);
}

namespace detail {

inline Tensor scatter_as(std::string_view op, const Tensor& x, const Tensor& indices,
                         const Tensor& updates, std::int64_t axis, Combine combine) {
  Operation operation{.op = Op::scatter_add, .ints = {checked_axis(op, axis, x.shape())}};
  if (combine != Combine::add) operation.ints.push_back(static_cast<std::int64_t>(combine));
  if (updates.dtype() != x.dtype()) {
    fail(Code::invalid_argument, op, ": needs one dtype, and got ", x.dtype(), " with updates of ",
         updates.dtype(), "; convert them with astype");
  }
  const DType wide = widened(x.dtype());
  const Tensor target = astype(x, wide);
  return astype(apply_op(operation, target, indices, astype(updates, wide)), x.dtype());
}

}  // namespace detail

/// `x` with each update joined to the element that `take_along_axis` would have read. Repeated
/// indices go in order, so the last `replace` wins. Bools add as "or", and multiply as "and".
inline Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      std::int64_t axis = -1, Combine combine = Combine::replace) {
  return detail::scatter_as("scatter", x, indices, updates, axis, combine);
}

/// `scatter` with `Combine::add`, for numeric dtypes.
inline Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates,
                          std::int64_t axis = -1) {
  if (x.dtype() == bool_)
    fail(Code::invalid_argument, "scatter_add: needs a numeric dtype, and got bool");
  return detail::scatter_as("scatter_add", x, indices, updates, axis, Combine::add);
}

/// Adds a last axis of `classes` zeros, with a one at each index.
inline Tensor one_hot(const Tensor& indices, std::int64_t classes, DType dtype = float32) {
  detail::check_shape("one_hot", {classes});
  const Tensor all = detail::apply(*indices.state().runtime,
                                   {.op = Op::iota,
                                    .dtype = classes > INT32_MAX ? int64 : int32,
                                    .device = &indices.device(),
                                    .ints = {classes}},
                                   {});
  // Going through take checks the indices.
  return astype(expand_dims(take(all, indices), -1) == all, dtype);
}

}  // namespace rt
