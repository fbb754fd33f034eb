#pragma once

#include <cstddef>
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

/// Issues a function's ops one by one in `context`, so that a tape can follow them. `variables` has
/// one for each slot of the function; those of its local variables are not used.
inline void replay(const Function& function, AbstractContext& context, Inputs arguments,
                   std::span<const Variable* const> variables, TensorList& outputs) {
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
      default:
        context.execute(node.operation, inputs,
                        {&values[id], node.body ? node.body->outputs.size() : 1});
    }
    for (const NodeId input : node.inputs) {
      if (--uses[input] == 0) values[input] = {};
    }
    if (uses[id] == 0) values[id] = {};
  }
  for (const NodeId output : graph.outputs) outputs.push_back(values[output]);
}

}  // namespace rt::detail
