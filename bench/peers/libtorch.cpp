// libtorch on the rows where Python's overhead would flatter rt: libtorch THREADS
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include "../sweep_sizes.hpp"
#include "../tape_inputs.hpp"
#include "../timing.hpp"

namespace bench {
namespace {

using benchmark::State;
using torch::Tensor;

/// The weight and the bias of each layer in turn, for layers of the given widths.
std::vector<Tensor> dense_parameters(const std::vector<std::int64_t>& widths) {
  std::vector<Tensor> parameters;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    parameters.push_back(torch::randn({widths[i - 1], widths[i]}) / std::sqrt(widths[i - 1]));
    parameters.push_back(torch::randn({widths[i]}) * 0.1);
  }
  return parameters;
}

Tensor perceptron(Tensor x, const std::vector<Tensor>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); i += 2) {
    if (i > 0) x.relu_();
    x = torch::addmm(parameters[i + 1], x, parameters[i]);
  }
  return x;
}

void tiny_add(State& state) {
  const c10::InferenceMode without_autograd;
  const Tensor a = torch::randn({4});
  const Tensor b = torch::randn({4});
  time_calls(state, [&] { return a + b; });
}

void tape_100(State& state) {
  const Tensor start = torch::tensor(tape_start()).requires_grad_();
  const Tensor factor = torch::tensor(tape_factor());
  time_calls(state, [&] {
    Tensor y = start;
    for (int step = 0; step < tape_steps; ++step) y = torch::tanh(y * factor);
    return torch::autograd::grad({y.sum()}, {start});
  });
}

void mlp_infer(State& state) {
  const c10::InferenceMode without_autograd;
  const std::vector<Tensor> parameters = dense_parameters({32, 64, 64, 8});
  const Tensor x = torch::randn({1, 32});
  time_calls(state, [&] { return perceptron(x, parameters); });
}

// Calls the fused Adam kernel, which Python's optimiser can use and torch::optim::Adam does not.
void train_step(State& state) {
  const Tensor images = torch::randn({64, 784});
  const Tensor labels = torch::randint(10, {64}, torch::kLong);
  const std::vector<Tensor> parameters = dense_parameters({784, 256, 128, 10});
  const Tensor step_number = torch::zeros({});
  const std::vector<Tensor> step_numbers(parameters.size(), step_number);
  std::vector<Tensor> means;
  std::vector<Tensor> variances;
  for (const Tensor& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    variances.push_back(torch::zeros_like(parameter));
    parameter.requires_grad_();
  }

  time_calls(state, [&] {
    Tensor loss = torch::cross_entropy_loss(perceptron(images, parameters), labels);
    const std::vector<Tensor> gradients = torch::autograd::grad({loss}, parameters);
    const torch::NoGradGuard without_autograd;
    step_number.add_(1);
    at::_fused_adam_(parameters, gradients, means, variances, /*max_exp_avg_sqs=*/{}, step_numbers,
                     /*lr=*/1e-3, /*beta1=*/0.9, /*beta2=*/0.999, /*weight_decay=*/0, /*eps=*/1e-8,
                     /*amsgrad=*/false, /*maximize=*/false);
    return loss;
  });
}

template <class Function, class... Inputs>
void time_eager(State& state, Function function, const Inputs&... inputs) {
  const c10::InferenceMode without_autograd;
  time_calls(state, [&] { return function(inputs...); });
}

void add_sizes(const std::string& workload, const std::function<void(State&, const Sizes&)>& time) {
  for_both_sizes("eager/" + workload, [&](const std::string& name, const Sizes& sizes) {
    add_case(name, [=](State& state) { time(state, sizes); });
  });
}

void add_on_normal(const std::string& workload, Tensor (*function)(const Tensor&)) {
  add_sizes(workload, [=](State& state, const Sizes& shape) {
    time_eager(state, function, torch::randn(shape));
  });
}

template <torch::ScalarType Type>
void matmul(State& state, const Sizes& sizes) {
  Sizes right = sizes;
  right.erase(right.end() - 3);
  time_eager(state, at::matmul, torch::randn(Sizes(sizes.begin(), sizes.end() - 1), Type),
             torch::randn(right, Type));
}

void mlp_gradient(State& state, const Sizes& sizes) {
  const std::vector<Tensor> parameters = dense_parameters({sizes.begin() + 1, sizes.end()});
  for (const Tensor& parameter : parameters) parameter.requires_grad_();
  const Tensor x = torch::randn({sizes[0], sizes[1]});
  time_calls(state, [&] {
    return torch::autograd::grad({perceptron(x, parameters).square().sum()}, parameters);
  });
}

/// The eager rows of ../sweep.cpp.
void add_sweep() {
  using X = const Tensor&;
  using torch::randn;
  add_sizes("add_broadcast", [](State& state, const Sizes& shape) {
    time_eager(state, std::plus(), randn(shape), randn({shape[1]}));
  });
  add_sizes("add_transposed", [](State& state, const Sizes& shape) {
    time_eager(
        state, [](X a, X b) { return a.t() + b; }, randn({shape[1], shape[0]}), randn(shape));
  });
  add_sizes("add_strided", [](State& state, const Sizes& shape) {
    const auto sum = [](X a, X b) { return a.slice(1, 0, a.size(1), 2) + b; };
    time_eager(state, sum, randn({shape[0], 2 * shape[1]}), randn(shape));
  });
  add_sizes("add_float16", [](State& state, const Sizes& shape) {
    time_eager(state, std::plus(), randn(shape, torch::kHalf), randn(shape, torch::kHalf));
  });
  add_sizes("tanh_float64", [](State& state, const Sizes& shape) {
    time_eager(state, at::tanh, randn(shape, torch::kDouble));
  });
  add_sizes("take", [](State& state, const Sizes& sizes) {
    time_eager(
        state, [](X table, X rows) { return table.index_select(0, rows); },
        randn({sizes[0], sizes[1]}), torch::randint(sizes[0], {sizes[2]}, torch::kLong));
  });
  add_on_normal("sum_rows", [](X x) { return x.sum(1); });
  add_on_normal("sum_columns", [](X x) { return x.sum(0); });
  add_on_normal("argmax", [](X x) { return x.argmax(-1); });
  add_on_normal("cumulative_sum", [](X x) { return x.cumsum(-1); });
  add_on_normal("sort", [](X x) { return std::get<0>(x.sort()); });
  add_on_normal("softmax", [](X x) { return x.softmax(-1); });
  add_on_normal("max_pool", [](X x) { return at::max_pool2d(x, 2); });
  add_sizes("matmul_float64", matmul<torch::kDouble>);
  for (const char* name : {"matmul_tall", "matmul_column", "matmul_batched"}) {
    add_sizes(name, matmul<torch::kFloat>);
  }
  add_sizes("mlp_gradient", mlp_gradient);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::cerr << "usage: libtorch THREADS [--benchmark_...]\n";
    return 2;
  }
  at::set_num_threads(std::stoi(argv[1]));
  bench::add_case("eager/tiny_add", bench::tiny_add);
  bench::add_case("eager/tape_100", bench::tape_100);
  bench::add_case("eager/mlp_infer", bench::mlp_infer);
  bench::add_case("eager/train_step", bench::train_step);
  bench::add_sweep();
  benchmark::RunSpecifiedBenchmarks();
}
