#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/core/box.hpp>
#include <rt/core/context.hpp>
#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/graph/graph.hpp>
#include <rt/graph/replay.hpp>
#include <rt/graph/stages.hpp>

namespace rt::detail {

/// Records the calling thread's ops as a Function, for as long as it lives. Ops are checked and
/// placed just as eager ones are, so errors are thrown from the same line.
class GraphContext final : public AbstractContext {
 public:
  struct Settings {
    DeviceRequest request{};
    /// Whether it may capture the tensors and variables of the traces around it.
    bool is_nested = false;
    /// If set, the function may have sizes that depend on its data.
    Stages* stages = nullptr;
  };

  GraphContext(Runtime& owner, const Settings& settings)
      : AbstractContext(owner),
        settings_(settings),
        outer_(settings.is_nested ? owner.current_graph() : nullptr),
        trace_(owner.next_trace()),
        scope_(owner, {.context = this, .request = settings.request, .trace = trace_}) {}

  [[nodiscard]] Kind kind() const override { return Kind::graph; }

  /// A stand-in for the next tensor argument.
  Tensor parameter(const Spec& spec, const AbstractDevice* device) {
    return add({{.op = Op::parameter, .device = device}, spec, {}, parameters_++});
  }

  /// A stand-in for the next variable argument, which has a value if it has a device. These come
  /// before any other use of a variable.
  Variable variable_parameter(const Spec& spec, const AbstractDevice* device) {
    const Variable stand_in(*this);
    if (device != nullptr) stand_in.state().describe(spec, *device);
    ++function_.variable_arguments;
    add_variable(stand_in, true);
    return stand_in;
  }

  /// Makes `tensor` a capture of the function, unless it is traced, and notes that the function's
  /// gradients depend on which handle it is.
  void note_watched(const Tensor& tensor) {
    const Op source = graph()[node_of("watch", tensor)].op();
    if (source == Op::parameter || source == Op::capture) function_.watches_inputs = true;
  }

  /// See `Runtime::size_from`.
  std::int64_t size_from(std::string_view op, const Tensor& size) {
    if (settings_.stages == nullptr) {
      fail(Code::failed_precondition, op,
           ": its shape depends on data, which cannot be inside a branch, a loop, vmap, a "
           "checkpoint, a composite or a Trace; give it a size, or use where");
    }
    return settings_.stages->size(graph(), node_of(op, size), latest_);
  }

  /// Whether a variable has a value at this point of the trace.
  bool is_initialized(const Variable& variable) { return value_of(use_of(variable)) != nullptr; }

  [[gnu::noinline]] Function finish(std::span<const Tensor> outputs) && {
    for (const Tensor& output : outputs) {
      if (output.is_literal()) fail(Code::invalid_argument, "a function returned a bare number");
      function_.graph.outputs.push_back(node_of("jit", output));
    }
    for (std::size_t use = 0; use < variables_.size(); ++use) {
      if (uses_[use].slot != local || !variables_[use].is_shared()) continue;
      fail(Code::failed_precondition, "jit: the variable ", variables_[use].state().spec,
           " was made inside the function and outlives it, so each call would start it afresh; "
           "make it before the call");
    }
    scope_.end();
    if (settings_.stages != nullptr) settings_.stages->mark(function_);
    return std::move(function_);
  }

  // NOLINTBEGIN(*-no-recursion): only as deep as composites and traces nest

  /// The decomposition of a composite that runs on `device`, for inputs like these.
  static Graph decompose(Runtime& owner, const Operation& operation, Inputs inputs,
                         const AbstractDevice& device) {
    GraphContext context(owner, {{&device, DeviceRequest::composite}});
    TensorList parameters;
    for (const Tensor* input : inputs) {
      parameters.push_back(
          context.parameter(input->spec(), input->is_literal() ? nullptr : &device));
    }
    TensorList outputs(operation.composite->outputs);
    operation.composite->decompose(operation, borrowed(parameters), outputs);
    Function body = std::move(context).finish(outputs);
    if (!body.captures.empty() || !body.variables.empty() || body.draws != 0) {
      fail(
          Code::invalid_argument, operation.name(),
          ": a composite may use only its inputs, and no control flow; pass it the tensors that it "
          "needs, or use rt::custom_gradient");
    }
    return std::move(body.graph);
  }

