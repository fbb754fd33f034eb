#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>

namespace rt {

/// The most dimensions that a tensor can have.
constexpr int max_rank = 8;

/// Up to `max_rank` integers, one for each dimension. Never allocates.
class Dims {
 public:
  // Not defaulted: GCC would clear a whole struct around it with an instruction that is slow to
  // start.
  Dims() noexcept {}  // NOLINT(*-equals-default)

  template <std::integral... Ints>
  Dims(Ints... values) {  // NOLINT(*-explicit-*): shapes are written {2, 3}
    (push_back(narrow(values)), ...);
  }

  /// From a container of integers.
  template <class Range>
    requires std::integral<typename Range::value_type>
  Dims(const Range& values) {  // NOLINT(*-explicit-*)
    for (const auto value : values) push_back(narrow(value));
  }

  static Dims filled(int rank, std::int64_t value) {
    Dims dims;
    while (dims.rank() < rank) dims.push_back(value);
    return dims;
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool empty() const { return rank_ == 0; }

  /// A negative axis counts from the end; one that is out of range throws.
  std::int64_t& operator[](std::int64_t axis) { return begin()[position(axis)]; }
  std::int64_t operator[](std::int64_t axis) const { return begin()[position(axis)]; }
  [[nodiscard]] std::int64_t back() const { return (*this)[rank_ - 1]; }

  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + rank_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return begin() + rank_; }

  void push_back(std::int64_t value) {
    if (rank_ >= max_rank) refuse_rank();
    begin()[rank_++] = value;
  }

  /// The values at `[first, last)`.
  [[nodiscard]] Dims range(int first, int last) const {
    Dims part;
    for (int axis = first; axis < last; ++axis) part.push_back((*this)[axis]);
    return part;
  }

  /// A copy with `value` at `axis`.
  [[nodiscard]] Dims with(int axis, std::int64_t value) const {
    Dims changed = *this;
    changed[axis] = value;
    return changed;
  }

  [[nodiscard]] std::int64_t product() const {
    std::int64_t result = 1;
    for (const std::int64_t value : *this) result *= value;
    return result;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a.begin()[axis] != b.begin()[axis]) return false;
    }
    return true;
  }

  [[gnu::cold]] friend std::string to_string(const Dims& dims) {
    std::string text;
    for (const std::int64_t value : dims) text += detail::join(text.empty() ? "" : ", ", value);
    return detail::join("[", text, "]");
  }

 private:
  template <class Int>
  static std::int64_t narrow(Int value) {
    if constexpr (std::is_unsigned_v<Int> && sizeof(Int) == 8) {
      if (value > std::numeric_limits<std::int64_t>::max()) {
        fail(Code::invalid_argument, "the size ", value, " overflows a 64-bit signed integer");
      }
    }
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] std::int64_t position(std::int64_t axis) const {
    const std::int64_t place = axis < 0 ? axis + rank_ : axis;
    if (place < 0 || place >= rank_) refuse_axis(axis);
    return place;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuse_axis(std::int64_t axis) const {
    fail(Code::out_of_range, *this, " has no axis ", axis);
  }

  [[noreturn, gnu::cold]] static void refuse_rank() {
    fail(Code::invalid_argument, "a tensor has at most ", int{max_rank}, " dimensions");
  }

  std::array<std::int64_t, max_rank> values_{};
  int rank_ = 0;
};

using Shape = Dims;
using Axes = Dims;     ///< Negative axes count from the end.
using Strides = Dims;  ///< In elements.

/// Prints a dtype or a shape.
template <class Traits, detail::AnyOf<DType, Dims> T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const T& value) {
  return out << to_string(value);
}

/// What is known of a tensor before it is computed.
struct Spec {
  DType dtype = float32;
  Shape shape;

  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(shape.product() * size_of(dtype));
  }

  friend bool operator==(const Spec&, const Spec&) = default;
  friend std::string to_string(const Spec& spec) { return detail::join(spec.dtype, spec.shape); }
};

namespace detail {

/// Refuses negative sizes, and shapes whose byte offsets could overflow in any dtype.
inline void check_shape(std::string_view op, const Shape& shape) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 59;
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(Code::invalid_argument, op, ": the shape ", shape, " has a negative size");
    if (__builtin_mul_overflow(elements, size == 0 ? 1 : size, &elements) ||
        elements > most_elements) {
      fail(Code::invalid_argument, op, ": the shape ", shape,
           " overflows the limit of 2^59 elements");
    }
  }
}

/// `axis` as an index into `shape`.
inline int checked_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail(Code::invalid_argument, op, ": axis ", axis, " is out of range for the shape ", shape);
  }
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

/// A set of axes: bit `i` stands for axis `i`.
using AxisSet = unsigned;

constexpr bool contains(AxisSet set, int axis) { return (set >> axis & 1U) != 0; }

inline AxisSet checked_axes(std::string_view op, const Axes& axes, const Shape& shape) {
  AxisSet set = 0;
  for (const std::int64_t axis : axes) {
    const int index = checked_axis(op, axis, shape);
    if (contains(set, index)) fail(Code::invalid_argument, op, ": ", axes, " repeats an axis");
    set |= 1U << index;
  }
  return set;
}

inline Axes all_axes(int rank) {
  Axes axes;
  while (axes.rank() < rank) axes.push_back(axes.rank());
  return axes;
}

/// The shape that `a` and `b` broadcast to.
inline Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const bool a_leads = a.rank() >= b.rank();
  const Shape& shorter = a_leads ? b : a;
  Shape result = a_leads ? a : b;
  std::int64_t* size = result.end() - shorter.rank();
  for (const std::int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      fail(Code::invalid_argument, op, ": the shapes ", a, " and ", b,
           " do not broadcast: sizes must be equal or 1, counting from the last axis");
    }
    ++size;
  }
  return result;
}

}  // namespace detail
}  // namespace rt
