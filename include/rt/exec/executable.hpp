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
#include <rt/core/workers.hpp>
#include <rt/exec/cluster.hpp>
#include <rt/exec/entry.hpp>
#include <rt/exec/executor.hpp>
#include <rt/graph/partition.hpp>

namespace rt::detail {

/// A pure graph, compiled: clusters and transfers, joined by the executor.
class Executable {
 public:
  /// `strides` has those of each parameter.
  [[gnu::cold]] Executable(const Graph& graph, std::span<const Strides> strides, OpRunner& runner,
                           Workers& workers)
      : workers_(workers), tensors_(runner.tensors()) {
    std::vector<std::size_t> value_of(graph.nodes.size());
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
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
      for (const NodeId output : part.outputs) value_of[output] = values++;
      if (part.is_transfer) {
        add_transfer(node, graph[part.inputs[0]], Target::of(*part.device), runner);
      } else {
        add_cluster(node, make_plan(part.graph, input_strides), Target::of(*part.device), runner);
      }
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

  /// Each result is a new handle, because that is how a tape tells tensors apart. A function that
  /// is just one cluster is called directly.
  void run(Inputs arguments, std::span<Tensor> results) const {
    if (!dataflow_) return clusters_.front()->run(arguments, results);
    EntryVector entries;
    for (const Tensor* argument : arguments) entries.push_back(Entry::constant(*argument));
    EntryVector outputs = dataflow_->run(entries, workers_);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = tensors_.alias(outputs[i].get());
  }

  [[nodiscard]] PlanSummary summary() const {
    PlanSummary summary;
    std::size_t cluster = 0;
    for (const std::string& transfer : transfers_) {
      if (transfer.empty()) clusters_[cluster++]->describe(summary);
      summary.text += transfer;
    }
    summary.transfers = transfers_.size() - clusters_.size();
    return summary;
  }

 private:
  using Dataflow = Executor<Entry, Workers>;

  static bool counts_up(std::span<const std::size_t> values, std::size_t first, std::size_t end) {
    for (const std::size_t value : values) {
      if (value != first) return false;
      ++first;
    }
    return first == end;
  }

  [[gnu::cold]] void add_transfer(Dataflow::Node& node, const Node& source, const Target& device,
                                  OpRunner& runner) {
    transfers_.push_back(join("transfer ", source.spec, " from ", source.device()->name(), " to ",
                              device.name(), '\n'));
    node.kernel = [&runner, &device](std::span<Entry> inputs, std::span<Entry> outputs) {
      outputs[0] = Entry(runner.transfer(inputs[0].get(), device));
    };
  }

  [[gnu::cold]] void add_cluster(Dataflow::Node& node, Plan plan, const Target& device,
                                 OpRunner& runner) {
    const Cluster& cluster =
        *clusters_.emplace_back(std::make_unique<Cluster>(std::move(plan), device, runner));
    transfers_.emplace_back();
    node.is_costly = device.space() == MemorySpace::host;  // Other devices only queue the work.
    node.kernel = [&cluster](std::span<Entry> inputs, std::span<Entry> outputs) {
      InlineVector<const Tensor*, 8> borrowed;
      for (Entry& input : inputs) borrowed.push_back(&input.get());
      TensorList results(outputs.size());
      cluster.run(borrowed, results);
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = Entry(std::move(results[i]));
    };
  }

  Workers& workers_;
  TensorFactory& tensors_;
  std::vector<std::unique_ptr<Cluster>> clusters_;
  std::vector<std::string> transfers_;  ///< A line for each part; empty for a cluster.
  std::optional<Dataflow> dataflow_;
};

}  // namespace rt::detail