  /// The decomposition of a node of `graph`, even one that was traced to run its own kernel.
  [[gnu::cold]] static Graph decompose(Runtime& owner, const Graph& graph, const Node& node) {
    if (node.body) return *node.body;
    TensorList inputs;
    for (const NodeId id : node.inputs)
      inputs.push_back(owner.placeholder(graph[id].spec, node.device(), {}));
    Graph body = decompose(owner, node.operation, borrowed(inputs), *node.device());
    const NodeId* output = body.outputs.begin();
    for (const Spec& inferred : inferred_specs(node.operation, borrowed(inputs))) {
      const Spec& given = body[*output++].spec;
      if (given == inferred) continue;
      fail(Code::invalid_argument, node.operation.name(), ": its decomposition gives ", given,
           ", and its kernels ", inferred);
    }
    return body;
  }

  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    check_arity(operation, inputs.size(), outputs.size());
    Node node{operation, {}};
    for (const Tensor* input : inputs) node.inputs.push_back(node_of(operation.name(), *input));
    if (node.op() == Op::control) return add_control(std::move(node), inputs, outputs);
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
    const std::size_t use = use_of(variable);
    const Use* value = value_of(use);
    if (value == nullptr) refuse_uninitialized();
    const Operation source{.op = Op::read_variable, .device = value->device};
    if (uses_[use].slot != local) return add({source, value->spec, {}, uses_[use].slot});
    return handle(
        add_unary({.op = Op::stop_gradient, .device = value->device}, value->spec, latest_[use]));
  }

  void assign(const Variable& variable, const Tensor& value) override {
    const std::size_t use = use_of(variable);
    if (value_of(use) == nullptr) {
      uses_[use].spec = value.spec();
      uses_[use].device = &value.device();
    }
    check_assignable(uses_[use].spec, value);
    const Operation operation{.op = Op::assign_variable, .device = uses_[use].device};
    Node node{operation, value.spec(), {}, uses_[use].slot};
    node.inputs.push_back(node_of("assign", value));
    place(node, std::array{&value});
    if (value.is_literal()) {
      node.inputs[0] =
          add_unary({.op = Op::copy, .device = node.device()}, node.spec, node.inputs[0]);
    }
    latest_[use] = node.inputs[0];
    if (uses_[use].slot != local) graph().add(std::move(node));
  }

 private:
  static constexpr std::size_t local = SIZE_MAX;

  /// What the trace knows of a variable. It has no device while it has no value.
  struct Use {
    std::size_t slot = local;
    Spec spec;
    const AbstractDevice* device = nullptr;
  };

