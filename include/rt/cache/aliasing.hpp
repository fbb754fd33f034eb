#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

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
    InlineVector<std::pair<std::uintptr_t, std::size_t>, 4> sorted;
    for (const void* handle : handles)
      sorted.push_back({std::bit_cast<std::uintptr_t>(handle), sorted.size()});
    std::sort(sorted.begin(), sorted.end());
    for (std::size_t i = 0; i < sorted.size(); ++i) {
      const auto [address, index] = sorted[i];
      const bool repeats = i > 0 && sorted[i - 1].first == address;
      firsts_[index] = repeats ? firsts_[sorted[i - 1].second] : index;
      if (std::binary_search(captures.begin(), captures.end(), handles[index], std::less<>()))
        firsts_[index] = captured;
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
