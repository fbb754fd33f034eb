#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/core/context.hpp>
#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Records the calling thread's ops as a Function, for as long as it lives. Ops are checked and
/// placed just as eager ones are, so errors are thrown from the same line.
class GraphContext final : public AbstractContext {
 public:
  explicit GraphContext(Runtime& owner, DeviceRequest request = {})
      : AbstractContext(owner),
        trace_(owner.next_trace()),
        scope_(owner, {.context = this, .request = request, .trace = trace_}) {}

  [[nodiscard]] Kind kind() const override { return Kind::graph; }

  /// A stand-in for the next tensor argument.
  Tensor parameter(const Spec& spec, const AbstractDevice* device) {
    return add({{.op = Op::parameter, .device = device}, spec, {}, parameters_++});
  }

  /// A stand-in for the next variable argument. These come before any other use of a variable.
  Variable variable_parameter(const VariableState& like) {
    const std::size_t slot = function_.variable_arguments++;
    const Variable stand_in(add_read(like, slot));
    known_.set(&stand_in.state(), static_cast<NodeId>(slot));
    function_.variables.push_back(stand_in);
    return stand_in;
  }

  /// Makes `tensor` a capture of the function, unless it is traced, and notes that the function's
  /// gradients depend on which handle it is.
  void note_watched(const Tensor& tensor) {
    const Op source = graph()[node_of("watch", tensor)].op();
    if (source == Op::parameter || source == Op::capture) function_.watches_inputs = true;
  }

  Function finish(std::span<const Tensor> outputs) && {
    for (const Tensor& output : outputs) {
      if (output.is_literal()) fail(Code::invalid_argument, "a function returned a bare number");
      function_.graph.outputs.push_back(node_of("jit", output));
    }
    for (std::size_t slot = 0; slot < function_.variables.size(); ++slot) {
      if (!function_.is_local(slot) || !function_.variables[slot].is_shared()) continue;
      fail(Code::failed_precondition, "jit: the variable ", function_.variables[slot].state().spec,
           " was made inside the function and outlives it, so each call would start it afresh; "
           "make it before the call");
    }
    scope_.end();
    return std::move(function_);
  }

  // NOLINTBEGIN(*-no-recursion): only as deep as composites nest

  /// The decomposition of a composite that runs on `device`, for inputs like these.
  static Graph decompose(Runtime& owner, const Operation& operation, Inputs inputs,
                         const AbstractDevice& device) {
    GraphContext context(owner, {&device, DeviceRequest::composite});
    std::vector<Tensor> parameters;
    List<const Tensor*> borrowed;
    parameters.reserve(inputs.size());
    for (const Tensor* input : inputs) {
      parameters.push_back(
          context.parameter(input->spec(), input->is_literal() ? nullptr : &device));
      borrowed.push_back(&parameters.back());
    }
    std::vector<Tensor> outputs(operation.composite->outputs);
    operation.composite->decompose(operation, borrowed, outputs);
    Function body = std::move(context).finish(outputs);
    if (!body.captures.empty() || !body.variables.empty() || body.draws != 0) {
      fail(Code::invalid_argument, operation.name(),
           ": a composite may use only its inputs; pass it the tensors that it needs");
    }
    return std::move(body.graph);
  }

  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    check_arity(operation, inputs.size(), outputs.size());
    Node node{operation, {}};
    for (const Tensor* input : inputs) node.inputs.push_back(node_of(operation.name(), *input));
    if (node.op() != Op::composite) node.spec = result_spec(operation, inputs);

    if (node.op() == Op::random_key) {
      node.operation.device = nullptr;
      node.payload = function_.draws++;
    } else if (is_view(node.op())) {
      node.operation.device = inputs[0]->state().device;
    } else if (node.op() != Op::transfer) {
      place(node, inputs);
    }

