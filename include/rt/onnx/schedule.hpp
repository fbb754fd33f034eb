#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <rt/onnx/program.hpp>

/// Puts the nodes of a graph in running order, and finds what each value is needed for.
namespace rt::detail::onnx {

/// Keeps the order of the file wherever that is a running order.
inline void sort_nodes(std::vector<Node>& nodes) {
  std::unordered_map<Slot, std::size_t> producers;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const Slot slot : nodes[index].outputs) producers[slot] = index;
  }
  producers.erase(absent);

  enum Mark : std::uint8_t { waiting, open, done };
  std::vector<Mark> marks(nodes.size());
  std::vector<Node> sorted;
  std::vector<std::pair<std::size_t, std::size_t>> stack;  // A node, and its next need.
  const auto visit = [&](std::size_t index) {
    if (marks[index] == open) {
      fail(Code::invalid_argument, "the node \"", printable(nodes[index].name), "\" (",
           printable(nodes[index].type), ") depends on its own result");
    }
    if (marks[index] == done) return;
    marks[index] = open;
    stack.emplace_back(index, 0);
  };
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    for (visit(root); !stack.empty();) {
      const std::size_t index = stack.back().first;
      const std::size_t need = stack.back().second++;
      if (need == nodes[index].needs.size()) {
        marks[index] = done;
        sorted.push_back(std::move(nodes[index]));
        stack.pop_back();
      } else if (const auto found = producers.find(nodes[index].needs[need]);
                 found != producers.end()) {
        visit(found->second);
      }
    }
  }
  nodes = std::move(sorted);
}

/// Drops the nodes and initializers that no output needs, and notes the last use of each value.
/// The graph's own slots begin at `first`. Returns the outer ones that it uses.
inline std::vector<Slot> prune(Graph& graph, Slot first) {
  std::unordered_set<Slot> used;
  std::vector<Slot> outer;
  const auto is_last_use = [&](Slot slot) {
    if (slot == absent || !used.insert(slot).second) return false;
    if (slot < first) outer.push_back(slot);
    return slot >= first;
  };
  for (const Slot slot : graph.outputs) is_last_use(slot);
  for (Node& node : std::views::reverse(graph.nodes)) {
    for (Slot& slot : node.outputs) slot = used.contains(slot) ? slot : absent;
    while (!node.outputs.empty() && node.outputs.back() == absent) node.outputs.pop_back();
    if (node.outputs.empty()) continue;
    for (const Slot slot : node.needs) {
      if (is_last_use(slot)) node.last_uses.push_back(slot);
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  std::erase_if(graph.initializers,
                [&](const Initializer& each) { return !used.contains(each.slot); });
  return outer;
}

/// `roles` has those of the node's outputs.
inline Role role_of_input(const Node& node, std::size_t input, const std::vector<Role>& roles) {
  if (node.function != nullptr) {
    const std::vector<Slot>& inputs = node.function->body->inputs;
    return input < inputs.size() && inputs[input] != absent ? node.function->roles[inputs[input]]
                                                            : Role{};
  }
  const Uses uses = node.op != nullptr ? node.op->uses : Uses{};
  const bool relays = uses.relays && !is_among(uses.types, input) && node.outputs[0] != absent &&
                      roles[node.outputs[0]].is_setting;
  return {relays || is_among(uses.settings, input), is_among(uses.statistics, input)};
}

// NOLINTNEXTLINE(*-no-recursion): only as deep as graphs nest
inline void find_roles(const Graph& graph, std::vector<Role>& roles) {
  for (const Node& node : std::views::reverse(graph.nodes)) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph != nullptr) find_roles(*attribute.graph, roles);
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Role role = role_of_input(node, i, roles);
      roles[node.inputs[i]].is_setting |= role.is_setting;
      roles[node.inputs[i]].is_statistic |= role.is_statistic;
    }
  }
}

}  // namespace rt::detail::onnx
