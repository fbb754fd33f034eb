#pragma once

#include <bit>
#include <cstdint>

namespace rt {

/// An IEEE-style 16-bit number, for moving float16 and bfloat16 data in and out of tensors.
template <int ExponentBits>
class Half {
 public:
  Half() = default;

  /// Rounds to nearest, ties to even.
  constexpr explicit Half(double value) : bits_(round(std::bit_cast<std::uint64_t>(value))) {}

  static constexpr Half from_bits(std::uint16_t bits) { return std::bit_cast<Half>(bits); }

  [[nodiscard]] constexpr std::uint16_t bits() const { return bits_; }

  constexpr operator float() const {  // NOLINT(*-explicit-*): widening is exact
    const std::uint32_t sign = std::uint32_t{bits_} >> 15 << 31;
    const std::uint32_t magnitude = bits_ & 0x7fffU;
    const std::uint32_t widened = magnitude << (23 - mantissa_bits);
    if (magnitude >= infinity) return std::bit_cast<float>(sign | 0x7f800000U | widened);
    if (magnitude >> mantissa_bits != 0 || bias == 127) {
      return std::bit_cast<float>(sign | (widened + ((127 - bias) << 23)));
    }
    const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
    return sign != 0 ? -subnormal : subnormal;
  }

 private:
  static constexpr int mantissa_bits = 15 - ExponentBits;
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr std::uint32_t infinity = ((1U << ExponentBits) - 1) << mantissa_bits;

  static constexpr std::uint16_t round(std::uint64_t wide) {
    constexpr std::uint64_t one = 1;
    const std::uint64_t fraction = wide & ((one << 52) - 1);
    const int exponent = static_cast<int>(wide >> 52 & 0x7ff) - 1023 + bias;
    const int dropped = 52 - mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    std::uint64_t magnitude = 0;
    if (exponent == 1024 + bias && fraction != 0) {
      magnitude = infinity | one << (mantissa_bits - 1);
    } else if (exponent > 2 * bias) {
      magnitude = infinity;
    } else if (dropped <= 53) {
      // The leading bit, and a carry out of the mantissa, both add to the exponent field.
      const std::uint64_t significand = fraction | one << 52;
      const std::uint64_t nudge = (one << (dropped - 1)) - 1 + (significand >> dropped & 1);
      const auto field = static_cast<std::uint64_t>(exponent < 1 ? 0 : exponent - 1);
      magnitude = (field << mantissa_bits) + ((significand + nudge) >> dropped);
    }
    return static_cast<std::uint16_t>(wide >> 63 << 15 | magnitude);
  }

  std::uint16_t bits_ = 0;
};

using Float16 = Half<5>;
using BFloat16 = Half<8>;

}  // namespace rt
