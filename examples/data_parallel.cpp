// Trains on Fashion-MNIST (Zalando Research, MIT licence) in several processes. Each takes a share
// of every batch, so any number of them give the same weights, to rounding.
// Usage: mpirun -n 2 data_parallel [weights.npy [folder with the four IDX files]]
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <numeric>
#include <print>
#include <random>
#include <span>
#include <vector>

#include <rt/io/npy.hpp>
#include <rt/mpi.hpp>
#include <rt/nn.hpp>
#include <rt/rt.hpp>

#include "fashion_data.hpp"

namespace {

constexpr int epochs = 3;
constexpr std::int64_t batch_size = 128;

// The activation is smooth. At a rectifier's kink, a rounding error would change the gradient.
struct Network {
  rt::nn::Linear first, second, head;

  explicit Network(rt::AbstractContext& ctx)
      : first(ctx, pixels, 256), second(ctx, 256, 128), head(ctx, 128, classes) {}

  [[nodiscard]] rt::nn::Members members() const {
    return {{"first", first}, {"second", second}, {"head", head}};
  }
  rt::Tensor operator()(const rt::Tensor& images) const {
    return head(rt::tanh(second(rt::tanh(first(images * (1.0 / 255))))));
  }
};

/// This rank's part of the rows from `first` up to `end`.
rt::Tensor share_of(const rt::Tensor& rows, std::int64_t first, std::int64_t end,
                    const rt::mpi::Communicator& ranks) {
  const auto start_of = [&](int rank) { return first + (end - first) * rank / ranks.size(); };
  return rt::slice(rows, 0, start_of(ranks.rank()), start_of(ranks.rank() + 1));
}

void train(rt::AbstractContext& ctx, const Network& network, const Dataset& data,
           const rt::mpi::Communicator& ranks) {
  const rt::nn::SGD optimizer(network, {.learning_rate = 0.02, .momentum = 0.9});
  const rt::Variable total_loss(ctx.zeros({}));

  // The six gradients travel in one bucket, inside the compiled step.
  const auto step = rt::jit([&](const rt::Tensor& share) {
    rt::Tape tape(ctx);
    const rt::Tensor loss =
        rt::cross_entropy(network(rt::take(data.images, share)), rt::take(data.labels, share),
                          {.reduction = rt::Reduction::sum});
    optimizer.step(
        rt::mpi::all_reduce(rt::nn::gradients_of(network, tape, loss / batch_size), ranks));
    total_loss.assign(total_loss + loss);
  });

  const std::int64_t count = data.labels.size();
  std::vector<std::int64_t> order(static_cast<std::size_t>(count));
  std::ranges::iota(order, 0);
  std::mt19937 shuffler;  // The same on every rank.
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    std::ranges::shuffle(order, shuffler);
    const rt::Tensor shuffled = ctx.tensor(order, {count});
    total_loss.assign(ctx.zeros({}));
    for (std::int64_t first = 0; first < count; first += batch_size) {
      step(share_of(shuffled, first, std::min(first + batch_size, count), ranks));
    }
    const auto loss = (rt::mpi::all_reduce(total_loss, ranks) / count).item<float>();
    if (ranks.rank() == 0) std::println("epoch {}: loss {:.6f}", epoch, loss);
  }
}

double accuracy_of(const Network& network, const Dataset& data,
                   const rt::mpi::Communicator& ranks) {
  const std::int64_t count = data.labels.size();
  const rt::Tensor guesses = rt::argmax(network(share_of(data.images, 0, count, ranks)), -1);
  const rt::Tensor right = rt::sum(guesses == share_of(data.labels, 0, count, ranks));
  return (rt::mpi::all_reduce(right, ranks) * (1.0 / static_cast<double>(count))).item<float>();
}

rt::Tensor weights_of(const Network& network) {
  std::vector<rt::Tensor> parts;
  for (const auto& [name, value] : rt::nn::state_of(network)) {
    parts.push_back(rt::reshape(value, {-1}));
  }
  return rt::concat(parts);
}

void run(std::span<char*> arguments) {
  const std::filesystem::path folder = arguments.size() > 2 ? arguments[2] : installed_data;
  rt::Context<> ctx;
  const rt::mpi::Communicator ranks(ctx, MPI_COMM_WORLD);

  const Network network(ctx);
  rt::nn::load_state(network, rt::mpi::broadcast(rt::nn::state_of(network), ranks));
  train(ctx, network, load(ctx, folder, "train"), ranks);

  const double accuracy = accuracy_of(network, load(ctx, folder, "t10k"), ranks);
  if (ranks.rank() != 0) return;
  std::println("test accuracy {:.2f}%", 100 * accuracy);
  if (arguments.size() > 1) rt::save_npy(arguments[1], weights_of(network));
}

}  // namespace

int main(int argc, char** argv) try {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  run({argv, static_cast<std::size_t>(argc)});
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::println(stderr, "data_parallel: {}", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);  // The other ranks may be waiting for this one.
}
