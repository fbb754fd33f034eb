#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/compile/kernel.hpp>
#include <rt/core/shape.hpp>

namespace rt::gpu {

constexpr int block_bits = 8;
constexpr unsigned block_threads = 1U << block_bits;

/// A reduction adds one axis, which counts the chunks of its serial elements.
constexpr std::size_t max_axes = max_rank + 1;

/// Where a kernel reports the bad indices of one parameter. Starts as zeros.
struct Fault {
  std::uint64_t found;
  std::uint64_t index;  ///< The largest, as unsigned, so that the report does not vary.
};

/// The one argument of every generated kernel. `prelude` declares the same structs for the GPU,
/// with no more parameters than the kernel has.
///
/// The parallel axes come first, and their points are the *items*. Each item goes to a *team* of
/// threads in one block, whose members, the *lanes*, share the points of the serial axes.
struct Arguments {
  struct Parameter {
    std::byte* address;
    std::uint64_t bits;  ///< A literal, or the start of a counter.
    std::int64_t indexed_stride;
    std::int64_t indexed_size;
    std::array<std::int64_t, max_axes> strides;
  };

  std::int64_t items;
  std::int64_t length;  ///< Points of the serial axes.
  std::int64_t chunk;   ///< How many of them one item of a `reduce` kernel covers.
  int lane_bits;        ///< A team has 2^lane_bits lanes,
  int spacing_bits;     ///< which lie 2^spacing_bits threads apart.
  std::byte* faults;    ///< A `Fault` for each parameter, if the kernel is indexed.
  std::array<std::int64_t, max_axes> sizes;
  std::array<Parameter, max_kernel_parameters> parameters;
};

static_assert(sizeof(Arguments) <= 4096, "the most that every GPU takes as kernel arguments");

}  // namespace rt::gpu
