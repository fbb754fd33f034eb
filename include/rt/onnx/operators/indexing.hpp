#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/onnx/operators/shapes.hpp>

/// Operators that pick, place, or order elements.
namespace rt::detail::onnx {

/// 0, 1, 2 and so on along `axis`, shaped to broadcast against `x`.
inline Tensor places_along(const Tensor& x, int axis) {
  return reshape(x.context().arange(x.size(axis)),
                 Shape::filled(x.rank(), 1).with(axis, x.size(axis)));
}

/// A known index takes a view.
inline Values gathered(Call& in) {
  const Tensor& x = in[0];
  const int axis = in.axis(x.shape(), 0);
  if (!in.value(1).is_known || in[1].rank() > 0) return {take(x, in[1], axis)};
  const std::int64_t index = in.integer(1);
  const std::int64_t size = x.size(axis);
  if (index < -size || index >= size) {
    fail(Code::out_of_range, "the index ", index, " is out of range for an axis of size ", size);
  }
  const std::int64_t place = index < 0 ? index + size : index;
  return {squeeze(slice(x, axis, place, place + 1), axis)};
}

/// The part of `x` that `indices` reach: on the other axes they may be shorter, and do not
/// broadcast.
inline Tensor reached_by(Tensor x, const Tensor& indices, int axis) {
  require(x.rank() == indices.rank(), "the data ", x.shape(), " and the indices ", indices.shape(),
          " differ in rank");
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && indices.size(other) != x.size(other))
      x = slice(x, other, 0, indices.size(other));
  }
  return x;
}

inline Values gather_elements(Call& in) {
  const int axis = in.axis(in[0].shape(), 0);
  return {take_along_axis(reached_by(in[0], in[1], axis), in[1], axis)};
}

/// `place(x, updates, combine)` scatters.
template <class Place>
Tensor scatter_reduced(const Call& in, const Tensor& x, const Place& place) {
  const auto combine = in.choice<Combine>("reduction", {{"none", Combine::replace},
                                                        {"add", Combine::add},
                                                        {"mean", Combine::add},
                                                        {"mul", Combine::multiply},
                                                        {"max", Combine::max},
                                                        {"min", Combine::min}});
  if (in.text("reduction", "") != "mean") return place(x, in[2], combine);
  const DType wide = is_floating(x.dtype()) ? float64 : int64;
  const Tensor totals = place(astype(x, wide), astype(in[2], wide), combine);
  const Tensor counts = place(ones_like(totals), in.context().ones(in[2].shape(), wide), combine);
  return astype(is_floating(wide) ? totals / counts : floor_divide(totals, counts), x.dtype());
}

inline Values scatter_elements(Call& in) {
  const Tensor& x = in[0];
  const int axis = in.axis(x.shape(), 0);
  require(in[1].shape() == in[2].shape(), "the indices and the updates differ in shape");
  Tensor part = scatter_reduced(in, reached_by(x, in[1], axis),
                                [&](const Tensor& target, const Tensor& updates, Combine combine) {
                                  return scatter(target, in[1], updates, axis, combine);
                                });
  for (int other = 0; other < x.rank(); ++other) {
    if (part.size(other) == x.size(other)) continue;
    Tensor around = x;
    for (int later = other + 1; later < x.rank(); ++later)
      around = slice(around, later, 0, part.size(later));
    part = update_slice(around, part, other, 0);
  }
  return {part};
}

inline Values scatter_slices(Call& in) {
  return {
      scatter_reduced(in, in[0], [&](const Tensor& target, const Tensor& updates, Combine combine) {
        return scatter_nd(target, in[1], updates, combine);
      })};
}

inline Values update_cache(Call& in) {
  const Tensor& cache = in[0];
  const int axis = in.axis(cache.shape(), -2);
  require(in[1].rank() == cache.rank() && axis > 0, "the update does not fit the cache");
  Tensor places = places_along(in[1], axis);
  if (in.has(2)) places += reshape(in[2], Shape::filled(cache.rank(), 1).with(0, cache.size(0)));
  if (in.choice<bool>("mode", {{"linear", false}, {"circular", true}}))
    places = remainder(places, cache.size(axis));
  return {scatter(cache, places, in[1], axis)};
}

