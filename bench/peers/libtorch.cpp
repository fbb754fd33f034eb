// libtorch on the rows where Python's overhead would flatter rt: libtorch THREADS
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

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
  benchmark::RunSpecifiedBenchmarks();
}
