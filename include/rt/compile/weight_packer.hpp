#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rt/compile/memory_order.hpp>
#include <rt/compile/product.hpp>
#include <rt/compile/target.hpp>
#include <rt/core/index_map.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// How to make the packed form of a weight from the one tensor that it comes from.
struct Packing {
  Graph graph;  ///< From that tensor, as its only parameter.
  /// The views that give the tensor back. Empty unless the function needs it for nothing else.
  List<Operation> undo;
};

/// A pure graph whose products take their weights in panels.
struct PackedGraph {
  /// What a parameter stands for: one of the original graph, or a packed form of that.
  struct Feed {
    std::size_t parameter = 0;
    std::size_t packing = SIZE_MAX;
  };

  Graph graph;
  List<Feed> feeds;
  List<Packing> packings;
};

/// Finds the products whose right side comes from one parameter that is steady from run to run.
class WeightPacker {
 public:
  enum class Mode : std::uint8_t {
    inside,   ///< Ops of the graph pack them, and its parameters stay as they are.
    outside,  ///< The packed forms become parameters.
  };

  /// The graph has no nodes if there is nothing to pack.
  [[gnu::cold]] static PackedGraph run(const Graph& graph, std::span<const bool> is_steady,
                                       Mode mode) {
    WeightPacker pass(graph, mode);
    pass.find_sources(is_steady);
    if (!pass.choose_weights()) return {};
    pass.rewrite();
    return std::move(pass.result_);
  }

 private:
  static constexpr NodeId varies = UINT32_MAX;
  static constexpr NodeId no_source = UINT32_MAX - 1;
  /// A row-major weight of this size is read as quickly in place.
  static constexpr std::size_t small_bytes = 32 << 10;
  /// From this size on, a second copy is not worth its memory.
  static constexpr std::size_t large_bytes = 16 << 20;

  struct Facts {
    NodeId source = varies;  ///< The steady parameter that alone decides its value.
    bool is_weight = false;  ///< Products read it in panels.
    bool is_needed = false;  ///< As it is.
    NodeId copy = 0;
    NodeId packed = 0;
    // Only for a parameter:
    std::size_t weights = 0;
    std::size_t weight_bytes = 0;
  };

  WeightPacker(const Graph& graph, Mode mode)
      : graph_(graph), mode_(mode), facts_(graph.nodes.size()) {}

  void find_sources(std::span<const bool> is_steady) {
    for (NodeId id = 0; id < facts_.size(); ++id) {
      const Node& node = graph_[id];
      const Op op = node.op();
      NodeId& source = facts_[id].source;
      if (op == Op::parameter && is_steady[node.payload] && node.device() != nullptr) source = id;
      if (!is_view(op) && !is_elementwise(op) && op != Op::concat && op != Op::constant) continue;
      source = no_source;
      for (const NodeId input : node.inputs) {
        const NodeId other = facts_[input].source;
        if (other != no_source) source = source == no_source || source == other ? other : varies;
      }
    }
  }

  [[nodiscard]] bool is_worth_packing(const Node& product) const {
    constexpr std::int64_t vector = 8;
    const Spec& weight = graph_[product.inputs[1]].spec;
    NodeId root = product.inputs[1];
    while (graph_[root].op() == Op::reshape) root = graph_[root].inputs[0];
    const bool is_ready = graph_[root].op() == Op::parameter && weight.bytes() <= small_bytes;
    return !is_ready && facts_[root].source < no_source && product.spec.bytes() > 0 &&
           weight.shape.back() >= vector && weight.shape[-2] > 0 &&
           weight.shape.product() == weight.shape[-2] * weight.shape.back() &&
           Target::of(*product.device()).binds_steps();
  }

  bool choose_weights() {
    bool has_any = false;
    for (const Node& node : graph_.nodes) {
      if (node.op() != Op::matmul || !is_worth_packing(node)) continue;
      const NodeId weight = node.inputs[1];
      const NodeId source = facts_[weight].source;
      const std::size_t total = facts_[source].weight_bytes + graph_[weight].spec.bytes();
      // Twice the size lets 16-bit floats widen, and keeps quantised weights small.
      if (facts_[weight].is_weight || total > 2 * graph_[source].spec.bytes()) continue;
      facts_[weight].is_weight = has_any = true;
      facts_[source].weight_bytes = total;
      ++facts_[source].weights;
    }
    if (!has_any) return false;
    find_needed();
    for (Facts& facts : facts_) {
      facts.is_weight = facts.is_weight && (facts_[facts.source].weight_bytes < large_bytes ||
                                            is_replaced(facts.source));
    }
    find_needed();
    return true;
  }

  [[nodiscard]] bool is_replaced(NodeId source) const {
    return !facts_[source].is_needed && facts_[source].weights == 1;
  }

  [[nodiscard]] bool takes_panels(const Node& node) const {
    return node.op() == Op::matmul && facts_[node.inputs[1]].is_weight;
  }

  void find_needed() {
    for (const NodeId output : graph_.outputs) facts_[output].is_needed = true;
    for (auto id = static_cast<NodeId>(facts_.size()); id-- > 0;) {
      const Node& node = graph_[id];
      facts_[id].is_needed |= graph_.stands_for_effect(id);
      if (!facts_[id].is_needed) continue;
      const std::size_t count = takes_panels(node) ? 1 : node.inputs.size();
      for (std::size_t i = 0; i < count; ++i) facts_[node.inputs[i]].is_needed = true;
    }
  }

