#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/onnx/call.hpp>

/// Issues rt's ops for the nodes of a graph, usually into a trace. Nodes whose inputs are small and
/// known run at once instead, which folds the arithmetic on shapes away.
namespace rt::detail::onnx {

/// Larger values are left to the trace, so that a signature holds little memory.
constexpr std::int64_t largest_folded = 256;

inline bool is_small(const Value& value) {
  return !value.tensor.has_value() || value.tensor.size() <= largest_folded;
}

inline Values apply_operator(const Operator& op, Call& call) {
  bool folds = op.uses.folds;
  for (std::size_t i = 0; folds && i < call.inputs(); ++i) {
    const Value& input = call.value(i);
    folds =
        is_among(op.uses.types, i) || !input.is_present() || (input.is_known && is_small(input));
  }
  if (folds) {
    const Scope now = eagerly(call.context());
    Values results = op.run(call);
    for (Value& result : results) result.is_known = result.tensor.has_value();
    if (std::ranges::all_of(results, is_small)) return results;
  }
  Values results = op.run(call);
  if (op.uses.cuts && results[0].tensor.is_traced()) call.activation().evaluation.note_cut();
  return results;
}

// NOLINTBEGIN(*-no-recursion): only as deep as functions nest

inline Values run_graph(const Graph& graph, Activation& activation, Values arguments);

inline Values call_function(const Function& function, const Call& call) {
  Values arguments = call.values();
  if (arguments.size() < function.body->inputs.size())
    arguments.resize(function.body->inputs.size());
  Activation inner{call.activation().evaluation, function, &call};
  return run_graph(*function.body, inner, std::move(arguments));
}

inline void run_node(const Node& node, Activation& activation) try {
  Call call(node, activation);
  Values results =
      node.op != nullptr ? apply_operator(*node.op, call) : call_function(*node.function, call);
  require(results.size() >= node.outputs.size(), "it has ", results.size(),
          " outputs, and the model uses ", node.outputs.size());
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != absent) activation.slots[node.outputs[i]] = std::move(results[i]);
  }
  for (const Slot slot : node.last_uses) activation.slots[slot] = {};
} catch (const Error& error) {
  fail(error.code(), printable(node.type),
       node.name.empty() ? "" : join(" \"", printable(node.name), '"'), ": ", error.what());
}

/// An absent argument leaves the initializer of its name in place.
inline Values run_graph(const Graph& graph, Activation& activation, Values arguments) {
  require(arguments.size() == graph.inputs.size(), "its graph takes ", graph.inputs.size(),
          " inputs, and is given ", arguments.size());
  Values& slots = activation.slots;
  for (const Slot slot : graph.inputs) slots[slot] = {};
  for (const Initializer& each : graph.initializers) {
    slots[each.slot] = each.weight ? Value(each.weight->read()) : Value(each.constant, true);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (graph.inputs[i] == absent || !arguments[i].is_present()) continue;
    slots[graph.inputs[i]] = std::move(arguments[i]);
  }
  for (const Node& node : graph.nodes) run_node(node, activation);
  Values results;
  for (const Slot slot : graph.outputs) results.push_back(slots[slot]);
  return results;
}

// NOLINTEND(*-no-recursion)

inline std::vector<Tensor> tensors_in(const Values& values) {
  std::vector<Tensor> tensors;
  for (const Value& value : values) {
    require(value.tensor.has_value(), "value ", tensors.size(), " is not a tensor");
    tensors.push_back(value.tensor);
  }
  return tensors;
}

inline Values values_of(const std::vector<Tensor>& tensors) {
  return {tensors.begin(), tensors.end()};
}

}  // namespace rt::detail::onnx
