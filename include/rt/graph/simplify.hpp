#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <rt/core/hash.hpp>
#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/scalar.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// A graph of primitives and custom kernels, with no variables. Everything that it reads is a
/// parameter, and its outputs end with the new values of the variables that it assigns.
struct PureGraph {
  Graph graph;
  List<Binding> parameters;
  List<std::size_t> assigned;

  /// For each parameter, whether it is a capture, or a variable that is only read.
  [[nodiscard]] List<bool> steady_parameters() const {
    List<bool> is_steady;
    for (const auto [kind, index] : parameters) {
      const bool is_weight =
          kind == Op::read_variable && !std::ranges::binary_search(assigned, index);
      is_steady.push_back(kind == Op::capture || is_weight);
    }
    return is_steady;
  }
};

/// Inlines composites, threads variables through in program order, merges equal nodes and removes
/// those that nothing needs. Each rewrite gives the eager result for every input.
class Simplifier {
 public:
  /// Keeps what the nodes `outputs` need and, if it `commits`, the last value of each variable.
  [[gnu::cold]] static PureGraph run(const Graph& source, std::span<const NodeId> outputs,
                                     std::size_t variables = 0, bool commits = false) {
    Simplifier pass;
    pass.graph_.nodes.reserve(source.nodes.size());
    while (pass.variables_.size() < variables) pass.variables_.push_back(unassigned);
    pass.graph_.outputs = pass.copy(source, outputs, nullptr);
    PureGraph pure;
    for (std::size_t slot = 0; commits && slot < variables; ++slot) {
      if (pass.variables_[slot] == unassigned) continue;
      pure.assigned.push_back(slot);
      pass.graph_.outputs.push_back(pass.variables_[slot]);
    }
    for (const NodeId id : pass.mirrored_) pass.graph_.nodes[id].operation.ints = {1};
    pass.prune_into(pure);
    return pure;
  }

 private:
  static constexpr NodeId unassigned = UINT32_MAX;

  static bool is_identity(const Node& node) {
    return node.control && node.control->kind == Control::Kind::custom_gradient;
  }

  /// Copies `source`, with `arguments` for its parameters if given, and returns the copies of
  /// `outputs`.
  // NOLINTNEXTLINE(*-no-recursion): only as deep as composites nest
  List<NodeId> copy(const Graph& source, std::span<const NodeId> outputs, const NodeId* arguments) {
    List<NodeId> copied;
    List<NodeId> results;  // Of the latest op that was inlined.
    for (Node node : source.nodes) {
      const bool is_inlined_result =
          node.op() == Op::result &&
          (source[node.inputs[0]].body || is_identity(source[node.inputs[0]]));
      for (NodeId& input : node.inputs) input = copied[input];
      NodeId id = 0;
      if (node.body || is_identity(node)) {
        results = node.body ? copy(*node.body, node.body->outputs, node.inputs.data())
                            : List<NodeId>(node.inputs.begin(), node.inputs.end());
        id = results[0];
      } else if (is_inlined_result) {
        id = results[node.payload];
      } else if (node.op() == Op::parameter && arguments != nullptr) {
        id = arguments[node.payload];
      } else if (node.op() == Op::assign_variable) {
        variables_[node.payload] = node.inputs[0];
      } else if (node.op() == Op::read_variable && variables_[node.payload] != unassigned) {
        id = variables_[node.payload];
      } else {
        id = add(std::move(node));
      }
      copied.push_back(id);
    }
    List<NodeId> copies;
    for (const NodeId output : outputs) copies.push_back(copied[output]);
    return copies;
  }

  NodeId add(Node node) {
    if (node.operation.has_effect()) return graph_.add(std::move(node));
    const std::optional<NodeId> same = equivalent_input(node);
    if (same && graph_[*same].spec == node.spec && graph_[*same].device() == node.device()) {
      return *same;
    }
    if (node.op() == Op::divide) multiply_by_exact_reciprocal(node);
    if (node.op() != Op::transfer || node.operation.ints.empty()) return intern(std::move(node));
    node.operation.ints = {};
    mirrored_.push_back(intern(std::move(node)));
    return mirrored_.back();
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
      case Op::broadcast_to: return node.inputs[0];
      case Op::transfer: {
        const Node& input = graph_[node.inputs[0]];
        const bool returns = input.op() == Op::transfer && input.device() != node.device();
        return returns ? input.inputs[0] : node.inputs[0];
      }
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
           op == Op::random_key || op == Op::carried;
  }

  void prune_into(PureGraph& pure) {
    List<std::uint8_t> needed(graph_.nodes.size());
    for (const NodeId output : graph_.outputs) needed[output] = 1;
    for (auto id = static_cast<NodeId>(needed.size()); id-- > 0;) {
      if (graph_.stands_for_effect(id)) needed[id] = 1;
      for (const NodeId input : graph_.nodes[id].inputs) needed[input] |= needed[id];
    }
    List<NodeId> renamed(needed.size());
    pure.graph.nodes.reserve(needed.size());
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
  /// Implicit transfers. They lack their attribute until the end, to merge with explicit ones.
  List<NodeId> mirrored_;
  /// The latest value assigned to each variable.
  List<NodeId> variables_;
};

}  // namespace rt::detail
