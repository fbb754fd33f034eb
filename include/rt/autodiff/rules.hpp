#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/autodiff/derivative.hpp>
#include <rt/graph/control.hpp>
#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/indexing.hpp>
#include <rt/ops/linalg.hpp>
#include <rt/ops/manipulation.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/ops/window.hpp>

/// One gradient rule a primitive. Rules are made of ops, so they can be differentiated in turn.
namespace rt::detail {

/// Sums a gradient over the axes along which `shape` was broadcast.
inline Tensor unbroadcast(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const int added = gradient.rank() - shape.rank();
  Axes axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    const std::int64_t size = axis < added ? 1 : shape[axis - added];
    if (size != gradient.shape()[axis]) axes.push_back(axis);
  }
  return reshape(axes.empty() ? gradient : sum(gradient, axes, keepdims), shape);
}

/// Where the operands tie, each gets half.
inline Tensor winner_gradient(const Tensor& wins, const Backward& op) {
  const Tensor& g = op.output_gradients[0];
  return where(wins, g, where(op.inputs[0] == op.inputs[1], g * 0.5, 0));
}

/// At a base of 0 the textbook formulas multiply 0 by infinity.
inline Tensor pow_gradient(const Backward& op, std::size_t input) {
  const Tensor& base = op.inputs[0];
  const Tensor& exponent = op.inputs[1];
  const Tensor& g = op.output_gradients[0];
  if (input == 1) return g * op.outputs[0] * log(where(base == 0, 1, base));
  const Tensor lowered = where((base == 0) & (exponent == 0), 1, exponent - 1);
  return g * exponent * pow(base, lowered);
}

/// The product of all other elements of each one's group, without dividing by a zero. `total` gives
/// each element the `Op::sum` or `Op::prod` of its group.
template <class Total>
Tensor product_of_others(const Tensor& x, const Total& total) {
  const Tensor is_zero = x == 0;
  const Tensor factors = where(is_zero, 1, x);
  const Tensor other_zeros = total(Op::sum, astype(is_zero, int64)) - is_zero;
  // A lone other zero stays a function of x, for the second derivative.
  const Tensor zeros = where(is_zero, x, 0);
  const Tensor lone_zero = where(other_zeros == 1, total(Op::sum, zeros) - zeros, 0);
  return total(Op::prod, factors) / factors * where(other_zeros == 0, 1, lone_zero);
}

inline Tensor reduction_gradient(const Backward& op) {
  const Axes& axes = op.operation.ints;
  const Tensor& input = op.inputs[0];
  const Tensor& g = op.output_gradients[0];
  if (op.operation.op == Op::sum) return broadcast_to(astype(g, input.dtype()), input.shape());
  const Tensor x = astype(input, g.dtype());
  if (op.operation.op == Op::prod) {
    const auto total = [&](Op kind, const Tensor& y) {
      return accumulate(kind, y, axes, keepdims);
    };
    return astype(g * product_of_others(x, total), input.dtype());
  }
  // Elements that tie for the extreme share its gradient.
  const Tensor is_extreme = x == op.outputs[0];
  const Tensor ties = sum(astype(is_extreme, g.dtype()), axes, keepdims);
  return astype(where(is_extreme, g / ties, 0), input.dtype());
}

[[gnu::cold]] inline Tensor scatter_gradient(const Backward& op, bool is_target) {
  const Tensor& target = op.inputs[0];
  const Tensor& indices = op.inputs[1];
  const Tensor& updates = op.inputs[2];
  const Tensor& g = op.output_gradients[0];
  const int axis = static_cast<int>(op.operation.ints[0]);
  const Combine combine = op.operation.combine();
  const auto picked = [&](const Tensor& x) { return take_along_axis(x, indices, axis); };
  // Each element's updates, joined with nothing of the target.
  const auto joined = [&](const Tensor& values, Combine how) {
    const Tensor start = g.state().runtime->literal(values.dtype(), how == Combine::multiply);
    return scatter(broadcast_to(start, g.shape()), indices, values, axis, how);
  };
  if (combine == Combine::add) return is_target ? g : picked(g);
  if (combine == Combine::replace) {
    if (is_target) return scatter(g, indices, literal_zeros(g, {}), axis);
    const Tensor turns = positions(indices, axis, int64);
    return where(picked(joined(turns, combine)) == turns, picked(g), 0);
  }
  if (combine == Combine::multiply) {
    if (is_target) return g * joined(updates, combine);
    const auto total = [&](Op kind, const Tensor& values) {
      return picked(joined(values, kind == Op::sum ? Combine::add : combine));
    };
    return picked(g * target) * product_of_others(updates, total);
  }
  // Values that tie for the extreme share its gradient.
  const Tensor stays = target == op.outputs[0];
  const Tensor wins = updates == picked(op.outputs[0]);
  const Tensor share = g / maximum(joined(astype(wins, g.dtype()), Combine::add) + stays, 1);
  return is_target ? where(stays, share, 0) : where(wins, picked(share), 0);
}

inline Axes inverse_permutation(const Axes& axes) {
  Axes inverse = axes;
  for (int axis = 0; axis < axes.rank(); ++axis) inverse[static_cast<int>(axes[axis])] = axis;
  return inverse;
}

/// The transpose of `a` times `b`. For one matrix that a batch shares, the batch is summed inside
/// the product, and not after it.
inline Tensor transposed_product(const Tensor& a, const Tensor& b, bool sums_batch) {
  if (!sums_batch || a.rank() == 2) return matmul(matrix_transpose(a), b);
  const std::int64_t rows = a.shape().range(0, a.rank() - 1).product();
  return matmul(matrix_transpose(reshape(a, {rows, a.size(-1)})), reshape(b, {rows, b.size(-1)}));
}

