#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include <rt/autodiff/rules.hpp>
#include <rt/control/body.hpp>

namespace rt::detail {

/// (results, arguments) -> results. The gradient goes on to the results, for whatever they
/// captured, and by the rule to the arguments. The rule stays C++, since it may use its own
/// function.
class CustomGradient final : public Control {
 public:
  /// Gives one gradient for each argument; an empty one is zero.
  using Rule = std::function<TensorList(Tensors arguments, Tensors results, Tensors gradients)>;

  CustomGradient(Rule its_rule, Tensors values)
      : Control(Kind::custom_gradient, "custom_gradient"), rule(std::move(its_rule)) {
    outputs = values.size();
    results = specs_of(values);
  }

  /// `values` were computed from the arguments behind `stop_gradient`.
  static TensorList apply(Rule rule, Tensors values, Tensors arguments) {
    TensorList marked(values.size());
    if (values.empty()) return marked;
    const auto control = std::make_shared<CustomGradient>(std::move(rule), values);
    TensorList inputs = list_of(values);
    append(inputs, arguments);
    control->issue({.op = Op::control, .composite = control.get()}, borrowed(inputs), marked, {});
    return marked;
  }

  void issue(const Operation& operation, Inputs inputs, std::span<Tensor> marked,
             std::span<const bool> /*needed*/) const override {
    runtime_of(*inputs[0]).current().execute(operation, inputs, marked);
  }

  void interpret(Inputs inputs, std::span<Tensor> marked,
                 std::span<const bool> /*needed*/) const override {
    for (std::size_t i = 0; i < marked.size(); ++i) marked[i] = unary(Op::identity, *inputs[i]);
  }

  [[nodiscard]] Derivatives gradients(const GradientRequest& op) const override {
    Derivatives parts(op.inputs.size());
    std::ranges::copy(op.seeds, parts.begin());
    if (std::ranges::count(op.wanted.subspan(outputs), true) == 0) return parts;
    TensorList seeds;
    for (const Derivative& seed : op.seeds) {
      seeds.push_back(seed.has_value() ? seed.value : zeros_like(op.outputs[seeds.size()]));
    }
    const Tensors arguments = op.inputs.subspan(outputs);
    const TensorList found = run_rule(arguments, op.outputs, seeds);
    if (found.size() != arguments.size()) {
      fail(Code::invalid_argument, name, ": the rule gave ", found.size(), " gradients for ",
           arguments.size(), " tensors");
    }
    const Tensor exists = any_exists(op.seeds);
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!op.wanted[outputs + i] || !found[i].has_value()) continue;
      check_rule(name, found[i], arguments[i]);
      parts[outputs + i] = guarded(found[i], exists);
    }
    return parts;
  }

  [[nodiscard]] std::shared_ptr<const Subprogram> compile(
      const Site& /*site*/, std::span<const bool> /*needed*/) const override {
    fail(Code::internal, "a custom gradient was not simplified away");
  }

  const Rule rule;

 private:
  [[nodiscard]] TensorList run_rule(Tensors arguments, Tensors values, Tensors seeds) const {
    try {
      return rule(arguments, values, seeds);
    } catch (const Error& error) {
      if (error.code() != Code::failed_precondition) throw;
      fail(error.code(), name,
           ": the rule failed. If it captures a tensor, pass that in the function's "
           "argument, as in std::pair(x, k). The error was: ",
           error.what());
    }
  }
};

inline TensorList without_gradients(Tensors tensors) {
  TensorList stopped;
  for (const Tensor& tensor : tensors) stopped.push_back(stop_gradient(tensor));
  return stopped;
}

}  // namespace rt::detail
