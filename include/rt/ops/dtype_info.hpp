#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include <rt/ops/operand.hpp>

/// The array API's questions about dtypes.
namespace rt {

struct FloatInfo {
  DType dtype;
  int bits;
  double eps;  ///< The gap between 1 and the next number.
  double max;
  double min;  ///< `-max`
  double smallest_normal;
};

struct IntegerInfo {
  DType dtype;
  int bits;
  std::uint64_t max;
  std::int64_t min;
};

constexpr FloatInfo finfo(DType dtype) {
  const auto with = [&](double eps, double max, double smallest_normal) {
    return FloatInfo{dtype, 8 * size_of(dtype), eps, max, -max, smallest_normal};
  };
  switch (dtype) {
    case float16: return with(0x1p-10, 0x1.ffcp15, 0x1p-14);
    case bfloat16: return with(0x1p-7, 0x1.fep127, 0x1p-126);
    case float32: return with(0x1p-23, 0x1.fffffep127, 0x1p-126);
    case float64: return with(0x1p-52, 0x1.fffffffffffffp1023, 0x1p-1022);
    default:
      fail(Code::invalid_argument, "finfo: needs a floating dtype, and got ", dtype,
           "; iinfo describes integers");
  }
}

constexpr IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) {
    fail(Code::invalid_argument, "iinfo: needs an integer dtype, and got ", dtype,
         "; finfo describes floats");
  }
  const int bits = 8 * size_of(dtype);
  if (is_unsigned_integer(dtype)) return {dtype, bits, UINT64_MAX >> (64 - bits), 0};
  return {dtype, bits, UINT64_MAX >> (65 - bits), INT64_MIN >> (64 - bits)};
}

/// Whether `to` holds every value of `from`, and both are bool, both integers or both floats.
constexpr bool can_cast(DType from, DType to) {
  if (is_integer(from) && is_integer(to)) {
    return iinfo(to).min <= iinfo(from).min && iinfo(from).max <= iinfo(to).max;
  }
  return from == to || (is_floating(from) && is_floating(to) && size_of(from) < size_of(to));
}

enum class DTypeKind : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  integral,
  real_floating,
  numeric,
};

constexpr bool isdtype(DType dtype, DTypeKind kind) {
  switch (kind) {
    case DTypeKind::boolean: return dtype == bool_;
    case DTypeKind::signed_integer: return is_signed_integer(dtype);
    case DTypeKind::unsigned_integer: return is_unsigned_integer(dtype);
    case DTypeKind::integral: return is_integer(dtype);
    case DTypeKind::real_floating: return is_floating(dtype);
    default: return dtype != bool_;
  }
}

/// Whether `dtype` is of any of the `kinds`.
constexpr bool isdtype(DType dtype, std::initializer_list<DTypeKind> kinds) {
  return std::ranges::any_of(kinds, [&](DTypeKind kind) { return isdtype(dtype, kind); });
}

}  // namespace rt