/// The gradient for one input, before `unbroadcast`; empty where it is zero.
inline Tensor primitive_gradient(const Backward& op, std::size_t input) {
  const Tensor& g = op.output_gradients[0];
  const Tensor& y = op.outputs[0];
  const Tensor& x = op.inputs[input];
  const Tensor& other = op.inputs[op.inputs.size() == 2 ? 1 - input : 0];
  const Dims& ints = op.operation.ints;
  const bool is_first = input == 0;
  switch (op.operation.op) {
    case Op::copy:
    case Op::identity:
    case Op::broadcast_to:
    case Op::transfer:
    case Op::add: return g;
    case Op::cast: return astype(g, x.dtype());
    case Op::negative: return -g;
    case Op::abs: return where(x > 0, g, where(x < 0, -g, 0));
    case Op::sqrt: return g / (y + y);
    case Op::exp: return g * y;
    case Op::log: return g / x;
    case Op::tanh: return g * (1 - y * y);
    case Op::sin: return g * cos(x);
    case Op::cos: return -(g * sin(x));
    case Op::subtract: return is_first ? g : -g;
    case Op::multiply: return g * other;
    case Op::divide: return is_first ? g / other : -(g / x * y);
    case Op::fmod: return is_first ? g : -(g * trunc(other / x));
    case Op::pow: return pow_gradient(op, input);
    case Op::maximum: return winner_gradient(x > other, op);
    case Op::minimum: return winner_gradient(x < other, op);
    case Op::where: return input == 1 ? where(op.inputs[0], g, 0) : where(op.inputs[0], 0, g);
    case Op::sum:
    case Op::prod:
    case Op::max:
    case Op::min: return reduction_gradient(op);
    case Op::reshape: return reshape(g, x.shape());
    case Op::permute_dims: return permute_dims(g, inverse_permutation(ints));
    case Op::slice:
      return apply_op({.op = Op::update_slice, .ints = ints}, literal_zeros(g, x.shape()), g);
    case Op::window:
      return overlap_add(g, static_cast<int>(ints[0]), x.size(ints[0]), ints[2], ints[3]);
    case Op::update_slice:
      return is_first ? apply_op({.op = Op::update_slice, .ints = ints}, g, literal_zeros(g, {}))
                      : apply_op({.op = Op::slice, .ints = ints}, g);
    case Op::gather: {
      const int axis = static_cast<int>(ints[0]);
      return scatter_add(literal_zeros(g, g.shape().with(axis, x.shape()[axis])), other, g, axis);
    }
    case Op::scatter_add: return scatter_gradient(op, is_first);
    case Op::matmul:
      if (!is_first) return transposed_product(other, g, x.rank() == 2);
      if (x.rank() > 2 || g.rank() == 2) return matmul(g, matrix_transpose(other));
      return transposed_product(matrix_transpose(g), matrix_transpose(other), true);
    default: return {};  // Rounding, bitcast and stop_gradient.
  }
}

inline TensorList concat_gradients(const Backward& op, std::span<const bool> wanted) {
  const std::int64_t axis = op.operation.ints[0];
  TensorList parts(wanted.size());
  std::int64_t start = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::int64_t stop = start + op.inputs[i].size(axis);
    if (wanted[i]) parts[i] = slice(op.output_gradients[0], axis, start, stop);
    start = stop;
  }
  return parts;
}

inline void check_rule(std::string_view op, const Tensor& gradient, const Tensor& input) {
  if (gradient.dtype() != input.dtype() ||
      broadcast_shapes(op, gradient.shape(), input.shape()) != gradient.shape()) {
    fail(Code::invalid_argument, op, ": its gradient rule gave ", gradient.spec(),
         " for an input of ", input.spec());
  }
}

inline void check_decomposable(const Operation& operation) {
  if (operation.composite->decompose != nullptr) return;
  fail(Code::invalid_argument, operation.name(),
       ": has no gradient rule and no decomposition; give it one, or use stop_gradient");
}

/// The `wanted` gradients of a primitive, or of a composite that has a rule. Its output gradients
/// may be empty, for zeros.
inline TensorList input_gradients(const Backward& op, std::span<const bool> wanted) {
  if (op.operation.op == Op::concat) return concat_gradients(op, wanted);
  TensorList parts(wanted.size());
  const Composite* composite = op.operation.composite;
  TensorList seeds;
  for (std::size_t i = 0; composite != nullptr && i < op.outputs.size(); ++i) {
    const Tensor& seed = op.output_gradients[i];
    seeds.push_back(seed.has_value() ? seed : zeros_like(op.outputs[i]));
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!wanted[i]) continue;
    parts[i] = composite != nullptr
                   ? composite->gradient({op.operation, op.inputs, op.outputs, seeds}, i)
                   : primitive_gradient(op, i);
    if (composite != nullptr && parts[i].has_value())
      check_rule(composite->name, parts[i], op.inputs[i]);
  }
  return parts;
}

/// The same for control ops too, and for seeds that may not exist.
inline Derivatives input_derivatives(const GradientRequest& op) {
  if (op.operation.op == Op::control) return Control::of(op.operation).gradients(op);
  Derivatives parts(op.wanted.size());
  if (is_guard(op.operation, op.inputs)) {
    parts[1] = through_guard(op.seeds[0], op.inputs[0]);
  } else if (op.operation.op == Op::identity) {
    parts[0] = op.seeds[0];
  } else {
    TensorList seeds;
    for (const Derivative& seed : op.seeds) seeds.push_back(seed.value);
    const Tensor exists = any_exists(op.seeds);
    TensorList values = input_gradients({op.operation, op.inputs, op.outputs, seeds}, op.wanted);
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = guarded(std::move(values[i]), exists);
  }
  return parts;
}

}  // namespace rt::detail
