#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <rt/core/inline_vector.hpp>
#include <rt/core/layout.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

using TaskId = std::uint32_t;

/// Elements of a task's result.
struct View {
  TaskId task = 0;
  Layout layout;

  friend bool operator==(const View& a, const View& b) {
    return a.task == b.task && a.layout.offset == b.layout.offset &&
           a.layout.shape == b.layout.shape && a.layout.strides == b.layout.strides;
  }
};

/// A node that is not a view: a parameter, a constant, an iota, or an op with a dense result.
struct Task {
  Operation operation;
  Spec spec;
  std::uint64_t payload = 0;
  List<View> inputs{};
  std::optional<std::size_t> output{};  ///< Which output of the cluster it is.
  /// The code of a control op. The task's own result is the scratch memory of that.
  std::shared_ptr<const Subprogram> program{};
  List<Dims> corners{};  ///< For a concat, the index in the result at which each input begins.

  [[nodiscard]] Op op() const { return operation.op; }
  [[nodiscard]] bool computes() const { return !inputs.empty(); }
  [[nodiscard]] bool is_fusable() const { return is_elementwise(op()) || is_reduction(op()); }
  [[nodiscard]] bool is_literal() const { return operation.device == nullptr; }
  /// What a fusable task loops over.
  [[nodiscard]] const Shape& domain() const {
    return is_reduction(op()) ? inputs[0].layout.shape : spec.shape;
  }
};

/// Folds the views of a cluster into the strides of whatever reads them, adding a copy where an op
/// or an output needs real, dense memory.
class ViewFolder {
 public:
  /// `strides` has those of each parameter.
  static List<Task> run(const Graph& graph, std::span<const Strides> strides, bool is_real_time) {
    ViewFolder pass(graph);
    for (const Node& node : graph.nodes) {
      pass.views_.push_back(node.control ? pass.add_control(node, is_real_time) : pass.fold(node));
      if (node.op() == Op::parameter) pass.views_.back().layout.strides = strides[node.payload];
    }
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) pass.bind_output(i);
    return std::move(pass.tasks_);
  }

 private:
  explicit ViewFolder(const Graph& graph) : graph_(graph) {}

  View add(Task task) {
    tasks_.push_back(std::move(task));
    return {static_cast<TaskId>(tasks_.size() - 1), Layout::dense(tasks_.back().spec.shape)};
  }

  View dense_copy(const View& view, const AbstractDevice* device) {
    const Spec spec{tasks_[view.task].spec.dtype, view.layout.shape};
    Task copy{{.op = Op::copy, .device = device}, spec};
    copy.inputs.push_back(view);
    return add(std::move(copy));
  }

  /// Numbers and counters exist only inside fused kernels. Others get a copy, before broadcasting.
  View in_memory(const View& view, const AbstractDevice* device) {
    const Task& root = tasks_[view.task];
    if (!root.is_literal() && root.op() != Op::iota) return view;
    const Shape whole = root.op() == Op::iota ? root.spec.shape : Shape{};
    return {dense_copy({view.task, Layout::dense(whole)}, device).task, view.layout};
  }

  View fold(const Node& node) {
    if (is_view(node.op())) {
      View view = views_[node.inputs[0]];
      if (!view.layout.viewed(node.operation)) view = dense_copy(view, node.device());
      return {view.task, view.layout.viewed(node.operation).value_or(Layout{})};
    }
    // A tensor full of one number need not be written out.
    if (node.op() == Op::copy && tasks_[views_[node.inputs[0]].task].is_literal()) {
      return views_[node.inputs[0]];
    }
    if (node.op() == Op::concat) return add_concat(node);
    Task task{node.operation, node.spec, node.payload};
    for (const NodeId input : node.inputs) {
      task.inputs.push_back(task.is_fusable() ? views_[input]
                                              : in_memory(views_[input], node.device()));
    }
    return add(std::move(task));
  }

  /// The parts of a concat along another axis go straight to their places in this one, so padding
  /// several axes writes each element once.
  View add_concat(const Node& node) {
    constexpr std::size_t most_inner_parts = 8;
    const int axis = static_cast<int>(node.operation.ints[0]);
    Task task{node.operation, node.spec};
    std::int64_t start = 0;
    for (const NodeId input : node.inputs) {
      const View view = in_memory(views_[input], node.device());
      const Task& root = tasks_[view.task];
      if (root.op() == Op::concat && root.operation.ints[0] != axis &&
          root.inputs.size() <= most_inner_parts && view.layout.shape == root.spec.shape &&
          view.layout.is_dense()) {
        for (const View& part : root.inputs) task.inputs.push_back(part);
        for (const Dims& corner : root.corners)
          task.corners.push_back(corner.with(axis, corner[axis] + start));
      } else {
        task.inputs.push_back(view);
        task.corners.push_back(Dims::filled(node.spec.shape.rank(), 0).with(axis, start));
      }
      start += view.layout.shape[axis];
    }
    return add(std::move(task));
  }

  /// Its `result` nodes follow it, and become tasks that only name its output buffers.
  [[gnu::cold]] View add_control(const Node& node, bool is_real_time) {
    List<bool> needed(node.control->outputs);
    for (auto id = static_cast<NodeId>(views_.size() + 1);
         id < graph_.nodes.size() && graph_[id].op() == Op::result; ++id) {
      needed[graph_[id].payload] = graph_[id].spec.shape.product() > 0;
    }
    Task task{node.operation, {}};
    const Task& key = tasks_[views_[node.inputs[0]].task];
    const bool is_key_on_host = key.is_literal() && key.op() == Op::parameter;
    task.program = node.control->compile({node.device(), is_real_time, !is_key_on_host}, needed);
    task.spec = {uint8, {task.program->scratch_bytes + 1}};
    for (const NodeId input : node.inputs) {
      const View& view = views_[input];
      const Task& root = tasks_[view.task];
      const bool is_key = task.inputs.empty() && is_key_on_host;
      const bool is_dense = view.layout.is_dense() && !root.is_literal() && root.op() != Op::iota;
      task.inputs.push_back(is_key || is_dense ? view : dense_copy(view, node.device()));
    }
    return add(std::move(task));
  }

  void bind_output(std::size_t index) {
    const NodeId id = graph_.outputs[index];
    View view = views_[id];
    const Task& root = tasks_[view.task];
    const bool is_whole = view.layout.is_dense() && view.layout.offset == 0 &&
                          view.layout.shape.product() == root.spec.shape.product();
    if (!is_whole || !root.computes() || root.output) view = dense_copy(view, graph_[id].device());
    tasks_[view.task].output = index;
  }

  const Graph& graph_;
  List<Task> tasks_;
  List<View> views_;
};

}  // namespace rt::detail
