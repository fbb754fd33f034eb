#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rt/transforms/batch_control.hpp>
#include <rt/transforms/custom_gradient.hpp>

namespace rt::detail {

/// Whether the elements of a batch draw random numbers of their own.
enum class Draws : std::uint8_t { separate, shared };

// NOLINTBEGIN(*-no-recursion): only as deep as composites and control ops nest

/// Issues the ops of a graph that was traced for one element, for a whole batch at once.
class Batcher final : public Replayer {
 public:
  /// `function` for each row of the `arguments`, with its results stacked.
  static TensorList map(const BodyFunction& function, Tensors arguments, Draws draws) {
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
    const Setting setting{runtime, arguments[0].size(0), draws};
    return issue(setting, traced.graph, Batch::of(arguments), captures, variables)
        .whole(setting.size);
  }

 private:
  struct Setting {
    Runtime& runtime;
    std::int64_t size;
    Draws draws;
  };

  static Batch issue(const Setting& setting, const Graph& graph, const Batch& arguments,
                     const Batch& captures, std::span<const Variable* const> variables = {}) {
    const auto pointers = borrowed(arguments.values);
    Batcher batcher(setting, pointers, captures.values, variables, graph);
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph[id];
      if (node.op() == Op::parameter) batcher.is_batched_[id] = arguments.is_batched[node.payload];
      if (node.op() == Op::capture) batcher.is_batched_[id] = captures.is_batched[node.payload];
    }
    Batch results{batcher.run(graph), {}};
    for (const NodeId output : graph.outputs)
      results.is_batched.push_back(batcher.is_batched_[output]);
    return results;
  }

  Batcher(const Setting& setting, Inputs arguments, Tensors captures,
          std::span<const Variable* const> variables, const Graph& graph)
      : Replayer(setting.runtime, arguments, captures, variables),
        setting_(setting),
        size_(setting.size),
        is_batched_(graph.nodes.size()) {}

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

  [[gnu::cold]] void apply(const Graph& graph, NodeId id, Inputs given, std::span<Tensor> outputs,
                           std::span<const bool> needed) override {
    const Node& node = graph[id];
    // A key from outside the graph was drawn once for all. A control op hands its own on to its
    // bodies.
    const auto is_own_key = [&](std::size_t input) {
      return setting_.draws == Draws::separate && graph[node.inputs[input]].op() == Op::random_key;
    };
    Batch inputs;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const bool splits = is_own_key(i) && !node.control;
      inputs.add(splits ? split(*given[i], *node.device()) : *given[i],
                 splits || is_batched_[node.inputs[i]]);
    }
    const bool body_splits = node.control && is_own_key(0) && draws(*node.control);
    if (std::ranges::count(inputs.is_batched, true) == 0 && !body_splits) {
      return Replayer::apply(graph, id, given, outputs, needed);
    }

    const Scope scope(
        runtime(), {.request = {node.device(), node.device() != nullptr ? DeviceRequest::composite
                                                                        : DeviceRequest::named}});
    Batch results;
    if (node.control) {
      results = control(node, inputs, needed, body_splits ? Draws::separate : Draws::shared);
    } else if (node.op() == Op::composite) {
      results = composite(graph, node, inputs);
    } else {
      results.add(
          batch_primitive(node.operation, node.spec, inputs.values, inputs.is_batched, size_),
          true);
    }
    std::ranges::copy(results.values, outputs.begin());
    is_batched_[id] = results.is_batched[0];
    for (++id; id < graph.nodes.size() && graph[id].op() == Op::result; ++id) {
      is_batched_[id] = results.is_batched[graph[id].payload];
    }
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
      return map(one, all, Draws::separate);
    };
  }

  [[nodiscard]] Batch composite(const Graph& graph, const Node& node, const Batch& inputs) const {
    const Operation operation = node.operation;
    if (operation.composite->is_batchable) {
      TensorList results(operation.composite->outputs);
      runtime().current().execute(operation, borrowed(inputs.whole(size_)), results);
      return Batch::of(results);
    }
    if (operation.composite->decompose == nullptr) return Batch::of(row_by_row(node, inputs));
    const Graph body = GraphContext::decompose(runtime(), graph, node);
    if (operation.composite->gradient == nullptr) return issue(setting_, body, inputs, {});
    // These stay themselves, so that a saved function keeps their rules.
    if (operation.composite->is_elementwise) {
      TensorList all = inputs.values;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (inputs.is_batched[i]) all[i] = aligned(all[i], node.spec.shape.rank());
      }
      return Batch::of(tensors_of(detail::apply(runtime(), operation, borrowed(all))));
    }
    const auto is = [&](Builtin op) { return operation.composite == &runtime().composite(op); };
    if (is(Builtin::softmax) || is(Builtin::log_softmax)) {
      Operation batched = operation;
      ++batched.ints[0];
      return Batch::of(tensors_of(apply_op(batched, inputs.values[0])));
    }
    const Batch stopped{without_gradients(inputs.values), inputs.is_batched};
    const auto rule = [operation](Tensors arguments, Tensors results, Tensors gradients) {
      List<bool> wanted;
      for (const Tensor& argument : arguments) wanted.push_back(is_floating(argument.dtype()));
      return input_gradients({operation, arguments, results, gradients}, wanted);
    };
    TensorList arguments = inputs.whole(size_);
    for (Tensor& argument : arguments) argument = moved(argument, *node.device());
    return Batch::of(CustomGradient::apply(
        mapped(rule), issue(setting_, body, stopped, {}).whole(size_), arguments));
  }

  /// An op that has only kernels of its own runs once for each element.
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
    return Scan::apply(runtime().literal(uint64, 0), one, {}, xs, {size_}, *node.device());
  }

  [[nodiscard]] Batch control(const Node& node, const Batch& inputs, std::span<const bool> needed,
                              Draws body_draws) const {
    if (const auto* custom = dynamic_cast<const CustomGradient*>(node.control.get())) {
      const TensorList all = inputs.whole(size_);
      return Batch::of(CustomGradient::apply(mapped(custom->rule),
                                             std::span(all).first(custom->outputs),
                                             std::span(all).subspan(custom->outputs)));
    }
    const auto body = [&](const Graph& graph, const Batch& arguments, const Batch& captures) {
      return issue({runtime(), size_, body_draws}, graph, arguments, captures);
    };
    return BatchedControl(node, inputs, size_, body).run(needed);
  }

  Setting setting_;
  std::int64_t size_;
  List<bool> is_batched_;  ///< By node.
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
