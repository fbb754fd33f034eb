#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rt/autodiff/grad.hpp>
#include <rt/core/random_sequence.hpp>
#include <rt/graph/graph_context.hpp>
#include <rt/ops/creation.hpp>

/// What the control ops share: tracing a body, replaying it, and differentiating it.
namespace rt::detail {

using Tensors = std::span<const Tensor>;
/// The body of a control op, as C++.
using BodyFunction = std::function<TensorList(Tensors)>;

inline void append(TensorList& list, Tensors more) {
  for (const Tensor& tensor : more) list.push_back(tensor);
}

inline TensorList list_of(Tensors tensors) {
  return {tensors.data(), tensors.data() + tensors.size()};
}

inline TensorList list_of(Inputs inputs) {
  TensorList list;
  for (const Tensor* input : inputs) list.push_back(*input);
  return list;
}

/// Removes the first few, and gives them.
inline Tensors take_front(Tensors& tensors, std::size_t count) {
  return std::exchange(tensors, tensors.subspan(count)).first(count);
}

inline List<Spec> specs_of(Tensors tensors) {
  List<Spec> specs;
  for (const Tensor& tensor : tensors) specs.push_back(tensor.spec());
  return specs;
}

inline Runtime& runtime_of(const Tensor& tensor) { return *tensor.state().runtime; }
inline bool is_tracing(const Tensor& any) { return runtime_of(any).current_trace() != 0; }

/// Each control op takes one key from the sequence around it, whether or not its body draws.
inline Tensor next_key(Runtime& runtime) { return apply(runtime, {.op = Op::random_key}, {}); }

/// While it lives, eager draws are those of one turn of the op that has `key`.
class TurnOfDraws {
 public:
  TurnOfDraws(const Tensor& key, std::int64_t turn)
      : sequence_(key.item<std::uint64_t>() + static_cast<std::uint64_t>(turn)),
        scope_(runtime_of(key), {.random = &sequence_}) {}

