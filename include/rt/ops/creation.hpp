#pragma once

#include <cstdint>

#include <rt/core/context.hpp>
#include <rt/ops/manipulation.hpp>
#include <rt/ops/operand.hpp>

namespace rt {
namespace detail {

/// A null `device` leaves the choice to the scope and the policy.
inline Tensor filled(Runtime& runtime, const Spec& spec, Scalar value,
                     const AbstractDevice* device) {
  check_shape("full", spec.shape);
  const Tensor number = runtime.literal(spec.dtype, value);
  return apply_op({.op = Op::copy, .device = device}, broadcast_to(number, spec.shape));
}

/// Zeros of the dtype of `like` that take no memory.
inline Tensor literal_zeros(const Tensor& like, const Shape& shape) {
  return broadcast_to(like.state().runtime->literal(like.dtype(), 0), shape);
}

/// The narrower of int32 and int64 that holds `largest`.
constexpr DType index_dtype(std::int64_t largest) { return largest > INT32_MAX ? int64 : int32; }

/// 0, 1, 2 and so on along `axis`, shaped to broadcast against `x`.
inline Tensor positions(const Tensor& x, int axis, DType dtype) {
  const std::int64_t size = x.shape()[axis];
  return reshape(x.context().arange(size, dtype), Shape::filled(x.rank(), 1).with(axis, size));
}

}  // namespace detail

inline Tensor AbstractContext::full(const Shape& shape, Scalar value, DType dtype) {
  return detail::filled(runtime(), {dtype, shape}, value, nullptr);
}

inline Tensor AbstractContext::arange(std::int64_t size, DType dtype) {
  detail::check_shape("arange", {size});
  if (size > 0) runtime().literal(dtype, size - 1);  // Throws unless all fit.
  const DType counted = dtype == int64 || size > INT32_MAX ? int64 : int32;
  return astype(detail::apply(runtime(), {.op = Op::iota, .dtype = counted, .ints = {size}}, {}),
                dtype);
}

/// A tensor with the dtype, shape and device of `x`.
inline Tensor full_like(const Tensor& x, Scalar value) {
  return detail::filled(*x.state().runtime, x.spec(), value, x.state().device);
}
inline Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
inline Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

}  // namespace rt
