#pragma once

#include <utility>

#include <rt/autodiff/tape.hpp>
#include <rt/ops/operand.hpp>

namespace rt {

/// Turns `f(x, rest...)`, which returns one element, into the function that gives its gradient with
/// respect to the tensor `x`.
template <class F>
auto grad(F f) {
  return [f = std::move(f)](const Tensor& x, auto&&... rest) -> Tensor {
    // A handle of its own tells the argument from the same tensor captured by `f`.
    const Tensor argument = detail::unary(Op::identity, x);
    Tape tape(x.context());
    tape.watch(argument);
    const Tensor y = f(argument, std::forward<decltype(rest)>(rest)...);
    if (y.size() != 1) {
      fail(Code::invalid_argument, "grad: the function must return one element, and returned ",
           y.spec(), "; take its sum?");
    }
    return tape.gradient(y, argument);
  };
}

}  // namespace rt
