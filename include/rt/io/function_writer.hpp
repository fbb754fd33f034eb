#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/by_name/registry.hpp>
#include <rt/control/while_loop.hpp>
#include <rt/io/container.hpp>
#include <rt/io/own_composites.hpp>
#include <rt/io/own_formulas.hpp>
#include <rt/io/records.hpp>

namespace rt::detail::saved {

// NOLINTBEGIN(*-no-recursion): to `deepest_nesting` at most

/// Encodes one traced graph. Only what runs on another device than `home` names its device.
class GraphWriter {
 public:
  GraphWriter(Runtime& runtime, const Graph& graph, const AbstractDevice& home, int depth = 0)
      : runtime_(runtime), graph_(graph), home_(home), depth_(depth), ids_(graph.nodes.size()) {
    if (depth <= deepest_nesting) return;
    fail(Code::invalid_argument, "control ops and composites nest more than ", deepest_nesting,
         " deep");
  }

  /// `captures` is how many the graph has, and `outer_ids` what they are in the graph around it.
  std::string write(std::span<const NodeId> outputs, std::size_t captures = 0,
                    ValueIds outer_ids = {}) && {
    parameters_ =
        static_cast<std::size_t>(std::ranges::count(graph_.nodes, Op::parameter, &Node::op));
    next_id_ = parameters_ + captures;
    is_read_.resize(graph_.nodes.size());
    for (const NodeId id : outputs) is_read_[id] = true;
    for (const Node& node : graph_.nodes) {
      for (const NodeId id : node.inputs) is_read_[id] = true;
    }
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) ids_[id] = add(id);
    return encode(GraphRecord{std::move(outer_ids), {ops_.begin(), ops_.end()}, ids_of(outputs)});
  }

 private:
  [[nodiscard]] ValueIds ids_of(std::span<const NodeId> nodes) const {
    ValueIds ids;
    for (const NodeId node : nodes) ids.push_back(ids_[node]);
    return ids;
  }

  /// A graph that has been simplified lacks those that nothing reads.
  [[nodiscard]] List<NodeId> results_of(NodeId op) const {
    List<NodeId> results;
    for (NodeId next = op + 1; next < ids_.size() && graph_[next].op() == Op::result; ++next) {
      results.push_back(next);
    }
    return results;
  }

  /// Gives the node's value. Loading makes anew the copies that placement made.
  std::uint64_t add(NodeId id) {
    const Node& node = graph_[id];
    const Op op = node.op();
    if (op == Op::parameter) return node.payload;
    if (op == Op::capture) return parameters_ + node.payload;
    if (op == Op::result) return ids_[node.inputs[0]] + node.payload;
    if (op == Op::transfer && !node.operation.ints.empty()) return ids_[node.inputs[0]];

    OpRecord record{.name = primitive(op).name,
                    .inputs = ids_of(node.inputs),
                    .ints = node.operation.ints,
                    .dtype = node.operation.dtype};
    if (op != Op::assign_variable && !node.control && (op != Op::composite || node.body)) {
      record.results.push_back(node.spec);
    }
    if (node.control) {
      record.results.assign(node.control->results.begin(), node.control->results.end());
    } else {
      for (const NodeId result : results_of(id)) record.results.push_back(graph_[result].spec);
    }
    if (primitive(op).family == Family::internal) {
      record.number = node.payload;
    } else if (!is_view(op) && node.device() != nullptr && node.device() != &home_) {
      record.device = node.device()->name();
    }
    std::vector<std::string> bodies;
    if (op == Op::composite) describe_composite(node, record, bodies);
    if (op == Op::control) describe_control(id, record, bodies);
    record.bodies.assign(bodies.begin(), bodies.end());
    ops_.push_back(encode(record));
    return std::exchange(next_id_, next_id_ + record.results.size());
  }

  void describe_composite(const Node& node, OpRecord& record, std::vector<std::string>& bodies) {
    const Composite& composite = *node.operation.composite;
    for (const OwnComposite& own : own::composites) {
      if (&own.get(runtime_) != &composite) continue;
      record.name = own.name;
      return;
    }
    for (const math::Formula* formula : math::saved_formulas) {
      if (&formula->op != &composite) continue;
      record.name = composite.name;
      return;
    }
    record.name = "user_op";
    record.has_gradient_rule = composite.gradient != nullptr;
    // Most of rt's own composites are just their parts, and must not pass for a user's op of the
    // name.
    const auto registered = find_registered(runtime_, composite.name);
    const bool is_registered = registered && registered->composite == &composite;
    if (composite.has_effect && !is_registered) {
      fail(Code::unimplemented, composite.name,
           ": its effect belongs to this process; keep it out of a function that is saved or sent");
    }
    if (record.has_gradient_rule || !composite.kernels.empty() || is_registered) {
      record.label = composite.name;
    }
    if (composite.decompose == nullptr) return;
    // An op that ran its own kernel here may have none where it is loaded.
    const Graph body = GraphContext::decompose(runtime_, graph_, node);
    bodies.push_back(GraphWriter(runtime_, body, *node.device(), depth_ + 1).write(body.outputs));
  }

