#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <Eigen/Core>

#include <rt/core/error.hpp>
#include <rt/core/half.hpp>
#include <rt/device/cpu/program.hpp>

/// Each scalar op of a legal kernel, over arrays of lanes. Eigen does the arithmetic that it does
/// exactly; the rest are loops of fixed length, which compilers vectorise at -O2.
namespace rt::cpu::eigen {

/// Computes at least `count` lanes: arrays have room for a whole number of chunks. `out` may be one
/// of the inputs.
using LaneFunction = void (*)(void* out, const void* a, const void* b, const void* c,
                              std::size_t count);

constexpr std::size_t chunk = 16;

template <class T, auto F>
void with_eigen(void* out, const void* a, const void* b, const void* /*c*/, std::size_t count) {
  using Chunk = Eigen::Array<T, chunk, 1>;
  for (std::size_t i = 0; i < count; i += chunk) {
    Eigen::Map<Chunk>(static_cast<T*>(out) + i) =
        F(Eigen::Map<const Chunk>(static_cast<const T*>(a) + i),
          Eigen::Map<const Chunk>(static_cast<const T*>(b) + i));
  }
}

template <class T>
[[gnu::always_inline]] inline T lane(const void* lanes, std::size_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(lanes) + index * sizeof(T), sizeof(T));
  return value;
}

/// `F` on `Width` lanes at a time. A width of 1 suits functions that are slow and not vectorised.
template <auto F, std::size_t Width, class A, class B = A, class C = B>
void each_lane(void* out, const void* a, const void* b, const void* c, std::size_t count) {
  using Result = decltype(F(A{}, B{}, C{}));
  for (std::size_t first = 0; first < count; first += Width) {
    std::array<Result, Width> results;  // NOLINT(*-member-init)
    for (std::size_t i = 0; i < Width; ++i) {
      results.data()[i] = F(lane<A>(a, first + i), lane<B>(b, first + i), lane<C>(c, first + i));
    }
    std::memcpy(static_cast<std::byte*>(out) + first * sizeof(Result), &results, sizeof results);
  }
}

constexpr std::int32_t mask(bool holds) { return holds ? -1 : 0; }

/// Passes a NaN on, and takes -0 to be less than +0.
template <bool IsMax, class T>
[[gnu::always_inline]] inline T extreme(T a, T b) {
  // NOLINTNEXTLINE(misc-redundant-expression): unlike isnan, it is no call in any build
  const T winner = ((IsMax ? b > a : b < a) | (b != b)) ? b : a;
  if constexpr (std::floating_point<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const auto bits = std::bit_cast<Bits>(winner);
    const auto rival = std::bit_cast<Bits>(a == b ? b : winner);
    return std::bit_cast<T>(IsMax ? bits & rival : bits | rival);
  } else {
    return winner;
  }
}

template <class T>
LaneFunction ordering_function(Op op) {
  switch (op) {
    case Op::equal: return each_lane<[](T a, T b, T) { return mask(a == b); }, chunk, T>;
    case Op::not_equal: return each_lane<[](T a, T b, T) { return mask(a != b); }, chunk, T>;
    case Op::less: return each_lane<[](T a, T b, T) { return mask(a < b); }, chunk, T>;
    case Op::less_equal: return each_lane<[](T a, T b, T) { return mask(a <= b); }, chunk, T>;
    case Op::maximum: return each_lane<[](T a, T b, T) { return extreme<true>(a, b); }, chunk, T>;
    case Op::minimum: return each_lane<[](T a, T b, T) { return extreme<false>(a, b); }, chunk, T>;
    default: fail(Code::internal, "the Eigen back end met ", op);
  }
}

/// `std::fmod`, which in older C libraries takes a step for each bit of the quotient.
inline double exact_remainder(double a, double b) {
  const double quotient = std::abs(a / b);
  if (!(quotient < 0x1p53) || std::isinf(b)) return std::fmod(a, b);
  // Rounding may have made this one too large. What is left is exact either way.
  const auto whole = static_cast<double>(static_cast<std::int64_t>(quotient));
  const double rest = std::fma(-whole, std::abs(b), std::abs(a));
  return std::copysign(rest < 0 ? rest + std::abs(b) : rest, a);
}

