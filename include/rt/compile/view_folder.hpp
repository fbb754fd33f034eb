#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <rt/compile/lower.hpp>
#include <rt/compile/memory_order.hpp>
#include <rt/compile/own_terms.hpp>
#include <rt/compile/tasks.hpp>
#include <rt/core/box.hpp>
#include <rt/core/index_map.hpp>

namespace rt::detail {

/// Folds the views of a cluster into the strides of whatever reads them, adding a copy where an op
/// or an output needs real, dense memory.
///
/// An op works in the memory order of its computed inputs, and its result is a permuted view. So
/// the channels that a convolution leaves innermost stay there, with no transposes between layers.
class ViewFolder {
 public:
  /// `strides` has those of each parameter.
  static List<Task> run(const Graph& graph, std::span<const Strides> strides,
                        const PlanOptions& options) {
    ViewFolder pass(graph, options);
    pass.views_.reserve(graph.nodes.size());
    pass.tasks_.reserve(graph.nodes.size());
    for (const NodeId output : graph.outputs) pass.is_output_[output] = true;
    for (const Node& node : graph.nodes) {
      pass.views_.push_back(node.control ? pass.add_control(node) : pass.fold(node));
      if (node.op() == Op::parameter) pass.views_.back().layout.strides = strides[node.payload];
    }
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) pass.bind_output(i);
    pass.count_readers();
    for (TaskId id = 0; id < pass.tasks_.size(); ++id) pass.place_parts(id);
    return std::move(pass.tasks_);
  }

 private:
  ViewFolder(const Graph& graph, const PlanOptions& options)
      : graph_(graph), options_(options), is_output_(graph.nodes.size()) {}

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

  /// Numbers and counters exist only inside fused kernels.
  [[nodiscard]] bool is_in_memory(const View& view) const {
    return !tasks_[view.task].is_literal() && tasks_[view.task].op() != Op::iota;
  }