  void rewrite() {
    Graph& graph = result_.graph;
    graph.nodes.reserve(graph_.nodes.size());
    for (NodeId id = 0; id < facts_.size(); ++id) {
      Facts& facts = facts_[id];
      if (facts.is_needed || mode_ == Mode::inside) {
        Node node = graph_[id];
        node.takes_panels = takes_panels(node);
        for (NodeId& input : node.inputs) input = facts_[input].copy;
        if (node.takes_panels) node.inputs[1] = facts_[graph_[id].inputs[1]].packed;
        facts.copy = node.op() == Op::parameter ? add_parameter(node, {node.payload})
                                                : graph.add(std::move(node));
      }
      if (!facts.is_weight) continue;
      facts.packed = mode_ == Mode::inside ? pack(graph, facts.copy) : pack_outside(id);
    }
    for (const NodeId output : graph_.outputs) graph.outputs.push_back(facts_[output].copy);
  }

  NodeId add_parameter(const Node& like, PackedGraph::Feed feed) {
    result_.feeds.push_back(feed);
    return add(result_.graph, {.op = Op::parameter, .device = like.device()}, like.spec, {},
               result_.feeds.size() - 1);
  }

  NodeId pack_outside(NodeId weight) {
    const NodeId source = facts_[weight].source;
    Packing& packing = result_.packings.emplace_back();
    const NodeId packed = pack(packing.graph, extract(weight, packing.graph));
    packing.graph.outputs.push_back(packed);
    if (is_replaced(source)) packing.undo = undoing(weight);
    return add_parameter(packing.graph[packed],
                         {graph_[source].payload, result_.packings.size() - 1});
  }

  /// Copies a value and all that it comes from.
  NodeId extract(NodeId root, Graph& into) const {
    IndexMap copies;
    List<NodeId> stack(&root, &root + 1);
    while (!stack.empty()) {
      const NodeId id = stack.back();
      Node node = graph_[id];
      for (NodeId& input : node.inputs) {
        if (copies.find(input) == IndexMap::absent) stack.push_back(input);
        input = copies.find(input);
      }
      if (stack.back() != id) continue;
      stack.pop_back();
      if (node.op() == Op::parameter) node.payload = 0;
      if (copies.find(id) == IndexMap::absent) copies.set(id, into.add(std::move(node)));
    }
    return copies.find(root);
  }

  [[gnu::noinline]] static NodeId add(Graph& graph, const Operation& operation, const Spec& spec,
                                      std::span<const NodeId> inputs, std::uint64_t payload = 0) {
    return graph.add({operation, spec, {inputs.data(), inputs.data() + inputs.size()}, payload});
  }

  [[gnu::noinline]] static NodeId view(Graph& graph, NodeId input, Op op, const Dims& ints) {
    const Operation operation{.op = op, .device = graph[input].device(), .ints = ints};
    const Spec spec = graph[input].spec;
    const Layout viewed = Layout::dense(spec.shape).viewed(operation).value_or(Layout{});
    return add(graph, operation, {spec.dtype, viewed.shape}, {&input, 1});
  }

  /// [k, n] as [panels, k, width], with zeros past the last column.
  static NodeId pack(Graph& graph, NodeId weight) {
    const auto [dtype, shape] = graph[weight].spec;
    const std::int64_t k = shape[-2];
    const std::int64_t width = panel_bytes / size_of(dtype);
    const std::int64_t whole = shape.back() / width;
    const std::int64_t edge = shape.back() % width;
    const NodeId matrix = view(graph, weight, Op::reshape, {k, shape.back()});
    Operation join{.op = Op::concat, .device = graph[weight].device(), .ints = {2}};
    const auto panels = [&](std::int64_t first, std::int64_t count, std::int64_t columns) {
      const NodeId part = view(graph, matrix, Op::slice, {1, first * width, count * columns, 1});
      return view(graph, view(graph, part, Op::reshape, {k, count, columns}), Op::permute_dims,
                  {1, 0, 2});
    };
    List<NodeId> parts;
    if (whole > 0) parts.push_back(panels(0, whole, width));
    if (edge > 0) {
      const NodeId zero = add(graph, {.op = Op::constant}, {dtype, {}}, {});
      const std::array last{panels(whole, 1, edge),
                            view(graph, zero, Op::broadcast_to, {1, k, width - edge})};
      parts.push_back(add(graph, join, {dtype, {1, k, width}}, last));
    }
    join.ints = {0};
    return add(graph, join, {dtype, {whole + (edge > 0 ? 1 : 0), k, width}}, parts);
  }

  /// Empty unless the weight only rearranges its source.
  [[nodiscard]] List<Operation> undoing(NodeId id) const {
    const auto [dtype, shape] = graph_[id].spec;
    const std::int64_t width = panel_bytes / size_of(dtype);
    List<Operation> views;
    const auto then = [&](Op op, const Dims& ints) { views.push_back({.op = op, .ints = ints}); };
    then(Op::permute_dims, {1, 0, 2});
    then(Op::reshape, {shape[-2], (shape.back() + width - 1) / width * width});
    then(Op::slice, {1, 0, shape.back(), 1});
    then(Op::reshape, shape);
    for (; graph_[id].op() != Op::parameter; id = graph_[id].inputs[0]) {
      const Node& node = graph_[id];
      if (node.op() != Op::reshape && node.op() != Op::permute_dims) return {};
      then(node.op(), node.op() == Op::reshape ? graph_[node.inputs[0]].spec.shape
                                               : places_in(node.operation.ints));
    }
    return views;
  }

  const Graph& graph_;
  Mode mode_;
  List<Facts> facts_;
  PackedGraph result_;
};

}  // namespace rt::detail
