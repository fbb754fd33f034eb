#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/api.hpp>
#include <rt/nn/gradients.hpp>
#include <rt/nn/members.hpp>
#include <rt/nn/ties.hpp>

namespace rt::nn {

/// What a rule is given to update one parameter. All is on the parameter's device.
struct Update {
  Tensor value;     ///< In float32, if the parameter has 16 bits.
  Tensor gradient;  ///< Like `value`.
  /// Like `value`, and zeros at first. The rule assigns them.
  std::span<const Variable> moments;
  Tensor learning_rate;  ///< A float64 scalar.
  Tensor step;           ///< A float64 scalar, which counts from 1.
};

struct UpdateRule {
  std::string name;
  std::vector<std::string> moments;  ///< The names of what it keeps for each parameter.
  std::function<Tensor(const Update&)> next_value;
};

/// Applies a rule to each parameter of a model, and to tied ones once. All that changes is in
/// variables, so a step is the same eagerly and inside `jit`. Copies share those variables.
class Optimizer {
 public:
  Optimizer(const Members& model, double learning_rate, UpdateRule rule)
      : name_(rule.name),
        moment_names_(rule.moments),
        slots_(slots_for(parameters_of(model), rule)),
        learning_rate_(scalar_beside(slots_[0].tie.variable, float64)),
        step_count_(scalar_beside(slots_[0].tie.variable, int64)),
        apply_(jit(Step{slots_, learning_rate_, step_count_, std::move(rule.next_value)},
                   {.name = name_})) {
    set_learning_rate(learning_rate);
  }

  /// Needs a gradient for each parameter, and ignores any others, so that several optimisers can
  /// share a model. If it fails, nothing has changed.
  void step(const Gradients& gradients) const {
    std::vector<Tensor> ordered;
    ordered.reserve(slots_.size());
    for (const Slot& slot : slots_) ordered.push_back(gradient_for(slot.tie, gradients));
    apply_(ordered);
  }

  /// A step down the gradient of `loss`.
  void step(Tape& tape, const Tensor& loss) const {
    std::vector<Source> sources;
    sources.reserve(slots_.size());
    for (const Slot& slot : slots_) sources.emplace_back(slot.tie.variable);
    apply_(tape.gradient(loss, sources));
  }

  /// A float64 scalar.
  [[nodiscard]] Tensor learning_rate() const { return learning_rate_.read(); }
  /// The steps so far, as an int64 scalar.
  [[nodiscard]] Tensor step_count() const { return step_count_.read(); }

  /// Compiled steps follow it with no new trace. Inside `jit`, give it a tensor.
  void set_learning_rate(double rate) const {
    if (!std::isfinite(rate) || rate < 0) {
      fail(Code::invalid_argument, name_, ": the learning rate is ", rate,
           ", and must be finite and 0 or more");
    }
    learning_rate_.assign(full_like(learning_rate_, rate));
  }
  void set_learning_rate(const Tensor& rate) const {
    learning_rate_.assign(astype(rate, float64).to(learning_rate_.device()));
  }

  /// Its own state, as buffers: "step", "learning_rate", and the likes of "exp_avg.head.weight".
  [[nodiscard]] Members members() const {
    Members all{{"step", step_count_}, {"learning_rate", learning_rate_}};
    for (const Slot& slot : slots_) {
      const std::string suffix = '.' + slot.tie.names[0];
      for (std::size_t i = 0; i < moment_names_.size(); ++i) {
        all.add(moment_names_[i] + suffix, slot.moments[i]);
      }
      all.add("float32" + suffix, slot.precise);
    }
    return untrained(all);
  }

 private:
  struct Slot {
    Tie tie;
    std::vector<Variable> moments{};
    /// A 16-bit parameter in float32, where updates too small for it add up.
    std::optional<Variable> precise{};
  };

  struct Step {
    void operator()(const std::vector<Tensor>& gradients) const {
      const Scope beside_scalars = gradients[0].context().on(step_count.device());
      step_count.assign(step_count + 1);
      const Tensor rate = learning_rate.read();
      const Tensor step = astype(step_count, float64);
      for (std::size_t i = 0; i < slots.size(); ++i) {
        const Slot& slot = slots[i];
        const Variable& parameter = slot.tie.variable;
        const AbstractDevice& device = parameter.device();
        const Scope scope = rate.context().on(device);
        const Tensor value = value_of(slot);
        const Tensor gradient = astype(gradients[i].to(device), value.dtype());
        const Tensor next =
            next_value({value, gradient, slot.moments, rate.to(device), step.to(device)});
        if (slot.precise) slot.precise->assign(next);
        parameter.assign(astype(next, parameter.dtype()));
      }
    }

    std::vector<Slot> slots;
    Variable learning_rate;
    Variable step_count;
    std::function<Tensor(const Update&)> next_value;
  };

  /// An element that no longer rounds to the parameter has been assigned by someone else.
  static Tensor value_of(const Slot& slot) {
    Tensor value = slot.tie.variable.read();
    if (!slot.precise) return value;
    const Tensor precise = slot.precise->read();
    return where(astype(precise, value.dtype()) == value, precise, astype(value, float32));
  }

  static std::vector<Slot> slots_for(const Parameters& parameters, const UpdateRule& rule) {
    if (parameters.empty()) {
      fail(Code::invalid_argument, rule.name, ": the model has no parameters to train");
    }
    std::vector<Slot> slots;
    for (const Tie& tie : ties_of(parameters)) {
      const Tensor value = tie.variable.read();
      const Scope scope = value.context().on(value.device());
      const Tensor wide = astype(value, widened(value.dtype()));
      Slot slot{tie};
      while (slot.moments.size() < rule.moments.size()) slot.moments.emplace_back(zeros_like(wide));
      if (wide.dtype() != value.dtype()) slot.precise.emplace(wide);
      slots.push_back(std::move(slot));
    }
    return slots;
  }

  static Tensor scalar_beside(const Tensor& x, DType dtype) {
    const Scope scope = x.context().on(x.device());
    return x.context().zeros({}, dtype);
  }

  [[nodiscard]] Tensor gradient_for(const Tie& tie, const Gradients& gradients) const {
    Tensor gradient;
    for (const std::string& name : tie.names) {
      const auto found = gradients.find(name);
      if (found == gradients.end()) continue;
      if (gradient.has_value()) {
        fail(Code::invalid_argument, name_, ": ", name, " is tied to ", tie.names[0],
             "; give their gradient once");
      }
      gradient = found->second;
    }
    if (!gradient.has_value()) {
      fail(Code::invalid_argument, name_, ": there is no gradient for ", tie.names[0]);
    }
    if (gradient.shape() != tie.variable.shape() || !is_floating(gradient.dtype())) {
      fail(Code::invalid_argument, name_, ": ", tie.names[0], " needs a floating gradient of ",
           tie.variable.shape(), ", and got ", gradient.spec());
    }
    return gradient;
  }

  std::string name_;
  std::vector<std::string> moment_names_;
  std::vector<Slot> slots_;
  Variable learning_rate_;
  Variable step_count_;
  Jit<Step> apply_;
};

}  // namespace rt::nn
