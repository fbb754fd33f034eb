#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/core/inline_vector.hpp>
#include <rt/core/platform.hpp>
#include <rt/exec/engine.hpp>
#include <rt/exec/exchange.hpp>
#include <rt/exec/executor.hpp>
#include <rt/exec/part_kernels.hpp>
#include <rt/graph/partition.hpp>

namespace rt::detail {

/// A pure graph, compiled: clusters, transfers and custom kernels, joined by the executor.
class Executable {
 public:
  /// `strides` has those of each parameter. For `is_eager`, see `Plan`.
  [[gnu::cold]] Executable(const Graph& graph, std::span<const Strides> strides, Engine& engine,
                           bool is_eager = false)
      : engine_(engine), is_eager_(is_eager), executor_(build(graph, strides)) {
    for (const NodeId id : graph.outputs) {
      const Node& output = graph[id];
      const Node& producer = output.op() == Op::result ? graph[output.inputs[0]] : output;
      results_.push_back({output.spec, output.device(), producer.device()});
    }
  }

  /// The arguments are resolved. Each result is a new handle, because that is how a tape tells
  /// tensors apart. A function that is just one cluster is called directly.
  void run(Inputs arguments, std::span<Tensor> results) const {
    if (direct_ != nullptr) return direct_->run(arguments, results);
    run_dataflow(arguments, results);
  }

