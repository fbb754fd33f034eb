#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <rt/core/inline_vector.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>
#include <rt/graph/control.hpp>

namespace rt::detail {

/// A node's position in its graph, which also names its value.
using NodeId = std::uint32_t;

struct Graph;

/// One op. A decomposed composite is followed by a `result` node for each output but the first. A
/// control op, or a composite that runs its own kernel, has no value itself, and a `result` node
/// for every output.
struct Node {
  /// Its `device` is where the value lives: null for a number, or a view of one.
  Operation operation;
  Spec spec;
  InlineVector<NodeId, 3> inputs{};
  /// The bits of a constant; or which parameter, capture, variable, random draw or result.
  std::uint64_t payload = 0;
  /// The decomposition of a composite that has no kernel for its device.
  std::shared_ptr<const Graph> body{};
  /// Owns the descriptor of a control op.
  std::shared_ptr<const Control> control{};
  /// Whether a scope, a variable or the op itself chose the device.
  bool is_requested = false;
  /// Whether the right side of a product is packed; see `Product`.
  bool takes_panels = false;

  [[nodiscard]] Op op() const { return operation.op; }
  [[nodiscard]] const AbstractDevice* device() const { return operation.device; }
};

/// Nodes in program order, so each comes after its inputs.
struct Graph {
  std::vector<Node> nodes;
  List<NodeId> outputs;

  [[gnu::noinline]] NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return static_cast<NodeId>(nodes.size() - 1);
  }

  const Node& operator[](NodeId id) const { return nodes[id]; }

  /// Whether a node is the first result of an op with an effect. It is needed, as an output is.
  [[nodiscard]] bool stands_for_effect(NodeId id) const {
    const Node& node = nodes[id];
    return node.op() == Op::result && node.payload == 0 &&
           nodes[node.inputs[0]].operation.has_effect();
  }

  // NOLINTNEXTLINE(*-no-recursion): only as deep as composites nest
  [[nodiscard, gnu::cold]] bool has_effect() const {
    for (const Node& node : nodes) {  // NOLINT(*-anyofallof)
      if (node.operation.has_effect() || (node.body && node.body->has_effect())) return true;
    }
    return false;
  }
};

/// A graph as it was traced, with what it refers to.
struct Function {
  Graph graph;
  /// In the body of a control op these are empty, and the op's inputs take their place.
  List<Tensor> captures;
  /// First the stand-ins for its variable arguments, and then those that it captures. A variable
  /// that was made during the trace is just a name for values, and is not among them.
  std::vector<Variable> variables;
  std::size_t variable_arguments = 0;
  /// The variables that had no value when the trace met them.
  List<std::size_t> uninitialized;
  std::size_t draws = 0;
  /// Whether a tape watched a tensor argument or a capture, and so can tell if two are one handle.
  bool watches_inputs = false;
  /// Whether the trace stopped at a size that depends on data. Its outputs are then that size, and
  /// the values that the rest of the function may use.
  bool is_partial = false;
  /// The nodes before this one belong to earlier stages. A partial function lists those of their
  /// values that are still held.
  std::size_t first_of_stage = 0;
  List<NodeId> still_held;
};

}  // namespace rt::detail
