#pragma once

#include <cstddef>
#include <span>

#include <rt/ops/network_inputs.hpp>

namespace rt {
namespace detail::network {

/// (x, key, float32 rate, scale)
inline void compute_dropout(const Operation& /*op*/, Inputs in, std::span<Tensor> out) {
  const Tensor& x = *in[0];
  const Tensor draws = apply_op(builtin(Builtin::uniform, x, x.shape()), *in[1]);
  out[0] = astype(where(draws < *in[2], 0, widen(x) * *in[3]), x.dtype());
}

/// The same key drops the same elements, so no mask is kept.
inline Tensor dropout_gradient(const Backward& op, std::size_t input) {
  if (input != 0) return {};
  return apply_op(op.operation, op.output_gradients[0], op.inputs[1], op.inputs[2], op.inputs[3]);
}

inline const Composite& dropout_op() {
  static constexpr Composite op{"dropout", compute_dropout, dropout_gradient};
  return op;
}

}  // namespace detail::network

/// Replaces each element by 0 with the probability `rate`, and divides the others by `1 - rate`.
/// It is one draw from the context's random sequence; at a rate of 0 it is `x`, and draws nothing.
inline Tensor dropout(const Tensor& x, double rate) {
  using namespace detail::network;
  detail::require_floating("dropout", x.dtype());
  require_fraction("dropout", "rate", rate);
  if (rate == 0) return x;
  detail::Runtime& runtime = *x.state().runtime;
  const Tensor key = detail::apply(runtime, {.op = Op::random_key}, {});
  return apply_op(operation_of(dropout_op()), x, key, runtime.literal(float32, rate),
                  number_for(x, rate < 1 ? 1 / (1 - rate) : 0));
}

}  // namespace rt
