// rt's side of every row. peers/workloads.py gives the peers the same computations and shapes.

#include "workloads.hpp"

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include <rt/api.hpp>
#include <rt/ops/network.hpp>

#include "executor.hpp"
#include "models.hpp"
#include "tape_inputs.hpp"

namespace bench {
namespace {

using rt::Variable;

constexpr std::int64_t rows = 4096;
constexpr std::int64_t columns = 1024;

constexpr auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
constexpr auto product = [](const Tensor& a, const Tensor& b) { return rt::matmul(a, b); };
constexpr auto row_softmax = [](const Tensor& x) { return rt::softmax(x, -1); };

constexpr auto biased_gelu = [](const Tensor& x, const Tensor& bias) {
  const Tensor y = x + bias;
  return 0.5F * y * (1 + rt::tanh(0.7978845608F * (y + 0.044715F * y * y * y)));
};

/// A classifier with its Adam state and one batch to train on.
class Training {
 public:
  explicit Training(AbstractContext& ctx)
      : ctx_(ctx),
        images_(ctx.normal({batch, pixels})),
        targets_(one_hot_targets(ctx)),
        step_number_(ctx.scalar(1.0F)) {
    for (const Tensor& initial : dense_parameters(ctx, {pixels, 256, 128, classes})) {
      parameters_.emplace_back(initial);
      means_.emplace_back(ctx.zeros(initial.shape()));
      variances_.emplace_back(ctx.zeros(initial.shape()));
    }
  }

  /// A callable that takes one compiled step and returns the loss. It refers to this object.
  auto compiled_step() {
    auto compiled = rt::jit([this](const Tensor& x, const Tensor& y) { return step(x, y); });
    return [this, compiled = std::move(compiled)]() mutable { return compiled(images_, targets_); };
  }

 private:
  static constexpr std::int64_t batch = 64;
  static constexpr std::int64_t pixels = 784;
  static constexpr std::int64_t classes = 10;

  static Tensor one_hot_targets(AbstractContext& ctx) {
    std::vector<float> targets(batch * classes);
    for (std::size_t row = 0; row < batch; ++row) targets[(row * classes) + (row % classes)] = 1;
    return ctx.tensor<float>(targets, {batch, classes});
  }

  Tensor step(const Tensor& images, const Tensor& targets) {
    rt::Tape tape(ctx_);
    std::vector<Tensor> values;
    values.reserve(parameters_.size());
    for (const Variable& parameter : parameters_) values.push_back(parameter.read());
    const Tensor log_probabilities = rt::log_softmax(perceptron(images, values), -1);
    Tensor loss = -rt::mean(rt::sum(log_probabilities * targets, {-1}));
    apply_adam(tape.gradient(loss, parameters_));
    return loss;
  }

  void apply_adam(const std::vector<Tensor>& gradients) {
    const Tensor t = step_number_.read();
    const Tensor rate =
        1e-3F * rt::sqrt(1 - rt::pow(ctx_.scalar(0.999F), t)) / (1 - rt::pow(ctx_.scalar(0.9F), t));
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Tensor mean = 0.9F * means_[i] + 0.1F * gradients[i];
      const Tensor variance = 0.999F * variances_[i] + 0.001F * gradients[i] * gradients[i];
      means_[i].assign(mean);
      variances_[i].assign(variance);
      parameters_[i].assign(parameters_[i] - rate * mean / (rt::sqrt(variance) + 1e-8F));
    }
    step_number_.assign(t + 1);
  }