  /// Other ops get a copy of those, made before broadcasting.
  View in_memory(const View& view, const AbstractDevice* device) {
    const Task& root = tasks_[view.task];
    if (is_in_memory(view)) return view;
    const Shape whole = root.op() == Op::iota ? root.spec.shape : Shape{};
    if (written_out_.find(view.task) == IndexMap::absent) {
      written_out_.set(view.task, dense_copy({view.task, Layout::dense(whole)}, device).task);
    }
    return {written_out_.find(view.task), view.layout};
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
    Task task{node.operation, node.spec, node.payload};
    task.inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) {
      task.inputs.push_back(task.is_fusable() ? views_[input]
                                              : in_memory(views_[input], node.device()));
    }
    if (node.op() == Op::matmul) describe_product(task, node.takes_panels);
    const Axes order =
        is_output_[views_.size()] && !is_reduction(node.op()) ? Axes{} : order_for(task);
    if (!order.empty()) permute(task, order);
    if (node.op() == Op::concat) task = with_corners(task);
    if (node.op() == Op::sum) own_terms_.give_to(task);
    View view = add(std::move(task));
    if (!order.empty()) view.layout = view.layout.permuted(places_in(order));
    return view;
  }

  /// That of the largest computed input that is not broadcast; empty to keep the axes as they are.
  [[nodiscard]] Axes order_for(const Task& task) const {
    const bool is_concat = task.op() == Op::concat;
    if (!is_concat && (!task.is_fusable() || task.op() == Op::copy)) return {};
    Axes best;
    std::int64_t most = 0;
    for (const auto& [source, layout] : task.inputs) {
      if (layout.shape.product() <= most || !tasks_[source].computes() ||
          (!is_concat && layout.shape != task.domain())) {
        continue;
      }
      const Axes order = memory_order(layout);
      if (order.empty()) continue;
      best = order;
      most = layout.shape.product();
    }
    return std::ranges::is_sorted(best) ? Axes{} : best;
  }

  /// The axes of a reduction need no change, since the shapes say which they are.
  [[gnu::noinline]] static void permute(Task& task, const Axes& order) {
    for (View& input : task.inputs) {
      if (is_elementwise(task.op())) input.layout = input.layout.broadcast(task.spec.shape);
      input.layout = input.layout.permuted(order);
    }
    task.spec.shape = Layout::dense(task.spec.shape).permuted(order).shape;
    Dims& ints = task.operation.ints;
    if (task.op() == Op::concat) ints[0] = places_in(order)[static_cast<int>(ints[0])];
  }

  /// Where it can, the product reads what its left side is a copy of.
  [[gnu::noinline]] void describe_product(Task& task, bool takes_panels) {
    if (task.spec.shape.product() == 0) return;
    const std::optional<DType> narrow = options_.is_bound_whole ? skip_casts(task) : std::nullopt;
    View& a = task.inputs[0];
    View& b = task.inputs[1];
    if (takes_panels && !b.layout.is_dense()) b = dense_copy(b, task.operation.device);
    const Layout right =
        takes_panels ? Layout::dense({a.layout.shape.back(), task.spec.shape.back()}) : b.layout;
    Product product{describe_matmul(a.layout, right, task.spec), {}, {}, takes_panels, narrow};
    const Task& root = tasks_[a.task];
    if (options_.fuses_products && root.op() == Op::copy && a.layout.offset == 0) {
      const View& source = root.inputs[0];
      const std::optional<Product> in_place = CopyUndoer::run(product, source.layout);
      if (in_place && is_in_memory(source)) {
        product = *in_place;
        a = source;
      }
    }
    if (options_.is_bound_whole && is_large_over_windows(product, a)) {
      a = root.inputs[0];
      product.windows = a.layout;
    }
    task.product = shared(new const Product(product));
  }

  /// Whether `a` is all of a copy that repeats elements, and costs more than a launch does.
  [[nodiscard]] bool is_large_over_windows(const Product& product, const View& a) const {
    constexpr std::int64_t most_small_terms = 1 << 27;
    const Task& copy = tasks_[a.task];
    const std::int64_t elements = product.m * product.k;
    return copy.op() == Op::copy && !product.narrow && product.batch.product() == 1 &&
           a.layout.is_dense() && elements == copy.spec.shape.product() &&
           elements > most_small_terms / product.n && is_in_memory(copy.inputs[0]) &&
           tasks_[copy.inputs[0].task].spec.shape.product() < elements;
  }

  /// Makes a product read the 16-bit floats that both of its sides were widened from, if it can.
  [[gnu::cold]] std::optional<DType> skip_casts(Task& product) const {
    List<View> sources;
    for (const auto& [task, layout] : product.inputs) {
      if (tasks_[task].op() != Op::cast) return std::nullopt;
      View source = tasks_[task].inputs[0];
      if (layout.shape != source.layout.shape || !layout.is_dense()) {
        if (!source.layout.is_dense()) return std::nullopt;
        source.layout = {layout.shape, layout.strides, layout.offset + source.layout.offset};
      }
      if (!is_in_memory(source)) return std::nullopt;
      sources.push_back(source);
    }
    const DType dtype = tasks_[sources[0].task].spec.dtype;
    if ((dtype != float16 && dtype != bfloat16) || tasks_[sources[1].task].spec.dtype != dtype ||
        product.spec.dtype != float32) {
      return std::nullopt;
    }
    product.inputs = sources;
    return dtype;
  }

  /// The parts of a concat along another axis go straight to their places in this one, so padding
  /// several axes writes each element once.
  [[nodiscard, gnu::noinline]] Task with_corners(const Task& concat) const {
    constexpr std::size_t most_inner_parts = 8;
    const int axis = static_cast<int>(concat.operation.ints[0]);
    Task task{concat.operation, concat.spec};
    std::int64_t start = 0;
    for (const View& view : concat.inputs) {
      const Task& root = tasks_[view.task];
      if (root.op() == Op::concat && root.operation.ints[0] != axis &&
          root.inputs.size() <= most_inner_parts && view.layout.shape == root.spec.shape &&
          view.layout.is_dense()) {
        for (const View& part : root.inputs) task.inputs.push_back(part);
        for (const Dims& corner : root.corners)
          task.corners.push_back(corner.with(axis, corner[axis] + start));
      } else {
        task.inputs.push_back(view);
        task.corners.push_back(Dims::filled(task.spec.shape.rank(), 0).with(axis, start));
      }
      start += view.layout.shape[axis];
    }
    return task;
  }

  /// Its `result` nodes follow it, and become tasks that only name its output buffers.
  [[gnu::cold]] View add_control(const Node& node) {
    List<bool> needed(node.control->outputs);
    for (auto id = static_cast<NodeId>(views_.size() + 1);
         id < graph_.nodes.size() && graph_[id].op() == Op::result; ++id) {
      needed[graph_[id].payload] = graph_[id].spec.shape.product() > 0;
    }
    Task task{node.operation, {}};
    const Task& key = tasks_[views_[node.inputs[0]].task];
    const bool is_key_on_host = key.is_literal() && key.op() == Op::parameter;
    task.program =
        node.control->compile({node.device(), options_.is_real_time, !is_key_on_host}, needed);
    task.spec = {uint8, {task.program->scratch_bytes + 1}};
    for (const NodeId input : node.inputs) {
      const View& view = views_[input];
      const bool is_key = task.inputs.empty() && is_key_on_host;
      const bool is_dense = view.layout.is_dense() && is_in_memory(view);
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

  void count_readers() {
    for (std::size_t id = tasks_.size(); id-- > 0;) {
      if (tasks_[id].readers == 0 && !tasks_[id].is_needed_unread()) continue;
      for (const View& input : tasks_[id].inputs) ++tasks_[input.task].readers;
    }
  }

  /// An elementwise part that only this concat reads is written in its place, unless that would cut
  /// its kernel into short rows.
  void place_parts(TaskId id) {
    constexpr std::int64_t long_row = 32;
    const Task& concat = tasks_[id];
    if (concat.op() != Op::concat || (concat.readers == 0 && !concat.output)) return;
    for (std::size_t i = 0; i < concat.inputs.size(); ++i) {
      const Layout& seen = concat.inputs[i].layout;
      Task& part = tasks_[concat.inputs[i].task];
      if (!is_elementwise(part.op()) || part.readers != 1 || part.output ||
          seen.shape != part.spec.shape || !seen.is_dense()) {
        continue;
      }
      const Layout place = Layout::dense(concat.spec.shape).box(concat.corners[i], seen.shape);
      if (place.is_dense() || seen.shape.back() >= long_row)
        part.home = shared(new const View{id, place});
    }
  }

  const Graph& graph_;
  const PlanOptions& options_;
  List<bool> is_output_;
  List<Task> tasks_;
  OwnTerms own_terms_{tasks_};
  List<View> views_;
  IndexMap written_out_;
};

}  // namespace rt::detail
