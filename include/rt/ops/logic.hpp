#pragma once

#include <rt/ops/dtype_info.hpp>
#include <rt/ops/elementwise.hpp>

namespace rt {
namespace detail::math {

inline Tensor logical(Op op, const Operand& a, const Operand& b) {
  const auto truth = [](const Operand& x) {
    return x.is_number() ? Operand(x.number().to_double() != 0) : x;
  };
  return binary_as(bool_, op, truth(a), truth(b));
}

}  // namespace detail::math

/// The logical ops take any dtype, in which all but zero is true, and give bools.
inline Tensor logical_and(const Operand& a, const Operand& b) {
  return detail::math::logical(Op::bitwise_and, a, b);
}
inline Tensor logical_or(const Operand& a, const Operand& b) {
  return detail::math::logical(Op::bitwise_or, a, b);
}
inline Tensor logical_xor(const Operand& a, const Operand& b) {
  return detail::math::logical(Op::bitwise_xor, a, b);
}

/// Of integers or bools.
inline Tensor bitwise_invert(const Tensor& x) {
  if (is_floating(x.dtype())) {
    fail(Code::invalid_argument, "bitwise_invert: needs integers or bools, and got ", x.dtype(),
         "; bitcast gives the bits of a float");
  }
  if (x.dtype() == bool_) return logical_not(x);
  return is_signed_integer(x.dtype()) ? x ^ -1 : x ^ iinfo(x.dtype()).max;
}

inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator<<(const Operand& x, const Operand& count) {
  return bitwise_left_shift(x, count);
}
inline Tensor operator>>(const Operand& x, const Operand& count) {
  return bitwise_right_shift(x, count);
}

}  // namespace rt
