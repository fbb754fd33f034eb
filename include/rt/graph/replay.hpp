#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/core/abstract_function.hpp>
#include <rt/core/cancellation_guard.hpp>
#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Whether the ops for which no device was requested stay where they were traced.
enum class Placing : std::uint8_t { as_traced, afresh };

/// Issues a graph's ops one by one in the current context, so that tapes and traces see them.
class Replayer {
 public:
  /// `variables` has one for each slot of the function.
  Replayer(Runtime& runtime, Inputs arguments, std::span<const Tensor> captures,
           std::span<const Variable* const> variables = {}, Placing placing = Placing::as_traced)
      : runtime_(runtime),
        arguments_(arguments),
        captures_(captures),
        variables_(variables),
        placing_(placing) {}
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  virtual ~Replayer() = default;

  /// Lets go of each value after its last use.
  [[gnu::noinline]] TensorList run(const Graph& graph) {
    List<Tensor> values(graph.nodes.size());
    List<std::size_t> uses(graph.nodes.size());
    for (const NodeId output : graph.outputs) ++uses[output];
    for (const Node& node : graph.nodes) {
      for (const NodeId input : node.inputs) ++uses[input];
    }
    for (NodeId id = 0; id < values.size(); ++id) {
      check_cancelled();
      const Node& node = graph[id];
      InlineVector<const Tensor*, 4> inputs;
      for (const NodeId input : node.inputs) inputs.push_back(&values[input]);
      if (node.op() == Op::assign_variable) {
        assign(node, *inputs[0]);
      } else if (node.operation.composite != nullptr) {
        apply_with_results(graph, id, inputs, values, uses);
      } else if (primitive(node.op()).family != Family::internal) {
        apply(graph, id, inputs, {&values[id], 1}, {});
      } else if (node.op() != Op::result) {
        values[id] = source(node);
      }
      for (const NodeId input : node.inputs) {
        if (--uses[input] == 0) values[input] = {};
      }
      if (uses[id] == 0) values[id] = {};
    }
    TensorList outputs;
    for (const NodeId output : graph.outputs) outputs.push_back(values[output]);
    return outputs;
  }

 protected:
  // Overrides are cold, or GCC would compile them into every context as likely targets.

  [[nodiscard]] Runtime& runtime() const { return runtime_; }

  /// The value of a node that has no inputs and computes nothing.
  virtual Tensor source(const Node& node) {
    const std::size_t index = node.payload;
    if (node.op() == Op::parameter) return *arguments_[index];
    if (node.op() == Op::capture) return captures_[index];
    if (node.op() == Op::read_variable) return variables_[index]->read();
    return runtime_.literal(node.spec.dtype, Scalar::from_bits(node.spec.dtype, index));
  }

  virtual void assign(const Node& node, const Tensor& value) {
    variables_[node.payload]->assign(value);
  }

  /// `needed` is given for a control op.
  virtual void apply(const Graph& graph, NodeId id, Inputs inputs, std::span<Tensor> outputs,
                     std::span<const bool> needed) {
    const Node& node = graph[id];
    Operation operation = node.operation;
    if (node.control) return node.control->issue(operation, inputs, outputs, needed);
    if (placing_ == Placing::afresh && node.op() == Op::transfer && !operation.ints.empty()) {
      outputs[0] = *inputs[0];
      return;
    }
    if (placing_ == Placing::afresh && node.op() != Op::transfer && !node.is_requested) {
      operation.device = nullptr;
    }
    runtime_.current().execute(operation, inputs, outputs);
  }

 private:
  /// A graph that has been simplified may lack some of the `result` nodes.
  void apply_with_results(const Graph& graph, NodeId id, Inputs inputs, std::span<Tensor> values,
                          std::span<const std::size_t> uses) {
    TensorList results(graph[id].operation.composite->outputs);
    List<bool> needed(results.size());
    NodeId end = id + 1;
    for (; end < values.size() && graph[end].op() == Op::result; ++end) {
      needed[graph[end].payload] = uses[end] > 0;
    }
    apply(graph, id, inputs, results, needed);
    if (graph[id].body) values[id] = results[0];
    while (--end > id) values[end] = results[graph[end].payload];
  }

  Runtime& runtime_;
  Inputs arguments_;
  std::span<const Tensor> captures_;
  std::span<const Variable* const> variables_;
  Placing placing_;
};

inline InlineVector<const Tensor*, 4> borrowed(std::span<const Tensor> tensors) {
  InlineVector<const Tensor*, 4> pointers;
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return pointers;
}

}  // namespace rt::detail