/// An index that is out of range gives a row of the first value.
inline Values one_hot_of(Call& in) {
  const std::int64_t depth = in.integer(1);
  const Tensor indices = astype(in[0], int64);
  const Tensor wrapped = in.opset() < 11 ? indices : where(indices < 0, indices + depth, indices);
  const Tensor column = expand_dims(wrapped, in.integer("axis", -1));
  const Shape along = Shape::filled(column.rank(), 1).with(in.axis(column.shape(), -1), depth);
  const std::vector<Tensor> values = unstack(reshape(in[2], {2}));
  return {where(column == reshape(in.context().arange(depth), along), values[1], values[0])};
}

inline Values compressed(Call& in) {
  require_rank(in[1], 1, 1);
  const Tensor x = in.has("axis") ? in[0] : reshape(in[0], {in[0].size()});
  return {take(x, nonzero(in[1])[0], in.axis(x.shape(), 0))};
}

inline Values non_zero(Call& in) {
  return {stack(nonzero(in[0].rank() > 0 ? in[0] : reshape(in[0], {1})))};
}

inline Values reverse_sequences(Call& in) {
  const Tensor& x = in[0];
  const int time = checked_axis("time_axis", in.integer("time_axis", 0), x.shape());
  const int batch = checked_axis("batch_axis", in.integer("batch_axis", 1), x.shape());
  const Tensor steps = places_along(x, time);
  const Tensor lengths = reshape(in[1], Shape::filled(x.rank(), 1).with(batch, x.size(batch)));
  return {take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), time)};
}

inline Values top(Call& in) {
  const Order order = in.flag("largest", true) ? Order::descending : Order::ascending;
  const std::int64_t count = in.has(1) ? in.integer(1) : in.integer("k");
  const TopK found = top_k(in[0], count, in.integer("axis", -1), order);
  return {found.values, found.indices};
}

/// Numbers the rows so that equal ones are equal, in the order of a dictionary.
inline Tensor ranks_of_rows(const Tensor& rows) {
  const Tensor places = rows.context().arange(rows.size(0));
  if (rows.size() == 0) return zeros_like(places);
  const auto by_column = [](const Tensor& order, const Tensor& column) {
    return std::pair(take(order, argsort(take(column, order))), std::tuple<>());
  };
  const Tensor order = scan(by_column, places, matrix_transpose(rows), Direction::backwards).first;
  const Tensor sorted = take(rows, order);
  const Tensor is_new = any(slice(sorted, 0, 1, rows.size(0)) != slice(sorted, 0, 0, -1), 1);
  return scatter(places, order, cumulative_sum(astype(is_new, int64), 0, true));
}

inline Values unique(Call& in) {
  const Tensor x = in.has("axis") ? in[0] : reshape(in[0], {in[0].size()});
  const int axis = in.axis(x.shape(), 0);
  UniqueAll found =
      unique_all(x.rank() == 1 ? x : ranks_of_rows(as_matrix(moveaxis(x, axis, 0), 1)));
  if (!in.flag("sorted", true)) {
    const Tensor order = argsort(found.indices);
    found = {{},
             take(found.indices, order),
             take(argsort(order), found.inverse_indices),
             take(found.counts, order)};
  }
  return {take(x, found.indices, axis), found.indices, found.inverse_indices, found.counts};
}

// clang-format off
inline constexpr auto indexing_operators = std::to_array<Operator>({
    {"Compress", compressed, {.cuts = true}},
    {"Gather", gathered, relay},
    {"GatherElements", gather_elements},
    {"GatherND", [](Call& in) { return Values{gather_nd(in[0], in[1], in.integer("batch_dims", 0))}; }},
    {"NonZero", non_zero, {.cuts = true}},
    {"OneHot", one_hot_of, second_is_setting},
    {"ReverseSequence", reverse_sequences},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_slices},
    {"TensorScatter", update_cache},
    {"TopK", top, second_is_setting},
    {"Unique", unique, {.folds = false, .cuts = true}},
});
// clang-format on

}  // namespace rt::detail::onnx
