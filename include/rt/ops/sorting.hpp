#pragma once

#include <cstdint>
#include <span>

#include <rt/core/tree.hpp>
#include <rt/ops/key_sort.hpp>
#include <rt/ops/views.hpp>

/// Sorting is stable in both orders. NaN is larger than every number, and the two zeros are equal.
namespace rt {

enum class Order : std::uint8_t { ascending, descending };

namespace detail {

/// [order] Unsigned integers that ascend as the elements are to be sorted.
inline void make_sort_keys(const Operation& op, Inputs inputs, std::span<Tensor> result) {
  const Tensor x = astype(*inputs[0], widened(inputs[0]->dtype()));
  const bool is_long = size_of(x.dtype()) == 8;
  const std::uint64_t largest = is_long ? UINT64_MAX : UINT32_MAX;
  const std::uint64_t sign = largest / 2 + 1;
  Tensor keys = bitcast(x, is_long ? uint64 : uint32);
  if (is_signed_integer(x.dtype())) keys = keys ^ sign;
  if (is_floating(x.dtype())) {
    const Tensor ordered = where(keys < sign, keys + sign, 0 - keys);
    keys = where(isnan(x), largest, ordered);
  }
  if (static_cast<Order>(op.ints[0]) == Order::descending) keys = keys ^ largest;
  result[0] = x.size(-1) > UINT32_MAX ? astype(keys, uint64) : keys;
}

/// The places along `axis` of the first `count` elements in sorted order.
inline Tensor sorted_places(const Tensor& x, int axis, Order order, std::int64_t count) {
  static constexpr Composite keys_op{"make_sort_keys", make_sort_keys};
  const Tensor keys =
      apply_op({.op = Op::composite, .composite = &keys_op, .ints = {static_cast<int>(order)}},
               moveaxis(x, axis, -1));
  const Operation sort{.op = Op::composite, .composite = &sort_keys_op(), .ints = {count}};
  return moveaxis(apply_op(sort, keys), -1, axis);
}

}  // namespace detail

/// The int64 indices that sort `axis`.
inline Tensor argsort(const Tensor& x, std::int64_t axis = -1, Order order = Order::ascending) {
  const int index = detail::checked_axis("argsort", axis, x.shape());
  return detail::sorted_places(x, index, order, x.shape()[index]);
}

inline Tensor sort(const Tensor& x, std::int64_t axis = -1, Order order = Order::ascending) {
  detail::checked_axis("sort", axis, x.shape());
  return take_along_axis(x, argsort(x, axis, order), axis);
}

struct TopK {
  Tensor values;
  Tensor indices;  ///< int64
};
template <>
struct detail::Members<TopK> : ListedMembers<&TopK::values, &TopK::indices> {};

/// The first `k` of `sort` and of `argsort`, without sorting the rest.
inline TopK top_k(const Tensor& x, std::int64_t k, std::int64_t axis = -1,
                  Order order = Order::descending) {
  const int index = detail::checked_axis("top_k", axis, x.shape());
  if (k < 0 || k > x.shape()[index]) {
    fail(Code::invalid_argument, "top_k: axis ", index, " of the shape ", x.shape(),
         " does not have ", k, " elements");
  }
  const Tensor indices = detail::sorted_places(x, index, order, k);
  return {take_along_axis(x, indices, index), indices};
}

}  // namespace rt