template <class T>
LaneFunction float_function(Op op) {
  switch (op) {
    case Op::add: return with_eigen<T, [](const auto& a, const auto& b) { return a + b; }>;
    case Op::subtract: return with_eigen<T, [](const auto& a, const auto& b) { return a - b; }>;
    case Op::multiply: return with_eigen<T, [](const auto& a, const auto& b) { return a * b; }>;
    case Op::divide: return with_eigen<T, [](const auto& a, const auto& b) { return a / b; }>;
    case Op::fma: return each_lane<[](T a, T b, T c) { return a * b + c; }, chunk, T>;
    case Op::negative: return each_lane<[](T a, T, T) { return -a; }, chunk, T>;
    case Op::abs: return each_lane<[](T a, T, T) { return std::abs(a); }, chunk, T>;
    case Op::floor: return each_lane<[](T a, T, T) { return std::floor(a); }, 1, T>;
    case Op::ceil: return each_lane<[](T a, T, T) { return std::ceil(a); }, 1, T>;
    case Op::round: return each_lane<[](T a, T, T) { return std::rint(a); }, 1, T>;
    case Op::trunc: return each_lane<[](T a, T, T) { return std::trunc(a); }, 1, T>;
    case Op::sqrt: return each_lane<[](T a, T, T) { return std::sqrt(a); }, 1, T>;
    case Op::fmod:
      return each_lane<[](T a, T b, T) { return static_cast<T>(exact_remainder(a, b)); }, 1, T>;
    case Op::pow: return each_lane<[](T a, T b, T) { return std::pow(a, b); }, 1, T>;
    // In float32 these have been expanded.
    case Op::sin: return each_lane<[](T a, T, T) { return std::sin(a); }, 1, T>;
    case Op::cos: return each_lane<[](T a, T, T) { return std::cos(a); }, 1, T>;
    default: return ordering_function<T>(op);
  }
}

/// The ops that are the same with a sign and without; null for others.
template <std::unsigned_integral T>
LaneFunction wrapping_function(Op op) {
  switch (op) {
    case Op::add: return each_lane<[](T a, T b, T) { return a + b; }, chunk, T>;
    case Op::subtract: return each_lane<[](T a, T b, T) { return a - b; }, chunk, T>;
    case Op::multiply: return each_lane<[](T a, T b, T) { return a * b; }, chunk, T>;
    case Op::bitwise_and: return each_lane<[](T a, T b, T) { return a & b; }, chunk, T>;
    case Op::bitwise_or: return each_lane<[](T a, T b, T) { return a | b; }, chunk, T>;
    case Op::bitwise_xor: return each_lane<[](T a, T b, T) { return a ^ b; }, chunk, T>;
    case Op::bitcast: return each_lane<[](T a, T, T) { return a; }, chunk, T>;
    case Op::where:
      return each_lane<[](std::int32_t holds, T a, T b) {
        const auto chosen = static_cast<T>(static_cast<std::int64_t>(holds));
        return (a & chosen) | (b & ~chosen);
      },
                       chunk, std::int32_t, T>;
    default: return nullptr;
  }
}

template <std::integral T>
T floor_divide(T a, T b, T /*unused*/) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  } else {
    return a / b;
  }
}

template <std::integral T>
T power(T base, T exponent, T /*unused*/) {
  using Unsigned = std::make_unsigned_t<T>;
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  Unsigned product = 1;
  auto factor = static_cast<Unsigned>(base);
  for (auto bits = static_cast<Unsigned>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) product *= factor;
  }
  return static_cast<T>(product);
}

template <std::integral T, bool Left>
T shift(T a, std::make_unsigned_t<T> count, std::make_unsigned_t<T> /*unused*/) {
  constexpr unsigned width = 8 * sizeof(T);
  if (count < width)
    return Left ? static_cast<T>(static_cast<decltype(count)>(a) << count) : a >> count;
  return std::is_signed_v<T> && !Left ? a >> (width - 1) : 0;
}

