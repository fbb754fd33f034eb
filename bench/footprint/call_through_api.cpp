// A typical file of an application: it calls ops, grad and jit, and is handed its context.
#include <rt/api.hpp>

rt::Tensor descend_once(rt::AbstractContext& ctx) {  // NOLINT(misc-use-internal-linkage)
  const rt::Tensor inputs = ctx.normal({8, 4});
  const auto loss = [&](const rt::Tensor& weight) {
    return rt::mean(rt::square(rt::tanh(rt::matmul(inputs, weight)) - 1));
  };
  auto step =
      rt::jit([&](const rt::Tensor& weight) { return weight - 0.1F * rt::grad(loss)(weight); });
  return step(ctx.normal({4, 2}));
}
