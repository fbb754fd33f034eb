#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/by_name/registry.hpp>
#include <rt/control/entry_points.hpp>
#include <rt/io/own_composites.hpp>
#include <rt/io/own_formulas.hpp>
#include <rt/io/records.hpp>

namespace rt::detail::saved {

/// The device with this name, or else the first of its type, or else `home`.
inline const AbstractDevice& device_like(const Runtime& runtime, std::string_view name,
                                         const AbstractDevice& home) {
  const AbstractDevice* found = nullptr;
  for (const AbstractDevice* each : runtime.devices()) {
    if (each->name() == name) return *each;
    if (found == nullptr && each->type() == name.substr(0, name.find(':'))) found = each;
  }
  // NOLINTNEXTLINE(*-const-ref-from-parameter): a device is never a temporary
  return found != nullptr ? *found : home;
}

inline Tensor literal_from_bits(Runtime& runtime, DType dtype, std::uint64_t number) {
  const int bits = dtype == bool_ ? 1 : 8 * size_of(dtype);
  if (bits < 64 && number >> bits != 0) {
    fail(Code::invalid_argument, "constant: needs bits that fit its dtype");
  }
  return runtime.literal(dtype, Scalar::from_bits(dtype, number));
}

/// Null if the name is not that of a primitive that a context executes.
inline const Primitive* primitive_named(std::string_view name) {
  const auto* found = std::ranges::find(primitives, name, &Primitive::name);
  return found != primitives.end() && found->family != Family::internal ? found : nullptr;
}

inline bool holds_only_bools(std::string_view elements) {
  return elements.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos;
}

// NOLINTBEGIN(*-no-recursion): to `deepest_nesting` at most

/// Issues the ops of one saved graph in the current trace, whose shape rules check them. Every op
/// is given its device and its inputs are moved there, so the placement policy has no say.
class GraphReader {
 public:
  GraphReader(Runtime& runtime, const AbstractDevice& home, std::span<const Variable> variables,
              int depth = 0)
      : runtime_(runtime), home_(home), variables_(variables), depth_(depth) {
    if (depth <= deepest_nesting) return;
    fail(Code::invalid_argument, "its graphs nest more than ", deepest_nesting, " deep");
  }

  TensorList read(const GraphRecord& graph, Tensors parameters, Tensors captures) && {
    append(values_, parameters);
    append(values_, captures);
    for (const std::string_view bytes : graph.ops) {
      const OpRecord op = decode_op(bytes);
      const TensorList results = issue(op, values_of(op.inputs));
      check_alike(printable(op.label.empty() ? op.name : op.label), "what was saved", op.results,
                  "the result", specs_of(results));
      append(values_, results);
    }
    TensorList outputs = values_of(graph.outputs);
    if (std::ranges::any_of(outputs, &Tensor::is_literal)) {
      fail(Code::invalid_argument, "a graph returns a bare number");
    }
    return outputs;
  }

 private:
  static void require(bool holds, const OpRecord& op, std::string_view what) {
    if (!holds) fail(Code::invalid_argument, op.name, ": needs ", what);
  }

  static Tensor brought(const Tensor& x, const AbstractDevice& device) {
    return x.is_literal() ? moved(x, device) : x.to(device);
  }

  [[nodiscard]] TensorList values_of(const ValueIds& ids) const {
    TensorList values;
    for (const std::uint64_t id : ids) {
      if (id >= values_.size()) fail(Code::invalid_argument, "value ", id, " is not defined");
      values.push_back(values_[id]);
    }
    return values;
  }

