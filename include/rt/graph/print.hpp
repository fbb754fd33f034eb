#pragma once

#include <cstddef>
#include <span>
#include <string>

#include <rt/core/scalar.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Constants are written in place, and other values by number.
[[gnu::cold]] inline std::string format_values(const Graph& graph, std::span<const NodeId> values) {
  std::string text;
  for (const NodeId id : values) {
    const Node& node = graph[id];
    if (!text.empty()) text += ", ";
    text += node.op() == Op::constant ? to_string(Scalar::from_bits(node.spec.dtype, node.payload))
                                      : join('%', id);
  }
  return text;
}

/// One line a node, as in `%3 = sum[1](%2) : float32[4, 1] on CPU:0`.
[[gnu::cold]] inline std::string to_string(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph[id];
    if (node.op() == Op::constant) continue;
    if (node.op() != Op::assign_variable) text += join('%', id, " = ");
    text += node.operation.name();
    if (primitive(node.op()).family == Family::internal) text += join(' ', node.payload);
    if (!node.operation.ints.empty()) text += to_string(node.operation.ints);
    if (!node.inputs.empty()) text += join('(', format_values(graph, node.inputs), ')');
    text += join(" : ", node.spec);
    if (node.device() != nullptr) text += join(" on ", node.device()->name());
    text += '\n';
  }
  return join(text, graph.outputs.empty() ? "return" : "return ",
              format_values(graph, graph.outputs), '\n');
}

}  // namespace rt::detail
