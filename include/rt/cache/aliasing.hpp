#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// Which of a call's arguments are one handle, and which are a handle that the function captures.
class Aliasing {
 public:
  static constexpr std::size_t captured = UINT32_MAX;

  Aliasing() = default;

  Aliasing(std::span<const void* const> handles, const IndexMap& captures) {
    constexpr std::size_t few = 8;
    IndexMap seen;
    for (const void* handle : handles) {
      const std::size_t index = firsts_.size();
      std::size_t first = 0;
      if (handles.size() <= few) {
        while (handles[first] != handle) ++first;
      } else {
        if (seen.find(handle) == IndexMap::absent)
          seen.set(handle, static_cast<std::uint32_t>(index));
        first = seen.find(handle);
      }
      firsts_.push_back(captures.find(handle) != IndexMap::absent ? captured : first);
    }
  }

  /// The first argument that is the same handle as argument `index`, or `captured`. With no
  /// handles to go by, every argument is its own.
  [[nodiscard]] std::size_t first(std::size_t index) const {
    return firsts_.empty() ? index : firsts_[index];
  }

  /// Adds what `other` knows of the same arguments, and says whether that was anything.
  bool absorb(const Aliasing& other) {
    bool has_learnt = false;
    for (std::size_t index = 0; index < other.firsts_.size(); ++index) {
      if (index == firsts_.size()) firsts_.push_back(index);
      const std::size_t first = other.firsts_[index];
      if (firsts_[index] == captured || first == firsts_[index] || first == index) continue;
      firsts_[index] = first;
      has_learnt = true;
    }
    return has_learnt;
  }

 private:
  InlineVector<std::size_t, 4> firsts_;
};

}  // namespace rt::detail