  AbstractContext& ctx_;
  Tensor images_;
  Tensor targets_;
  Variable step_number_;
  std::vector<Variable> parameters_;
  std::vector<Variable> means_;
  std::vector<Variable> variances_;
};

void tiny_add(State& state, AbstractContext& ctx) {
  time_eager(state, add, ctx.normal({4}), ctx.normal({4}));
}

void tiny_add_compiled(State& state, AbstractContext& ctx) {
  time_compiled(state, add, ctx.normal({4}), ctx.normal({4}));
}

void tape_100(State& state, AbstractContext& ctx) {
  const Tensor start = ctx.tensor<float>(tape_start(), {4});
  const Tensor factor = ctx.tensor<float>(tape_factor(), {4});
  time_calls(state, [&] {
    rt::Tape tape(ctx);
    tape.watch(start);
    Tensor y = start;
    for (int step = 0; step < tape_steps; ++step) y = rt::tanh(y * factor);
    return tape.gradient(rt::sum(y), start);
  });
}

void mlp_infer(State& state, AbstractContext& ctx) {
  const std::vector<Tensor> parameters = dense_parameters(ctx, {32, 64, 64, 8});
  const auto infer = [&](const Tensor& x) { return perceptron(x, parameters); };
  time_compiled(state, infer, ctx.normal({1, 32}));
}

void lstm(State& state, AbstractContext& ctx) {
  const Lstm cell(ctx);
  const auto unrolled = [&](const Tensor& sequence) {
    Lstm::Memory memory = cell.first;
    for (std::int64_t t = 0; t < Lstm::steps; ++t) {
      memory =
          cell.step(memory, rt::reshape(rt::slice(sequence, 0, t, t + 1), {1, Lstm::features}));
    }
    return memory.first;
  };
  time_compiled(state, unrolled, ctx.normal({Lstm::steps, 1, Lstm::features}));
}

template <std::int64_t Rows = rows, std::int64_t Columns = columns>
void gelu_chain(State& state, AbstractContext& ctx) {
  time_compiled(state, biased_gelu, ctx.normal({Rows, Columns}), ctx.normal({Columns}));
}

template <std::int64_t Rows = rows, std::int64_t Columns = columns>
void add_norm(State& state, AbstractContext& ctx) {
  const auto normalise = [](const Tensor& x, const Tensor& residual, const Tensor& gain,
                            const Tensor& bias) {
    const Tensor y = x + residual;
    const Tensor centred = y - rt::mean(y, {-1}, rt::keepdims);
    const Tensor variance = rt::mean(centred * centred, {-1}, rt::keepdims);
    return centred * rt::rsqrt(variance + 1e-5F) * gain + bias;
  };
  time_compiled(state, normalise, ctx.normal({Rows, Columns}), ctx.normal({Rows, Columns}),
                ctx.normal({Columns}), ctx.normal({Columns}));
}

template <std::int64_t Rows = rows, std::int64_t Columns = columns>
void softmax(State& state, AbstractContext& ctx) {
  time_compiled(state, row_softmax, ctx.normal({Rows, Columns}));
}

template <std::int64_t Size>
void matmul(State& state, AbstractContext& ctx) {
  time_compiled(state, product, ctx.normal({Size, Size}), ctx.normal({Size, Size}));
}

/// Six layers with the sizes of MiniLM's.
template <std::int64_t Tokens>
void encoder_layers(State& state, AbstractContext& ctx) {
  constexpr std::int64_t width = 384;
  constexpr std::int64_t heads = 12;
  struct Layer {
    std::vector<Tensor> project, mix, widen, narrow;
    Tensor gain, bias;
  };
  std::vector<Layer> layers(6);
  for (Layer& layer : layers) {
    layer = {dense_parameters(ctx, {width, 3 * width}),
             dense_parameters(ctx, {width, width}),
             dense_parameters(ctx, {width, 4 * width}),
             dense_parameters(ctx, {4 * width, width}),
             ctx.normal({width}),
             ctx.normal({width})};
  }
  const auto encode = [&](Tensor x) {
    for (const auto& [project, mix, widen, narrow, gain, bias] : layers) {
      const Tensor all = rt::permute_dims(
          rt::reshape(perceptron(x, project), {Tokens, 3 * heads, width / heads}), {1, 0, 2});
      const auto part = [&](int i) { return rt::slice(all, 0, i * heads, (i + 1) * heads); };
      const Tensor attended = rt::permute_dims(rt::attention(part(0), part(1), part(2)), {1, 0, 2});
      x = rt::layer_norm(x + perceptron(rt::reshape(attended, {Tokens, width}), mix), gain, bias);
      const Tensor hidden = biased_gelu(rt::matmul(x, widen[0]), widen[1]);
      x = rt::layer_norm(x + perceptron(hidden, narrow), gain, bias);
    }
    return x;
  };
  time_compiled(state, encode, ctx.normal({Tokens, width}));
}

void train_step(State& state, AbstractContext& ctx) {
  Training training(ctx);
  time_calls(state, training.compiled_step());
}

/// Traces, compiles and runs. Register it for one iteration: a second would find warm caches.
void train_step_first_call(State& state, AbstractContext& ctx) {
  Training training(ctx);
  auto step = training.compiled_step();
  for ([[maybe_unused]] auto iteration : state) step();
}

void matmul_odd(State& state, AbstractContext& ctx) {
  time_eager(state, product, ctx.normal({517, 1031}), ctx.normal({1031, 263}));
}

void matmul_transposed(State& state, AbstractContext& ctx) {
  const auto by_transpose = [](const Tensor& a, const Tensor& b) {
    return rt::matmul(a, rt::matrix_transpose(b));
  };
  time_eager(state, by_transpose, ctx.normal({512, 768}), ctx.normal({640, 768}));
}

void large_add(State& state, AbstractContext& ctx) {
  time_eager(state, add, ctx.normal({rows, columns}), ctx.normal({rows, columns}));
}

void softmax_eager(State& state, AbstractContext& ctx) {
  time_eager(state, row_softmax, ctx.normal({rows, columns}));
}

void sum_axis_0(State& state, AbstractContext& ctx) {
  time_eager(state, [](const Tensor& x) { return rt::sum(x, {0}); }, ctx.normal({rows, columns}));
}

void sum_all(State& state, AbstractContext& ctx) {
  time_eager(state, [](const Tensor& x) { return rt::sum(x); }, ctx.normal({rows, columns}));
}

void gelu_small(State& state, AbstractContext& ctx) {
  time_compiled(state, biased_gelu, ctx.normal({37, 101}), ctx.normal({101}));
}

void add_workloads() {
  add_workload("eager/tiny_add", tiny_add);
  add_workload("eager/tape_100", tape_100);
  add_workload("jit/tiny_add", tiny_add_compiled);
  add_workload("jit/mlp_infer", mlp_infer);
  add_workload("jit/lstm", lstm);
  add_workload("jit/gelu_chain", gelu_chain<>);
  add_workload("jit/add_norm", add_norm<>);
  add_workload("jit/softmax", softmax<>);
  add_workload("jit/matmul", matmul<1024>);
  add_workload("jit/train_step", train_step);
  add_workload("jit/train_step_first_call", train_step_first_call)->Iterations(1);
  add_workload("eager/matmul_odd", matmul_odd);
  add_workload("eager/matmul_transposed", matmul_transposed);
  add_workload("eager/large_add", large_add);
  add_workload("eager/softmax", softmax_eager);
  add_workload("eager/sum_axis_0", sum_axis_0);
  add_workload("eager/sum_all", sum_all);
  add_workload("jit/gelu_small", gelu_small);
  // For a GPU.
  add_workload("jit/gelu_chain_huge", gelu_chain<32768, 2048>);
  add_workload("jit/add_norm_huge", add_norm<32768, 2048>);
  add_workload("jit/softmax_huge", softmax<32768, 2048>);
  add_workload("jit/matmul_huge", matmul<4096>);
  add_workload("jit/encoder_layers_16", encoder_layers<16>);
  add_workload("jit/encoder_layers_128", encoder_layers<128>);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::cerr << "usage, in bench/: rt_bench MODELS [--benchmark_...]\n";
    return 2;
  }
  bench::add_onnx_workloads(argv[1]);
  bench::add_sweep_workloads();
  bench::add_workloads();
  bench::add_function_workloads();
  bench::add_executor_cases();
  benchmark::RunSpecifiedBenchmarks();
}
