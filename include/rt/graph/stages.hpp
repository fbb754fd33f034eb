#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Cuts a function at the sizes that depend on its data.
///
/// A trace that meets such a size stops there, and what it has so far is the first stage. Once that
/// has run, the function is traced again with the size known, for the next stage. Each trace gives
/// the same nodes up to the cut, so a later stage takes their values from the earlier ones by id.
class Stages {
 public:
  /// Unwinds the function that is being traced.
  struct Stop {};

  explicit Stages(std::span<const std::int64_t> known_sizes) : known_(known_sizes) {}

  /// Each traced handle is shown here, so that it is known which of them outlive the stop.
  void note(const Tensor& handle) { handles_.push_back(handle); }

  [[nodiscard]] bool has_stopped() const { return !outputs_.empty(); }

  /// The value of the node `size`, or else throws `Stop`. `held` are nodes that variables hold.
  std::int64_t size(const Graph& graph, NodeId size, std::span<const NodeId> held) {
    if (used_ < known_.size()) {
      cut_ = graph.nodes.size();
      return known_[used_++];
    }
    if (has_stopped()) throw Stop{};  // NOLINT(*-exception-baseclass): no handler should take it
    end_ = graph.nodes.size();
    outputs_.push_back(size);
    const auto keep = [&](NodeId id) {
      if (id < end_ && is_computed(graph[id])) (id < cut_ ? still_held_ : outputs_).push_back(id);
    };
    for (const Tensor& handle : handles_) {
      if (handle.state().references > 1) keep(handle.state().symbol.value);
    }
    for (const NodeId id : held) keep(id);
    throw Stop{};  // NOLINT(*-exception-baseclass)
  }

  /// Notes where the function's stage begins and ends.
  void mark(Function& function) const {
    function.first_of_stage = cut_;
    if (!has_stopped()) return;
    function.is_partial = true;
    while (function.graph.nodes.size() > end_) function.graph.nodes.pop_back();
    function.graph.outputs = outputs_;
    function.still_held = still_held_;
  }

  /// The function's graph, with only its own stage left to be computed.
  static Graph stage_of(const Function& function) {
    Graph graph = function.graph;
    for (NodeId id = 0; id < function.first_of_stage; ++id) {
      Node& node = graph.nodes[id];
      if (is_computed(node))
        node = {{.op = Op::carried, .device = node.device()}, node.spec, {}, id};
    }
    return graph;
  }

 private:
  static bool is_computed(const Node& node) {
    return node.device() != nullptr && node.op() != Op::parameter && node.op() != Op::capture &&
           node.op() != Op::assign_variable;
  }

  std::span<const std::int64_t> known_;
  std::size_t used_ = 0;
  std::size_t cut_ = 0;
  std::size_t end_ = 0;
  List<Tensor> handles_;
  List<NodeId> outputs_;
  List<NodeId> still_held_;
};

}  // namespace rt::detail