  TensorList issue(const OpRecord& op, TensorList inputs) {
    const AbstractDevice& device = device_like(runtime_, op.device, home_);
    const std::string_view name = op.name;
    Operation operation{.dtype = op.dtype, .device = &device, .ints = op.ints};
    if (name == "constant") return tensors_of(constant(op));
    if (name == "read_variable") return tensors_of(variable(op, 0).read());
    if (name == "assign_variable") {
      const Variable& target = variable(op, 1);
      target.assign(inputs[0].to(target.device()));
      return {};
    }
    if (name == "transfer") {
      require(inputs.size() == 1, op, "one input");
      return tensors_of(inputs[0].to(device));
    }
    if (name == "cond" || name == "checkpoint" || name == "scan" || name == "while_loop") {
      return control(op, std::move(inputs), device);
    }
    if (name == "custom_gradient") {
      require(op.results.size() <= inputs.size(), op, "an input for each result");
      const Tensors all = inputs;
      return without_rule(op, all.first(op.results.size()), all.subspan(op.results.size()));
    }
    if (name == "user_op") return user_op(op, operation, inputs);
    if (const Primitive* known = primitive_named(name)) {
      operation.op = known->op;
      return execute(operation, std::move(inputs));
    }
    for (const OwnComposite& own : own::composites) {
      if (own.name != name) continue;
      operation.op = Op::composite;
      operation.composite = &own.get(runtime_);
      require(inputs.size() == own.inputs && own.accepts(operation, inputs), op,
              "other inputs or attributes");
      return execute(operation, std::move(inputs));
    }
    for (const math::Formula* formula : math::saved_formulas) {
      if (formula->op.name != name) continue;
      operation.op = Op::composite;
      operation.composite = &formula->op;
      require(formula->accepts(inputs), op, "other inputs");
      return execute(operation, std::move(inputs));
    }
    if (name.empty()) fail(Code::invalid_argument, "an op has no name");
    refuse_unknown("the op \"", printable(name), '"');
  }

  [[nodiscard]] Tensor constant(const OpRecord& op) const {
    require(op.results.size() == 1 && op.inputs.empty(), op, "one result and no input");
    return literal_from_bits(runtime_, op.results[0].dtype, op.number);
  }

  [[nodiscard]] const Variable& variable(const OpRecord& op, std::size_t inputs) const {
    require(op.inputs.size() == inputs, op, inputs == 0 ? "no input" : "one input");
    require(op.number < variables_.size(), op, "a variable of the outermost graph");
    return variables_[op.number];
  }

  /// An op that has only kernels visits the first device with one, if its own has none.
  [[nodiscard]] TensorList execute(Operation operation, TensorList inputs) const {
    const AbstractDevice& wanted = *operation.device;
    const Composite* composite = operation.composite;
    if (composite != nullptr && composite->decompose == nullptr) {
      for (const AbstractDevice* each : runtime_.devices()) {
        if (operation.kernel_for(*operation.device) == nullptr) operation.device = each;
      }
    }
    for (std::size_t i = 0; i < inputs.size() && !is_view(operation.op); ++i) {
      inputs[i] = inputs[i].to(home_of_input(operation, i, *operation.device));
    }
    TensorList results(composite != nullptr ? composite->outputs : 1);
    runtime_.current().execute(operation, borrowed(inputs), results);
    for (Tensor& result : results) {
      if (operation.device != &wanted) result = result.to(wanted);
    }
    return results;
  }

  static TensorList without_rule(const OpRecord& op, Tensors values, Tensors arguments) {
    require(std::ranges::none_of(values, &Tensor::is_literal), op, "tensors, not numbers");
    return CustomGradient::apply(LostRule{std::string(op.label)}, values, arguments);
  }

  TensorList user_op(const OpRecord& op, Operation operation, const TensorList& inputs) {
    require(op.bodies.size() <= 1, op, "one decomposition at most");
    const auto registered = find_registered(runtime_, op.label);
    const Composite* composite = registered ? registered->composite : nullptr;
    if (composite == nullptr && op.bodies.empty()) {
      fail(Code::not_found, "the op \"", printable(op.label),
           "\" has only kernels, which a file cannot hold; give it to register_op before loading");
    }
    const bool loses_rule =
        op.has_gradient_rule && (composite == nullptr || composite->gradient == nullptr);
    const TensorList arguments = loses_rule ? without_gradients(inputs) : inputs;
    TensorList results;
    if (composite != nullptr) {
      operation.op = Op::composite;
      operation.composite = composite;
      if (registered->signature.inputs == inputs.size()) results = execute(operation, arguments);
      if (results.empty() || !std::ranges::equal(specs_of(results), op.results)) {
        fail(Code::failed_precondition, "the op that is registered as \"", printable(op.label),
             "\" has other inputs or results than the one that was saved");
      }
    } else {
      const GraphRecord body = decode_graph(op.bodies[0]);
      require(body.captures.empty(), op, "a decomposition with no captures");
      results = GraphReader(runtime_, *operation.device, {}, depth_ + 1).read(body, arguments, {});
    }
    return loses_rule ? without_rule(op, results, inputs) : results;
  }

