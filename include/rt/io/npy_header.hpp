#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <rt/core/shape.hpp>
#include <rt/io/printable.hpp>

/// The Python dictionary at the head of a .npy file.
namespace rt::detail::npy {

struct Header {
  Spec spec;
  std::endian order = std::endian::little;
  bool is_fortran = false;
};

/// The ways in which NumPy spells a dtype, besides rt's own name.
struct Spelling {
  DType dtype;
  std::string_view code;  ///< The one that is written.
  std::string_view letters;
};

constexpr std::array<Spelling, 12> spellings{{{bool_, "b1", "?"},
                                              {int8, "i1", "b"},
                                              {int16, "i2", "h"},
                                              {int32, "i4", "i"},
                                              {int64, "i8", "lqp"},
                                              {uint8, "u1", "B"},
                                              {uint16, "u2", "H"},
                                              {uint32, "u4", "I"},
                                              {uint64, "u8", "LQP"},
                                              {float16, "f2", "e"},
                                              {float32, "f4", "f"},
                                              {float64, "f8", "d"}}};

inline std::string_view kind_of(std::string_view code) {
  switch (code.empty() ? ' ' : code[0]) {
    case 'c': return "complex";
    case 'f': return "long double";
    case 'm': return "timedelta";
    case 'M': return "datetime";
    case 'O': return "Python object";
    case 'S':
    case 'U': return "string";
    case 'V': return "raw";
    default: return "unknown";
  }
}

inline std::pair<DType, std::endian> parse_descr(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>=|") == 0 ? 1 : 0);
  for (const Spelling& each : spellings) {
    const bool is_letter = code.size() == 1 && each.letters.contains(code);
    if (is_letter || code == each.code || code == to_string(each.dtype)) {
      return {each.dtype, descr[0] == '>' ? std::endian::big : std::endian::little};
    }
  }
  fail(Code::unimplemented, "rt lacks the ", kind_of(code), " dtype '", printable(descr),
       "'; convert the array with astype before saving it");
}

/// Reads the literals that a header of a plain array can hold, as Python 2 or 3 writes them.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    expect("{");
    parse_items("}", [&] { parse_field(); });
    skip_blanks();
    if (!rest_.empty()) refuse("its end");
    if (!descr_ || !is_fortran_ || !shape_) {
      fail(Code::invalid_argument, "the header lacks one of 'descr', 'fortran_order' and 'shape'");
    }
    check_shape("the header", *shape_);
    const auto [dtype, order] = parse_descr(*descr_);
    return {{dtype, *shape_}, order, *is_fortran_};
  }

 private:
  /// Items with commas between them, and perhaps one after the last.
  template <class ParseItem>
  void parse_items(std::string_view closing, const ParseItem& parse_item) {
    while (!accept(closing)) {
      parse_item();
      if (!accept(",")) return expect(closing);
    }
  }

  void parse_field() {
    const std::string_view key = parse_string();
    expect(":");
    if (key == "descr" && !descr_) {
      if (accept("[") || accept("(")) {
        fail(Code::unimplemented, "rt lacks structured dtypes; save each field as an array");
      }
      descr_ = parse_string();
    } else if (key == "fortran_order" && !is_fortran_) {
      is_fortran_ = parse_bool();
    } else if (key == "shape" && !shape_) {
      shape_ = parse_shape();
    } else {
      fail(Code::invalid_argument, "the header has the unknown or repeated key '", printable(key),
           "'");
    }
  }

  std::string_view parse_string() {
    accept("u");
    const bool is_double = accept("\"");
    if (!is_double && !accept("'")) refuse("a string");
    const std::size_t length = rest_.find(is_double ? '"' : '\'');
    if (length == std::string_view::npos) refuse("a closing quote");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool parse_bool() {
    if (accept("True")) return true;
    if (!accept("False")) refuse("True or False");
    return false;
  }

  Shape parse_shape() {
    Shape shape;
    expect("(");
    parse_items(")", [&] { shape.push_back(parse_size()); });
    return shape;
  }

  std::int64_t parse_size() {
    std::int64_t size = 0;
    const char* first = rest_.data();
    const auto [end, error] = std::from_chars(first, first + rest_.size(), size);
    if (error != std::errc()) refuse("a size of under 2^63");
    rest_.remove_prefix(static_cast<std::size_t>(end - first));
    accept("L");
    return size;
  }

  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_blanks();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(join('"', token, '"'));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(Code::invalid_argument, "the header is damaged: expected ", expected, " at \"",
         printable(rest_.substr(0, 24)), '"');
  }

  std::string_view rest_;
  std::optional<std::string_view> descr_;
  std::optional<bool> is_fortran_;
  std::optional<Shape> shape_;
};

/// The dictionary for a little-endian, row-major array.
inline std::string header_text(const Spec& spec) {
  const auto* spelling = std::ranges::find(spellings, spec.dtype, &Spelling::dtype);
  if (spelling == spellings.end()) {
    fail(Code::invalid_argument, "NumPy has no ", spec.dtype,
         "; convert the tensor with astype, or use save_safetensors");
  }
  std::string sizes;
  for (const std::int64_t size : spec.shape) sizes += join(sizes.empty() ? "" : ", ", size);
  return join("{'descr': '", size_of(spec.dtype) == 1 ? '|' : '<', spelling->code,
              "', 'fortran_order': False, 'shape': (", sizes, spec.shape.rank() == 1 ? "," : "",
              "), }");
}

}  // namespace rt::detail::npy
