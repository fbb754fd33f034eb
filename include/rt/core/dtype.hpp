#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include <rt/core/half.hpp>

namespace rt {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};
using enum DType;

constexpr bool is_floating(DType dtype) { return dtype >= float16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(DType dtype) { return dtype >= int8 && dtype <= uint64; }

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case bool_:
    case int8:
    case uint8: return 1;
    case int16:
    case uint16:
    case float16:
    case bfloat16: return 2;
    case int32:
    case uint32:
    case float32: return 4;
    default: return 8;
  }
}

/// The 32-bit dtype in which a narrower one does its arithmetic; any other dtype is itself.
constexpr DType widened(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  if (is_floating(dtype)) return float32;
  return is_unsigned_integer(dtype) ? uint32 : int32;
}

inline std::string to_string(DType dtype) {
  constexpr std::array<std::string_view, 13> names{
      "bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
      "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
  return std::string(names.at(static_cast<std::size_t>(dtype)));
}

namespace detail {

constexpr DType integer_dtype(bool is_signed, int bytes) {
  if (bytes == 1) return is_signed ? int8 : uint8;
  if (bytes == 2) return is_signed ? int16 : uint16;
  if (bytes == 4) return is_signed ? int32 : uint32;
  return is_signed ? int64 : uint64;
}

template <class T, class... Types>
concept AnyOf = (std::is_same_v<T, Types> || ...);

}  // namespace detail

/// A C++ type that a tensor can hold.
template <class T>
concept Element =
    (std::is_integral_v<T> && sizeof(T) <= 8) || detail::AnyOf<T, Float16, BFloat16, float, double>;

/// The dtype that holds a `T`.
template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_integral_v<T>) {
    return detail::integer_dtype(std::is_signed_v<T>, sizeof(T));
  } else if constexpr (sizeof(T) == 2) {
    return std::is_same_v<T, Float16> ? float16 : bfloat16;
  } else {
    return sizeof(T) == 4 ? float32 : float64;
  }
}

/// Calls `f` with a zero of the C++ type of `dtype`.
template <class F>
constexpr decltype(auto) visit(DType dtype, const F& f) {
  switch (dtype) {
    case bool_: return f(false);
    case int8: return f(std::int8_t{});
    case int16: return f(std::int16_t{});
    case int32: return f(std::int32_t{});
    case int64: return f(std::int64_t{});
    case uint8: return f(std::uint8_t{});
    case uint16: return f(std::uint16_t{});
    case uint32: return f(std::uint32_t{});
    case uint64: return f(std::uint64_t{});
    case float16: return f(Float16{});
    case bfloat16: return f(BFloat16{});
    case float32: return f(0.0F);
    default: return f(0.0);
  }
}

}  // namespace rt
