#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <rt/control/body.hpp>

namespace rt::detail {

/// (value, source): the value, whose gradient goes to the source.
inline constexpr Composite read_of_op{
    "read_of",
    [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = unary(Op::identity, *x[0]); },
    [](const Backward& op, std::size_t input) {
      return input == 1 ? op.output_gradients[0] : Tensor();
    }};

/// Turns the user's bodies into pure ones on one device. Their variables are read before the op,
/// and those that they assign travel through it as state, to be assigned after it.
class Closure {
 public:
  explicit Closure(Runtime& runtime) : runtime_(runtime) {}

  /// Traces a body for arguments with these specs, which lie where `like` do.
  const Function& add(const BodyFunction& body, std::span<const Spec> specs, Tensors like) {
    GraphContext context(runtime_, {.is_nested = true});
    TensorList arguments;
    for (const Spec& spec : specs) {
      arguments.push_back(context.parameter(spec, &like[arguments.size()].device()));
    }
    const TensorList outputs = body(arguments);
    bodies_.push_back({std::move(context).finish(outputs)});
    const Function& function = bodies_.back().function;
    if (!function.uninitialized.empty()) {
      fail(Code::failed_precondition,
           "a variable that has no value is used inside a branch or a loop; assign it before that");
    }
    return function;
  }

  /// Once all are added. The op goes where the last of them computes its first result.
  const AbstractDevice& close() {
    device_ = choose_device();
    for (Body& body : bodies_) {
      Function& function = body.function;
      for (Tensor& capture : function.captures) {
        if (function.watches_inputs) runtime_.note_watched(capture);
        capture = moved(capture, *device_);
      }
      for (const Variable& variable : function.variables) body.uses.push_back(use_of(variable));
      for (const Node& node : function.graph.nodes) {
        if (node.op() != Op::assign_variable || uses_[body.uses[node.payload]].state != none)
          continue;
        uses_[body.uses[node.payload]].state = state_.size();
        state_.push_back(stop_gradient(uses_[body.uses[node.payload]].value));
      }
    }
    return *device_;
  }

  [[nodiscard]] bool has_effect() const {
    bool has_any = false;
    for (const Body& body : bodies_) has_any |= body.function.graph.has_effect();
    return has_any;
  }

  /// The first values of the variables that are assigned.
  [[nodiscard]] Tensors state() const { return state_; }

  /// Issues the ops of a body, and updates `state`.
  [[nodiscard]] TensorList run(std::size_t body, Tensors arguments, std::span<Tensor> state) const {
    const auto pointers = borrowed(arguments);
    return Substitute(*this, bodies_[body], pointers, state).run(bodies_[body].function.graph);
  }

  void assign(Tensors state) const {
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      if (uses_[i].state != none)
        variables_[i].assign(state[uses_[i].state].to(variables_[i].device()));
    }
  }

  /// `value` on the device of one of a body's outputs.
  [[nodiscard]] Tensor as_output(std::size_t body, std::size_t output, const Tensor& value) const {
    const Graph& graph = bodies_[body].function.graph;
    return value.to(*graph[graph.outputs[output]].device());
  }

 private:
  static constexpr std::size_t none = SIZE_MAX;

  struct Body {
    Function function;
    List<std::size_t> uses{};  ///< For each of its variables.
  };

  struct Use {
    Tensor value;
    std::size_t state = none;
  };

  /// Each value goes back to where it was traced. Simplifying undoes that for ops on the op's
  /// device.
  class Substitute final : public Replayer {
   public:
    Substitute(const Closure& closure, const Body& body, Inputs arguments, std::span<Tensor> state)
        : Replayer(closure.runtime_, arguments, body.function.captures),
          closure_(closure),
          body_(body),
          state_(state) {}

   private:
    [[gnu::cold]] Tensor source(const Node& node) override {
      const Tensor value = node.op() == Op::read_variable ? read(node) : Replayer::source(node);
      return node.device() != nullptr ? value.to(*node.device()) : value;
    }

    [[nodiscard]] Tensor read(const Node& node) const {
      const auto& [first, state] = closure_.uses_[body_.uses[node.payload]];
      if (state == none) return first;
      return apply_op({.op = Op::composite, .composite = &read_of_op, .device = closure_.device_},
                      state_[state], first);
    }

    [[gnu::cold]] void assign(const Node& node, const Tensor& value) override {
      state_[closure_.uses_[body_.uses[node.payload]].state] =
          stop_gradient(moved(value, *closure_.device_));
    }

    const Closure& closure_;
    const Body& body_;
    std::span<Tensor> state_;
  };

  [[nodiscard]] const AbstractDevice* choose_device() const {
    const Graph& graph = bodies_.back().function.graph;
    if (!graph.outputs.empty()) return graph[graph.outputs[0]].device();
    for (const Body& body : bodies_) {
      if (!body.function.variables.empty()) return &body.function.variables[0].device();
    }
    return runtime_.devices()[0];
  }

  std::size_t use_of(const Variable& variable) {
    if (const std::size_t known = known_.find(&variable.state()); known != IndexMap::absent)
      return known;
    known_.set(&variable.state(), static_cast<std::uint32_t>(uses_.size()));
    variables_.push_back(variable);
    uses_.push_back({moved(variable.read(), *device_)});
    return uses_.size() - 1;
  }

  Runtime& runtime_;
  const AbstractDevice* device_ = nullptr;
  List<Body> bodies_;
  IndexMap known_;
  std::vector<Variable> variables_;
  List<Use> uses_;
  TensorList state_;
};

}  // namespace rt::detail
