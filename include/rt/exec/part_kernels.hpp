#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/compile/reuse.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/cluster.hpp>
#include <rt/exec/custom_runner.hpp>
#include <rt/exec/engine.hpp>
#include <rt/exec/entry.hpp>
#include <rt/exec/node.hpp>
#include <rt/graph/graph.hpp>

/// The executor's nodes for the parts of a compiled function.
namespace rt::detail {

/// Runs a cluster, writing outputs over inputs where the plan allows and nothing else holds them.
class ClusterKernel final : public NodeKernel<Entry> {
 public:
  /// `memory` has the attributes of each output. For `offered`, see `ReusePlanner`.
  ClusterKernel(Plan plan, const Target& device, const List<AllocatorAttributes>& memory,
                const List<const Spec*>& offered, OpRunner& runner)
      : device_(device),
        memory_(memory),
        specs_(plan.outputs),
        reused_(ReusePlanner::run(plan, offered)),
        cluster_(std::move(plan), device, memory, runner) {}

  [[nodiscard]] const Cluster& cluster() const { return cluster_; }

  void compute(const NodeCall<Entry>& call) const override {
    InlineVector<const Tensor*, 8> inputs;
    for (Entry& input : call.inputs) inputs.push_back(&resolved(input.get()));
    TensorList results(call.outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (reused_[i] == ReusePlanner::none) continue;
      results[i] = call.inputs[reused_[i]].forward(specs_[i], device_, memory_[i]);
      if (results[i].has_value()) inputs[reused_[i]] = &results[i];
    }
    cluster_.run(inputs, results, true);
    for (std::size_t i = 0; i < results.size(); ++i) {
      call.outputs[i] = Entry(std::move(results[i]), memory_[i]);
    }
  }

 private:
  const Target& device_;
  List<AllocatorAttributes> memory_;
  List<Spec> specs_;
  List<std::uint32_t> reused_;
  Cluster cluster_;
};

/// Hands a cluster to the process that has its device.
class ProxiedKernel final : public NodeKernel<Entry> {
 public:
  explicit ProxiedKernel(Box<ProxiedCluster> cluster) : cluster_(std::move(cluster)) {}

  void compute(const NodeCall<Entry>& call) const override {
    if (this_thread.solo != nullptr) fail(Code::aborted, "a rehearsal stays in this process");
    InlineVector<const Tensor*, 8> inputs;
    for (Entry& input : call.inputs) inputs.push_back(&resolved(input.get()));
    TensorList results(call.outputs.size());
    cluster_->run(inputs, results);
    for (std::size_t i = 0; i < results.size(); ++i) call.outputs[i] = Entry(std::move(results[i]));
  }

 private:
  Box<ProxiedCluster> cluster_;
};

/// Runs an op's own kernel.
class CustomOpKernel final : public NodeKernel<Entry> {
 public:
  /// `part` holds the op's parameters, the op, and those of its results that are needed.
  CustomOpKernel(const Graph& part, const Target& device, Engine& engine)
      : device_(device), engine_(engine) {
    const Node& op = part[part[part.outputs[0]].inputs[0]];
    operation_ = op.operation;
    for (const NodeId input : op.inputs)
      inputs_.push_back(static_cast<NodeId>(part[input].payload));
    for (const NodeId id : part.outputs) outputs_.push_back(static_cast<NodeId>(part[id].payload));
  }

  [[nodiscard]] const Operation& operation() const { return operation_; }

  void compute(const NodeCall<Entry>& call) const override {
    InlineVector<const Tensor*, 8> inputs;
    for (const std::uint32_t place : inputs_) inputs.push_back(&resolved(call.inputs[place].get()));
    TensorList results(operation_.composite->outputs);
    const Span span(engine_.monitor, {Activity::Kind::op, operation_.name(), &device_});
    run_custom_kernel(operation_, inputs, device_, results, engine_.runner, engine_.workers);
    const CustomKernel& kernel = *operation_.kernel_for(device_);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      call.outputs[i] = Entry(results[outputs_[i]], kernel.output(outputs_[i]));
    }
  }

 private:
  Operation operation_;
  List<std::uint32_t> inputs_;   ///< For each of the op's, which of the node's it is.
  List<std::uint32_t> outputs_;  ///< For each of the node's, which of the op's it is.
  const Target& device_;
  Engine& engine_;
};

/// Brings a tensor that was received to the device of a transfer.
class CopyKernel final : public NodeKernel<Entry> {
 public:
  CopyKernel(const Node& transfer, Engine& engine)
      : spec_(transfer.spec),
        device_(Target::of(*transfer.device())),
        keeps_mirror_(!transfer.operation.ints.empty()),
        engine_(engine) {}

  void compute(const NodeCall<Entry>& call) const override {
    // The caller's rendezvous may have given anything.
    const Tensor& received = call.inputs[0].get();
    if (received.spec() != spec_ || received.state().runtime != &engine_.owner ||
        received.is_traced() || received.is_literal()) {
      fail(Code::internal, "the rendezvous gave ", received.spec(), " in place of ", spec_,
           " from this context");
    }
    call.outputs[0] = Entry(engine_.copier.transfer(resolved(received), device_, keeps_mirror_));
  }

 private:
  Spec spec_;
  const Target& device_;
  bool keeps_mirror_;
  Engine& engine_;
};

}  // namespace rt::detail
