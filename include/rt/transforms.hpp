#pragma once

/// Functions of functions. They compose with each other, with `grad` and with `jit`. Where one
/// takes or gives a tensor, a tree of tensors will do.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>  // IWYU pragma: export
#include <rt/transforms/batcher.hpp>
#include <rt/transforms/custom_gradient.hpp>
#include <rt/transforms/forward_mode.hpp>

namespace rt {

/// For each argument of a mapped function, the axis to map along; or nothing, to pass it whole.
using InAxes = std::vector<std::optional<int>>;

/// Whether a Jacobian is built a row at a time, by gradients, or a column at a time, by tangents.
enum class Differentiation : std::uint8_t { reverse, forward };

namespace detail {

/// The batches of the mapped arguments, with their axes first.
inline TensorList batches_of(std::span<const TensorList> arguments, const InAxes& axes) {
  if (!axes.empty() && axes.size() != arguments.size()) {
    fail(Code::invalid_argument, "vmap: has ", axes.size(), " axes for ", arguments.size(),
         " arguments");
  }
  TensorList batches;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<int> axis = axes.empty() ? 0 : axes[i];
    if (!axis) continue;
    if (!axes.empty() && arguments[i].empty()) {
      fail(Code::invalid_argument, "vmap: argument ", i,
           " has an axis, and holds no tensor; read a variable, or give it std::nullopt");
    }
    for (const Tensor& x : arguments[i]) {
      batches.push_back(move_axis(x, checked_axis("vmap", *axis, x.shape()), 0));
      if (batches.back().size(0) == batches[0].size(0)) continue;
      fail(Code::invalid_argument, "vmap: argument ", i, " has the shape ", x.shape(),
           ", and the batch before it has ", batches[0].size(0), " elements");
    }
  }
  if (batches.empty()) fail(Code::invalid_argument, "vmap: no tensor is mapped");
  return batches;
}

/// One tensor like `x` for each of its elements, with a 1 there.
inline Tensor basis(const Tensor& x) {
  const Scope scope = x.context().on(x.device());
  const Tensor places = x.context().arange(x.size());
  return reshape(astype(expand_dims(places, 1) == places, x.dtype()),
                 with_leading(x.size(), x.shape()));
}

inline Shape joined(Shape first, const Shape& second) {
  for (const std::int64_t size : second) first.push_back(size);
  return first;
}

}  // namespace detail

/// Gives `f(x)`, and a function from a gradient of that to the gradient of `x`. The second may be
/// called many times, on this thread.
template <class F, class X>
auto vjp(F&& f, const X& x) {
  using Tree = detail::ValueOf<X>;
  const Tree& tree = x;
  const detail::TensorList sources = detail::differentiated("vjp", tree);
  const auto tape = std::make_shared<Tape>(sources[0].context(), persistent);
  for (const Tensor& source : sources) tape->watch(source);
  const Tree watched = detail::with_tensors(tree, sources);
  using Y = detail::ValueOf<decltype(f(watched))>;
  Y y = f(watched);
  tape->stop();
  auto pull_back = [tape, watched, sources, targets = detail::tensors_of(y)](const Y& gradient) {
    detail::TensorList seeds = detail::tensors_of(gradient);
    detail::check_alike("vjp", "the result", detail::specs_of(targets), "its gradient",
                        detail::specs_of(seeds));
    for (Tensor& seed : seeds) seed = is_floating(seed.dtype()) ? seed : Tensor();
    return detail::with_tensors(watched, tape->gradients(targets, seeds, sources));
  };
  return std::pair(std::move(y), std::move(pull_back));
}

/// Gives `f(x)`, and its derivative in the direction `tangent`, by forward mode.
template <class F, class X>
auto jvp(F f, const X& x, const detail::ValueOf<X>& tangent) {
  const detail::ValueOf<X>& tree = x;
  using Y = detail::ValueOf<decltype(f(tree))>;
  const detail::TensorList values = detail::differentiated("jvp", tree);
  const detail::TensorList given = detail::tensors_of(tangent);
  detail::check_alike("jvp", "the argument", detail::specs_of(values), "its tangent",
                      detail::specs_of(given));
  detail::Derivatives slopes;
  for (std::size_t i = 0; i < given.size(); ++i) {
    detail::require_floating("jvp", values[i].dtype());
    slopes.push_back({given[i].to(values[i].device())});
  }
  std::optional<Y> y;
  const auto flat = [&](detail::Tensors arguments) {
    return detail::tensors_of(y.emplace(f(detail::with_tensors(tree, arguments))));
  };
  detail::Derivatives found;
  detail::TensorList results = detail::ForwardMode::push_forward(flat, values, slopes, found);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] =
        found[i].has_value() ? detail::unary(Op::identity, found[i].value) : zeros_like(results[i]);
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `flat` has run
  return std::pair(y.value(), detail::with_tensors(y.value(), results));
}

