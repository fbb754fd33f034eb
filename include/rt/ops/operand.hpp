#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <rt/core/context.hpp>
#include <rt/core/scalar.hpp>
#include <rt/core/variable.hpp>

namespace rt {

/// `x` converted to `dtype`. Floats round to nearest, and saturate into integers with NaN as 0;
/// integers wrap. If it has that dtype already, the result is `x` itself.
inline Tensor astype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : apply_op({.op = Op::cast, .dtype = dtype}, x);
}

/// The dtype of an op on two tensors, by the array API's rules. Across kinds, floats win over
/// integers and integers over bool.
inline DType result_type(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == float16 && b == bfloat16) return float32;
  if (!is_signed_integer(a) || !is_unsigned_integer(b)) return b;
  if (b == uint64) {
    fail(Code::invalid_argument, "no dtype holds both ", a, " and uint64; convert one with astype");
  }
  return size_of(a) > size_of(b) ? a : detail::integer_dtype(true, 2 * size_of(b));
}

/// An argument of an elementwise op, borrowed for the call: a tensor, a variable or a number.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}          // NOLINT(*-explicit-*)
  Operand(const Variable& variable) : variable_(&variable) {}  // NOLINT(*-explicit-*)
  template <Element T>
  Operand(T number) : number_(number) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] const Tensor* tensor() const { return tensor_; }
  [[nodiscard]] bool is_number() const { return tensor_ == nullptr && variable_ == nullptr; }
  /// Zero unless it `is_number`.
  [[nodiscard]] Scalar number() const { return number_; }

  [[nodiscard]] DType dtype() const {
    if (tensor_ != nullptr) return tensor_->dtype();
    return variable_ != nullptr ? variable_->dtype() : number_.kind();
  }

  /// Null for a number.
  [[nodiscard]] detail::Runtime* runtime() const {
    if (tensor_ != nullptr) return tensor_->state().runtime;
    return variable_ != nullptr ? &*variable_->state().runtime : nullptr;
  }

  /// This operand as a tensor of `dtype`. `holder` keeps it, if a new one is needed.
  const Tensor& as(DType dtype, detail::Runtime& runtime, Tensor& holder) const {
    if (tensor_ != nullptr && tensor_->dtype() == dtype) return *tensor_;
    if (tensor_ != nullptr) return holder = astype(*tensor_, dtype);
    if (variable_ != nullptr) return holder = astype(*variable_, dtype);
    return holder = runtime.literal(dtype, number_);
  }

 private:
  const Tensor* tensor_ = nullptr;
  const Variable* variable_ = nullptr;
  Scalar number_ = 0;
};

namespace detail {

/// A number takes the dtype of the tensor beside it, unless it is of a higher kind.
inline DType common_dtype(const Operand& a, const Operand& b) {
  if (!a.is_number() && !b.is_number()) return result_type(a.dtype(), b.dtype());
  const bool has_float_number =
      (a.is_number() && a.dtype() == float64) || (b.is_number() && b.dtype() == float64);
  DType dtype = bool_;
  if (!a.is_number()) dtype = a.dtype();
  if (!b.is_number()) dtype = b.dtype();
  if (has_float_number) return is_floating(dtype) ? dtype : float32;
  return dtype == bool_ && (a.dtype() != bool_ || b.dtype() != bool_) ? int64 : dtype;
}

/// A binary primitive on operands converted to `dtype`.
[[gnu::noinline]] inline Tensor binary_as(DType dtype, Op op, const Operand& a, const Operand& b) {
  Runtime* runtime = a.is_number() ? b.runtime() : a.runtime();
  if (runtime == nullptr) fail(Code::invalid_argument, op, ": needs a tensor, and got two numbers");
  Tensor a_holder;
  Tensor b_holder;
  const Tensor& left = a.as(dtype, *runtime, a_holder);
  return apply_op({.op = op}, left, b.as(dtype, *runtime, b_holder));
}

[[gnu::noinline]] inline Tensor binary(Op op, const Operand& a, const Operand& b) {
  if (a.tensor() != nullptr && b.tensor() != nullptr && a.dtype() == b.dtype()) {
    return apply_op({.op = op}, *a.tensor(), *b.tensor());
  }
  return binary_as(common_dtype(a, b), op, a, b);
}

[[gnu::noinline]] inline Tensor unary(Op op, const Tensor& x) { return apply_op({.op = op}, x); }

/// The operation of a builtin composite, in the context of `x`.
inline Operation builtin(Builtin op, const Tensor& x, const Dims& ints = {},
                         DType dtype = float32) {
  return {.op = Op::composite,
          .dtype = dtype,
          .composite = &x.state().runtime->composite(op),
          .ints = ints};
}

/// A builtin composite whose one attribute is an axis.
[[gnu::noinline]] inline Tensor along_axis(Builtin op, const Tensor& x, std::int64_t axis) {
  Operation operation = builtin(op, x);
  operation.ints.push_back(checked_axis(operation.name(), axis, x.shape()));
  return apply_op(operation, x);
}

/// Refuses a tensor that is not floating, in the name of `op`.
inline void require_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) {
    fail(Code::invalid_argument, op, ": needs a floating dtype, and got ", dtype,
         "; convert it with astype");
  }
}

}  // namespace detail
}  // namespace rt
