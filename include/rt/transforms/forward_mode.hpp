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
  /// Gives `function(values)`, and appends a tangent for each floating result to `tangents_out`.
  /// `tangents` has one for each value, and an empty one is zero.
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
    for (const Tensor& result : results) {
      if (!is_floating(result.dtype())) continue;
      const Tensor tangent = mode.tangent_of(result);
      tangents_out.push_back(tangent.has_value() ? unary(Op::identity, tangent)
                                                 : zeros_like(result));
    }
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
        if (pair.value.state().references > 1) add(pair);
      }
      kept_ = pairs_.size();
    }
    add({value, tangent});
  }

  void add(const Pair& pair) {
    indices_.set(&pair.value.state(), static_cast<std::uint32_t>(pairs_.size()));
    pairs_.push_back(pair);
  }

  /// `found` has one for each floating tensor of `like`, from `next` on.
  static TensorList spread(Tensors like, Tensors found, std::size_t& next) {
    TensorList tangents;
    for (const Tensor& each : like)
      tangents.push_back(is_floating(each.dtype()) ? found[next++] : Tensor());
    return tangents;
  }

  /// The other way, with zeros for those that are empty.
  static void append_floating(TensorList& list, Tensors like, Tensors tangents) {
    for (std::size_t i = 0; i < like.size(); ++i) {
      if (!is_floating(like[i].dtype())) continue;
      list.push_back(tangents[i].has_value() ? tangents[i] : zeros_like(like[i]));
    }
  }

  static TensorList by_rule(const Operation& operation, TensorList inputs, Tensors outputs,
                            TensorList tangents) {
    const bool stays =
        is_view(operation.op) || operation.op == Op::transfer || operation.op == Op::control;
    for (std::size_t i = 0; !stays && i < inputs.size(); ++i) {
      inputs[i] = inputs[i].to(outputs[0].device());
      if (tangents[i].has_value()) tangents[i] = tangents[i].to(outputs[0].device());
    }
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
    std::size_t next = 0;
    return spread(outputs, found, next);
  }

  /// The op is replaced by one whose bodies compute values and tangents together.
  static TensorList through_bodies(const Operation& operation, Tensors inputs, Tensors tangents,
                                   std::span<Tensor> outputs) {
    const Control& control = Control::of(operation);
    TensorList found;
    // NOLINTBEGIN(*-static-cast-downcast): the kind says which it is
    const TensorList values = control.kind == Control::Kind::branch
                                  ? through_branch(static_cast<const Branch&>(control), inputs,
                                                   tangents, *operation.device, found)
                                  : through_loop(static_cast<const BodyControl&>(control), inputs,
                                                 tangents, *operation.device, found);
    // NOLINTEND(*-static-cast-downcast)
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = unary(Op::identity, values[i]);
    std::size_t next = 0;
    return spread(outputs, found, next);
  }

  static TensorList through_branch(const Branch& branch, Tensors inputs, Tensors tangents,
                                   const AbstractDevice& device, TensorList& found) {
    TensorList all = branch.apply_changed(inputs, device, [&](std::size_t body) {
      TensorList more;
      TensorList results = push_forward(
          [&](Tensors given) { return branch.replay(body, given, {}); }, inputs, tangents, more);
      append(results, more);
      return results;
    });
    append(found, std::span(all).subspan(branch.outputs));
    return all;
  }

  /// Each floating carry, sequence and result is followed, after the last of its group, by a
  /// tangent.
  static TensorList through_loop(const BodyControl& loop, Tensors inputs, Tensors tangents,
                                 const AbstractDevice& device, TensorList& found) {
    const auto* scan = dynamic_cast<const Scan*>(&loop);
    const std::size_t own = loop.own_inputs() - 1;
    const std::size_t carries = scan != nullptr ? scan->carries : own;
    TensorList first = list_of(inputs.subspan(1, carries));
    append_floating(first, inputs.subspan(1, carries), tangents.subspan(1, carries));
    TensorList xs = list_of(inputs.subspan(1 + carries, own - carries));
    for (const Tensor& tangent : tangents.subspan(1 + carries, own - carries)) {
      if (tangent.has_value()) xs.push_back(tangent);
    }
    const std::size_t carried_tangents = first.size() - carries;

    const auto turn = [&](Tensors arguments) {
      TensorList values = list_of(inputs);
      TensorList slopes = list_of(tangents);
      for (std::size_t i = 0, next = carries, row = first.size() + own - carries; i < own; ++i) {
        values[1 + i] = arguments[i < carries ? i : i + carried_tangents];
        if (i < carries && is_floating(values[1 + i].dtype())) slopes[1 + i] = arguments[next++];
        if (i >= carries && slopes[1 + i].has_value()) slopes[1 + i] = arguments[row++];
      }
      TensorList more;
      const TensorList results = push_forward(
          [&](Tensors given) {
            return loop.replay(loop.bodies.size() - 1, given, given.subspan(1, own));
          },
          values, slopes, more);
      TensorList ordered = list_of(std::span(results).first(carries));
      append(ordered, std::span(more).first(carried_tangents));
      append(ordered, std::span(results).subspan(carries));
      append(ordered, std::span(more).subspan(carried_tangents));
      return ordered;
    };
    const auto condition = [&](Tensors state) {
      return loop.replay(0, inputs, state.first(carries));
    };
    const TensorList list =
        scan != nullptr ? Scan::apply(inputs[0], turn, first, xs, scan->turns, device)
                        : WhileLoop::apply(inputs[0], condition, turn, first,
                                           dynamic_cast<const WhileLoop&>(loop).bound, device);
    const Tensors all = list;
    TensorList values = list_of(all.first(carries));
    append(values, all.subspan(first.size(), loop.outputs - carries));
    append(found, all.subspan(carries, carried_tangents));
    append(found, all.subspan(loop.outputs + carried_tangents));
    return values;
  }

  IndexMap indices_;
  List<Pair> pairs_;
  std::size_t kept_ = 0;  ///< The pairs that the last sweep left.
  Scope scope_;
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
