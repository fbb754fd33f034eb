#pragma once

#include <cstddef>

namespace rt {

/// What a context has done since it was made.
struct Counters {
  std::size_t ops = 0;  ///< Eager ops, views included.
  std::size_t kernel_cache_hits = 0;
  std::size_t kernel_compilations = 0;
  std::size_t cached_kernels = 0;  ///< How many the cache holds now.
  std::size_t uploads = 0;         ///< Copies into a device's own memory.
  std::size_t downloads = 0;       ///< Copies out of it.
  std::size_t copied_bytes = 0;
  std::size_t mirror_hits = 0;  ///< Copies that a mirror spared.
};

}  // namespace rt
