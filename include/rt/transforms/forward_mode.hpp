#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rt/control/while_loop.hpp>
#include <rt/transforms/tangents.hpp>

namespace rt::detail {

// NOLINTBEGIN(*-no-recursion): only as deep as composites and control ops nest

/// Passes each op to the context beneath, and computes its tangents at once. It keeps a tangent
/// only while its value is held, so a long computation takes no more memory than a short one.
class ForwardMode final : public AbstractContext {
 public:
  using Tangents = std::span<const Derivative>;

  /// Gives `function(values)`, and appends the tangent of each result to `tangents_out`.
  /// `tangents` has one for each value.
  static TensorList push_forward(const BodyFunction& function, Tensors values, Tangents tangents,
                                 Derivatives& tangents_out) {
    TensorList arguments = list_of(values);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (tangents[i].has_value()) arguments[i] = unary(Op::identity, arguments[i]);
    }
    ForwardMode mode(runtime_of(values[0]));
    for (std::size_t i = 0; i < arguments.size(); ++i) mode.follow(arguments[i], tangents[i]);
    TensorList results = function(arguments);
    mode.scope_.end();
    for (const Tensor& result : results) tangents_out.push_back(mode.tangent_of(result));
    return results;
  }

  [[nodiscard]] Kind kind() const override { return Kind::tape; }

