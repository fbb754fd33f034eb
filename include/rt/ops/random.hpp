#pragma once

#include <string_view>

#include <rt/ops/operand.hpp>

/// Each draw takes the context's next key, and element `i` depends only on that key and on `i`.
namespace rt {
namespace detail {

inline Tensor draw(Runtime& runtime, Builtin distribution, const Shape& shape, DType dtype) {
  const std::string_view name = runtime.composite(distribution).name;
  require_floating(name, dtype);
  check_shape(name, shape);
  const Tensor key = apply(runtime, {.op = Op::random_key}, {});
  return apply_op(builtin(distribution, key, shape, dtype), key);
}

}  // namespace detail

inline Tensor AbstractContext::uniform(const Shape& shape, DType dtype) {
  return detail::draw(runtime(), detail::Builtin::uniform, shape, dtype);
}

inline Tensor AbstractContext::normal(const Shape& shape, DType dtype) {
  return detail::draw(runtime(), detail::Builtin::normal, shape, dtype);
}

}  // namespace rt