  [[nodiscard]] BodyFunction body_of(std::string_view bytes, const AbstractDevice& device) const {
    GraphRecord graph = decode_graph(bytes);
    TensorList captures = values_of(graph.captures);
    for (Tensor& capture : captures) capture = brought(capture, device);
    return [this, &device, graph = std::move(graph),
            captures = std::move(captures)](Tensors parameters) {
      return GraphReader(runtime_, device, {}, depth_ + 1).read(graph, parameters, captures);
    };
  }

  /// The `apply` functions leave to their callers what is checked here.
  TensorList control(const OpRecord& op, TensorList inputs, const AbstractDevice& device) {
    require(!inputs.empty() && inputs[0].spec() == Spec{uint64, {}}, op, "a random key");
    const bool has_two = op.name == "cond" || op.name == "while_loop";
    require(op.bodies.size() == (has_two ? 2U : 1U), op, has_two ? "two bodies" : "one body");
    const Tensor& key = inputs[0];
    const std::span<Tensor> own = std::span(inputs).subspan(1);
    for (Tensor& input : own) input = brought(input, device);
    List<BodyFunction> bodies;
    for (const std::string_view body : op.bodies) bodies.push_back(body_of(body, device));
    if (op.name == "scan") return scan(op, key, own, bodies[0], device);
    if (op.name == "while_loop") return while_loop(op, key, own, bodies, device);
    require(own.size() == bodies.size() - 1, op, has_two ? "one condition" : "only a key");
    if (has_two) check_predicate(op.name, own[0].spec());
    return Branch::apply_whole(key, has_two ? own[0] : Tensor(), bodies, device);
  }

  static TensorList scan(const OpRecord& op, const Tensor& key, Tensors inputs,
                         const BodyFunction& body, const AbstractDevice& device) {
    const Dims& ints = op.ints;
    require(ints.rank() == 3 && ints[0] > 0 && (ints[1] == 0 || ints[1] == 1) && ints[2] >= 0 &&
                std::cmp_less_equal(ints[2], inputs.size()),
            op, "a length, a direction and the number of its carries");
    const Tensors first = inputs.first(static_cast<std::size_t>(ints[2]));
    const Tensors xs = inputs.subspan(first.size());
    require(xs.empty() || common_length(xs) == ints[0], op, "sequences of its length");
    const auto checked_body = [&](Tensors arguments) {
      TensorList outputs = body(arguments);
      check_alike("scan", "the state", specs_of(first), "the body's next state",
                  specs_of(std::span(outputs).first(std::min(first.size(), outputs.size()))));
      return outputs;
    };
    return Scan::apply(key, checked_body, first, xs, {ints[0], ints[1] == 1}, device);
  }

  static TensorList while_loop(const OpRecord& op, const Tensor& key, Tensors first,
                               std::span<const BodyFunction> bodies, const AbstractDevice& device) {
    require(op.ints.rank() == 1 && op.ints[0] > 0 && !first.empty(), op, "a bound and a state");
    const auto condition = [&](Tensors state) {
      TensorList flag = bodies[0](state);
      require(flag.size() == 1, op, "one condition");
      check_predicate("while_loop", flag[0].spec());
      return flag;
    };
    const auto body = [&](Tensors state) {
      TensorList next = bodies[1](state);
      check_alike("while_loop", "the state", specs_of(first), "the body's result", specs_of(next));
      return next;
    };
    return WhileLoop::apply(key, condition, body, first, op.ints[0], device);
  }

  Runtime& runtime_;
  const AbstractDevice& home_;
  std::span<const Variable> variables_;
  int depth_;
  TensorList values_;
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail::saved