  void execute(const Operation& operation, Inputs given, std::span<Tensor> outputs) override {
    AbstractContext& parent = runtime().beneath(scope_.frame());
    Derivatives tangents;
    for (const Tensor* input : given) tangents.push_back(tangent_of(*input));
    if (std::ranges::none_of(tangents, &Derivative::has_value))
      return parent.execute(operation, given, outputs);

    // The tapes above this one must not see the ops of the rules.
    const bool is_graph = parent.kind() == Kind::graph;
    Scope beneath(runtime(),
                  {.context = &parent, .trace = is_graph ? runtime().current_trace() : 0});
    const TensorList inputs = list_of(given);
    Derivatives found;
    if (operation.op == Op::control &&
        Control::of(operation).kind != Control::Kind::custom_gradient) {
      found = through_bodies(operation, inputs, tangents, outputs);
    } else {
      parent.execute(operation, given, outputs);
      if (std::ranges::none_of(outputs, [](const Tensor& y) { return is_floating(y.dtype()); }))
        return;
      beneath.frame().request = {&outputs[0].device(), DeviceRequest::gradient};
      found = by_rule(operation, inputs, outputs, tangents);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!found[i].has_value()) continue;
      found[i].value = moved(found[i].value, outputs[i].device());
      follow(outputs[i], on_device(found[i], outputs[i].device()));
    }
  }

  Tensor read(const Variable& variable) override {
    return runtime().beneath(scope_.frame()).read(variable);
  }
  void assign(const Variable& variable, const Tensor& value) override {
    runtime().beneath(scope_.frame()).assign(variable, value);
  }

 private:
  struct Pair {
    Tensor value;
    Derivative tangent;
  };

  // NOLINTNEXTLINE(bugprone-exception-escape): no handle here is empty
  ~ForwardMode() override {
    for (const Pair& pair : pairs_) --pair.value.state().followers;
  }

  explicit ForwardMode(Runtime& owner) : AbstractContext(owner), scope_(owner, {.context = this}) {}

  [[nodiscard]] Derivative tangent_of(const Tensor& value) const {
    const std::size_t index = indices_.find(&value.state());
    return index != IndexMap::absent ? pairs_[index].tangent : Derivative();
  }

  void follow(const Tensor& value, const Derivative& tangent) {
    if (!tangent.has_value()) return;
    if (pairs_.size() > 2 * kept_ + 8) {
      indices_ = {};
      for (const Pair& pair : std::exchange(pairs_, {})) {
        TensorState& state = pair.value.state();
        if (state.references > state.followers--) add(pair);
      }
      kept_ = pairs_.size();
    }
    add({value, tangent});
  }

  void add(const Pair& pair) {
    indices_.set(&pair.value.state(), static_cast<std::uint32_t>(pairs_.size()));
    pairs_.push_back(pair);
    ++pair.value.state().followers;
  }

  static Derivatives by_rule(const Operation& operation, TensorList inputs, Tensors outputs,
                             Derivatives tangents) {
    const bool stays =
        is_view(operation.op) || operation.op == Op::transfer || operation.op == Op::control;
    for (std::size_t i = 0; !stays && i < inputs.size(); ++i) {
      inputs[i] = inputs[i].to(outputs[0].device());
      tangents[i] = on_device(tangents[i], outputs[0].device());
    }
    const Composite* composite = operation.composite;
    if (is_nonlinear_scatter(operation) || operation.op == Op::control ||
        (composite != nullptr && composite->gradient != nullptr)) {
      return transposed_rule(operation, inputs, outputs, tangents);
    }
    Derivatives found;
    if (composite == nullptr) {
      found.push_back(primitive_derivative(operation, inputs, outputs[0], tangents));
      return found;
    }
    check_decomposable(operation);
    const auto decomposition = [&](Tensors arguments) {
      TensorList parts(outputs.size());
      composite->decompose(operation, borrowed(arguments), parts);
      return parts;
    };
    push_forward(decomposition, inputs, tangents, found);
    return found;
  }

  /// The op is replaced by one whose bodies compute values and tangents together.
  static Derivatives through_bodies(const Operation& operation, Tensors inputs, Tangents tangents,
                                    std::span<Tensor> outputs) {
    const auto& control = dynamic_cast<const BodyControl&>(Control::of(operation));
    const auto* branch = dynamic_cast<const Branch*>(&control);
    TensorList values;
    Derivatives found = branch != nullptr
                            ? through_branch(*branch, inputs, tangents, *operation.device, values)
                            : through_loop(control, inputs, tangents, *operation.device, values);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = unary(Op::identity, values[i]);
    return found;
  }

  /// Gives the tangents, and appends the values to `values_out`; and so does `through_loop`.
  static Derivatives through_branch(const Branch& branch, Tensors inputs, Tangents tangents,
                                    const AbstractDevice& device, TensorList& values_out) {
    List<Spec> specs = branch.results;
    for (const Spec& spec : branch.results) specs.push_back(spec);
    const auto tangents_and_values = [&](std::size_t body) {
      Derivatives found;
      const auto replay = [&](Tensors given) { return branch.replay(body, given, {}); };
      for (const Tensor& value : push_forward(replay, inputs, tangents, found))
        found.push_back({value});
      return found;
    };
    const Derivatives all =
        branch.apply_for_derivatives(inputs, device, specs, tangents_and_values);
    for (const Derivative& each : std::span(all).last(branch.outputs))
      values_out.push_back(each.value);
    return {all.begin(), all.begin() + branch.outputs};
  }

  /// The carries, the sequences and the results are each followed by those tangents that they have.
  static Derivatives through_loop(const BodyControl& loop, Tensors inputs, Tangents tangents,
                                  const AbstractDevice& device, TensorList& values_out) {
    const auto* scan = dynamic_cast<const Scan*>(&loop);
    const std::size_t own = loop.own_inputs() - 1;
    const std::size_t count = loop.outputs;
    const std::size_t carries = scan != nullptr ? scan->carries : own;
    DerivativeSlots slots(runtime_of(inputs[0]), result_specs(*loop.bodies.back()), device);
    TensorList xs = list_of(inputs.subspan(1 + carries, own - carries));
    for (const Derivative& each : tangents.subspan(1 + carries, own - carries))
      append_rows(xs, each);

    const auto turn = [&](Tensors arguments) {
      TensorList values = list_of(inputs);
      Derivatives slopes(tangents.data(), tangents.data() + tangents.size());
      std::ranges::copy(take_front(arguments, carries), values.begin() + 1);
      slots.unpack(arguments, std::span(slopes).subspan(1), 0, carries);
      std::ranges::copy(take_front(arguments, own - carries), values.begin() + 1 + carries);
      for (Derivative& slope : std::span(slopes).subspan(1 + carries, own - carries)) {
        slope = take_row(arguments, slope);
      }
      Derivatives found;
      const TensorList results = push_forward(
          [&](Tensors given) {
            return loop.replay(loop.bodies.size() - 1, given, given.subspan(1, own));
          },
          values, slopes, found);
      slots.require(found);
      TensorList ordered = list_of(std::span(results).first(carries));
      slots.pack(ordered, found, 0, carries);
      append(ordered, std::span(results).subspan(carries));
      slots.pack(ordered, found, carries, count);
      return ordered;
    };
    const auto condition = [&](Tensors state) {
      return loop.replay(0, inputs, state.first(carries));
    };
    const TensorList list = Subset::settle([&] {
      TensorList first = list_of(inputs.subspan(1, carries));
      slots.admit_first(tangents.subspan(1), 0, carries);
      slots.pack(first, tangents.subspan(1), 0, carries);
      if (scan != nullptr) return Scan::apply(inputs[0], turn, first, xs, scan->turns, device);
      return WhileLoop::apply(inputs[0], condition, turn, first,
                              dynamic_cast<const WhileLoop&>(loop).bound, device);
    });

    Tensors packed = list;
    Derivatives found(count);
    append(values_out, take_front(packed, carries));
    slots.unpack(packed, found, 0, carries);
    append(values_out, take_front(packed, count - carries));
    slots.unpack(packed, found, carries, count);
    if (scan != nullptr) slots.drop_settled_flags(found);
    return found;
  }

  IndexMap indices_;
  List<Pair> pairs_;
  std::size_t kept_ = 0;  ///< The pairs that the last sweep left.
  Scope scope_;
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