 private:
  RandomSequence sequence_;
  Scope scope_;
};

/// `x` on `device`, whatever the policy.
inline Tensor moved(const Tensor& x, const AbstractDevice& device) {
  if (x.is_literal()) return apply_op({.op = Op::copy, .device = &device}, x);
  return x.device() == device ? x
                              : apply_op({.op = Op::transfer, .device = &device, .ints = {1}}, x);
}

/// Throws unless two lists agree in number, dtypes and shapes.
inline void check_alike(std::string_view op, std::string_view first, std::span<const Spec> expected,
                        std::string_view second, std::span<const Spec> actual) {
  if (expected.size() != actual.size()) {
    fail(Code::invalid_argument, op, ": ", first, " has ", expected.size(), " tensors, and ",
         second, " has ", actual.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (expected[i] == actual[i]) continue;
    fail(Code::invalid_argument, op, ": tensor ", i, " of ", first, " is ", expected[i],
         ", and that of ", second, " is ", actual[i]);
  }
}

inline void check_predicate(std::string_view op, const Spec& predicate) {
  if (predicate.dtype == bool_ && predicate.shape.product() == 1) return;
  fail(Code::invalid_argument, op, ": the condition must be one bool, and is ", predicate,
       "; use where to choose element by element");
}

inline List<Spec> result_specs(const Function& function) {
  List<Spec> specs;
  for (const NodeId id : function.graph.outputs) specs.push_back(function.graph[id].spec);
  return specs;
}

/// The op's outputs, and all that its bodies need, once those are traced.
class ControlBuilder {
 public:
  ControlBuilder(const Tensor& key, const AbstractDevice& device) : device_(device) {
    inputs_.push_back(key.is_literal() ? key : moved(key, device));
  }

  /// The op's own inputs come before any body.
  void add_inputs(Tensors inputs) {
    for (const Tensor& input : inputs) inputs_.push_back(moved(input, device_));
  }

  /// `body` uses no variable, and captures only tensors that are on the device.
  const Function& add_body(const BodyFunction& body, std::span<const Spec> parameters) {
    GraphContext context(runtime_of(inputs_[0]), {{&device_, DeviceRequest::composite}, true});
    TensorList arguments;
    for (const Spec& spec : parameters) arguments.push_back(context.parameter(spec, &device_));
    TensorList outputs = body(arguments);
    for (Tensor& output : outputs) output = moved(output, device_);
    auto function = std::make_shared<Function>(std::move(context).finish(outputs));
    for (Node& node : function->graph.nodes) {
      if (node.op() != Op::capture || node.device() != nullptr) continue;
      node.operation.device = &device_;
      function->captures[node.payload] = moved(function->captures[node.payload], device_);
    }
    for (Tensor& capture : function->captures) {
      if (capture.state().device != &device_ || !function->variables.empty()) {
        fail(Code::failed_precondition,
             "a gradient rule inside a branch or a loop uses a variable, "
             "or a tensor on another device than ",
             device_.name(), "; pass it in as an argument");
      }
      inputs_.push_back(std::move(capture));
    }
    bodies_.push_back(function);
    return *function;
  }

  TensorList execute(const std::shared_ptr<Control>& control, List<Spec> results) && {
    control->outputs = results.size();
    control->results = std::move(results);
    for (const auto& body : bodies_) control->has_effect |= body->graph.has_effect();
    control->bodies = std::move(bodies_);
    TensorList outputs(control->outputs);
    if (outputs.empty()) return outputs;
    runtime_of(inputs_[0])
        .current()
        .execute({.op = Op::control, .composite = control.get(), .device = &device_},
                 borrowed(inputs_), outputs);
    return outputs;
  }

 private:
  const AbstractDevice& device_;
  TensorList inputs_;
  List<std::shared_ptr<const Function>> bodies_;
};

/// A control op that is made of bodies.
class BodyControl : public Control {
 public:
  /// Where the captures of one body start among the op's inputs.
  [[nodiscard]] std::size_t first_capture(std::size_t body) const {
    std::size_t first = own_inputs();
    for (std::size_t i = 0; i < body; ++i) first += bodies[i]->captures.size();
    return first;
  }

  /// Issues the ops of one body. `inputs` are the op's.
  [[nodiscard]] TensorList replay(std::size_t body, Tensors inputs, Tensors arguments) const {
    return Replayer(runtime_of(inputs[0]), borrowed(arguments), inputs.subspan(first_capture(body)))
        .run(bodies[body]->graph);
  }

  /// Outside a trace it is unrolled, so that a tape sees its ops.
  void issue(const Operation& operation, Inputs inputs, std::span<Tensor> results_out,
             std::span<const bool> needed) const override {
    if (!is_tracing(*inputs[0])) return interpret(inputs, results_out, needed);
    runtime_of(*inputs[0]).current().execute(operation, inputs, results_out);
  }

  /// The inputs before the captures, the key included.
  [[nodiscard]] virtual std::size_t own_inputs() const = 0;

 protected:
  using Control::Control;
};

/// The gradient of `function(values)` for each `wanted` value, given those of its outputs.
inline Derivatives pull_back(const BodyFunction& function, Tensors values,
                             std::span<const bool> wanted, std::span<const Derivative> seeds) {
  const Box<AbstractTape> tape(runtime_of(values[0]).make_tape(false));
  TensorList arguments = list_of(values);
  List<Source> sources;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!wanted[i]) continue;
    sources.push_back(arguments[i] = unary(Op::identity, arguments[i]));
    tape->watch(arguments[i]);
  }
  const Derivatives found = tape->derivatives(function(arguments), seeds.data(), sources);
  Derivatives gradients(values.size());
  for (std::size_t i = 0, next = 0; i < gradients.size(); ++i) {
    if (wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace rt::detail
