#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <type_traits>

#include <rt/core/dtype.hpp>

namespace rt {

/// How a real-time run ended. Unless it is `ok`, the plan's variables are as they were.
enum class Status : std::uint8_t {
  ok,
  wrong_buffers,       ///< Their number, a dtype or a size is not the plan's, or outputs overlap.
  index_out_of_range,  ///< In a `take`, say. The outputs hold nothing of use.
};

constexpr std::string_view to_string(Status status) {
  if (status == Status::ok) return "ok";
  return status == Status::wrong_buffers ? "wrong buffers" : "index out of range";
}

/// The caller's elements, in row-major order, borrowed for one run.
template <class Void>
struct BasicBuffer {
  template <class T>
    requires Element<std::remove_const_t<T>>
  BasicBuffer(T* first, std::size_t count) noexcept
      : data(first), size(count), dtype(dtype_of<std::remove_const_t<T>>()) {}

  /// From anything with `data()` and `size()`, such as a vector, an array or a span.
  template <class Range>
    requires requires(Range range) { static_cast<Void*>(std::data(range)); }
  BasicBuffer(Range&& range) noexcept  // NOLINT(*-explicit-*, *-forwarding-reference-overload)
      : BasicBuffer(std::data(range), static_cast<std::size_t>(std::size(range))) {}

  Void* data;
  std::size_t size;
  DType dtype;
};

using InputBuffer = BasicBuffer<const void>;
using OutputBuffer = BasicBuffer<void>;

}  // namespace rt
