#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/core/index_map.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Makes one product out of the thin ones that take views of one value by one matrix, as the steps
/// of an unrolled recurrence take their inputs. The matrix is then read once.
class SiblingProducts {
 public:
  /// The graph is pure. Its parameters keep their order.
  [[gnu::cold]] static void merge(Graph& graph) {
    SiblingProducts pass(graph);
    if (!pass.find_families()) return;
    for (NodeId id = 0; id < graph.nodes.size(); ++id) pass.copies_.push_back(pass.rewrite(id));
    for (const NodeId output : graph.outputs) pass.merged_.outputs.push_back(pass.copies_[output]);
    graph = std::move(pass.merged_);
  }

 private:
  static constexpr std::int64_t thin = 3;
  static constexpr std::size_t fewest = 4;
  /// All of a family's results are alive at once.
  static constexpr std::size_t most_bytes = 1 << 20;

  struct Family {
    List<NodeId> members;
    NodeId product = 0;
    std::int64_t rows_taken = 0;
  };

  explicit SiblingProducts(const Graph& graph) : graph_(graph) {}

  [[nodiscard]] NodeId base_of(NodeId id) const {
    while (is_view(graph_[id].op())) id = graph_[id].inputs[0];
    return id;
  }

  bool find_families() {
    IndexMap latest;
    bool has_any = false;
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_[id];
      const Shape& shape = node.spec.shape;
      if (node.op() != Op::matmul || shape.rank() != 2 || shape[0] > thin || shape.product() == 0)
        continue;
      const std::uint64_t key = std::uint64_t{base_of(node.inputs[0])} << 32 | node.inputs[1];
      std::uint32_t index = latest.find(key);
      if (index == IndexMap::absent ||
          graph_[families_[index].members[0]].device() != node.device() ||
          families_[index].members.size() * node.spec.bytes() >= most_bytes) {
        latest.set(key, index = static_cast<std::uint32_t>(families_.size()));
        families_.emplace_back();
      }
      families_[index].members.push_back(id);
      family_of_.set(id, index);
      has_any |= families_[index].members.size() >= fewest;
    }
    return has_any;
  }

  NodeId rewrite(NodeId id) {
    Node node = graph_[id];
    for (NodeId& input : node.inputs) input = copies_[input];
    const std::uint32_t index = family_of_.find(id);
    if (index == IndexMap::absent || families_[index].members.size() < fewest) {
      return merged_.add(std::move(node));
    }
    Family& family = families_[index];
    if (family.rows_taken == 0) family.product = add_product(family, node);
    node.operation.op = Op::slice;
    node.operation.ints = {0, family.rows_taken, node.spec.shape[0], 1};
    node.inputs = {&family.product, &family.product + 1};
    family.rows_taken += node.spec.shape[0];
    return merged_.add(std::move(node));
  }

  NodeId add_product(const Family& family, Node product) {
    Node rows{{.op = Op::concat, .device = product.device(), .ints = {0}},
              merged_[product.inputs[0]].spec};
    rows.spec.shape[0] = 0;
    for (const NodeId member : family.members) {
      rows.inputs.push_back(add_views(graph_[member].inputs[0]));
      rows.spec.shape[0] += graph_[member].spec.shape[0];
    }
    product.spec.shape[0] = rows.spec.shape[0];
    product.inputs[0] = merged_.add(std::move(rows));
    return merged_.add(std::move(product));
  }

  /// Those of later members are yet to be copied, though their base is not.
  NodeId add_views(NodeId id) {
    List<NodeId> chain;
    for (; id >= copies_.size(); id = graph_[id].inputs[0]) chain.push_back(id);
    for (id = copies_[id]; !chain.empty(); chain.pop_back()) {
      Node view = graph_[chain.back()];
      view.inputs[0] = id;
      id = merged_.add(std::move(view));
    }
    return id;
  }

  const Graph& graph_;
  List<Family> families_;
  IndexMap family_of_;
  List<NodeId> copies_;
  Graph merged_;
};

}  // namespace rt::detail
