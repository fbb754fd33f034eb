#pragma once

#include <compare>
#include <cstdint>

#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>

#include "arguments.hpp"

namespace rt::gpu {

/// All that the source of a kernel knows of a launch. It holds no size.
struct Variant {
  int parallel_rank = 0;
  int serial_rank = 0;
  bool is_wide = false;                ///< Counts and offsets need 64 bits.
  std::uint32_t per_item_outputs = 0;  ///< Bit `i`: parameter `i` takes one value from each team.

  [[nodiscard]] int rank() const { return parallel_rank + serial_rank; }

  friend auto operator<=>(const Variant&, const Variant&) = default;
};

/// How a launch is shared among threads. It depends on sizes and strides alone, not on the GPU or
/// on addresses, so that results repeat.
struct Schedule {
  Variant variant;
  unsigned blocks = 0;
  /// If above 1, a `reduce` kernel writes this many dense partial results, one after the other.
  std::int64_t chunks = 1;
  Arguments arguments{};
};

/// Otherwise each item has one thread.
inline bool works_in_teams(const Kernel& kernel) {
  return kernel.kind == Kernel::Kind::rows || kernel.kind == Kernel::Kind::reduce;
}

/// `kernel` is legalized.
Schedule make_schedule(const Kernel& kernel, const Launch& launch);

}  // namespace rt::gpu
