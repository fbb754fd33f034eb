#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/graph/graph.hpp>
#include <rt/graph/partition_stages.hpp>

namespace rt::detail {

/// A piece of a graph: a cluster of ops on one device, one transfer to it, or one custom kernel.
struct Part {
  static constexpr std::size_t nothing = SIZE_MAX;

  const AbstractDevice* device = nullptr;
  Op op = Op::identity;  ///< `transfer` or `composite`, unless it is a cluster.
  /// Values of the whole graph. A cluster's own graph has them as its parameters and outputs.
  List<NodeId> inputs{};
  List<NodeId> outputs{};
  Graph graph{};
  /// An earlier part to wait for, so that its outputs are not made long before they are needed.
  std::size_t after = nothing;
};

/// Cuts a pure graph at its transfers and custom kernels. Each part comes after those whose outputs
/// it reads.
class Partitioner {
 public:
  [[gnu::cold]] static List<Part> run(const Graph& graph) {
    Partitioner pass(graph);
    pass.assign_parts();
    if (pass.parts_.size() == 1) pass.parts_[0].graph.nodes.reserve(graph.nodes.size());
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      // A lone local cluster takes all parameters in their own order, to be called directly.
      const bool is_lone_cluster = pass.parts_.size() == 1 && pass.parts_[0].op == Op::identity &&
                                   pass.parts_[0].device->space() != MemorySpace::remote;
      if (is_lone_cluster && graph[id].op() == Op::parameter) pass.local_id(id, 0);
      if (pass.part_of_[id] != nowhere) pass.copy(id, pass.part_of_[id]);
    }
    for (const NodeId output : graph.outputs) pass.export_value(output);
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (graph.stands_for_effect(id)) pass.export_value(id);
    }
    return std::move(pass.parts_);
  }

 private:
  static constexpr std::size_t nowhere = SIZE_MAX;

  explicit Partitioner(const Graph& graph)
      : graph_(graph), part_of_(graph.nodes.size(), nowhere), is_exported_(graph.nodes.size()) {}

  /// Parameters belong to no part, and neither do numbers, which each part copies.
  void assign_parts() {
    const List<Stage> stages = Stager::run(graph_);
    List<List<NodeId>> by_stage;
    for (NodeId id = 0; id < stages.size(); ++id) {
      const Node& node = graph_[id];
      while (stages[id].number >= by_stage.size()) by_stage.emplace_back();
      if (node.op() != Op::parameter && node.device() != nullptr)
        by_stage[stages[id].number].push_back(id);
    }
    std::size_t pacer = Part::nothing;  // The latest part that its own inputs hold back.
    for (const List<NodeId>& stage : by_stage) {
      add_parts(stage);
      for (const NodeId id : stage) parts_[part_of_[id]].after = pacer;
      for (const NodeId id : stage) {
        if (!stages[id].is_delayed) parts_[pacer = part_of_[id]].after = Part::nothing;
      }
    }
  }

  /// A cluster for each device, and a part for each op that stands alone, with its results.
  void add_parts(const List<NodeId>& stage) {
    List<std::size_t> clusters;
    for (const NodeId id : stage) {
      const Node& node = graph_[id];
      const bool is_alone = stands_alone(node.op());
      std::size_t& part = part_of_[id] = parts_.size();
      for (const std::size_t cluster : clusters) {
        if (!is_alone && parts_[cluster].device == node.device()) part = cluster;
      }
      if (node.op() == Op::result) part = part_of_[node.inputs[0]];
      if (part < parts_.size()) continue;
      parts_.push_back({node.device(), is_alone ? node.op() : Op::identity});
      if (!is_alone) clusters.push_back(part);
    }
  }

  // NOLINTBEGIN(*-no-recursion): only along the few views of one number
  NodeId copy(NodeId id, std::size_t part) {
    Node node = graph_[id];
    for (NodeId& input : node.inputs) input = local_id(input, part);
    return add(id, part, std::move(node));
  }

  NodeId add(NodeId id, std::size_t part, Node node) {
    const NodeId local = parts_[part].graph.add(std::move(node));
    local_ids_.set(part << 32 | id, local);
    return local;
  }

  NodeId local_id(NodeId id, std::size_t part) {
    const NodeId known = local_ids_.find(part << 32 | id);
    if (known != IndexMap::absent) return known;
    const Node& node = graph_[id];
    if (part_of_[id] == nowhere && node.op() != Op::parameter) return copy(id, part);
    export_value(id);
    Part& reader = parts_[part];
    const Operation parameter{.op = Op::parameter, .device = node.device()};
    reader.inputs.push_back(id);
    return add(id, part, {parameter, node.spec, {}, reader.inputs.size() - 1});
  }
  // NOLINTEND(*-no-recursion)

  void export_value(NodeId id) {
    if (part_of_[id] == nowhere || std::exchange(is_exported_[id], 1) != 0) return;
    Part& owner = parts_[part_of_[id]];
    owner.outputs.push_back(id);
    owner.graph.outputs.push_back(local_ids_.find(part_of_[id] << 32 | id));
  }

  const Graph& graph_;
  List<Part> parts_;
  std::vector<std::size_t> part_of_;
  List<char> is_exported_;
  IndexMap local_ids_;  ///< A node's id in a part, by both.
};

}  // namespace rt::detail
