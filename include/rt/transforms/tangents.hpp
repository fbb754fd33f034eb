#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <rt/autodiff/rules.hpp>
#include <rt/control/body.hpp>
#include <rt/transforms/linearity.hpp>

/// Forward-mode rules. Most follow from the gradient rules, so an op has its derivative written
/// once. An empty tangent is zero.
namespace rt::detail {

inline Tensor or_zeros(const Tensor& tangent, const Tensor& like) {
  return tangent.has_value() ? tangent : literal_zeros(like, like.shape());
}

inline void add_to(Tensor& total, const Tensor& part) {
  if (part.has_value()) total = total.has_value() ? total + part : part;
}

/// The Jacobian is diagonal, and so its own transpose.
inline Tensor elementwise_tangent(const Operation& operation, Tensors inputs, const Tensor& output,
                                  Tensors tangents) {
  if (operation.op == Op::cast) return astype(tangents[0], output.dtype());
  if (operation.op == Op::where) {
    return where(inputs[0], or_zeros(tangents[1], inputs[1]), or_zeros(tangents[2], inputs[2]));
  }
  Tensor total;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!tangents[i].has_value()) continue;
    add_to(total, primitive_gradient({operation, inputs, {&output, 1}, {&tangents[i], 1}}, i));
  }
  return total;
}

/// Of a primitive that has a floating result, and a tangent for some input.
inline Tensor primitive_tangent(const Operation& operation, Tensors inputs, const Tensor& output,
                                Tensors tangents) {
  const Op op = operation.op;
  if (op == Op::stop_gradient) return {};
  if (is_elementwise(op)) {
    const Tensor tangent = elementwise_tangent(operation, inputs, output, tangents);
    const bool fits = !tangent.has_value() || tangent.shape() == output.shape();
    return fits ? tangent : broadcast_to(tangent, output.shape());
  }
  if (is_reduction(op) && op != Op::sum) {
    const Tensor ones = ones_like(output);
    const Tensor slopes = reduction_gradient({operation, inputs, {&output, 1}, {&ones, 1}});
    return apply_op({.op = Op::sum, .dtype = operation.dtype, .ints = operation.ints},
                    where(slopes == 0, 0, slopes * tangents[0]));
  }
  Tensor total;
  if (op == Op::matmul) {
    if (tangents[0].has_value()) total = apply_op(operation, tangents[0], inputs[1]);
    if (tangents[1].has_value()) add_to(total, apply_op(operation, inputs[0], tangents[1]));
    return total;
  }
  // The rest are linear in their floating inputs.
  TensorList linear;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    linear.push_back(is_floating(inputs[i].dtype()) ? or_zeros(tangents[i], inputs[i]) : inputs[i]);
  }
  return apply(runtime_of(output), operation, borrowed(linear));
}

/// The same for tangents that may not exist. Each of those makes a term of its own, unless the op
/// only moves or adds its inputs.
inline Derivative primitive_derivative(const Operation& operation, Tensors inputs,
                                       const Tensor& output, std::span<const Derivative> tangents) {
  if (operation.op == Op::identity) return tangents[0];
  if (is_guard(operation, inputs)) return through_guard(tangents[1], inputs[0]);
  const Op op = operation.op;
  const bool has_slopes = is_elementwise(op) || is_reduction(op) || op == Op::matmul;
  Derivative total;
  TensorList together(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!has_slopes || !tangents[i].exists.has_value()) {
      together[i] = tangents[i].value;
      continue;
    }
    TensorList alone(inputs.size());
    alone[i] = tangents[i].value;
    add_to(total, guarded(primitive_tangent(operation, inputs, output, alone),
                          as_whole(tangents[i]).exists));
  }
  if (std::ranges::none_of(together, &Tensor::has_value)) return total;
  add_to(total, {primitive_tangent(operation, inputs, output, together),
                 has_slopes ? Tensor() : any_exists(tangents)});
  return total;
}

/// Of an op with a gradient rule of its own. That is linear in the output gradients, so its own
/// gradient with respect to those is the forward derivative.
inline Derivatives transposed_rule(const Operation& operation, Tensors inputs, Tensors outputs,
                                   std::span<const Derivative> tangents) {
  const Box<AbstractTape> tape(runtime_of(outputs[0]).make_tape(false));
  Derivatives dummies(outputs.size());
  TensorList watched;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_floating(outputs[i].dtype())) continue;
    watched.push_back(dummies[i].value = zeros_like(outputs[i]));
    tape->watch(watched.back());
  }
  List<bool> wanted;
  for (const Derivative& tangent : tangents) wanted.push_back(tangent.has_value());
  const Derivatives gradients = [&] {
    const LinearityCheck check(operation.name(), watched);
    return input_derivatives({operation, inputs, outputs, dummies, wanted});
  }();
  TensorList targets;
  Derivatives seeds;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i] || !gradients[i].has_value()) continue;
    targets.push_back(gradients[i].value);
    seeds.push_back(
        {broadcast_to(tangents[i].value, targets.back().shape()), as_whole(tangents[i]).exists});
  }
  List<Source> sources;
  for (const Tensor& dummy : watched) sources.push_back(dummy);
  const Derivatives found = tape->derivatives(targets, seeds.data(), sources);
  Derivatives results(outputs.size());
  for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
    if (dummies[i].has_value()) results[i] = found[next++];
  }
  return results;
}

}  // namespace rt::detail