  /// Makes a pending handle for each result.
  void promise(std::span<Tensor> results) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& [spec, device, producer] = results_[i];
      results[i] = engine_.tensors.pending(spec, device, producer);
    }
  }

  [[nodiscard]] PlanSummary summary() const {
    PlanSummary summary;
    for (const Line& line : lines_) {
      if (line.cluster != nullptr) line.cluster->describe(summary);
      summary.text += line.text;
      summary.kernels += line.text.empty() ? 0U : 1U;
    }
    summary.transfers = keys_.size();
    summary.kernels -= keys_.size();
    return summary;
  }

 private:
  using Added = Dataflow<Entry>::Added;

  struct Result {
    Spec spec;
    const AbstractDevice* device = nullptr;
    const AbstractDevice* producer = nullptr;
  };

  /// A part in the summary: a cluster, or else a text.
  struct Line {
    const Cluster* cluster = nullptr;
    std::string text{};
  };

  /// What is needed only while the parts are added.
  struct Draft {
    const Graph& graph;
    std::span<const Strides> strides;
    Dataflow<Entry> dataflow{strides.size()};
    List<AllocatorAttributes> memory_of{graph.nodes.size()};
  };

  static bool counts_up(std::span<const std::size_t> values, std::size_t first, std::size_t count) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != first + i) return false;
    }
    return values.size() == count;
  }

  [[gnu::cold]] Executor<Entry, Workers> build(const Graph& graph,
                                               std::span<const Strides> strides) {
    Draft draft{graph, strides};
    std::vector<std::size_t> value_of(graph.nodes.size());
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (graph[id].op() == Op::transfer && graph[id].device()->space() == MemorySpace::device) {
        draft.memory_of[graph[id].inputs[0]].gpu_compatible = true;
      }
      if (graph[id].op() == Op::parameter) value_of[id] = graph[id].payload;
    }
    const List<Part> parts = Partitioner::run(graph);
    std::vector<std::size_t> last_node_of;
    const bool stays_on_caller = graph.has_effect();
    std::size_t last_effect = Part::nothing;
    NodeSpec spec;
    for (const Part& part : parts) {
      spec.inputs.clear();
      spec.after.clear();
      for (const NodeId input : part.inputs) spec.inputs.push_back(value_of[input]);
      if (part.after != Part::nothing) spec.after.push_back(last_node_of[part.after]);
      if (stays_on_caller && part.graph.has_effect()) {
        if (last_effect != Part::nothing) spec.after.push_back(last_node_of[last_effect]);
        last_effect = last_node_of.size();
      }
      spec.outputs = part.outputs.size();
      // Other devices only queue the work.
      spec.is_costly = part.op != Op::transfer && part.device->space() == MemorySpace::host;
      spec.is_costly &= !stays_on_caller;
      Added added = add_part(part, spec, draft);
      last_node_of.push_back(added.node);
      for (const NodeId output : part.outputs) value_of[output] = added.value++;
    }
    std::vector<std::size_t> results;
    results.reserve(graph.outputs.size());
    for (const NodeId output : graph.outputs) results.push_back(value_of[output]);
    if (parts.size() == 1 && counts_up(spec.inputs, 0, strides.size()) &&
        counts_up(results, strides.size(), spec.outputs)) {
      direct_ = lines_[0].cluster;
    }
    return {std::move(draft.dataflow), results};
  }

  [[gnu::cold]] Added add_part(const Part& part, const NodeSpec& spec, Draft& draft) {
    if (part.op == Op::transfer) return add_transfer(part, spec, draft);
    if (part.op != Op::composite) return add_cluster(part, spec, draft);
    const auto* kernel = new CustomOpKernel(part.graph, Target::of(*part.device), engine_);
    const Added added = draft.dataflow.adopt(spec, kernel);
    lines_.push_back(
        {nullptr, join("kernel ", kernel->operation().name(), " on ", part.device->name(), '\n')});
    return added;
  }

  /// A send, a receive and a copy. The receive follows its send, so it rarely has to wait.
  [[gnu::cold]] Added add_transfer(const Part& part, const NodeSpec& spec, Draft& draft) {
    const Node& transfer = draft.graph[part.outputs[0]];
    const std::string& source = draft.graph[part.inputs[0]].device()->name();
    const std::string& destination = part.device->name();
    lines_.push_back(
        {nullptr, join("transfer ", transfer.spec, " from ", source, " to ", destination, '\n')});
    keys_.push_back({source, static_cast<std::uint64_t>(process_id()), destination,
                     join("edge_", keys_.size())});
    const Added sent = add_send(draft.dataflow, keys_.back(), spec.inputs[0], spec.after);
    const NodeSpec copy{.inputs = {add_receive(draft.dataflow, keys_.back(), {sent.node}).value}};
    return draft.dataflow.adopt(copy, new CopyKernel(transfer, engine_));
  }

  [[gnu::cold]] Added add_cluster(const Part& part, const NodeSpec& spec, Draft& draft) {
    if (const Proxy* proxy = Proxy::of(*part.device)) {
      lines_.push_back({nullptr, join("function on ", proxy->name(), '\n')});
      return draft.dataflow.adopt(
          spec, new ProxiedKernel(proxy->define(part.graph, engine_.owner, engine_.tensors)));
    }
    List<Strides> strides;
    List<const Spec*> offered;
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      const Spec& input = draft.graph[part.inputs[i]].spec;
      const bool is_argument = spec.inputs[i] < draft.strides.size();
      strides.push_back(is_argument ? draft.strides[spec.inputs[i]] : dense_strides(input.shape));
      offered.push_back(is_argument ? nullptr : &input);
    }
    List<AllocatorAttributes> memory;
    for (const NodeId output : part.outputs) memory.push_back(draft.memory_of[output]);
    const Target& device = Target::of(*part.device);
    Plan plan =
        make_plan(part.graph, strides,
                  {.fuses_products = device.binds_steps(), .is_bound_whole = device.binds_plans()});
    plan.is_eager = is_eager_;
    const auto* kernel =
        new ClusterKernel(std::move(plan), device, memory, offered, engine_.runner);
    const Added added = draft.dataflow.adopt(spec, kernel);
    lines_.push_back({&kernel->cluster()});
    return added;
  }

  /// Each call has a frame of its own, so calls that share a rendezvous never meet in it.
  [[gnu::noinline]] void run_dataflow(Inputs arguments, std::span<Tensor> results) const {
    EntryVector entries;
    for (const Tensor* argument : arguments) entries.push_back(Entry::constant(*argument));
    Rendezvous own;
    Rendezvous& rendezvous = engine_.rendezvous ? *engine_.rendezvous : own;
    const RunOptions<Entry> options{.rendezvous = &rendezvous,
                                    .frame = keys_.empty() ? 0 : rendezvous.new_frame(),
                                    .aborts_rendezvous = false};
    try {
      EntryVector outputs =
          executor_.run({entries.data(), entries.size()}, engine_.workers, options);
      for (std::size_t i = 0; i < results.size(); ++i) {
        results[i] = engine_.runner.result_of_call(outputs[i].get());
      }
    } catch (...) {
      for (RendezvousKey key : keys_) {
        key.frame = options.frame;
        rendezvous.discard(key);
      }
      throw;
    }
  }

  Engine& engine_;
  bool is_eager_;
  const Cluster* direct_ = nullptr;
  List<Line> lines_;
  List<RendezvousKey> keys_;  ///< One for each transfer.
  List<Result> results_;
  Executor<Entry, Workers> executor_;  // Last, as building it fills in the others.
};

}  // namespace rt::detail
