#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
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
  unimplemented,        ///< This kind of context does not do that.
  internal,             ///< A fault in rt, or in a library under it.
  cancelled,            ///< A `Cancellation` stopped the call.
  deadline_exceeded,    ///< The deadline of a `Cancellation` did.
  aborted,              ///< Work that this depended on was given up, as at a `Rendezvous`.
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

/// A borrowed string, number or anything with a `to_string`. With its type erased, a message costs
/// its caller next to no code.
class TextPart {
 public:
  template <class T>
  TextPart(const T& value) : value_(&value), append_(append<T>) {}          // NOLINT(*-explicit-*)
  TextPart(const char* text) : value_(text), append_(append_characters) {}  // NOLINT(*-explicit-*)

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  static void append_characters(std::string& text, const void* characters) {
    text += static_cast<const char*>(characters);
  }

  template <class T>
  [[gnu::cold]] static void append(std::string& text, const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (std::is_convertible_v<const T&, std::string_view> || std::is_same_v<T, char>) {
      text += value;
    } else if constexpr (std::is_arithmetic_v<T>) {
      using Widest = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
      append_number<std::conditional_t<std::is_integral_v<T>, Widest, T>>(text, value);
    } else {
      text += to_string(value);
    }
  }

  template <class T>
  [[gnu::cold, gnu::noinline]] static void append_number(std::string& text, T value) {
    std::array<char, 32> digits{};
    const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    text.append(digits.data(), static_cast<std::size_t>(end - digits.data()));
  }

  const void* value_;
  void (*append_)(std::string&, const void*);
};

[[gnu::noinline]] inline std::string join_parts(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) part.append_to(text);
  return text;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(
    Code code, std::initializer_list<TextPart> parts) {
  throw Error(code, join_parts(parts));
}

template <class... Parts>
std::string join(const Parts&... parts) {
  return join_parts({parts...});
}

}  // namespace detail

/// Throws an Error whose message joins the parts: strings, numbers and anything with a `to_string`.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Code code, const Parts&... parts) {
  detail::throw_error(code, {parts...});
}

}  // namespace rt
