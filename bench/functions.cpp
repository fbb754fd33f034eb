// rt's side of the rows of loops, transforms, real-time plans and async mode.
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/ops/spatial.hpp>
#include <rt/transforms.hpp>

#include "models.hpp"
#include "prepared.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

void tiny_add_async(State& state, AbstractContext& ctx) {
  const Tensor a = ctx.normal({4});
  const Tensor b = ctx.normal({4});
  const rt::Scope mode = ctx.with_async();
  time_calls(state, [&] { return a + b; }, [&] { ctx.synchronize(); });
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

/// Gradient descent on two convolutions, each with a pooling, and a dense layer.
void cnn_train_step(State& state, AbstractContext& ctx) {
  std::vector parameters{rt::Variable(ctx.normal({16, 1, 3, 3}) * 0.3F),
                         rt::Variable(ctx.normal({32, 16, 3, 3}) * 0.08F)};
  for (const Tensor& each : dense_parameters(ctx, {1568, 10})) parameters.emplace_back(each);
  const auto step = [&](const Tensor& images) {
    rt::Tape tape(ctx);
    Tensor x = images;
    for (const std::size_t layer : {0U, 1U}) {
      x = rt::max_pool(rt::relu(rt::conv(x, parameters[layer], {.padding = {1}})), {2});
    }
    x = perceptron(rt::reshape(x, {x.size(0), -1}), {parameters[2], parameters[3]});
    Tensor loss = rt::sum(rt::square(x));
    const std::vector<Tensor> gradients = tape.gradient(loss, parameters);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      parameters[i].assign(parameters[i] - 1e-7F * gradients[i]);
    }
    return loss;
  };
  time_compiled(state, step, ctx.normal({32, 1, 28, 28}));
}

}  // namespace

void add_function_workloads() {
  add_workload("async/tiny_add", tiny_add_async);
  add_workload("prepare/mlp_infer", mlp_infer_prepared);
  add_workload("scan/lstm", lstm_scan);
  add_workload("prepare/jacobian", jacobian);
  add_workload("jit/per_example_gradients", per_example_gradients);
  add_workload("jit/springs", springs);
  add_workload("jit/cnn_train_step", cnn_train_step);
}

}  // namespace bench
