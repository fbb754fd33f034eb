#pragma once

#include <utility>

#include <rt/autodiff/tape.hpp>
#include <rt/core/tree.hpp>
#include <rt/ops/operand.hpp>

namespace rt {
namespace detail {

/// Handles of their own tell arguments from the same tensors captured, or passed twice.
inline TensorList fresh_handles(std::string_view transform, TensorList tensors) {
  if (tensors.empty()) fail(Code::invalid_argument, transform, ": the argument holds no tensor");
  for (Tensor& tensor : tensors) tensor = unary(Op::identity, tensor);
  return tensors;
}

template <class Tree>
TensorList differentiated(std::string_view transform, const Tree& tree) {
  const auto check = []<class Leaf>(Leaf& /*leaf*/) {
    static_assert(
        !std::is_same_v<std::remove_const_t<Leaf>, Variable>,
        "a tree that is differentiated holds tensors; for the gradients of variables, use a Tape");
  };
  walk(tree, check, [](std::size_t /*length*/) {});
  return fresh_handles(transform, tensors_of(tree));
}

[[gnu::noinline]] inline TensorList gradients_of(const Tensor& y, Tape& tape,
                                                 std::span<const Tensor> arguments) {
  if (y.size() != 1) {
    fail(Code::invalid_argument, "grad: the function must return one element, and returned ",
         y.spec(), "; take its sum?");
  }
  return tape.gradients({&y, 1}, {}, arguments);
}

}  // namespace detail

/// Turns `f(x, rest...)`, which returns one element, into the function that gives that and its
/// gradient with respect to `x`: a tensor, or a tree of them.
template <class F>
auto value_and_grad(F f) {
  return [f = std::move(f)]<class X>(const X& x, auto&&... rest) {
    const detail::ValueOf<X>& tree = x;
    const detail::TensorList arguments = detail::differentiated("grad", tree);
    Tape tape(arguments[0].context());
    for (const Tensor& argument : arguments) tape.watch(argument);
    const detail::ValueOf<X> watched = detail::with_tensors(tree, arguments);
    Tensor y = f(watched, std::forward<decltype(rest)>(rest)...);
    auto gradient = detail::with_tensors(tree, detail::gradients_of(y, tape, arguments));
    return std::pair(std::move(y), std::move(gradient));
  };
}

/// The same, for the gradient alone.
template <class F>
auto grad(F f) {
  return [both = value_and_grad(std::move(f))](const auto& x, auto&&... rest) {
    return both(x, std::forward<decltype(rest)>(rest)...).second;
  };
}

}  // namespace rt
