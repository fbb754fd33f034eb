#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include <rt/core/error.hpp>

namespace rt::detail {

/// Gives out offsets into one block, best fit first, before that block exists.
class ArenaPlanner {
 public:
  std::size_t take(std::size_t bytes) {
    const std::size_t size = rounded(bytes);
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) {
      const std::size_t offset = std::exchange(top_, top_ + size);
      if (top_ > largest)
        fail(Code::resource_exhausted, "jit: the intermediate values overflow memory");
      peak_ = std::max(peak_, top_);
      return offset;
    }
    const auto [length, offset] = *fit;
    remove_gap(offset, length);
    if (length > size) add_gap(offset + size, length - size);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    std::size_t end = offset + rounded(bytes);
    if (const auto after = gaps_.find(end); after != gaps_.end()) {
      end += after->second;
      remove_gap(after->first, after->second);
    }
    if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
      const auto [start, length] = *std::prev(next);
      if (start + length == offset) remove_gap(offset = start, length);
    }
    if (end == top_) {
      top_ = offset;
    } else {
      add_gap(offset, end - offset);
    }
  }

  /// The size that the block needs.
  [[nodiscard]] std::size_t peak() const { return peak_; }

 private:
  static constexpr std::size_t alignment = 256;  // What cuBLASLt prefers.
  static constexpr std::size_t largest = std::size_t{1} << 62;

  static std::size_t rounded(std::size_t bytes) {
    return (std::max<std::size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
  }

  void add_gap(std::size_t offset, std::size_t length) {
    gaps_.emplace(offset, length);
    by_size_.emplace(length, offset);
  }

  void remove_gap(std::size_t offset, std::size_t length) {
    gaps_.erase(offset);
    by_size_.erase({length, offset});
  }

  std::map<std::size_t, std::size_t> gaps_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t top_ = 0;
  std::size_t peak_ = 0;
};

}  // namespace rt::detail
