#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <rt/core/hash.hpp>
#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/scalar.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// A graph of primitives and custom kernels, with no effects. Everything that it reads is a
/// parameter, and its outputs end with the new values of the variables that it assigns.
struct PureGraph {
  /// What a parameter stands for: a parameter, capture, read_variable or random_key of the source.
  struct Binding {
    Op kind;
    std::size_t index;
  };

  Graph graph;
  List<Binding> parameters;
  std::vector<std::size_t> assigned;
};

/// Inlines composites, threads variables through in program order, merges equal nodes and removes
/// those that nothing needs. Each rewrite gives the eager result for every input.
class Simplifier {
 public:
  /// `function` is null for the body of a composite.
  [[gnu::cold]] static PureGraph run(const Graph& source, const Function* function = nullptr) {
    Simplifier pass;
    if (function != nullptr)
      pass.variables_ = List<std::optional<NodeId>>(function->variables.size());
    pass.graph_.outputs = pass.copy(source, nullptr);
    PureGraph pure;
    for (std::size_t slot = 0; slot < pass.variables_.size(); ++slot) {
      const std::optional<NodeId> value = pass.variables_[slot];
      if (!value || function->is_local(slot)) continue;
      pure.assigned.push_back(slot);
      pass.graph_.outputs.push_back(*value);
    }
    pass.prune_into(pure);
    return pure;
  }

 private:
  /// Copies `source`, with `arguments` for its parameters if given, and returns its outputs.
  // NOLINTNEXTLINE(*-no-recursion): only as deep as composites nest
  std::vector<NodeId> copy(const Graph& source, const NodeId* arguments) {
    std::vector<NodeId> copied;
    std::vector<NodeId> results;  // Of the latest composite.
    for (Node node : source.nodes) {
      const bool is_inlined_result = node.op() == Op::result && source[node.inputs[0]].body;
      for (NodeId& input : node.inputs) input = copied[input];
      NodeId id = 0;
      if (node.body) {
        results = copy(*node.body, node.inputs.data());
        id = results[0];
      } else if (is_inlined_result) {
        id = results[node.payload];
      } else if (node.op() == Op::parameter && arguments != nullptr) {
        id = arguments[node.payload];
      } else if (node.op() == Op::assign_variable) {
        variables_[node.payload] = node.inputs[0];
      } else if (node.op() == Op::read_variable && variables_[node.payload]) {
        id = variables_[node.payload].value_or(0);
      } else {
        id = add(std::move(node));
      }
      copied.push_back(id);
    }
    std::vector<NodeId> outputs;
    outputs.reserve(source.outputs.size());
    for (const NodeId output : source.outputs) outputs.push_back(copied[output]);
    return outputs;
  }

  NodeId add(Node node) {
    const std::optional<NodeId> same = equivalent_input(node);
    if (same && graph_[*same].spec == node.spec && graph_[*same].device() == node.device()) {
      return *same;
    }
    if (node.op() == Op::divide) multiply_by_exact_reciprocal(node);
    return intern(std::move(node));
  }

  NodeId intern(Node node) {
    std::uint64_t hash = hash_step(static_cast<std::uint64_t>(node.op()), node.payload);
    for (const NodeId input : node.inputs) hash = hash_step(hash, input);
    for (const std::int64_t value : node.operation.ints) {
      hash = hash_step(hash, static_cast<std::uint64_t>(value));
    }
    hash = hash_step(hash, static_cast<std::uint64_t>(node.spec.dtype));
    const NodeId id = by_hash_.intern(hash, graph_.nodes.size(), [&](NodeId earlier) {
      const Node& known = graph_[earlier];
      return known.operation == node.operation && known.spec == node.spec &&
             known.payload == node.payload && std::ranges::equal(known.inputs, node.inputs);
    });
    return id < graph_.nodes.size() ? id : graph_.add(std::move(node));
  }

