// Trains a 784-256-128-10 network on Fashion-MNIST (Zalando Research, MIT licence).
// Usage: fashion_mnist [folder with the four IDX files]
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <numeric>
#include <print>
#include <random>
#include <string>
#include <vector>

#include <rt/rt.hpp>

#include "devices.hpp"
#include "fashion_data.hpp"
#include "progress_bar.hpp"

namespace {

constexpr int epochs = 8;
constexpr std::int64_t batch_size = 64;

struct Network {
  std::vector<rt::Variable> parameters;  // The weights and the bias of each layer.

  Network(rt::AbstractContext& ctx, const std::vector<int>& sizes) {
    for (std::size_t i = 0; i + 1 < sizes.size(); ++i) {
      parameters.emplace_back(ctx.normal({sizes[i], sizes[i + 1]}) * std::sqrt(2.0 / sizes[i]));
      parameters.emplace_back(ctx.zeros({sizes[i + 1]}));
    }
  }

  [[nodiscard]] rt::Tensor logits(const rt::Tensor& images) const {
    rt::Tensor x = images * (1.0 / 255);
    for (std::size_t i = 0; i < parameters.size(); i += 2) {
      x = rt::matmul(i == 0 ? x : rt::relu(x), parameters[i]) + parameters[i + 1];
    }
    return x;
  }
};

class Adam {
 public:
  Adam(rt::AbstractContext& ctx, const std::vector<rt::Variable>& parameters)
      : steps_(ctx.zeros({})) {
    for (const rt::Variable& parameter : parameters) {
      const rt::Tensor zeros = rt::zeros_like(parameter);
      slots_.push_back({parameter, rt::Variable(zeros), rt::Variable(zeros)});
    }
  }

  [[nodiscard]] rt::Tensor steps() const { return steps_; }

  void update(const std::vector<rt::Tensor>& gradients, const rt::Tensor& rate) const {
    steps_.assign(steps_ + 1);
    const rt::Tensor size =
        rate * rt::sqrt(1 - rt::pow(0.999, steps_)) / (1 - rt::pow(0.9, steps_));
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const auto& [parameter, mean, variance] = slots_[i];
      mean.assign(0.9 * mean + 0.1 * gradients[i]);
      variance.assign(0.999 * variance + 0.001 * rt::square(gradients[i]));
      parameter.assign(parameter - size * mean / (rt::sqrt(variance) + 1e-8));
    }
  }

 private:
  struct Slot {
    rt::Variable parameter;
    rt::Variable mean;
    rt::Variable variance;
  };

  rt::Variable steps_;
  std::vector<Slot> slots_;
};

void train(rt::AbstractContext& ctx, const Network& network, const Dataset& data) {
  const std::int64_t count = data.labels.size();
  const std::int64_t total_steps = epochs * ((count + batch_size - 1) / batch_size);
  const Adam adam(ctx, network.parameters);
  const rt::Variable total_loss(ctx.zeros({}));

  // The batch, the forward pass, the gradient and the update compile into one plan.
  const auto step = rt::jit([&](const rt::Tensor& batch) {
    rt::Tape tape(ctx);
    const rt::Tensor logits = network.logits(rt::take(data.images, batch));
    const rt::Tensor targets = rt::one_hot(rt::take(data.labels, batch), classes);
    const rt::Tensor loss = -rt::mean(rt::sum(rt::log_softmax(logits) * targets, {-1}));
    const std::vector<rt::Tensor> gradients = tape.gradient(loss, network.parameters);
    adam.update(gradients, 2e-3 * (1 - adam.steps() / total_steps));
    total_loss.assign(total_loss + loss * batch.size());
  });

  std::vector<std::int64_t> order(static_cast<std::size_t>(count));
  std::ranges::iota(order, 0);
  std::mt19937 shuffler;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    std::ranges::shuffle(order, shuffler);
    const rt::Tensor shuffled = ctx.tensor(order, {count});
    total_loss.assign(ctx.zeros({}));
    ProgressBar bar("epoch " + std::to_string(epoch) + "/" + std::to_string(epochs), count);
    for (std::int64_t first = 0; first < count; first += batch_size) {
      const std::int64_t done = std::min(first + batch_size, count);
      step(rt::slice(shuffled, 0, first, done));
      if (bar.is_due(done)) bar.draw(done, (total_loss / done).item<float>());
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : installed_data;
  rt::Context<Devices> ctx;
  const Dataset training = load(ctx, folder, "train");
  const Dataset test = load(ctx, folder, "t10k");
  const rt::AbstractDevice& device = training.images.device();
  std::println("training on {} ({})", device.name(), device.description());

  const Network network(ctx, {pixels, 256, 128, classes});
  train(ctx, network, training);

  const rt::Tensor is_right = rt::argmax(network.logits(test.images), -1) == test.labels;
  std::println("test accuracy {:.1f}%", 100.0 * rt::mean(is_right).item<float>());
  return 0;
} catch (const std::exception& error) {
  std::println(stderr, "fashion_mnist: {}", error.what());
  return 1;
}
