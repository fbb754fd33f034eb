#pragma once

#include <cstddef>
#include <cstdint>

namespace rt {

/// Names a queue of device work, such as a `cudaStream_t`. Host memory uses the null stream.
struct Stream {
  void* handle = nullptr;

  friend bool operator==(Stream, Stream) = default;
};

/// Asks a device for memory other than its usual kind.
struct AllocatorAttributes {
  bool on_host = false;  ///< The CPU's memory, whichever device runs the op.
  /// Host memory is pinned, so that a GPU can copy it while it computes. Where no GPU is present,
  /// or pinned memory has run out, it is ordinary.
  bool gpu_compatible = false;

  friend constexpr AllocatorAttributes operator|(AllocatorAttributes a, AllocatorAttributes b) {
    return {a.on_host || b.on_host, a.gpu_compatible || b.gpu_compatible};
  }
  friend bool operator==(AllocatorAttributes, AllocatorAttributes) = default;
};

constexpr std::size_t no_limit = SIZE_MAX;

/// What an allocator has done. Sizes are in bytes, as rounded up by the allocator.
struct MemoryStats {
  std::size_t allocations = 0;  ///< How many have succeeded.
  std::size_t in_use = 0;
  std::size_t peak = 0;      ///< The most that was in use.
  std::size_t largest = 0;   ///< The largest allocation.
  std::size_t reserved = 0;  ///< In use, or kept for reuse.
  std::size_t limit = no_limit;

  void count_allocation(std::size_t bytes) {
    ++allocations;
    in_use += bytes;
    peak = in_use > peak ? in_use : peak;
    largest = bytes > largest ? bytes : largest;
  }
};

}  // namespace rt