  /// The number that every element of a value equals, if that is known.
  [[nodiscard]] std::optional<double> uniform_value(NodeId id) const {
    constexpr int deepest_search = 8;
    for (int depth = 0; depth < deepest_search; ++depth) {
      const Node& node = graph_[id];
      if (node.op() == Op::constant)
        return Scalar::from_bits(node.spec.dtype, node.payload).to_double();
      if (node.op() != Op::copy && !is_view(node.op())) break;
      id = node.inputs[0];
    }
    return std::nullopt;
  }

  /// An earlier value that equals `node` wherever their specs and devices agree.
  [[nodiscard]] std::optional<NodeId> equivalent_input(const Node& node) const {
    const auto is = [&](std::size_t input, double number) {
      const std::optional<double> value = uniform_value(node.inputs[input]);
      return value && std::bit_cast<std::uint64_t>(*value) == std::bit_cast<std::uint64_t>(number);
    };
    const auto if_neutral = [&](double neutral, bool commutes) -> std::optional<NodeId> {
      if (is(1, neutral)) return node.inputs[0];
      return commutes && is(0, neutral) ? std::optional(node.inputs[1]) : std::nullopt;
    };
    switch (node.op()) {
      case Op::identity:
      case Op::stop_gradient:
      case Op::cast:
      case Op::reshape:
      case Op::broadcast_to:
      case Op::transfer: return node.inputs[0];
      // Adding +0 turns -0 into +0, so the neutral float is -0.
      case Op::add: return if_neutral(is_floating(node.spec.dtype) ? -0.0 : 0.0, true);
      case Op::subtract: return if_neutral(0, false);
      case Op::multiply: return if_neutral(1, true);
      case Op::divide: return if_neutral(1, false);
      case Op::negative: {
        const Node& input = graph_[node.inputs[0]];
        return input.op() == Op::negative ? std::optional(input.inputs[0]) : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  void multiply_by_exact_reciprocal(Node& division) {
    const Node& divisor = graph_[division.inputs[1]];
    if (divisor.op() != Op::constant || !is_floating(divisor.spec.dtype)) return;
    const double value = uniform_value(division.inputs[1]).value_or(0);
    const int range = divisor.spec.dtype == float16 ? 14 : 126;
    int exponent = 0;
    if (std::abs(std::frexp(value, &exponent)) != 0.5 || std::abs(exponent) >= range) return;
    Node reciprocal = divisor;
    reciprocal.payload = Scalar(1 / value).to_bits(divisor.spec.dtype);
    division.operation.op = Op::multiply;
    division.inputs[1] = intern(std::move(reciprocal));
  }

  static bool is_read_at_each_call(Op op) {
    return op == Op::parameter || op == Op::capture || op == Op::read_variable ||
           op == Op::random_key;
  }

  void prune_into(PureGraph& pure) {
    List<std::uint8_t> needed(graph_.nodes.size());
    for (const NodeId output : graph_.outputs) needed[output] = 1;
    for (std::size_t id = needed.size(); id-- > 0;) {
      for (const NodeId input : graph_.nodes[id].inputs) needed[input] |= needed[id];
    }
    std::vector<NodeId> renamed(needed.size());
    for (std::size_t id = 0; id < needed.size(); ++id) {
      if (needed[id] == 0) continue;
      Node& node = graph_.nodes[id];
      for (NodeId& input : node.inputs) input = renamed[input];
      if (is_read_at_each_call(node.op())) {
        pure.parameters.push_back({node.op(), node.payload});
        node.operation.op = Op::parameter;
        node.payload = pure.parameters.size() - 1;
      }
      renamed[id] = pure.graph.add(std::move(node));
    }
    for (const NodeId output : graph_.outputs) pure.graph.outputs.push_back(renamed[output]);
  }

  Graph graph_;
  IndexMap by_hash_;
  /// The latest value assigned to each variable.
  List<std::optional<NodeId>> variables_;
};

}  // namespace rt::detail
