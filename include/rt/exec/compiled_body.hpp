#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include <rt/compile/weight_packer.hpp>
#include <rt/core/box.hpp>
#include <rt/exec/executable.hpp>
#include <rt/graph/graph_context.hpp>
#include <rt/graph/print.hpp>
#include <rt/graph/replay.hpp>
#include <rt/graph/simplify.hpp>

namespace rt::detail {

/// The body of a control op, or of a real-time plan. It is one cluster if it can be. One with a
/// transfer, a custom kernel or an effect is an Executable, and copies its buffers in and out.
class DeviceBody final : public CompiledBody {
 public:
  [[gnu::cold]] DeviceBody(const Function& function, std::span<const bool> needed, const Site& site,
                           Engine& engine)
      : device_(Target::of(*site.device)), engine_(engine) {
    List<NodeId> kept;
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i]) continue;
      outputs.push_back(i);
      kept.push_back(function.graph.outputs[i]);
    }
    Graph graph = function.graph;
    if (site.is_real_time) prefer_decompositions(graph);
    PureGraph pure = Simplifier::run(graph, kept, function.variables.size(), true);
    const List<bool> is_steady = site.repeats ? pure.steady_parameters() : List<bool>();
    parameters = std::move(pure.parameters);
    assigned = std::move(pure.assigned);
    List<Strides> strides;
    bool is_one_cluster = true;
    for (Node& node : pure.graph.nodes) {
      if (node.op() == Op::parameter) {
        strides.push_back(dense_strides(node.spec.shape));
        inputs_.push_back(node.spec);
      }
      if (site.is_real_time) make_real_time(node);
      is_one_cluster &= node.op() != Op::transfer && node.op() != Op::composite &&
                        !node.operation.has_effect() &&
                        (node.device() == nullptr || node.device() == site.device);
    }
    if (!is_one_cluster) {
      executable_ = Box(new Executable(pure.graph, strides, engine));
      return;
    }
    PackedGraph packed;
    if (site.repeats) packed = WeightPacker::run(pure.graph, is_steady, WeightPacker::Mode::inside);
    const List<std::size_t> carried_from = inputs_of_carries(site.carries);
    Plan plan = make_plan(
        packed.graph.nodes.empty() ? pure.graph : packed.graph, strides,
        {site.is_real_time, device_.binds_steps(), is_steady, carried_from, device_.binds_plans()});
    scratch_bytes = plan.scratch_bytes;
    for (const std::size_t output : plan.in_place) in_place.push_back(outputs[output]);
    cluster_ =
        Box(new Cluster(std::move(plan), device_, List<AllocatorAttributes>(), engine.runner));
  }

  void run(std::byte* const* buffers) const override {
    return cluster_ ? cluster_->launch_steps(buffers) : run_on_copies(buffers + first_input);
  }

  void enter(std::byte* const* buffers) const override {
    if (cluster_) cluster_->launch_invariant_steps(buffers);
  }

  void repeat(const Repetition& turns) const override {
    if (cluster_ && may_go_on(1) && cluster_->repeat(turns)) return;
    std::byte** now = turns.buffers;
    std::byte** next = now + turns.count;
    for (std::int64_t left = turns.runs; left > 0 && may_go_on(1); --left, std::swap(now, next)) {
      run(now);
      for (std::size_t i = first_input; i < turns.count; ++i)
        now[i] = advance(now[i], turns.moves[i]);
    }
  }

  void run_solo(std::byte* const* buffers, Solo& solo) const override {
    const CancellationGuard never_cancelled(nullptr);
    const SoloGuard guard(solo);
    run(buffers);
  }

  void describe(PlanSummary& summary, const std::string& indent) const override {
    if (cluster_) return cluster_->describe_steps(summary, indent);
    const PlanSummary inner = executable_->summary();
    summary.text += indented(inner.text, indent);
    summary.kernels += inner.kernels;
    summary.transfers += inner.transfers;
  }

  void copy(std::byte* destination, const std::byte* source, std::size_t bytes) const override {
    if (bytes == 0) return;
    if (device_.space() == MemorySpace::host) return device_.upload(destination, source, bytes);
    const std::array accesses{Access{{1}, 0, 0}, Access{{1}, 0, 0}};
    // NOLINTNEXTLINE(*-const-cast): a launch does not write its inputs
    const std::array data{const_cast<std::byte*>(source), destination};
    engine_.runner.kernels().launch(device_, {Op::copy, uint8, uint8},
                                    {{bytes}, 0, accesses, data});
  }

  void download(void* destination, const std::byte* source, std::size_t bytes) const override {
    device_.download(destination, source, bytes);
  }

  [[nodiscard]] bool may_go_on(std::int64_t turn) const override {
    check_cancelled();
    if (const Solo* solo = this_thread.solo)
      return solo->is_rehearsal ? turn == 0 : !solo->has_faulted;
    return true;
  }

  [[nodiscard]] bool is_rehearsal() const override {
    return this_thread.solo != nullptr && this_thread.solo->is_rehearsal;
  }

 private:
  /// See `PlanOptions::carried_from`.
  [[nodiscard]] List<std::size_t> inputs_of_carries(std::size_t carries) const {
    List<std::size_t> places(carries);  // Counting from 1, so that none becomes SIZE_MAX.
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto [kind, index] = parameters[i];
      if (kind == Op::parameter && index < carries) places[index] = i + 1;
    }
    List<std::size_t> inputs;
    for (const std::size_t output : outputs) {
      if (output < carries) inputs.push_back(places[output] - 1);
    }
    return inputs;
  }

  // NOLINTNEXTLINE(*-no-recursion): only as deep as composites nest
  [[gnu::cold]] void prefer_decompositions(Graph& graph) const {
    for (Node& node : graph.nodes) {
      if (node.op() != Op::composite || node.operation.composite->decompose == nullptr) continue;
      Graph body = GraphContext::decompose(engine_.owner, graph, node);
      prefer_decompositions(body);
      node.body = shared(new const Graph(std::move(body)));
    }
  }

  void make_real_time(Node& node) const {
    if (node.operation.has_effect()) {
      fail(Code::unimplemented, "prepare: ", node.operation.name(),
           " has an effect outside the function, which a real-time plan cannot have");
    }
    if (node.op() == Op::composite) {
      fail(Code::unimplemented, "prepare: the op ", node.operation.name(),
           " has only kernels of its own, which rt cannot keep from allocating or locking; give it "
           "a decomposition");
    }
    if (node.op() == Op::transfer) node.operation = {.op = Op::identity, .device = &device_};
    if (node.device() != nullptr) node.operation.device = &device_;
  }

  [[gnu::noinline]] void run_on_copies(std::byte* const* buffers) const {
    TensorList arguments;
    for (std::size_t i = 0; i < inputs_.size(); ++i, ++buffers) {
      if (parameters[i].kind == Op::random_key) {
        std::uint64_t key = 0;
        std::memcpy(&key, *buffers, sizeof key);
        arguments.push_back(engine_.tensors.literal(uint64, key));
      } else {
        arguments.push_back(engine_.tensors.allocate(inputs_[i], device_));
        copy(arguments.back().state().data, *buffers, inputs_[i].bytes());
      }
    }
    TensorList results(outputs.size());
    executable_->run(borrowed(arguments), results);
    for (const Tensor& result : results) {
      copy(*buffers++, resolved(result).state().data, result.spec().bytes());
    }
  }

  const Target& device_;
  Engine& engine_;
  List<Spec> inputs_;
  Box<Cluster> cluster_;
  Box<Executable> executable_;
};

}  // namespace rt::detail
