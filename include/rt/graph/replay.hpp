#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <rt/core/abstract_function.hpp>
#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

inline std::vector<std::size_t> count_uses(const Graph& graph) {
  std::vector<std::size_t> uses(graph.nodes.size());
  for (const NodeId output : graph.outputs) ++uses[output];
  for (const Node& node : graph.nodes) {
    for (const NodeId input : node.inputs) ++uses[input];
  }
  return uses;
}

/// Whether the ops for which no device was requested stay where they were traced.
enum class Placing : std::uint8_t { as_traced, afresh };

/// `values` starts with that of the node.
inline void reissue(const Node& node, Placing placing, AbstractContext& context, Inputs inputs,
                    Tensor* values) {
  Operation operation = node.operation;
  if (placing == Placing::afresh && node.op() == Op::transfer && !operation.ints.empty()) {
    *values = *inputs[0];
    return;
  }
  if (placing == Placing::afresh && node.op() != Op::transfer && !node.is_requested) {
    operation.device = nullptr;
  }
  if (node.op() != Op::composite) return context.execute(operation, inputs, {values, 1});
  context.execute(operation, inputs, {values + (node.body ? 0 : 1), operation.composite->outputs});
}

/// Issues a function's ops one by one in `context`, so that a tape can follow them. `variables` has
/// one for each slot of the function; those of its local variables are not used.
inline void replay(const Function& function, AbstractContext& context, Inputs arguments,
                   std::span<const Variable* const> variables, TensorList& outputs,
                   Placing placing = Placing::as_traced) {
  const Graph& graph = function.graph;
  std::vector<Tensor> values(graph.nodes.size());
  List<std::optional<Variable>> locals(variables.size());
  const auto variable = [&](std::size_t slot) -> const Variable& {
    const std::optional<Variable>& local = locals[slot];
    return local ? *local : *variables[slot];
  };
  std::vector<std::size_t> uses = count_uses(graph);
  for (NodeId id = 0; id < values.size(); ++id) {
    const Node& node = graph[id];
    const std::size_t index = node.payload;
    List<const Tensor*> inputs;
    for (const NodeId input : node.inputs) inputs.push_back(&values[input]);
    switch (node.op()) {
      case Op::parameter: values[id] = *arguments[index]; break;
      case Op::capture: values[id] = function.captures[index]; break;
      case Op::constant:
        values[id] =
            context.runtime().literal(node.spec.dtype, Scalar::from_bits(node.spec.dtype, index));
        break;
      case Op::result: break;
      case Op::read_variable: values[id] = context.read(variable(index)); break;
      case Op::assign_variable:
        if (function.is_local(index) && !locals[index]) locals[index].emplace(*inputs[0]);
        context.assign(variable(index), *inputs[0]);
        break;
      default: reissue(node, placing, context, inputs, &values[id]);
    }
    for (const NodeId input : node.inputs) {
      if (--uses[input] == 0) values[input] = {};
    }
    if (uses[id] == 0) values[id] = {};
  }
  for (const NodeId output : graph.outputs) outputs.push_back(values[output]);
}

}  // namespace rt::detail
