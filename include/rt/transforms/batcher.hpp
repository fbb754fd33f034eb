#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <rt/control/while_loop.hpp>
#include <rt/ops/indexing.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/transforms/batch_rules.hpp>
#include <rt/transforms/custom_gradient.hpp>

namespace rt::detail {

/// Tensors, some of which are batched.
struct Batch {
  TensorList values;
  List<bool> is_batched;

  void add(Tensor value, bool batched) {
    values.push_back(std::move(value));
    is_batched.push_back(batched);
  }

  [[nodiscard]] Batch part(std::size_t first, std::size_t count) const {
    Batch some;
    for (std::size_t i = first; i < first + count; ++i) some.add(values[i], is_batched[i]);
    return some;
  }

  /// All of them, batched.
  [[nodiscard]] TensorList whole(std::int64_t size) const {
    TensorList all;
    for (const Tensor& value : values)
      all.push_back(is_batched[all.size()] ? value : repeated(value, size));
    return all;
  }

  static Batch of(Tensors batched) {
    Batch all;
    for (const Tensor& value : batched) all.add(value, true);
    return all;
  }
};

// NOLINTBEGIN(*-no-recursion): only as deep as composites and control ops nest

/// Issues the ops of a graph that was traced for one element, for a whole batch at once.
class Batcher final : public Replayer {
 public:
  /// `function` for each row of the `arguments`, with its results stacked.
  static TensorList map(const BodyFunction& function, Tensors arguments) {
    Runtime& runtime = runtime_of(arguments[0]);
    GraphContext context(runtime, {.is_nested = true});
    TensorList rows;
    for (const Tensor& each : arguments)
      rows.push_back(context.parameter(row_spec(each.spec()), &each.device()));
    const TensorList results = function(rows);
    const Function traced = std::move(context).finish(results);
    Batch captures;
    for (const Tensor& capture : traced.captures) {
      if (traced.watches_inputs) runtime.note_watched(capture);
      captures.add(capture, false);
    }
    List<const Variable*> variables;
    for (const Variable& variable : traced.variables) variables.push_back(&variable);
    return issue(runtime, traced.graph, Batch::of(arguments), captures, arguments[0].size(0),
                 variables);
  }

 private:
  /// Every result is batched.
  static TensorList issue(Runtime& runtime, const Graph& graph, const Batch& arguments,
                          const Batch& captures, std::int64_t size,
                          std::span<const Variable* const> variables = {}) {
    const auto pointers = borrowed(arguments.values);
    Batcher batcher(runtime, pointers, captures.values, variables, size, graph);
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph[id];
      if (node.op() == Op::parameter) batcher.is_batched_[id] = arguments.is_batched[node.payload];
      if (node.op() == Op::capture) batcher.is_batched_[id] = captures.is_batched[node.payload];
    }
    Batch results{batcher.run(graph), {}};
    for (const NodeId output : graph.outputs)
      results.is_batched.push_back(batcher.is_batched(graph, output));
    return results.whole(size);
  }

  Batcher(Runtime& runtime, Inputs arguments, Tensors captures,
          std::span<const Variable* const> variables, std::int64_t size, const Graph& graph)
      : Replayer(runtime, arguments, captures, variables),
        size_(size),
        is_batched_(graph.nodes.size()) {}

  [[nodiscard]] bool is_batched(const Graph& graph, NodeId id) const {
    return is_batched_[graph[id].op() == Op::result ? graph[id].inputs[0] : id];
  }

