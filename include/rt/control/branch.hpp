#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <rt/control/body.hpp>
#include <rt/control/body_call.hpp>
#include <rt/control/derivative_slots.hpp>

namespace rt::detail {

/// (key, condition, captures): the first body if the condition holds, and else the second. With one
/// body and no condition it is a checkpoint: a call whose gradient computes it again.
class Branch final : public BodyControl {
 public:
  Branch(Runtime& runtime, bool has_condition)
      : BodyControl(Kind::branch, has_condition ? "cond" : "checkpoint"), runtime_(runtime) {}

  /// `condition` is empty if there is one body. The bodies take no arguments.
  static TensorList apply(const Tensor& key, const Tensor& condition,
                          std::span<const BodyFunction> bodies, const AbstractDevice& device) {
    if (!is_tracing(key)) return run(key, condition, bodies);
    return apply_whole(key, condition, bodies, device);
  }

  /// The same, as one op outside a trace too.
  static TensorList apply_whole(const Tensor& key, const Tensor& condition,
                                std::span<const BodyFunction> bodies,
                                const AbstractDevice& device) {
    ControlBuilder builder(key, device);
    if (condition.has_value()) builder.add_inputs({&condition, 1});
    List<Spec> specs = result_specs(builder.add_body(bodies[0], {}));
    if (condition.has_value()) {
      check_alike("cond", "the first branch", specs, "the second",
                  result_specs(builder.add_body(bodies[1], {})));
    }
    return std::move(builder).execute(
        std::make_shared<Branch>(runtime_of(key), condition.has_value()), std::move(specs));
  }

  /// In C++, with no trace.
  static TensorList run(const Tensor& key, const Tensor& condition,
                        std::span<const BodyFunction> bodies) {
    const bool is_first = !condition.has_value() || condition.item<bool>();
    const TurnOfDraws draws(key, 0);
    return bodies[is_first ? 0 : 1]({});
  }

  /// Calls `apply` with this op's key and condition, and `change(i)` in place of each body `i`.
  template <class Change>
  [[nodiscard]] TensorList apply_changed(Tensors inputs, const AbstractDevice& device,
                                         const Change& change) const {
    List<BodyFunction> changed;
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      changed.push_back([&change, i](Tensors) { return change(i); });
    }
    return apply(inputs[0], bodies.size() > 1 ? inputs[1] : Tensor(), changed, device);
  }

  /// The same for bodies that give derivatives, with these specs.
  template <class Change>
  [[nodiscard]] Derivatives apply_for_derivatives(Tensors inputs, const AbstractDevice& device,
                                                  const List<Spec>& specs,
                                                  const Change& change) const {
    const std::size_t count = specs.size();
    DerivativeSlots slots(runtime_, specs, device);
    Derivatives found;
    const auto packed_body = [&](std::size_t body) {
      found = change(body);
      TensorList packed;
      if (!is_tracing(inputs[0])) return packed;
      slots.require(found);
      slots.pack(packed, found, 0, count);
      return packed;
    };
    const TensorList all =
        Subset::settle([&] { return apply_changed(inputs, device, packed_body); });
    Tensors packed = all;
    if (is_tracing(inputs[0])) slots.unpack(packed, found, 0, count);
    return found;
  }

  [[nodiscard]] std::size_t own_inputs() const override { return bodies.size(); }

  void issue(const Operation& operation, Inputs inputs, std::span<Tensor> results_out,
             std::span<const bool> needed) const override {
    if (bodies.size() > 1) return BodyControl::issue(operation, inputs, results_out, needed);
    runtime_.current().execute(operation, inputs, results_out);
  }

  void interpret(Inputs given, std::span<Tensor> results_out,
                 std::span<const bool> /*needed*/) const override {
    const TensorList inputs = list_of(given);
    const std::size_t chosen = bodies.size() == 1 || inputs[1].item<bool>() ? 0 : 1;
    const TurnOfDraws draws(inputs[0], 0);
    const TensorList values = replay(chosen, inputs, {});
    for (std::size_t i = 0; i < values.size(); ++i) results_out[i] = unary(Op::identity, values[i]);
  }

  [[nodiscard]] Derivatives gradients(const GradientRequest& op) const override {
    const auto of_body = [&](std::size_t body) {
      return pull_back([&](Tensors inputs) { return replay(body, inputs, {}); }, op.inputs,
                       op.wanted, op.seeds);
    };
    return apply_for_derivatives(op.inputs, *op.operation.device, specs_of(op.inputs), of_body);
  }

  [[nodiscard]] std::shared_ptr<const Subprogram> compile(
      const Site& site, std::span<const bool> needed) const override {
    auto code = std::make_shared<Compiled>(site);
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      code->bodies.push_back(runtime_.compile_body(*bodies[i], needed, site));
      code->first_captures.push_back(first_capture(i));
      code->scratch_bytes = std::max(code->scratch_bytes, code->bodies[i]->scratch_bytes);
    }
    code->first_output = first_capture(bodies.size());
    return code;
  }

 private:
  struct Compiled final : ControlProgram {
    using ControlProgram::ControlProgram;

    void run(std::byte* const* buffers) const override {
      std::byte* const* inputs = buffers + first_input;
      const bool runs_all = bodies[0]->is_rehearsal();
      const std::size_t chosen =
          bodies.size() == 1 || bodies[0]->read<std::uint8_t>(inputs[1]) != 0 ? 0 : 1;
      for (std::size_t i = 0; i < bodies.size(); ++i) {
        if (i != chosen && !runs_all) continue;
        BodyCall{*bodies[i], buffers[0], inputs + first_captures[i], key_of(buffers, *bodies[i])}
            .run([](std::size_t) -> std::byte* { return nullptr; },
                 [&](std::size_t output) { return inputs[first_output + output]; });
      }
    }

    void describe(PlanSummary& summary, const std::string& indent) const override {
      for (std::size_t i = 0; i < bodies.size(); ++i) {
        if (i > 0) summary.text += indent + "or else\n";
        bodies[i]->describe(summary, indent);
      }
    }

    List<std::shared_ptr<const CompiledBody>> bodies;
    List<std::size_t> first_captures;
    std::size_t first_output = 0;
  };

  Runtime& runtime_;
};

}  // namespace rt::detail