/// A shift by a count that is the same in every lane, which any vector unit can do.
template <std::integral T, bool Left>
void shift_evenly(void* out, const void* a, const void* b, const void* /*c*/, std::size_t count) {
  const auto distance = lane<unsigned>(b, 0);
  for (std::size_t first = 0; first < count; first += chunk) {
    std::array<T, chunk> results;  // NOLINT(*-member-init)
    for (std::size_t i = 0; i < chunk; ++i) {
      const T value = lane<T>(a, first + i);
      results.data()[i] = Left ? value << distance : value >> distance;
    }
    std::memcpy(static_cast<std::byte*>(out) + first * sizeof(T), &results, sizeof results);
  }
}

template <std::integral T>
LaneFunction integer_function(Op op, bool is_even_shift) {
  using Unsigned = std::make_unsigned_t<T>;
  switch (op) {
    case Op::divide: return each_lane<floor_divide<T>, 1, T>;
    case Op::pow: return each_lane<power<T>, 1, T>;
    case Op::shift_left:
      return is_even_shift ? shift_evenly<Unsigned, true>
                           : each_lane<shift<Unsigned, true>, 1, Unsigned>;
    case Op::shift_right:
      return is_even_shift ? shift_evenly<T, false> : each_lane<shift<T, false>, 1, T, Unsigned>;
    default: return ordering_function<T>(op);
  }
}

template <class From, class To>
constexpr LaneFunction converter =
    each_lane<[](From a, From, From) { return static_cast<To>(a); }, chunk, From>;

/// The last lanes of a chunk hold anything, and C++ does not define their conversion to an integer.
template <class From, class To>
constexpr LaneFunction truncator =
    each_lane<[](From a, From, From) { return static_cast<To>(a); }, 1, From>;

template <class Float>
LaneFunction float_converter(DType integer, bool to_float) {
  if (integer == int32)
    return to_float ? converter<std::int32_t, Float> : truncator<Float, std::int32_t>;
  if (integer == int64)
    return to_float ? converter<std::int64_t, Float> : truncator<Float, std::int64_t>;
  return to_float ? converter<std::uint64_t, Float> : truncator<Float, std::uint64_t>;
}

inline LaneFunction cast_function(DType from, DType to) {
  if (is_floating(from) && is_floating(to))
    return to == float64 ? converter<float, double> : converter<double, float>;
  if (from == float32 || to == float32)
    return float_converter<float>(to == float32 ? from : to, to == float32);
  if (from == float64 || to == float64)
    return float_converter<double>(to == float64 ? from : to, to == float64);
  if (to == int32) return converter<std::int64_t, std::int32_t>;
  return from == int32 ? converter<std::int32_t, std::int64_t>
                       : converter<std::uint32_t, std::int64_t>;
}

/// The function for `op` with a last argument of dtype `from` and a result of dtype `to`.
/// `is_even_shift` says that a shift's count is a constant below the width.
inline LaneFunction lane_function(Op op, DType from, DType to, bool is_even_shift = false) {
  using Bits = std::uint32_t;
  if (op == Op::cast) return cast_function(from, to);
  if (op == Op::from_half) {
    return each_lane<[](Bits a, Bits, Bits) -> float {
      return Float16::from_bits(static_cast<std::uint16_t>(a));
    },
                     1, Bits>;
  }
  if (op == Op::to_half)
    return each_lane<[](float a, float, float) -> Bits { return Float16(a).bits(); }, 1, float>;
  if (!is_floating(from) || op == Op::where || op == Op::bitcast) {
    const LaneFunction function =
        lane_bytes(from) == 4 ? wrapping_function<Bits>(op) : wrapping_function<std::uint64_t>(op);
    if (function != nullptr) return function;
  }
  switch (from) {
    case float32: return float_function<float>(op);
    case float64: return float_function<double>(op);
    case int32: return integer_function<std::int32_t>(op, is_even_shift);
    case int64: return integer_function<std::int64_t>(op, is_even_shift);
    case uint32: return integer_function<std::uint32_t>(op, is_even_shift);
    default: return integer_function<std::uint64_t>(op, is_even_shift);
  }
}

}  // namespace rt::cpu::eigen
