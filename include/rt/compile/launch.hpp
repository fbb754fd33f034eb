#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/compile/kernel.hpp>
#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>
#include <rt/core/shape.hpp>

namespace rt {

/// How one kernel parameter is walked, in elements. Only the launch's axes are filled in.
struct Access {
  std::array<std::int64_t, max_rank> strides;
  // Only for the parameter of a gather or scatter_add:
  std::int64_t indexed_stride;
  std::int64_t indexed_size;

  std::int64_t& stride(int axis) { return strides.data()[axis]; }
  [[nodiscard]] std::int64_t stride(int axis) const { return strides.data()[axis]; }
};

/// One run of a kernel, with an access and an address for each of its parameters.
struct Launch {
  const Shape& sizes;      ///< At least one axis, and none is empty.
  detail::AxisSet serial;  ///< See `Kernel::Kind`.
  std::span<const Access> accesses;
  std::span<std::byte* const> data;
};

/// A kernel that a device is ready to run. Safe to launch from many threads.
class CompiledKernel {
 public:
  CompiledKernel() = default;
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  virtual ~CompiledKernel() = default;

  /// Runs or queues the kernel. An indexed kernel is waited for, and reports a bad index through
  /// `fail_index`, having read and written nothing out of bounds.
  virtual void launch(const Launch&) = 0;
};

[[noreturn]] inline void fail_index(std::int64_t index, std::int64_t size,
                                    Kernel::Kind kind = Kernel::Kind::map) {
  fail(Code::out_of_range, kind == Kernel::Kind::scatter ? "scatter" : "take", ": the index ",
       index, " is out of range for an axis of size ", size);
}

/// A batch of float32 or float64 products `c = a * b`, where `a` is m by k, `b` is k by n, and `c`
/// is dense. No size is 0. Strides are in elements, and may be 0 or negative.
struct Matmul {
  struct Operand {
    Strides batch_strides;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 0;
  };

  DType dtype = float32;
  Shape batch;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Operand a;
  Operand b;
};

namespace detail {

/// `address + bytes`, also for the address of a counter, which points at nothing.
inline std::byte* advance(std::byte* address, std::int64_t bytes) {
  return std::bit_cast<std::byte*>(std::bit_cast<std::intptr_t>(address) + bytes);
}

inline Access access_of(const Strides& strides) {
  Access access{};
  std::ranges::copy(strides, access.strides.begin());
  return access;
}

/// Drops axes of size 1, and joins neighbours that every parameter walks as one. Returns the new
/// serial axes.
inline AxisSet coalesce(Shape& sizes, AxisSet serial, std::span<Access> accesses) {
  Shape joined;
  AxisSet joined_serial = 0;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    const int last = joined.rank() - 1;
    bool joins = last >= 0 && contains(serial, axis) == contains(joined_serial, last);
    for (const Access& access : accesses) {
      joins = joins && access.stride(last) == access.stride(axis) * sizes[axis];
    }
    if (joins) {
      joined[last] *= sizes[axis];
    } else {
      if (contains(serial, axis)) joined_serial |= 1U << joined.rank();
      joined.push_back(sizes[axis]);
    }
    for (Access& access : accesses) access.stride(joined.rank() - 1) = access.stride(axis);
  }
  if (joined.empty()) {
    joined.push_back(1);
    for (Access& access : accesses) access.stride(0) = 0;
  }
  sizes = joined;
  return joined_serial;
}

}  // namespace detail
}  // namespace rt
