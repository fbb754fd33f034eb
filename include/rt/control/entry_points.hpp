#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/control/closure.hpp>
#include <rt/control/while_loop.hpp>

/// Control flow on flat lists, for the user's own bodies. Eagerly those simply run; in a trace each
/// is traced once.
namespace rt::detail {

/// `condition` is empty for a checkpoint, which has one body and is traced even when it is eager.
inline TensorList branch_between(Runtime& runtime, const Tensor& condition,
                                 std::span<const BodyFunction> bodies) {
  if (condition.has_value()) check_predicate("cond", condition.spec());
  const Tensor key = next_key(runtime);
  if (condition.has_value() && !is_tracing(key)) return Branch::run(key, condition, bodies);
  Closure closure(runtime);
  const List<Spec> specs = result_specs(closure.add(bodies[0], {}, {}));
  if (condition.has_value()) {
    check_alike("cond", "the first branch", specs, "the second",
                result_specs(closure.add(bodies[1], {}, {})));
  }
  const AbstractDevice& device = closure.close();
  const bool has_effect = closure.has_effect();
  List<BodyFunction> pure;
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    pure.push_back([&, i](Tensors) {
      TensorList state = list_of(closure.state());
      TensorList outputs = closure.run(i, {}, state);
      append(outputs, state);
      // An op needs a result, and a branch that has none may still have an effect.
      if (outputs.empty() && has_effect)
        outputs.push_back(filled(runtime, {bool_, {}}, 0, &device));
      return outputs;
    });
  }
  const TensorList all = Branch::apply_whole(key, condition, pure, device);
  closure.assign(std::span(all).subspan(specs.size()));
  TensorList outputs;
  for (std::size_t i = 0; i < specs.size(); ++i) outputs.push_back(closure.as_output(0, i, all[i]));
  return outputs;
}

inline TensorList loop_while(const BodyFunction& condition, const BodyFunction& body, Tensors first,
                             std::int64_t bound) {
  if (first.empty()) fail(Code::invalid_argument, "while_loop: the state holds no tensor");
  if (bound < 0) fail(Code::invalid_argument, "while_loop: max_iterations is ", bound);
  Runtime& runtime = runtime_of(first[0]);
  const Tensor key = next_key(runtime);
  const List<Spec> specs = specs_of(first);
  const BodyFunction checked_condition = [&](Tensors state) {
    TensorList flag = condition(state);
    check_predicate("while_loop", flag[0].spec());
    return flag;
  };
  const BodyFunction checked_body = [&](Tensors state) {
    TensorList next = body(state);
    check_alike("while_loop", "the state", specs, "the body's result", specs_of(next));
    return next;
  };
  if (!is_tracing(key) || bound == 0) {
    return WhileLoop::run(key, checked_condition, checked_body, first, bound);
  }

  Closure closure(runtime);
  for (const Node& node : closure.add(checked_condition, specs, first).graph.nodes) {
    if (node.op() != Op::assign_variable) continue;
    fail(Code::invalid_argument, "while_loop: under jit the condition cannot assign a variable");
  }
  closure.add(checked_body, specs, first);
  const AbstractDevice& device = closure.close();
  const auto pure = [&](std::size_t index) -> BodyFunction {
    return [&, index](Tensors arguments) {
      TensorList state = list_of(arguments.subspan(first.size()));
      TensorList outputs = closure.run(index, arguments.first(first.size()), state);
      if (index == 1) append(outputs, state);
      return outputs;
    };
  };
  TensorList carries = list_of(first);
  append(carries, closure.state());
  const TensorList all = WhileLoop::apply(key, pure(0), pure(1), carries, bound, device);
  closure.assign(std::span(all).subspan(first.size()));
  TensorList outputs;
  for (std::size_t i = 0; i < first.size(); ++i) outputs.push_back(closure.as_output(1, i, all[i]));
  return outputs;
}

/// The length that all of `xs` share.
inline std::int64_t common_length(Tensors xs) {
  if (xs.empty()) fail(Code::invalid_argument, "scan: there is no sequence; give it a length");
  for (const Tensor& x : xs) {
    if (x.rank() > 0 && x.size(0) == xs[0].size(0)) continue;
    fail(Code::invalid_argument,
         "scan: the sequences need one size on their first axis, and have the "
         "shapes ",
         xs[0].shape(), " and ", x.shape());
  }
  return xs[0].size(0);
}

/// `body` gives the carries and then the results.
inline TensorList scan_over(const BodyFunction& body, Tensors first, Tensors xs,
                            Scan::Turns turns) {
  if (first.empty() && xs.empty()) fail(Code::invalid_argument, "scan: the state holds no tensor");
  if (turns.length < 0) fail(Code::invalid_argument, "scan: the length is ", turns.length);
  TensorList like = list_of(first);
  append(like, xs);
  Runtime& runtime = runtime_of(like[0]);
  const Tensor key = next_key(runtime);
  if (!is_tracing(key) && turns.length > 0) return Scan::run(key, body, first, xs, turns);

  List<Spec> specs = specs_of(first);
  for (const Tensor& x : xs) specs.push_back(row_spec(x.spec()));
  Closure closure(runtime);
  const Function& function = closure.add(body, specs, like);
  const std::size_t count = function.graph.outputs.size();
  TensorList outputs;
  if (turns.length == 0) {
    append(outputs, first);
    for (std::size_t i = first.size(); i < count; ++i) {
      const Node& row = function.graph[function.graph.outputs[i]];
      outputs.push_back(
          filled(runtime, {row.spec.dtype, with_leading(0, row.spec.shape)}, 0, row.device()));
    }
    return outputs;
  }

  // The state comes first among the carries.
  const AbstractDevice& device = closure.close();
  const std::size_t assigned = closure.state().size();
  const auto pure = [&](Tensors arguments) {
    TensorList state = list_of(arguments.first(assigned));
    const TensorList results = closure.run(0, arguments.subspan(assigned), state);
    append(state, results);
    return state;
  };
  TensorList carries = list_of(closure.state());
  append(carries, first);
  const TensorList all = Scan::apply(key, pure, carries, xs, turns, device);
  closure.assign(all);
  for (std::size_t i = 0; i < count; ++i)
    outputs.push_back(closure.as_output(0, i, all[assigned + i]));
  return outputs;
}

}  // namespace rt::detail
