#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace rt {

/// The kind of failure that an Error reports.
enum class Code : std::uint8_t {
  invalid_argument,     ///< The call is wrong whatever the state: shapes, dtypes, sizes.
  out_of_range,         ///< An index held in a tensor lies outside its axis.
  not_found,            ///< A name matches nothing.
  failed_precondition,  ///< The call is wrong at this moment, such as reading a traced tensor.
  resource_exhausted,   ///< No memory is left.
  unavailable,          ///< A device is missing or cannot start.
  internal,             ///< A fault in rt, or in a library under it.
};

/// Every failure of rt. The context that threw it stays usable.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Code code() const noexcept { return code_; }

 private:
  Code code_;
};

namespace detail {

template <class Part>
void append_text(std::string& text, const Part& part) {
  if constexpr (std::is_convertible_v<const Part&, std::string_view>) {
    text += std::string_view(part);
  } else if constexpr (std::is_same_v<Part, char>) {
    text += part;
  } else if constexpr (std::is_arithmetic_v<Part>) {
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.data(), digits.data() + digits.size(), part).ptr);
  } else {
    text += to_string(part);
  }
}

/// Joins strings, numbers and anything that has a `to_string`.
template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

}  // namespace detail

/// Throws an Error whose message is the parts, joined.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Code code, const Parts&... parts) {
  throw Error(code, detail::join(parts...));
}

}  // namespace rt