    if (node.op() != Op::composite) {
      const bool is_variable = is_view(node.op()) && inputs[0]->state().is_variable;
      outputs[0] = add(std::move(node));
      outputs[0].state().is_variable = is_variable;
    } else if (const CustomKernel* kernel = operation.kernel_for(*node.device())) {
      add_custom_kernel(std::move(node), *kernel, inputs, outputs);
    } else {
      add_composite(std::move(node), inputs, outputs);
    }
  }

  Tensor read(const Variable& variable) override {
    return add_read(variable.state(), slot_of(variable));
  }

  void assign(const Variable& variable, const Tensor& value) override {
    const std::size_t slot = slot_of(variable);
    const Operation operation{.op = Op::assign_variable, .device = &variable.device()};
    Node node{operation, value.spec(), {}, slot};
    node.inputs.push_back(node_of("assign", value));
    place(node, std::array{&value});
    graph().add(std::move(node));
  }

 private:
  void add_composite(Node node, Inputs inputs, std::span<Tensor> outputs) {
    const auto body =
        std::make_shared<const Graph>(decompose(runtime(), node.operation, inputs, *node.device()));
    node.body = body;
    node.spec = (*body)[body->outputs[0]].spec;
    const NodeId id = graph().add(std::move(node));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Node& inner = (*body)[body->outputs[i]];
      Node result{{.op = Op::result, .device = inner.device()}, inner.spec, {}, i};
      result.inputs.push_back(id);
      outputs[i] = i == 0 ? runtime().placeholder(inner.spec, inner.device(), {trace_, id})
                          : add(std::move(result));
    }
  }

  // NOLINTEND(*-no-recursion)

  void add_custom_kernel(Node node, const CustomKernel& kernel, Inputs inputs,
                         std::span<Tensor> outputs) {
    const AbstractDevice& device = *node.device();
    const List<Spec> specs = inferred_specs(node.operation, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]->is_literal()) continue;
      node.inputs[i] = add_unary({.op = Op::copy, .device = &device.home(kernel.input(i))},
                                 inputs[i]->spec(), node.inputs[i]);
    }
    node.spec = specs[0];
    const NodeId id = graph().add(std::move(node));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const AbstractDevice* home = &device.home(kernel.output(i));
      const NodeId result = add_unary({.op = Op::result, .device = home}, specs[i], id, i);
      outputs[i] = runtime().placeholder(specs[i], home, {trace_, result});
      outputs[i].state().producer = &device;
    }
  }

  Graph& graph() { return function_.graph; }

  Tensor add(Node node) {
    const NodeId id = graph().add(std::move(node));
    return runtime().placeholder(graph()[id].spec, graph()[id].device(), {trace_, id});
  }

  Tensor add_read(const VariableState& variable, std::size_t slot) {
    return add({{.op = Op::read_variable, .device = variable.device}, variable.spec, {}, slot});
  }

  NodeId add_unary(const Operation& operation, const Spec& spec, NodeId input,
                   std::uint64_t payload = 0) {
    Node node{operation, spec, {}, payload};
    node.inputs.push_back(input);
    return graph().add(std::move(node));
  }

  /// Chooses the node's device, and brings its inputs there.
  void place(Node& node, Inputs inputs) {
    const AbstractDevice& device = runtime().place(node.operation, inputs, &node.is_requested);
    node.operation.device = &device;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const AbstractDevice& home = home_of_input(node.operation, i, device);
      if (inputs[i]->is_literal() || inputs[i]->device() == home) continue;
      node.inputs[i] = add_unary({.op = Op::transfer, .device = &home, .ints = {1}},
                                 inputs[i]->spec(), node.inputs[i]);
    }
  }

  NodeId node_of(std::string_view op, const Tensor& tensor) {
    const TensorState& state = tensor.state();
    check_usable(op, state, runtime(), trace_);
    if (tensor.is_traced()) return state.symbol.value;
    if (tensor.is_literal()) {
      const NodeId number =
          graph().add({{.op = Op::constant}, {tensor.dtype(), {}}, {}, state.literal_bits()});
      if (tensor.rank() == 0) return number;
      return add_unary({.op = Op::broadcast_to, .ints = tensor.shape()}, state.spec, number);
    }
    if (known_.find(&state) == IndexMap::absent) {
      const std::size_t index = function_.captures.size();
      function_.captures.push_back(tensor);
      known_.set(&state,
                 graph().add({{.op = Op::capture, .device = state.device}, state.spec, {}, index}));
    }
    return known_.find(&state);
  }

  std::size_t slot_of(const Variable& variable) {
    const VariableState& state = variable.state();
    check_usable(state, runtime(), trace_);
    if (const std::size_t known = known_.find(&state); known != IndexMap::absent) return known;
    const auto slot = static_cast<std::uint32_t>(function_.variables.size());
    function_.variables.push_back(variable);
    known_.set(&state, slot);
    if (state.trace != 0) {
      add_unary({.op = Op::assign_variable, .device = state.device}, state.spec,
                state.value.state().symbol.value, slot);
    }
    return slot;
  }

  std::uint64_t trace_;
  std::size_t parameters_ = 0;
  Function function_;
  /// The node of each captured tensor, and the slot of each variable, by its state.
  IndexMap known_;
  Scope scope_;
};

}  // namespace rt::detail
