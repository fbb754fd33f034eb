#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include <rt/ops/elementwise.hpp>
#include <rt/ops/formula.hpp>

/// How the ops of neural networks check and prepare their inputs.
namespace rt::detail::network {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

using math::widen;

/// A number as the input of a composite that computes on `x`.
inline Tensor number_for(const Tensor& x, double value) {
  return x.state().runtime->literal(widened(x.dtype()), value);
}

/// An optional factor or term, in the dtype of the arithmetic on `x`. One that is absent becomes
/// the number that changes nothing, which compilation then removes.
inline Tensor factor_for(const Tensor& x, const Tensor& factor) {
  return factor.has_value() ? astype(factor, widened(x.dtype())) : number_for(x, 1);
}
inline Tensor term_for(const Tensor& x, const Tensor& term) {
  return term.has_value() ? astype(term, widened(x.dtype())) : number_for(x, -0.0);
}

inline Operation operation_of(const Composite& composite, const Dims& ints = {}) {
  return {.op = Op::composite, .composite = &composite, .ints = ints};
}

inline bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.rank() > to.rank()) return false;
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (from[axis] != 1 && from[axis] != to[axis]) return false;
  }
  return true;
}

/// This and `require_shape` let an absent tensor pass.
inline void require_broadcast(std::string_view op, std::string_view role, const Tensor& x,
                              const Shape& shape) {
  if (!x.has_value() || broadcasts_to(x.shape(), shape)) return;
  fail(Code::invalid_argument, op, ": the ", role, " has the shape ", x.shape(),
       ", which does not broadcast to ", shape);
}

inline void require_shape(std::string_view op, std::string_view role, const Tensor& x,
                          const Shape& shape) {
  if (!x.has_value() || x.shape() == shape) return;
  fail(Code::invalid_argument, op, ": the ", role, " needs the shape ", shape, ", and has ",
       x.shape());
}

inline void require_fraction(std::string_view op, std::string_view role, double value) {
  if (value >= 0 && value <= 1) return;
  fail(Code::invalid_argument, op, ": the ", role, " is ", value, ", and must be from 0 to 1");
}

inline void require_integers(std::string_view op, std::string_view role, const Tensor& x) {
  if (is_integer(x.dtype())) return;
  fail(Code::invalid_argument, op, ": the ", role, " need an integer dtype, and have ", x.dtype(),
       "; convert them with astype");
}

/// Indices into an axis of `size`, of which `take` refuses the negative ones. A class or a token
/// that is negative is a mistake, and does not count from the end.
inline Tensor without_wrapping(const Tensor& indices, std::int64_t size) {
  const Tensor wide = astype(indices, int64);
  return where(wide < 0, minimum(wide, -size - 1), wide);
}

}  // namespace rt::detail::network
