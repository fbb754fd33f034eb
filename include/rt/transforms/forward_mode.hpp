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
  /// Gives `function(values)`, and appends the tangent of each result to `tangents_out`.
  /// `tangents` has one for each value. An empty tangent is zero.
  static TensorList push_forward(const BodyFunction& function, Tensors values, Tensors tangents,
                                 TensorList& tangents_out) {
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
    TensorList tangents;
    for (const Tensor* input : given) tangents.push_back(tangent_of(*input));
    if (std::ranges::none_of(tangents, &Tensor::has_value))
      return parent.execute(operation, given, outputs);

    // The tapes above this one must not see the ops of the rules.
    const bool is_graph = parent.kind() == Kind::graph;
    Scope beneath(runtime(),
                  {.context = &parent, .trace = is_graph ? runtime().current_trace() : 0});
    const TensorList inputs = list_of(given);
    TensorList found;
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
      if (found[i].has_value()) follow(outputs[i], moved(found[i], outputs[i].device()));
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
    Tensor tangent;
  };

  // NOLINTNEXTLINE(bugprone-exception-escape): no handle here is empty
  ~ForwardMode() override {
    for (const Pair& pair : pairs_) --pair.value.state().followers;
  }

  explicit ForwardMode(Runtime& owner) : AbstractContext(owner), scope_(owner, {.context = this}) {}

  [[nodiscard]] Tensor tangent_of(const Tensor& value) const {
    const std::size_t index = indices_.find(&value.state());
    return index != IndexMap::absent ? pairs_[index].tangent : Tensor();
  }

  void follow(const Tensor& value, const Tensor& tangent) {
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

  static TensorList by_rule(const Operation& operation, TensorList inputs, Tensors outputs,
                            TensorList tangents) {
    const bool stays =
        is_view(operation.op) || operation.op == Op::transfer || operation.op == Op::control;
    for (std::size_t i = 0; !stays && i < inputs.size(); ++i) {
      inputs[i] = inputs[i].to(outputs[0].device());
      if (tangents[i].has_value()) tangents[i] = tangents[i].to(outputs[0].device());
    }
    if (is_nonlinear_scatter(operation))
      return transposed_rule(operation, inputs, outputs, tangents);
    const Composite* composite = operation.composite;
    if (composite == nullptr)
      return tensors_of(primitive_tangent(operation, inputs, outputs[0], tangents));
    if (operation.op == Op::control || composite->gradient != nullptr) {
      return transposed_rule(operation, inputs, outputs, tangents);
    }
    check_decomposable(operation);
    TensorList found;
    const auto decomposition = [&](Tensors arguments) {
      TensorList parts(outputs.size());
      composite->decompose(operation, borrowed(arguments), parts);
      return parts;
    };
    push_forward(decomposition, inputs, tangents, found);
    return found;
  }

  /// The op is replaced by one whose bodies compute values and tangents together.
  static TensorList through_bodies(const Operation& operation, Tensors inputs, Tensors tangents,
                                   std::span<Tensor> outputs) {
    const auto& control = dynamic_cast<const BodyControl&>(Control::of(operation));
    const auto* branch = dynamic_cast<const Branch*>(&control);
    const TensorList all = branch != nullptr
                               ? through_branch(*branch, inputs, tangents, *operation.device)
                               : through_loop(control, inputs, tangents, *operation.device);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = unary(Op::identity, all[i]);
    return list_of(std::span(all).last(outputs.size()));
  }

  /// Gives the values, and then the tangents; and so does `through_loop`.
  static TensorList through_branch(const Branch& branch, Tensors inputs, Tensors tangents,
                                   const AbstractDevice& device) {
    return branch.apply_sparse(inputs, device, 2 * branch.outputs, [&](std::size_t body) {
      TensorList found;
      TensorList results = push_forward(
          [&](Tensors given) { return branch.replay(body, given, {}); }, inputs, tangents, found);
      append(results, found);
      return results;
    });
  }

  /// The carries, the sequences and the results are each followed by those tangents that they have.
  static TensorList through_loop(const BodyControl& loop, Tensors inputs, Tensors tangents,
                                 const AbstractDevice& device) {
    const auto* scan = dynamic_cast<const Scan*>(&loop);
    const std::size_t own = loop.own_inputs() - 1;
    const std::size_t count = loop.outputs;
    const std::size_t carries = scan != nullptr ? scan->carries : own;
    Subset present(count);
    TensorList xs = list_of(inputs.subspan(1 + carries, own - carries));
    for (std::size_t i = 0; i < own; ++i) {
      if (!tangents[1 + i].has_value()) continue;
      i < carries ? present.add(i) : xs.push_back(tangents[1 + i]);
    }

    const auto turn = [&](Tensors arguments) {
      TensorList values = list_of(inputs);
      TensorList slopes = list_of(tangents);
      std::ranges::copy(take_front(arguments, carries), values.begin() + 1);
      present.unpack(arguments, std::span(slopes).subspan(1), 0, carries);
      std::ranges::copy(take_front(arguments, own - carries), values.begin() + 1 + carries);
      for (Tensor& slope : std::span(slopes).subspan(1 + carries, own - carries)) {
        if (slope.has_value()) slope = take_front(arguments, 1)[0];
      }
      TensorList found;
      const TensorList results = push_forward(
          [&](Tensors given) {
            return loop.replay(loop.bodies.size() - 1, given, given.subspan(1, own));
          },
          values, slopes, found);
      present.require(found);
      TensorList ordered = list_of(std::span(results).first(carries));
      present.pack(ordered, found, results, 0, carries);
      append(ordered, std::span(results).subspan(carries));
      present.pack(ordered, found, results, carries, count);
      return ordered;
    };
    const auto condition = [&](Tensors state) {
      return loop.replay(0, inputs, state.first(carries));
    };
    const TensorList list = Subset::settle([&] {
      TensorList first = list_of(inputs.subspan(1, carries));
      present.pack(first, tangents.subspan(1), inputs.subspan(1), 0, carries);
      if (scan != nullptr) return Scan::apply(inputs[0], turn, first, xs, scan->turns, device);
      return WhileLoop::apply(inputs[0], condition, turn, first,
                              dynamic_cast<const WhileLoop&>(loop).bound, device);
    });

    Tensors packed = list;
    TensorList found(count);
    TensorList all = list_of(take_front(packed, carries));
    present.unpack(packed, found, 0, carries);
    append(all, take_front(packed, count - carries));
    present.unpack(packed, found, carries, count);
    append(all, found);
    return all;
  }

  IndexMap indices_;
  List<Pair> pairs_;
  std::size_t kept_ = 0;  ///< The pairs that the last sweep left.
  Scope scope_;
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
