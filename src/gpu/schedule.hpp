#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

#include <rt/compile/launch.hpp>

#include "form.hpp"

namespace rt::gpu {

constexpr int usual_thread_bits = 8;
constexpr unsigned usual_threads = 1U << usual_thread_bits;
constexpr unsigned most_threads = 1024;
/// A schedule may add an axis of chunks, and a serial axis.
constexpr std::size_t max_axes = max_rank + 2;

/// All that the source of a kernel knows of a launch. It holds no size and no alignment.
struct Variant {
  int parallel_rank = 0;
  int serial_rank = 0;
  /// A thread takes this many neighbours along the last axis together, as a *pack*.
  int width = 1;
  /// If not 0, a lane has at most this many packs, and keeps their values between passes.
  int slots = 0;
  /// The last axis of a map is cut in two, with another axis between the parts.
  bool is_tiled = false;
  /// The kernel's contraction is a matrix product, and each block takes a tile of its last two
  /// parallel axes. Lanes are then slices of the depth, and their spacing is that of its columns.
  bool multiplies = false;
  bool is_wide = false;       ///< Counts and offsets need 64 bits.
  std::uint32_t uniform = 0;  ///< Bit `i`: parameter `i` has one element for each item.
  std::uint32_t dense = 0;    ///< Bit `i`: the elements of its packs are neighbours in memory.

  [[nodiscard]] int rank() const { return parallel_rank + serial_rank; }

  friend auto operator<=>(const Variant&, const Variant&) = default;
};

/// How a launch is shared among threads. It depends on sizes and strides alone, not on the GPU or
/// on addresses, so that results repeat.
///
/// The parallel axes come first, and their points are the *items*. Each item goes to a *team* of
/// threads in one block, whose members, the *lanes*, share the points of the serial axes. The last
/// axis counts packs.
struct Schedule {
  struct Walk {
    std::int64_t indexed_stride = 0;
    std::int64_t indexed_size = 0;
    std::int64_t step = 0;  ///< Between the elements of a pack.
    std::array<std::int64_t, max_axes> strides{};
  };

  Variant variant;
  unsigned blocks = 1;
  unsigned threads = usual_threads;
  /// If above 1, a `reduce` kernel writes this many dense partial results, one after the other.
  std::int64_t chunks = 1;

  std::int64_t items = 1;
  std::int64_t length = 1;  ///< Points of the serial axes.
  std::int64_t chunk = 1;   ///< How many of them one item of a `reduce` kernel covers.
  std::int64_t extent = 1;  ///< Elements along the last axis.
  int lane_bits = 0;        ///< A team has 2^lane_bits lanes,
  int spacing_bits = 0;     ///< which lie 2^spacing_bits threads apart.
  std::array<std::int64_t, max_axes> sizes{};
  std::array<Walk, max_kernel_parameters> walks{};
};

enum class Grid : std::uint8_t {
  any,
  one_block,  ///< Of `most_threads`, with no packs and no second pass.
};

/// The launch needs no data.
Schedule make_schedule(const Form& form, const Launch& launch, Grid grid = Grid::any);

}  // namespace rt::gpu
