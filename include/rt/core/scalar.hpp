#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>

#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>

namespace rt {

static_assert(std::endian::native == std::endian::little, "rt needs a little-endian processor");

/// A C++ number on its way into an op. It takes the dtype of the tensor beside it.
class Scalar {
 public:
  template <Element T>
  Scalar(T value) {  // NOLINT(*-explicit-*): numbers stand wherever a Scalar does
    if constexpr (std::is_integral_v<T>) {
      kind_ = std::is_same_v<T, bool> ? bool_ : detail::integer_dtype(std::is_signed_v<T>, 8);
      bits_ = static_cast<std::uint64_t>(+value);
    } else {
      bits_ = std::bit_cast<std::uint64_t>(static_cast<double>(value));
    }
  }

  /// The number that one element of `dtype` holds.
  static Scalar from_bits(DType dtype, std::uint64_t bits) {
    return visit(dtype, [&](auto element) {
      std::memcpy(static_cast<void*>(&element), &bits, sizeof element);
      return Scalar(element);
    });
  }

  /// One of bool_, int64, uint64 and float64.
  [[nodiscard]] DType kind() const { return kind_; }

  [[nodiscard]] double to_double() const {
    if (kind_ == float64) return std::bit_cast<double>(bits_);
    return kind_ == int64 ? static_cast<double>(static_cast<std::int64_t>(bits_))
                          : static_cast<double>(bits_);
  }

  /// The bytes of one element of `dtype`, zero-extended. Floats round; throws if the number is
  /// beyond the dtype's range, or is a fraction and the dtype is not floating.
  [[nodiscard, gnu::noinline]] std::uint64_t to_bits(DType dtype) const {
    return is_floating(dtype) ? floating_bits(dtype) : integer_bits(dtype);
  }

  friend std::string to_string(const Scalar& number) {
    if (number.kind_ == bool_) return number.bits_ != 0 ? "true" : "false";
    if (number.kind_ == float64) return detail::join(number.to_double());
    return number.kind_ == int64 ? detail::join(static_cast<std::int64_t>(number.bits_))
                                 : detail::join(number.bits_);
  }

 private:
  [[nodiscard]] std::uint64_t floating_bits(DType dtype) const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const double value = to_double();
    const auto checked = [&](float rounded, std::uint64_t bits) {
      if ((rounded == infinity || rounded == -infinity) && rounded != value) refuse(dtype);
      return bits;
    };
    if (dtype == float64) return std::bit_cast<std::uint64_t>(value);
    if (dtype == float16) return checked(Float16(value), Float16(value).bits());
    if (dtype == bfloat16) return checked(BFloat16(value), BFloat16(value).bits());
    const auto rounded = static_cast<float>(value);
    return checked(rounded, std::bit_cast<std::uint32_t>(rounded));
  }

  [[nodiscard]] std::uint64_t integer_bits(DType dtype) const {
    const double value = to_double();
    std::uint64_t bits = bits_;
    if (kind_ == float64) {
      const bool is_in_range = value >= -0x1p63 && value < 0x1p64;
      if (!is_in_range) refuse(dtype);
      const Scalar whole = value < 0 ? Scalar(static_cast<std::int64_t>(value))
                                     : Scalar(static_cast<std::uint64_t>(value));
      if (whole.to_double() != value) refuse(dtype);
      bits = whole.bits_;
    }
    const std::uint64_t mask = dtype == bool_ ? 1 : ~std::uint64_t{} >> (64 - 8 * size_of(dtype));
    const std::uint64_t largest = is_signed_integer(dtype) ? mask >> 1 : mask;
    const bool fits = value < 0 ? is_signed_integer(dtype) && ~bits <= largest : bits <= largest;
    if (!fits) refuse(dtype);
    return bits & mask;
  }

  [[noreturn]] void refuse(DType dtype) const {
    fail(Code::invalid_argument, "the number ", *this, " does not fit ", dtype,
         "; use a wider dtype (astype converts a tensor)");
  }

  DType kind_ = float64;
  std::uint64_t bits_ = 0;
};

}  // namespace rt
