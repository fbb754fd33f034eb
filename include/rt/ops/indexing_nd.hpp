#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <rt/ops/indexing.hpp>
#include <rt/ops/views.hpp>

/// Indexing by coordinates, which lie along the last axis of `indices` and address several axes at
/// once. Each is checked, and may be negative, as for `take`.
namespace rt {
namespace detail {

/// [sizes] (coordinates) The row-major place of each in a tensor of those sizes.
inline void flatten_coordinates(const Operation& op, Inputs inputs, std::span<Tensor> places) {
  const Tensor& coordinates = *inputs[0];
  AbstractContext& context = coordinates.context();
  Tensor place = context.zeros(coordinates.shape().range(0, coordinates.rank() - 1), int64);
  for (int axis = 0; axis < op.ints.rank(); ++axis) {
    // Going through take checks the coordinate, and counts a negative one from the end.
    place = place * op.ints[axis] + take(context.arange(op.ints[axis]), at(coordinates, axis, -1));
  }
  places[0] = place;
}

/// A lookup by coordinates, as one along axis 1 of three.
struct FlatLookup {
  Tensor data;    ///< [batch, addressed elements, slice]
  Tensor places;  ///< [batch, lookups, 1]
  Shape picked;   ///< The shape of all that the coordinates pick.

  FlatLookup(std::string_view op, const Tensor& x, const Tensor& indices, std::int64_t batch_dims) {
    static constexpr Composite flatten{"flatten_coordinates", flatten_coordinates};
    if (!is_integer(indices.dtype()) || batch_dims < 0 || batch_dims >= indices.rank() ||
        batch_dims + indices.size(-1) > x.rank()) {
      fail(Code::invalid_argument, op, ": after ", batch_dims, " batch axes, the last axis of ",
           indices.spec(), " does not hold integer coordinates in ", x.shape());
    }
    const auto first = static_cast<int>(batch_dims);
    const int end = first + static_cast<int>(indices.size(-1));
    const Shape batch = x.shape().range(0, first);
    if (indices.shape().range(0, first) != batch) {
      fail(Code::invalid_argument, op, ": the indices ", indices.shape(), " and the data ",
           x.shape(), " differ in their first ", first, " axes");
    }
    const Shape addressed = x.shape().range(first, end);
    const Shape rest = x.shape().range(end, x.rank());
    picked = indices.shape().range(0, indices.rank() - 1);
    const std::int64_t lookups = picked.range(first, picked.rank()).product();
    for (const std::int64_t size : rest) picked.push_back(size);
    data = reshape(x, {batch.product(), addressed.product(), rest.product()});
    const Operation flattening{.op = Op::composite, .composite = &flatten, .ints = addressed};
    places = reshape(addressed.rank() == 1 ? indices : apply_op(flattening, indices),
                     {batch.product(), lookups, 1});
  }
};

}  // namespace detail

/// The slice of `x` at each of the coordinates, which in the result takes the place of the last
/// axis of `indices`. The first `batch_dims` axes of the two pair up, and are not addressed.
inline Tensor gather_nd(const Tensor& x, const Tensor& indices, std::int64_t batch_dims = 0) {
  const detail::FlatLookup lookup("gather_nd", x, indices, batch_dims);
  return reshape(take_along_axis(lookup.data, lookup.places, 1), lookup.picked);
}

/// `x` with each update joined, as by `scatter`, to the element that `gather_nd` would have read.
/// The updates broadcast to the shape that it would have given.
inline Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates,
                         Combine combine = Combine::replace) {
  constexpr std::string_view op = "scatter_nd";
  const detail::FlatLookup lookup(op, x, indices, 0);
  if (detail::broadcast_shapes(op, updates.shape(), lookup.picked) != lookup.picked) {
    fail(Code::invalid_argument, op, ": the updates ", updates.shape(), " do not broadcast to the ",
         lookup.picked, " that the indices pick");
  }
  const Tensor slices = reshape(broadcast_to(updates, lookup.picked),
                                lookup.data.shape().with(1, lookup.places.size(1)));
  return reshape(detail::scatter_as(op, lookup.data, lookup.places, slices, 1, combine), x.shape());
}

}  // namespace rt
