// rt's side of the rows of loops, transforms, real-time plans and async mode.
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/real_time.hpp>
#include <rt/transforms.hpp>

#include "models.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

/// For a function from one float32 tensor to another.
template <class Function>
void time_prepared(State& state, Function function, const Tensor& example) {
  rt::RealTimePlan plan = rt::jit(function).prepare(example);
  const std::vector<float> input = example.to_vector<float>();
  std::vector<float> output(plan.outputs()[0].bytes() / sizeof(float));
  time_calls(state, [&] { return plan.run({input}, {output}); });
}

/// The queue is bounded, so over many calls this is the rate at which ops are done.
void tiny_add_async(State& state, AbstractContext& ctx) {
  const Tensor a = ctx.normal({4});
  const Tensor b = ctx.normal({4});
  const rt::Scope mode = ctx.with_async();
  time_calls(state, [&] { return a + b; });
}

void mlp_infer_prepared(State& state, AbstractContext& ctx) {
  const std::vector<Tensor> parameters = dense_parameters(ctx, {32, 64, 64, 8});
  time_prepared(
      state, [&](const Tensor& x) { return perceptron(x, parameters); }, ctx.normal({1, 32}));
}

void lstm_scan(State& state, AbstractContext& ctx) {
  const Lstm cell(ctx);
  const auto scanned = [&](const Tensor& sequence) {
    const auto step = [&](const Lstm::Memory& memory, const Tensor& x) {
      return std::pair(cell.step(memory, x), std::tuple<>());
    };
    return rt::scan(step, cell.first, sequence).first.first;
  };
  time_compiled(state, scanned, ctx.normal({Lstm::steps, 1, Lstm::features}));
}

void jacobian(State& state, AbstractContext& ctx) {
  const std::vector<Tensor> parameters = dense_parameters(ctx, {12, 64, 64, 6});
  const auto network = [&](const Tensor& x) { return perceptron(x, parameters); };
  time_prepared(state, rt::jacobian(network), ctx.normal({12}));
}

void per_example_gradients(State& state, AbstractContext& ctx) {
  const auto loss = [](const std::vector<Tensor>& parameters, const Tensor& x) {
    return rt::sum(rt::square(perceptron(x, parameters)));
  };
  time_compiled(state, rt::vmap(rt::grad(loss), {std::nullopt, 0}),
                dense_parameters(ctx, {100, 128, 10}), ctx.normal({128, 100}));
}

/// The gradient of where eight damped springs end up, after 1,000 steps, by their stiffness.
void springs(State& state, AbstractContext& ctx) {
  using Motion = std::pair<Tensor, Tensor>;
  const Tensor start = ctx.normal({8});
  const auto loss = [&](const Tensor& stiffness) {
    const auto step = [&](const Motion& motion) {
      const auto& [x, v] = motion;
      const Tensor next = v - 0.01F * (stiffness * x + 0.1F * v);
      return Motion(x + 0.01F * next, next);
    };
    return rt::sum(rt::square(rt::scan(step, Motion(start, rt::zeros_like(start)), 1000).first));
  };
  time_compiled(state, rt::grad(loss), ctx.ones({8}));
}

}  // namespace

void add_function_workloads() {
  add_workload("async/tiny_add", tiny_add_async);
  add_workload("prepare/mlp_infer", mlp_infer_prepared);
  add_workload("scan/lstm", lstm_scan);
  add_workload("prepare/jacobian", jacobian);
  add_workload("jit/per_example_gradients", per_example_gradients);
  add_workload("jit/springs", springs);
}

}  // namespace bench
