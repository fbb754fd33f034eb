#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/core/inline_vector.hpp>
#include <rt/exec/cluster.hpp>
#include <rt/exec/custom_runner.hpp>
#include <rt/exec/engine.hpp>
#include <rt/exec/entry.hpp>
#include <rt/exec/executor.hpp>
#include <rt/graph/partition.hpp>

namespace rt::detail {

/// A pure graph, compiled: clusters, transfers and custom kernels, joined by the executor.
class Executable {
 public:
  /// `strides` has those of each parameter.
  [[gnu::cold]] Executable(const Graph& graph, std::span<const Strides> strides, Engine& engine)
      : engine_(engine) {
    std::vector<std::size_t> value_of(graph.nodes.size());
    List<AllocatorAttributes> memory_of(graph.nodes.size());
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (graph[id].op() == Op::transfer && graph[id].device()->space() == MemorySpace::device) {
        memory_of[graph[id].inputs[0]].gpu_compatible = true;
      }
      if (graph[id].op() == Op::parameter) value_of[id] = graph[id].payload;
    }
    std::vector<Dataflow::Node> nodes;
    std::size_t values = strides.size();
    for (const Part& part : Partitioner::run(graph)) {
      Dataflow::Node& node = nodes.emplace_back();
      List<Strides> input_strides;
      for (const NodeId input : part.inputs) {
        const std::size_t value = value_of[input];
        node.inputs.push_back(value);
        input_strides.push_back(value < strides.size() ? strides[value]
                                                       : dense_strides(graph[input].spec.shape));
      }
      node.outputs = part.outputs.size();
      List<AllocatorAttributes> memory;
      for (const NodeId output : part.outputs) {
        value_of[output] = values++;
        memory.push_back(memory_of[output]);
      }
      const Target& device = Target::of(*part.device);
      if (part.op == Op::transfer) {
        add_transfer(node, graph[part.outputs[0]], *graph[part.inputs[0]].device());
      } else if (part.op == Op::composite) {
        add_custom_kernel(node, part.graph, device);
      } else {
        add_cluster(node, make_plan(part.graph, input_strides), device, std::move(memory));
      }
    }
    for (const NodeId id : graph.outputs) {
      const Node& output = graph[id];
      const Node& producer = output.op() == Op::result ? graph[output.inputs[0]] : output;
      results_.push_back({output.spec, output.device(), producer.device()});
    }
    std::vector<std::size_t> results;
    results.reserve(graph.outputs.size());
    for (const NodeId output : graph.outputs) results.push_back(value_of[output]);

    if (nodes.size() == 1 && clusters_.size() == 1 &&
        counts_up(nodes[0].inputs, 0, strides.size()) &&
        counts_up(results, strides.size(), values)) {
      return;
    }
    dataflow_.emplace(strides.size(), std::move(nodes), results);
  }

  /// The arguments are resolved. Each result is a new handle, because that is how a tape tells
  /// tensors apart. A function that is just one cluster is called directly.
  void run(Inputs arguments, std::span<Tensor> results) const {
    if (!dataflow_) return clusters_.front()->run(arguments, results);
    EntryVector entries;
    for (const Tensor* argument : arguments) entries.push_back(Entry::constant(*argument));
    EntryVector outputs = dataflow_->run(entries, engine_.workers);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = engine_.tensors.alias(outputs[i].get());
    }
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
    std::size_t cluster = 0;
    for (const std::string& line : lines_) {
      if (line.empty()) clusters_[cluster++]->describe(summary);
      summary.text += line;
    }
    summary.transfers = transfers_;
    summary.kernels += lines_.size() - clusters_.size() - transfers_;
    return summary;
  }

 private:
  using Dataflow = Executor<Entry, Workers>;

  struct Result {
    Spec spec;
    const AbstractDevice* device = nullptr;
    const AbstractDevice* producer = nullptr;
  };

  static bool counts_up(std::span<const std::size_t> values, std::size_t first, std::size_t end) {
    for (const std::size_t value : values) {
      if (value != first) return false;
      ++first;
    }
    return first == end;
  }

  [[gnu::cold]] void add_transfer(Dataflow::Node& node, const Node& transfer,
                                  const AbstractDevice& origin) {
    const Target& device = Target::of(*transfer.device());
    ++transfers_;
    lines_.push_back(
        join("transfer ", transfer.spec, " from ", origin.name(), " to ", device.name(), '\n'));
    node.kernel = [&copier = engine_.copier, &device, keeps = !transfer.operation.ints.empty()](
                      std::span<Entry> inputs, std::span<Entry> outputs) {
      outputs[0] = Entry(copier.transfer(resolved(inputs[0].get()), device, keeps));
    };
  }

  /// `part` holds the op's parameters, the op, and those of its results that are needed.
  [[gnu::cold]] void add_custom_kernel(Dataflow::Node& node, const Graph& part,
                                       const Target& device) {
    const NodeId id = part[part.outputs[0]].inputs[0];
    lines_.push_back(join("kernel ", part[id].operation.name(), " on ", device.name(), '\n'));
    node.is_costly = device.space() == MemorySpace::host;
    node.kernel = [&engine = engine_, &device, part, id](std::span<Entry> inputs,
                                                         std::span<Entry> outputs) {
      const Operation& operation = part[id].operation;
      InlineVector<const Tensor*, 8> borrowed;
      for (const NodeId input : part[id].inputs) {
        borrowed.push_back(&resolved(inputs[part[input].payload].get()));
      }
      TensorList results(operation.composite->outputs);
      const Span span(engine.monitor, {Activity::Kind::op, operation.name(), &device});
      run_custom_kernel(operation, borrowed, device, results, engine.runner, engine.workers);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        outputs[i] = Entry(results[part[part.outputs[i]].payload]);
      }
    };
  }

  [[gnu::cold]] void add_cluster(Dataflow::Node& node, Plan plan, const Target& device,
                                 List<AllocatorAttributes> memory) {
    const Cluster& cluster = *clusters_.emplace_back(
        std::make_unique<Cluster>(std::move(plan), device, std::move(memory), engine_.runner));
    lines_.emplace_back();
    node.is_costly = device.space() == MemorySpace::host;  // Other devices only queue the work.
    node.kernel = [&cluster](std::span<Entry> inputs, std::span<Entry> outputs) {
      InlineVector<const Tensor*, 8> borrowed;
      for (Entry& input : inputs) borrowed.push_back(&resolved(input.get()));
      TensorList results(outputs.size());
      cluster.run(borrowed, results);
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = Entry(std::move(results[i]));
    };
  }

  Engine& engine_;
  std::vector<std::unique_ptr<Cluster>> clusters_;
  std::vector<std::string> lines_;  ///< One for each part; empty for a cluster.
  std::size_t transfers_ = 0;
  List<Result> results_;
  std::optional<Dataflow> dataflow_;
};

}  // namespace rt::detail
