#pragma once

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

/// Of an op with a gradient rule of its own. That is linear in the output gradients, so its own
/// gradient with respect to those is the forward derivative.
inline TensorList transposed_rule(const Operation& operation, Tensors inputs, Tensors outputs,
                                  Tensors tangents) {
  Tape tape(outputs[0].context());
  TensorList dummies(outputs.size());
  TensorList sources;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_floating(outputs[i].dtype())) continue;
    sources.push_back(dummies[i] = zeros_like(outputs[i]));
    tape.watch(dummies[i]);
  }
  List<bool> wanted;
  for (const Tensor& tangent : tangents) wanted.push_back(tangent.has_value());
  const TensorList gradients = [&] {
    const LinearityCheck check(operation.name(), sources);
    return input_gradients({operation, inputs, outputs, dummies}, wanted);
  }();
  TensorList targets;
  TensorList seeds;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i] || !gradients[i].has_value()) continue;
    targets.push_back(gradients[i]);
    seeds.push_back(broadcast_to(tangents[i], gradients[i].shape()));
  }
  const TensorList found = tape.gradients(targets, seeds, sources, false);
  TensorList results(outputs.size());
  for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
    if (dummies[i].has_value()) results[i] = found[next++];
  }
  return results;
}

}  // namespace rt::detail
