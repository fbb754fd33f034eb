#pragma once

#include <cstdint>
#include <cstdlib>
#include <utility>

#include <rt/core/layout.hpp>

namespace rt::detail {

/// The axes of a layout from the longest stride to the shortest; those of size 1 keep their places.
/// Empty if elements repeat along an axis.
inline Axes memory_order(const Layout& layout) {
  const int rank = layout.shape.rank();
  const auto reach = [&](std::int64_t axis) {
    return std::abs(layout.strides[static_cast<int>(axis)]);
  };
  Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    order.push_back(axis);
    if (layout.shape[axis] == 1) continue;
    if (reach(axis) == 0) return {};
    for (int place = axis, before = axis; before-- > 0;) {
      if (layout.shape[before] == 1) continue;
      if (reach(order[before]) >= reach(axis)) break;
      std::swap(order[before], order[std::exchange(place, before)]);
    }
  }
  return order;
}

/// For each axis, its place in `order`.
inline Axes places_in(const Axes& order) {
  Axes places = order;
  for (int place = 0; place < order.rank(); ++place) places[static_cast<int>(order[place])] = place;
  return places;
}

}  // namespace rt::detail
