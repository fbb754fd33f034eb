// rt's side of compare_mpi.py, which starts it under mpirun. It prints the microseconds of a step.
// peers/torch_data_parallel.py does the same work, and is timed in the same way.
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <print>
#include <string>

#include <rt/mpi.hpp>
#include <rt/nn.hpp>

#include "context.hpp"

namespace {

struct Workload {
  std::int64_t batch = 0;  ///< For each rank.
  std::int64_t width = 0;
  int steps = 0;
};

struct Network {
  rt::nn::Linear first, second, head;

  Network(rt::AbstractContext& ctx, std::int64_t width)
      : first(ctx, 784, width), second(ctx, width, width / 2), head(ctx, width / 2, 10) {}

  [[nodiscard]] rt::nn::Members members() const {
    return {{"first", first}, {"second", second}, {"head", head}};
  }
  rt::Tensor operator()(const rt::Tensor& x) const {
    return head(rt::relu(second(rt::relu(first(x)))));
  }
};

void time_steps(rt::AbstractContext& ctx, const Workload& workload) {
  constexpr int batches = 64;
  const rt::mpi::Communicator ranks(ctx, MPI_COMM_WORLD);
  const Network network(ctx, workload.width);
  const rt::nn::Adam optimizer(network, {.learning_rate = 1e-5});
  const auto step = rt::jit([&](const rt::Tensor& images, const rt::Tensor& labels) {
    rt::Tape tape(ctx);
    const rt::Tensor loss = rt::cross_entropy(network(images), labels);
    optimizer.step(
        all_reduce(rt::nn::gradients_of(network, tape, loss), ranks, rt::mpi::Reduce::mean));
  });

  ctx.seed(static_cast<std::uint64_t>(ranks.rank()) + 1);
  const rt::Tensor images = ctx.normal({batches * workload.batch, 784});
  const rt::Tensor labels = rt::astype(ctx.uniform({batches * workload.batch}) * 10, rt::int64);
  const auto run = [&](int steps) {
    for (int i = 0; i < steps; ++i) {
      const std::int64_t first = i % batches * workload.batch;
      step(rt::slice(images, 0, first, first + workload.batch),
           rt::slice(labels, 0, first, first + workload.batch));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return std::chrono::steady_clock::now();
  };
  const auto start = run(workload.steps / 4);
  const std::chrono::duration<double, std::micro> time = run(workload.steps) - start;
  if (ranks.rank() == 0) std::println("{}", time.count() / workload.steps);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if the error cannot be printed
int main(int argc, char** argv) try {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  if (argc != 4) rt::fail(rt::Code::invalid_argument, "give the batch, the width and the steps");
  const Workload workload{std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3])};
  bench::with_new_context([&](rt::AbstractContext& ctx) { time_steps(ctx, workload); });
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
