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

[[gnu::cold]] inline std::string indented(const std::string& lines, const std::string& indent) {
  std::string text;
  for (const char c : lines) {
    if (text.empty() || text.back() == '\n') text += indent;
    text += c;
  }
  return text;
}

/// One line a node, as in `%3 = sum[1](%2) : float32[4, 1] on CPU:0`. Bodies follow their op,
/// indented.
// NOLINTNEXTLINE(*-no-recursion): only as deep as control ops nest
[[gnu::cold]] inline std::string to_string(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph[id];
    if (node.op() == Op::constant) continue;
    if (node.op() != Op::assign_variable) text += join('%', id, " = ");
    text += node.operation.name();
    if (primitive(node.op()).family == Family::internal) text += join(' ', node.payload);
    if (!node.operation.ints.empty()) text += to_string(node.operation.ints);
    if (node.control && !node.control->attributes.empty())
      text += to_string(node.control->attributes);
    if (!node.inputs.empty()) text += join('(', format_values(graph, node.inputs), ')');
    if (!node.control) text += join(" : ", node.spec);
    if (node.device() != nullptr) text += join(" on ", node.device()->name());
    text += '\n';
    for (std::size_t i = 0; node.control && i < node.control->bodies.size(); ++i) {
      text += indented(to_string(node.control->bodies[i]->graph), "  ");
    }
  }
  return join(text, graph.outputs.empty() ? "return" : "return ",
              format_values(graph, graph.outputs), '\n');
}

}  // namespace rt::detail
