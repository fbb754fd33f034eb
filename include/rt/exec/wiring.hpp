#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/cost_estimate.hpp>
#include <rt/exec/node.hpp>

namespace rt::detail {

/// The connections of a dataflow graph, in flat tables. Each input of a node, and each result, is a
/// numbered slot.
struct Wiring {
  using Index = std::uint32_t;
  static constexpr Index none = UINT32_MAX;

  struct Node {
    Index first_slot = 0;
    Index inputs = 0;
    Index first_value = 0;
    Index outputs = 0;
    Index controlled = none;  ///< The first of the control edges that leave it.
    Index async_call = none;  ///< Its number among the asynchronous nodes.
    Index name = 0;           ///< Where it starts in `names`.
    CostEstimate cost{};
    bool is_costly = false;
    bool has_references = false;
    bool initialises = false;
  };

  struct Value {
    Index readers = none;  ///< The first of its edges.
    bool is_typed = false;
    DType dtype = float32;
  };

  /// Edges are listed latest reader first, so that on a stack of ready nodes the earliest is on
  /// top.
  struct Edge {
    Index node = none;  ///< None for a result.
    Index slot = none;
    Index next = none;
  };

  explicit Wiring(std::size_t argument_count) : arguments(argument_count), values(argument_count) {}

  [[gnu::cold]] void add(const NodeSpec& spec, bool is_async) {
    check(spec);
    const Index id = index(nodes.size());
    const Index first_slot = index(is_reference.size());
    nodes.push_back({.first_slot = first_slot,
                     .inputs = index(spec.inputs.size()),
                     .first_value = index(values.size()),
                     .outputs = index(spec.outputs),
                     .async_call = is_async ? async_calls++ : none,
                     .name = index(names.size()),
                     .is_costly = spec.is_costly && !is_async,
                     .has_references = !spec.references.empty(),
                     .initialises = spec.initialises});
    (names += spec.name) += '\0';
    for (const std::size_t value : spec.inputs) connect(value, id);
    for (const std::size_t place : spec.references) is_reference[first_slot + place] = 1;
    for (const std::size_t node : spec.after) link(nodes[node].controlled, id, none);
    for (std::size_t i = 0; i < spec.outputs; ++i) values.emplace_back();
    pending.push_back(index(spec.inputs.size() + spec.after.size()));
    if (pending.back() == 0) roots.push_back(id);
    most_outputs = std::max(most_outputs, spec.outputs);
  }

  /// The results are the last slots.
  [[gnu::cold]] void close(std::span<const std::size_t> results) {
    first_result = is_reference.size();
    for (const std::size_t value : results) {
      check_value(value);
      connect(value, none);
    }
  }

  void check_value(std::size_t value) const {
    if (value < values.size()) return;
    fail(Code::invalid_argument, "executor: value ", value, " is read before it is made");
  }

  /// `node` is null for the caller, whose outputs are the arguments.
  [[nodiscard]] const char* name_of(const Node* node) const {
    return node != nullptr ? &names[node->name] : "the caller";
  }

  std::size_t arguments;
  List<Node> nodes;
  List<Value> values;
  List<Edge> edges;
  List<Index> pending;  ///< For each node, the edges that end in it.
  List<Index> roots;
  List<char> is_reference;  ///< For each slot.
  std::string names;
  std::size_t first_result = 0;
  std::size_t most_outputs = 0;
  Index async_calls = 0;

 private:
  static Index index(std::size_t count) {
    if (count >= none) fail(Code::resource_exhausted, "executor: the graph is too large");
    return static_cast<Index>(count);
  }

  void check(const NodeSpec& spec) const {
    index(spec.outputs);
    for (const std::size_t value : spec.inputs) check_value(value);
    for (const std::size_t node : spec.after) {
      if (node < nodes.size()) continue;
      fail(Code::invalid_argument, "executor: node ", node, " is awaited before it is added");
    }
    for (const std::size_t place : spec.references) {
      if (place < spec.inputs.size()) continue;
      fail(Code::invalid_argument, "executor: input ", place, " is to be a reference, and absent");
    }
  }

  void connect(std::size_t value, Index node) {
    link(values[value].readers, node, index(is_reference.size()));
    is_reference.push_back(0);
  }

  void link(Index& first, Index node, Index slot) {
    edges.push_back({node, slot, first});
    first = index(edges.size() - 1);
  }
};

}  // namespace rt::detail