  /// Whether a key goes to anything but a control op that draws nothing.
  static bool draws(const Graph& graph) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) {
      if (node.control) return draws(*node.control);
      return std::ranges::any_of(node.inputs,
                                 [&](NodeId id) { return graph[id].op() == Op::random_key; });
    });
  }
  static bool draws(const Control& control) {
    return std::ranges::any_of(control.bodies, [](const auto& body) { return draws(body->graph); });
  }

  void assign(const Node& node, const Tensor& value) override {
    if (value.spec() == node.spec) return Replayer::assign(node, value);
    fail(Code::invalid_argument,
         "vmap: a variable is assigned a value that differs between the "
         "elements; return the value, and assign it outside");
  }

  void apply(const Graph& graph, NodeId id, Inputs given, std::span<Tensor> outputs,
             std::span<const bool> needed) override {
    const Node& node = graph[id];
    Batch inputs;
    for (std::size_t i = 0; i < given.size(); ++i) {
      // Each element draws numbers of its own. A control op hands its key on to its bodies.
      const bool is_key = graph[node.inputs[i]].op() == Op::random_key && !node.control;
      inputs.add(is_key ? split(*given[i], *node.device()) : *given[i],
                 is_key || is_batched(graph, node.inputs[i]));
    }
    is_batched_[id] =
        std::ranges::count(inputs.is_batched, true) > 0 || (node.control && draws(*node.control));
    if (!is_batched_[id]) return Replayer::apply(graph, id, given, outputs, needed);

    const Scope scope(
        runtime(), {.request = {node.device(), node.device() != nullptr ? DeviceRequest::composite
                                                                        : DeviceRequest::named}});
    TensorList results;
    if (node.control) {
      results = control(node, inputs, needed);
    } else if (node.op() == Op::composite) {
      results = composite(node, inputs);
    } else {
      results.push_back(
          batch_primitive(node.operation, node.spec, inputs.values, inputs.is_batched, size_));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = results[i];
  }

  [[nodiscard]] Tensor split(const Tensor& key, const AbstractDevice& device) const {
    const Scope scope = key.context().on(device);
    return apply_op({.op = Op::threefry}, key, bitcast(key.context().arange(size_), uint64));
  }

  /// A rule for one element, for the batch.
  static CustomGradient::Rule mapped(CustomGradient::Rule rule) {
    return [rule = std::move(rule)](Tensors arguments, Tensors results, Tensors gradients) {
      TensorList all = list_of(arguments);
      append(all, results);
      append(all, gradients);
      const auto one = [&](Tensors rows) {
        const std::size_t count = arguments.size();
        TensorList parts =
            rule(rows.first(count), rows.subspan(count, results.size()), rows.last(results.size()));
        for (std::size_t i = 0; i < parts.size() && i < count; ++i) {
          const bool is_given = parts[i].has_value() && is_floating(rows[i].dtype());
          if (is_given) check_rule("custom_gradient", parts[i], rows[i]);
          parts[i] = is_given ? unbroadcast(parts[i], rows[i].shape()) : zeros_like(rows[i]);
        }
        return parts;
      };
      return map(one, all);
    };
  }

  [[nodiscard]] TensorList composite(const Node& node, const Batch& inputs) const {
    const Operation operation = node.operation;
    if (!node.body) return row_by_row(node, inputs);
    if (operation.composite->gradient == nullptr)
      return issue(runtime(), *node.body, inputs, {}, size_);
    const Batch stopped{without_gradients(inputs.values), inputs.is_batched};
    const auto rule = [operation](Tensors arguments, Tensors results, Tensors gradients) {
      List<bool> wanted;
      for (const Tensor& argument : arguments) wanted.push_back(is_floating(argument.dtype()));
      return input_gradients({operation, arguments, results, gradients}, wanted);
    };
    TensorList arguments = inputs.whole(size_);
    for (Tensor& argument : arguments) argument = moved(argument, *node.device());
    return CustomGradient::apply(mapped(rule), issue(runtime(), *node.body, stopped, {}, size_),
                                 arguments);
  }

  /// An op with a kernel of its own runs once for each element.
  [[nodiscard]] TensorList row_by_row(const Node& node, const Batch& inputs) const {
    if (size_ == 0)
      fail(Code::unimplemented, "vmap: ", node.operation.name(), " cannot map an empty batch");
    TensorList xs = inputs.whole(size_);
    List<const AbstractDevice*> homes;
    for (Tensor& x : xs) {
      x = x.is_literal() ? moved(x, *node.device()) : x;
      homes.push_back(&x.device());
    }
    const auto one = [&](Tensors rows) {
      TensorList arguments;
      for (const Tensor& row : rows) arguments.push_back(row.to(*homes[arguments.size()]));
      TensorList results(node.operation.composite->outputs);
      runtime().current().execute(node.operation, borrowed(arguments), results);
      return results;
    };
    return Scan::apply(unused_key(), one, {}, xs, {size_}, *node.device());
  }

  [[nodiscard]] Tensor unused_key() const {
    return runtime().current_trace() != 0 ? next_key(runtime()) : runtime().literal(uint64, 0);
  }

  [[nodiscard]] TensorList control(const Node& node, const Batch& inputs,
                                   std::span<const bool> needed) const {
    const Control& op = *node.control;
    if (const auto* custom = dynamic_cast<const CustomGradient*>(&op)) {
      const TensorList all = inputs.whole(size_);
      return CustomGradient::apply(mapped(custom->rule), std::span(all).first(op.outputs),
                                   std::span(all).subspan(op.outputs));
    }
    if (const auto* scan = dynamic_cast<const Scan*>(&op))
      return scanned(*scan, inputs, *node.device(), needed);
    if (const auto* loop = dynamic_cast<const WhileLoop*>(&op))
      return looped(*loop, inputs, *node.device());
    return branched(dynamic_cast<const Branch&>(op), inputs, *node.device());
  }

  [[nodiscard]] TensorList body(const BodyControl& op, std::size_t index, const Batch& inputs,
                                const Batch& arguments) const {
    const Function& function = *op.bodies[index];
    return issue(runtime(), function.graph, arguments,
                 inputs.part(op.first_capture(index), function.captures.size()), size_);
  }

  /// `chosen` where the batched bool `mask` holds, and else `other`.
  static Tensor select(const Tensor& mask, const Tensor& chosen, const Tensor& other) {
    return where(aligned(mask, chosen.rank() - 1), chosen, other);
  }

  /// Gives the elements that a body is not meant for the values of one that it is meant for, so
  /// that they cannot fail, loop for ever or spoil a gradient.
  static Batch stand_ins(const Batch& batch, const Tensor& mask) {
    const Tensor active = reshape(argmax(astype(mask, int32)), {1});
    Batch safe = batch;
    for (std::size_t i = 0; i < safe.values.size(); ++i) {
      Tensor& value = safe.values[i];
      if (safe.is_batched[i]) value = select(mask, value, take(stop_gradient(value), active));
    }
    return safe;
  }

  [[nodiscard]] Tensor any(const Tensor& mask) const {
    return size_ > 0 ? max(astype(mask, int32)) > 0 : mask.context().scalar(false);
  }

  [[nodiscard]] TensorList branched(const Branch& branch, const Batch& inputs,
                                    const AbstractDevice& device) const {
    const Tensor& key = inputs.values[0];
    if (branch.bodies.size() == 1) {
      const std::array<BodyFunction, 1> only{[&](Tensors) { return body(branch, 0, inputs, {}); }};
      return Branch::apply_whole(key, {}, only, device);
    }
    if (!inputs.is_batched[1]) {
      return branch.apply_changed(inputs.values, device,
                                  [&](std::size_t i) { return body(branch, i, inputs, {}); });
    }
    const auto zeros = [&](Tensors) {
      TensorList all;
      for (const auto& [dtype, shape] : branch.results) {
        all.push_back(filled(runtime(), {dtype, with_leading(size_, shape)}, 0, &device));
      }
      return all;
    };
    if (size_ == 0) return zeros({});
    const auto side = [&](std::size_t index, const Tensor& mask) {
      const std::array<BodyFunction, 2> either{
          [&](Tensors) { return body(branch, index, stand_ins(inputs, mask), {}); }, zeros};
      return Branch::apply(key, any(mask), either, device);
    };
    const Tensor mask = reshape(inputs.values[1], {size_});
    TensorList results = side(0, mask);
    const TensorList others = side(1, logical_not(mask));
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = select(mask, results[i], others[i]);
    return results;
  }

  [[nodiscard]] TensorList scanned(const Scan& scan, const Batch& inputs,
                                   const AbstractDevice& device,
                                   std::span<const bool> needed) const {
    Batch xs = inputs.part(1 + scan.carries, scan.sequences);
    for (std::size_t i = 0; i < xs.values.size(); ++i) {
      if (xs.is_batched[i]) xs.values[i] = move_axis(xs.values[i], 0, 1);
    }
    const auto turn = [&](Tensors given) {
      Batch arguments = Batch::of(given.first(scan.carries));
      for (std::size_t i = 0; i < scan.sequences; ++i)
        arguments.add(given[scan.carries + i], xs.is_batched[i]);
      const TensorList all = body(scan, 0, inputs, arguments);
      TensorList kept;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (i < scan.carries || needed[i]) kept.push_back(all[i]);
      }
      return kept;
    };
    const TensorList kept =
        Scan::apply(inputs.values[0], turn, inputs.part(1, scan.carries).whole(size_), xs.values,
                    scan.turns, device);
    TensorList results(scan.outputs);
    for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
      if (i < scan.carries || needed[i])
        results[i] = move_axis(kept[next++], i < scan.carries ? 0 : 1, 0);
    }
    return results;
  }

  /// Goes on while any element does. The last carry says which of them do.
  [[nodiscard]] TensorList looped(const WhileLoop& loop, const Batch& inputs,
                                  const AbstractDevice& device) const {
    TensorList state = inputs.part(1, loop.carries).whole(size_);
    if (size_ == 0) return state;
    const auto goes_on = [&](Tensors values) {
      return reshape(body(loop, 0, inputs, Batch::of(values))[0], {size_});
    };
    const auto turn = [&](Tensors given) {
      const Tensor& mask = given.back();
      const Tensors values = given.first(loop.carries);
      const Batch captures = stand_ins(inputs, mask);
      TensorList next = body(loop, 1, captures, stand_ins(Batch::of(values), mask));
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(mask, next[i], values[i]);
      next.push_back(mask & goes_on(next));
      return next;
    };
    state.push_back(goes_on(state));
    return WhileLoop::apply(
        inputs.values[0], [&](Tensors given) { return tensors_of(any(given.back())); }, turn, state,
        loop.bound, device);
  }

  std::int64_t size_;
  List<bool> is_batched_;  ///< By node; an op with several results speaks for them all.
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
