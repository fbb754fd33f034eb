#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// Which of a call's arguments are one handle, and which are a handle that the function captures.
class Aliasing {
 public:
  static constexpr std::size_t captured = UINT32_MAX;

  Aliasing() = default;

  /// `captures` is sorted.
  Aliasing(std::span<const void* const> handles, std::span<const void* const> captures)
      : firsts_(handles.size()) {
    const std::less<> precedes;
    InlineVector<std::size_t, 4> order;
    while (order.size() < handles.size()) order.push_back(order.size());
    std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
      return handles[a] != handles[b] ? precedes(handles[a], handles[b]) : a < b;
    });
    for (std::size_t i = 0; i < order.size(); ++i) {
      const std::size_t index = order[i];
      const bool repeats = i > 0 && handles[order[i - 1]] == handles[index];
      firsts_[index] = repeats ? firsts_[order[i - 1]] : index;
      if (std::ranges::binary_search(captures, handles[index], precedes)) firsts_[index] = captured;
    }
  }

  /// The first argument that is the same handle as argument `index`, or `captured`. With no
  /// handles to go by, every argument is its own.
  [[nodiscard]] std::size_t first(std::size_t index) const {
    return firsts_.empty() ? index : firsts_[index];
  }

  [[nodiscard]] bool has_captured() const {
    return std::ranges::find(firsts_, captured) != firsts_.end();
  }

  [[nodiscard]] bool has_any() const {
    for (std::size_t index = 0; index < firsts_.size(); ++index) {
      if (firsts_[index] != index) return true;
    }
    return false;
  }

 private:
  InlineVector<std::size_t, 4> firsts_;
};

}  // namespace rt::detail