/// Turns a function of one element into that of a batch. By default every tensor argument is mapped
/// along its first axis. `f` is traced at each call, so it cannot read the elements of its tensors.
template <class F>
auto vmap(F f, InAxes in_axes = {}, int out_axis = 0) {
  return [f = std::move(f), in_axes = std::move(in_axes), out_axis](const auto&... arguments) {
    using Y = detail::ValueOf<decltype(f(arguments...))>;
    const std::array<detail::TensorList, sizeof...(arguments)> leaves{
        detail::tensors_of(arguments)...};
    detail::Form<Y> form("vmap");
    const auto one = [&](detail::Tensors rows) {
      std::size_t index = 0;
      const auto element = [&](const auto& argument) {
        const std::size_t count = leaves.at(index).size();
        const bool is_mapped = in_axes.empty() || in_axes[index].has_value();
        const detail::Tensors own =
            is_mapped ? std::exchange(rows, rows.subspan(count)) : leaves.at(index);
        ++index;
        return detail::with_tensors(argument, own);
      };
      std::tuple<std::decay_t<decltype(arguments)>...> elements{element(arguments)...};
      return form.flatten(std::apply(f, elements));
    };
    detail::TensorList results =
        detail::Batcher::map(one, detail::batches_of(leaves, in_axes), detail::Draws::separate);
    for (Tensor& y : results)
      y = detail::move_axis(y, 0, detail::checked_axis("vmap", out_axis, y.shape()));
    return form.rebuild(results);
  };
}

/// Turns `f(x, rest...)`, from a tensor to a tensor, into the function that gives its Jacobian with
/// respect to `x`: the axes of the result, and then those of `x`. Forward mode costs less when `x`
/// is the smaller, and traces `f`.
template <class F>
auto jacobian(F f, Differentiation mode = Differentiation::reverse) {
  return [f = std::move(f), mode](const Tensor& x, const auto&... rest) -> Tensor {
    const auto of_x = [&](const Tensor& argument) -> Tensor { return f(argument, rest...); };
    if (mode == Differentiation::reverse) {
      const auto [y, pull_back] = vjp(of_x, x);
      return reshape(vmap(pull_back)(detail::basis(y)), detail::joined(y.shape(), x.shape()));
    }
    // The columns belong to one evaluation, and so share its random draws.
    const auto column = [&](detail::Tensors tangent) {
      return detail::tensors_of(jvp(of_x, x, tangent[0]).second);
    };
    Tensor columns = detail::Batcher::map(column, detail::tensors_of(detail::basis(x)),
                                          detail::Draws::shared)[0];
    columns = detail::move_axis(columns, 0, columns.rank() - 1);
    return reshape(columns,
                   detail::joined(columns.shape().range(0, columns.rank() - 1), x.shape()));
  };
}

/// The same for the second derivatives of a function that returns one element.
template <class F>
auto hessian(F f, Differentiation mode = Differentiation::reverse) {
  return jacobian(grad(std::move(f)), mode);
}

/// `f(x)`, with the gradient of `x` given by `rule(x, y, gradient of y)`. Whatever else `f` uses
/// gets its usual gradient. The rule runs later than the call, so it should capture no tensor, and
/// nothing by reference.
template <class F, class Rule>
auto custom_gradient(F f, Rule rule) {
  return [f = std::move(f), rule = std::move(rule)]<class X>(const X& x) {
    const detail::ValueOf<X>& tree = x;
    const detail::TensorList arguments = detail::tensors_of(tree);
    using Y = detail::ValueOf<decltype(f(tree))>;
    const Y y = f(detail::with_tensors(tree, detail::without_gradients(arguments)));
    const detail::TensorList values = detail::tensors_of(y);
    const auto flat_rule =
        [rule, x_form = detail::with_tensors(tree, detail::TensorList(arguments.size())),
         y_form = detail::with_tensors(y, detail::TensorList(values.size()))](
            detail::Tensors xs, detail::Tensors ys, detail::Tensors gradients) {
          return detail::tensors_of(detail::ValueOf<X>(
              rule(detail::with_tensors(x_form, xs), detail::with_tensors(y_form, ys),
                   detail::with_tensors(y_form, gradients))));
        };
    return detail::with_tensors(y, detail::CustomGradient::apply(flat_rule, values, arguments));
  };
}

/// `f`, keeping only its inputs for the gradient, which computes the rest again. `f` is traced at
/// each call, so it cannot read the elements of its tensors.
template <class F>
auto checkpoint(F f) {
  return [f = std::move(f)](const auto&... arguments) {
    detail::Runtime* runtime = nullptr;
    const auto note = [&](const Tensor& leaf) { runtime = &detail::runtime_of(leaf); };
    (detail::for_each_leaf<Tensor>(arguments, note), ...);
    if (runtime == nullptr) fail(Code::invalid_argument, "checkpoint: no argument holds a tensor");
    detail::Form<detail::ValueOf<decltype(f(arguments...))>> form("checkpoint");
    const std::array<detail::BodyFunction, 1> body{
        [&](detail::Tensors) { return form.flatten(f(arguments...)); }};
    return form.rebuild(detail::branch_between(*runtime, {}, body));
  };
}

}  // namespace rt