  void add_composite(Node node, Inputs inputs, std::span<Tensor> outputs) {
    const std::shared_ptr<const Graph> body = body_for(node, inputs);
    node.body = body;
    node.spec = (*body)[body->outputs[0]].spec;
    const NodeId id = graph().add(std::move(node));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Node& inner = (*body)[body->outputs[i]];
      outputs[i] = i == 0 ? handle(id) : add_result(id, i, inner.spec, inner.device());
    }
    outputs[0].state().device = (*body)[body->outputs[0]].device();
  }

  /// The layers of a model repeat their composites, and those share one decomposition.
  std::shared_ptr<const Graph> body_for(const Node& node, Inputs inputs) {
    auto hash = std::bit_cast<std::uintptr_t>(node.operation.composite);
    for (const std::int64_t value : node.operation.ints)
      hash = hash_step(hash, static_cast<std::uint64_t>(value));
    for (const Tensor* input : inputs)
      hash = hash_step(hash, static_cast<std::uint64_t>(input->size()));
    const NodeId earlier = latest_composites_.find(hash);
    if (earlier != IndexMap::absent && fits(graph()[earlier], node.operation, inputs))
      return graph()[earlier].body;
    auto body =
        shared(new const Graph(decompose(runtime(), node.operation, inputs, *node.device())));
    latest_composites_.set(hash, static_cast<NodeId>(graph().nodes.size()));
    return body;
  }

  /// A decomposition begins with its parameters.
  static bool fits(const Node& earlier, const Operation& operation, Inputs inputs) {
    bool is_alike = earlier.operation == operation && earlier.inputs.size() == inputs.size();
    for (NodeId i = 0; is_alike && i < inputs.size(); ++i) {
      const Node& parameter = (*earlier.body)[i];
      is_alike = parameter.spec == inputs[i]->spec() &&
                 (parameter.device() == nullptr) == inputs[i]->is_literal();
    }
    return is_alike;
  }

  std::size_t use_of(const Variable& variable) {
    const VariableState& state = variable.state();
    if (const std::size_t known = known_.find(&state); known != IndexMap::absent) return known;
    check_usable(state, runtime(), settings_.is_nested ? seen_from(trace_, state.trace) : trace_);
    return add_variable(variable, state.trace != trace_);
  }

  [[gnu::noinline]] std::size_t add_variable(const Variable& variable, bool has_slot) {
    const VariableState& state = variable.state();
    Use use;
    NodeId latest = IndexMap::absent;
    if (state.is_initialized()) {
      use = {local, state.spec, state.device};
      if (!has_slot) latest = state.value.state().symbol.value;
    } else if (outer_ != nullptr && has_slot) {
      use = outer_->uses_[outer_->use_of(variable)];
    }
    use.slot = has_slot ? function_.variables.size() : local;
    if (has_slot) function_.variables.push_back(variable);
    if (has_slot && use.device == nullptr) function_.uninitialized.push_back(use.slot);
    known_.set(&state, static_cast<std::uint32_t>(uses_.size()));
    variables_.push_back(variable);
    uses_.push_back(use);
    latest_.push_back(latest);
    return uses_.size() - 1;
  }

  // NOLINTEND(*-no-recursion)

  const Use* value_of(std::size_t use) {
    return uses_[use].device != nullptr ? &uses_[use] : nullptr;
  }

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
      outputs[i] = add_result(id, i, specs[i], &device.home(kernel.output(i)));
      outputs[i].state().producer = &device;
    }
  }

  void add_control(Node node, Inputs inputs, std::span<Tensor> outputs) {
    const Control& control = Control::of(node.operation);
    const bool is_identity = control.kind == Control::Kind::custom_gradient;
    if (!is_identity) place(node, inputs);
    const AbstractDevice* device = node.device();
    node.control = control.shared_from_this();
    const NodeId id = graph().add(std::move(node));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] =
          add_result(id, i, control.results[i], is_identity ? &inputs[i]->device() : device);
    }
  }

  Graph& graph() { return function_.graph; }

  [[gnu::noinline]] Tensor handle(NodeId id) {
    Tensor tensor = runtime().placeholder(graph()[id].spec, graph()[id].device(), {trace_, id});
    if (settings_.stages != nullptr) settings_.stages->note(tensor);
    return tensor;
  }

  [[gnu::noinline]] Tensor add(Node node) { return handle(graph().add(std::move(node))); }

  Tensor add_result(NodeId op, std::size_t index, const Spec& spec, const AbstractDevice* device) {
    return handle(add_unary({.op = Op::result, .device = device}, spec, op, index));
  }

  [[gnu::noinline]] NodeId add_unary(const Operation& operation, const Spec& spec, NodeId input,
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
    const std::uint64_t trace = state.symbol.trace;
    check_usable(op, state, runtime(), settings_.is_nested ? seen_from(trace_, trace) : trace_);
    if (trace == trace_) return state.symbol.value;
    if (tensor.is_literal() && trace == 0) {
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

  Settings settings_;
  GraphContext* outer_;
  std::uint64_t trace_;
  std::size_t parameters_ = 0;
  Function function_;
  /// The node of each captured tensor, and the use of each variable, by its state.
  IndexMap known_;
  IndexMap latest_composites_;  ///< Their nodes, by a hash of the op and its inputs.
  // For each variable that the trace has met, local ones too:
  std::vector<Variable> variables_;
  List<Use> uses_;
  List<NodeId> latest_;  ///< The node that it was last given, if any.
  Scope scope_;
};

}  // namespace rt::detail
