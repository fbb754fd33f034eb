#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iosfwd>
#include <string>
#include <vector>

#include <rt/core/scalar.hpp>
#include <rt/core/variable.hpp>
#include <rt/ops/manipulation.hpp>

namespace rt {
namespace detail {

inline std::string format_element(DType dtype, std::uint64_t bits) {
  const Scalar number = Scalar::from_bits(dtype, bits);
  if (!is_floating(dtype)) return to_string(number);
  const double value = number.to_double();
  if (value != value) return "nan";
  std::array<char, 32> text{};
  const int digits = size_of(dtype) == 2 ? 4 : 6;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value,
                                     std::chars_format::general, digits)
                           .ptr};
}

/// Lays out a tensor's elements in nested brackets, with one row a line and the columns aligned.
class ElementPrinter {
 public:
  explicit ElementPrinter(const Tensor& x) : shape_(x.shape()), shortens_(x.size() > 1000) {
    fetch(x, 0);
  }

  std::string text() && {
    print(0);
    return std::move(text_);
  }

 private:
  static constexpr std::int64_t edge = 3;

  [[nodiscard]] bool is_shortened(int axis) const { return shortens_ && shape_[axis] > 2 * edge; }

  /// Reads only the elements that are shown.
  void fetch(const Tensor& part, int axis) {  // NOLINT(*-no-recursion): at most max_rank deep
    bool is_whole = true;
    for (int inner = axis; inner < shape_.rank(); ++inner) is_whole &= !is_shortened(inner);
    if (is_whole) return read(part);
    for (std::int64_t i = 0; i < shape_[axis]; ++i) {
      if (i == edge && is_shortened(axis)) i = shape_[axis] - edge;
      fetch(slice(part, axis, i, i + 1), axis + 1);
    }
  }

  void read(const Tensor& part) {
    const auto size = static_cast<std::size_t>(size_of(part.dtype()));
    std::vector<std::byte> bytes(part.spec().bytes());
    part.state().runtime->download(part, bytes.data());
    for (std::size_t offset = 0; offset < bytes.size(); offset += size) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &bytes[offset], size);
      cells_.push_back(format_element(part.dtype(), bits));
      // NOLINTNEXTLINE(*-use-std-min-max): <algorithm> would slow every user of api.hpp
      if (cells_.back().size() > width_) width_ = cells_.back().size();
    }
  }

  void print(int axis) {  // NOLINT(*-no-recursion): at most max_rank deep
    if (axis == shape_.rank()) {
      const std::string& cell = cells_[next_cell_++];
      text_.append(width_ - cell.size(), ' ') += cell;
      return;
    }
    const auto depth = static_cast<std::size_t>(axis) + 1;
    const auto inner = static_cast<std::size_t>(shape_.rank()) - depth;
    const std::string gap =
        inner == 0 ? ", " : ',' + std::string(inner, '\n') + std::string(depth, ' ');
    text_ += '[';
    for (std::int64_t i = 0; i < shape_[axis]; ++i) {
      if (i > 0) text_ += gap;
      if (i == edge && is_shortened(axis)) {
        text_ += "..." + gap;
        i = shape_[axis] - edge;
      }
      print(axis + 1);
    }
    text_ += ']';
  }

  Shape shape_;
  bool shortens_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_cell_ = 0;
  std::string text_;
};

}  // namespace detail

/// The dtype, shape, device and elements. Past 1,000 elements, only the ends of each axis show.
inline std::string to_string(const Tensor& x) {
  if (!x.has_value()) return "empty tensor";
  std::string text = to_string(x.spec());
  if (!x.is_literal()) text += " on " + x.device().name();
  if (x.is_traced()) return text + " (traced)";
  if (x.size() == 0) return text + ": []";
  // Printing is no part of a tape or a trace that is under way.
  detail::Runtime& runtime = *x.state().runtime;
  const Scope eagerly(runtime, {.context = &runtime.eager(), .execution = detail::Execution::sync});
  return text + (x.rank() > 1 ? ":\n" : ": ") + detail::ElementPrinter(x).text();
}

template <class Traits, detail::AnyOf<Tensor, Variable> T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const T& x) {
  return out << to_string(Tensor(x));
}

}  // namespace rt
