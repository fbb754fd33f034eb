#pragma once

/// Branches and loops that `jit` keeps as such. Their state and results are tensors, or trees of
/// tensors. A body may capture tensors, draw random numbers, and read and assign variables.

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <rt/api.hpp>  // IWYU pragma: export
#include <rt/control/entry_points.hpp>

namespace rt {

/// The order in which `scan` takes its rows. Its results are in the order of the rows either way.
enum class Direction : std::uint8_t { forwards, backwards };

namespace detail {

/// Anything else would change from turn to turn eagerly, but not in a trace. Constants, such as the
/// keys of a map, do not.
template <class Tree>
TensorList traced_leaves(Tree tree) {
  const auto check = []<class Leaf>(Leaf& /*leaf*/) {
    static_assert(std::is_same_v<Leaf, Tensor> || std::is_const_v<Leaf>,
                  "a branch or a loop passes on only tensors: use ctx.scalar for a number, and "
                  "capture a variable");
  };
  walk(tree, check, [](std::size_t /*length*/) {});
  return tensors_of(tree);
}

/// Keeps the form of the first tree that it is shown, and refuses any other.
template <class Tree>
class Form {
 public:
  explicit Form(std::string_view op) : op_(op) {}

  TensorList flatten(const Tree& tree) {
    FlatArguments flat;
    detail::flatten(tree, flat);
    if (!tree_) {
      tree_.emplace(with_tensors(tree, TensorList(flat.tensors.size())));
      words_ = flat.constants;
    } else if (!std::ranges::equal(words_, flat.constants)) {
      fail(Code::invalid_argument, op_, ": a container changed its length or its keys");
    }
    return traced_leaves(tree);
  }

  /// Only after `flatten`.
  [[nodiscard]] Tree rebuild(Tensors tensors) const {
    return with_tensors(tree_.value(), tensors);  // NOLINT(bugprone-unchecked-optional-access)
  }

 private:
  std::string_view op_;
  std::optional<Tree> tree_;
  decltype(FlatArguments::constants) words_;
};

/// `f()`, with an empty tuple in place of void.
template <class F>
auto result_of(F& f) {
  if constexpr (std::is_void_v<decltype(f())>) {
    f();
    return std::tuple<>();
  } else {
    return ValueOf<decltype(f())>(f());
  }
}

/// `step(carry, row)` gives a pair of the next carry and a result.
template <class Step, class Carry, class Xs>
auto scan_trees(Step step, const Carry& first, const Xs& xs, Scan::Turns turns) {
  using Y = ValueOf<decltype(step(first, xs).second)>;
  Form<Carry> carry_form("scan");
  Form<Y> y_form("scan");
  const TensorList carries = carry_form.flatten(first);
  const List<Spec> specs = specs_of(carries);
  const auto body = [&](Tensors arguments) {
    const auto [carry, y] =
        step(with_tensors(first, arguments), with_tensors(xs, arguments.subspan(carries.size())));
    TensorList outputs = carry_form.flatten(carry);
    check_alike("scan", "the state", specs, "the body's next state", specs_of(outputs));
    append(outputs, y_form.flatten(y));
    return outputs;
  };
  const TensorList all = scan_over(body, carries, traced_leaves(xs), turns);
  return std::pair(with_tensors(first, all),
                   y_form.rebuild(std::span(all).subspan(carries.size())));
}

}  // namespace detail

/// `if_true()` if the one bool of `condition` holds, and else `if_false()`. The two give the same
/// dtypes and shapes, or both nothing.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& condition, IfTrue if_true, IfFalse if_false) {
  detail::Form<decltype(detail::result_of(if_true))> form("cond");
  const std::array<detail::BodyFunction, 2> branches{
      [&](detail::Tensors) { return form.flatten(detail::result_of(if_true)); },
      [&](detail::Tensors) { return form.flatten(detail::result_of(if_false)); }};
  const detail::TensorList outputs =
      detail::branch_between(detail::runtime_of(condition), condition, branches);
  if constexpr (!std::is_void_v<decltype(if_true())>) return form.rebuild(outputs);
}

/// Replaces the state by `body(state)` while `condition(state)` holds, `max_iterations` times at
/// most. The state keeps its dtypes and shapes. Under `jit`, a gradient needs that bound.
template <class Condition, class Body, class State>
auto while_loop(Condition condition, Body body, const State& initial,
                std::optional<std::int64_t> max_iterations = std::nullopt) {
  using Tree = detail::ValueOf<State>;
  detail::Form<Tree> form("while_loop");
  const detail::TensorList first = form.flatten(initial);
  const auto flat_condition = [&](detail::Tensors state) {
    return detail::tensors_of(Tensor(condition(form.rebuild(state))));
  };
  const auto flat_body = [&](detail::Tensors state) {
    return form.flatten(body(form.rebuild(state)));
  };
  return form.rebuild(detail::loop_while(flat_condition, flat_body, first,
                                         max_iterations.value_or(detail::WhileLoop::unbounded)));
}

/// Calls `f(state, x)` for each row `x` along the first axis of `xs`. It returns a pair: the next
/// state and a result. Gives the last state, and the results stacked along a new first axis.
template <class F, class State, class Xs>
  requires(!std::integral<Xs>)
auto scan(F f, const State& initial, const Xs& xs, Direction direction = Direction::forwards) {
  const detail::ValueOf<Xs>& rows = xs;
  const std::int64_t length = detail::common_length(detail::tensors_of(rows));
  const detail::ValueOf<State>& first = initial;
  return detail::scan_trees(std::move(f), first, rows, {length, direction == Direction::backwards});
}

/// The same for `length` calls of `f(state)`. If that returns only the next state, so does this.
template <class F, class State>
auto scan(F f, const State& initial, std::int64_t length) {
  using Tree = detail::ValueOf<State>;
  const Tree& first = initial;
  constexpr bool has_results = !std::is_convertible_v<decltype(f(first)), Tree>;
  const auto step = [&](const Tree& state, std::tuple<> nothing) {
    if constexpr (has_results) {
      return f(state);
    } else {
      return std::pair<Tree, std::tuple<>>(f(state), nothing);
    }
  };
  auto both = detail::scan_trees(step, first, std::tuple<>(), {length});
  if constexpr (has_results) {
    return both;
  } else {
    return std::move(both.first);
  }
}

}  // namespace rt