  void describe_control(NodeId id, OpRecord& record, std::vector<std::string>& bodies) {
    const Node& node = graph_[id];
    record.name = node.control->name;
    if (const auto* custom = dynamic_cast<const CustomGradient*>(node.control.get())) {
      if (const auto* lost = custom->rule.target<LostRule>()) record.label = lost->op;
      return;
    }
    const auto& control = dynamic_cast<const BodyControl&>(*node.control);
    std::size_t dropped = 0;
    if (const auto* loop = dynamic_cast<const WhileLoop*>(&control)) record.ints = {loop->bound};
    if (const auto* scan = dynamic_cast<const Scan*>(&control)) {
      record.ints = {scan->turns.length, scan->turns.is_reversed ? 1 : 0, scan->carries};
      // Loading adds the history of the carries again, so it is saved only as far as it is read.
      dropped = scan->carries;
      for (const NodeId result : results_of(id)) {
        if (is_read_[result])
          dropped = std::min(dropped, scan->outputs - 1 - graph_[result].payload);
      }
    }
    record.results.resize(record.results.size() - dropped);
    record.inputs.resize(control.own_inputs());
    for (const auto& body : control.bodies) {
      const std::span<const NodeId> outputs = body->graph.outputs;
      const std::size_t captures = body->captures.size();
      ValueIds outer =
          ids_of(std::span(node.inputs).subspan(control.first_capture(bodies.size()), captures));
      bodies.push_back(
          GraphWriter(runtime_, body->graph, *node.device(), depth_ + 1)
              .write(outputs.first(outputs.size() - dropped), captures, std::move(outer)));
    }
  }

  Runtime& runtime_;
  const Graph& graph_;
  const AbstractDevice& home_;
  int depth_;
  ValueIds ids_;  ///< By node. An op with several results has that of the first.
  std::vector<bool> is_read_;
  std::vector<std::string> ops_;
  std::size_t parameters_ = 0;
  std::uint64_t next_id_ = 0;
};

// NOLINTEND(*-no-recursion)

/// A function with its variables as they were at one time, ready to be written.
class FunctionWriter {
 public:
  /// `variables` has one for each slot of the function.
  FunctionWriter(Runtime& runtime, const Function& function, std::span<const Variable> variables) {
    check_complete(function, variables);
    const Graph& graph = function.graph;
    const AbstractDevice& home = **std::ranges::max_element(
        runtime.devices(), {}, [&](const AbstractDevice* each) { return work_on(*each, graph); });
    std::vector<const AbstractDevice*> others;
    for (const AbstractDevice* each : runtime.devices()) {
      if (each != &home && work_on(*each, graph).second > 0) others.push_back(each);
    }
    const auto add_weight = [&](const Tensor& weight) {
      weights_.push_back(weight);
      const bool stays = std::ranges::count(others, &weight.device()) > 0;
      return WeightRecord{weight.spec(), stays ? std::string_view(weight.device().name()) : ""};
    };

    FunctionRecord record;
    for (const Node& node : graph.nodes) {
      if (node.op() == Op::parameter) record.inputs.push_back(node.spec);
    }
    for (const Tensor& capture : function.captures) record.tensors.push_back(add_weight(capture));
    for (const Variable& variable : variables) {
      record.variables.push_back(add_weight(runtime.eager().read(variable)));
    }
    const std::string ops =
        GraphWriter(runtime, graph, home).write(graph.outputs, function.captures.size());
    record.graph = ops;
    description_ = encode(record);
    specs_ = record.weight_specs();
  }

  [[nodiscard]] std::uint64_t size() const { return file_bytes(description_.size(), specs_); }

  void write(const ByteSink& sink) const {
    ContainerWriter container(sink, description_, specs_);
    std::string buffer;
    for (const Tensor& weight : weights_) container.add_weight(bytes_of(weight, buffer));
  }

 private:
  static void check_complete(const Function& function, std::span<const Variable> variables) {
    if (function.is_partial) {
      fail(Code::failed_precondition,
           "the function has a size that depends on data, so no one graph describes it; give "
           "nonzero a size, or use where");
    }
    for (const std::size_t slot : function.uninitialized) {
      if (variables[slot].state().is_initialized()) continue;
      fail(Code::failed_precondition, "variable ", slot,
           " of the function has no value; assign one first");
    }
    // A variable that got its first value after the trace may have got another spec.
    for (const Node& node : function.graph.nodes) {
      if (node.op() != Op::assign_variable || variables[node.payload].state().spec == node.spec)
        continue;
      fail(Code::failed_precondition, "the function assigns ", node.spec, " to a variable that is ",
           variables[node.payload].state().spec);
    }
  }

  /// How many ops the policy sent to a device, and how many run there in all.
  static std::pair<std::size_t, std::size_t> work_on(const AbstractDevice& device,
                                                     const Graph& graph) {
    std::pair<std::size_t, std::size_t> counts;
    for (const Node& node : graph.nodes) {
      const Op op = node.op();
      if (node.device() != &device || primitive(op).family == Family::internal || is_view(op) ||
          op == Op::transfer ||
          (op == Op::composite && node.operation.composite->decompose == nullptr)) {
        continue;
      }
      counts.first += node.is_requested ? 0 : 1;
      ++counts.second;
    }
    return counts;
  }

  std::string description_;
  std::vector<Tensor> weights_;
  std::vector<Spec> specs_;
};

}  // namespace rt::detail::saved
