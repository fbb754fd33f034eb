// rt's side of the rows of remote devices. compare_remote.py starts the worker.
#include <cstddef>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include <rt/remote.hpp>
#include <rt/rt.hpp>

#include "timing.hpp"

namespace bench {
namespace {

using rt::AbstractContext;
using rt::Tensor;

constexpr std::size_t large_floats = std::size_t{16} << 20;

/// peers/tensorflow_remote.py has the same cases.
void add_remote_cases(AbstractContext& ctx) {
  const auto wait = [&] { ctx.synchronize(); };
  add_case("eager/pipelined_add", [&, wait](benchmark::State& state) {
    const Tensor x = ctx.ones({4});
    time_calls(state, [&] { return x + x; }, wait);
  });
  add_case("eager/round_trip", [&](benchmark::State& state) {
    const Tensor x = ctx.ones({4});
    time_calls(state, [&] { return (x + x).to_vector<float>(); });
  });
  add_case("jit/call_round_trip", [&](benchmark::State& state) {
    const Tensor x = ctx.ones({1, 64});
    const Tensor w = ctx.ones({64, 64});
    const auto f = rt::jit([&](const Tensor& y) { return tanh(matmul(relu(matmul(y, w)), w)); });
    time_calls(state, [&] { return f(x).to_vector<float>(); });
  });
  add_case("eager/upload", [&, wait](benchmark::State& state) {
    const rt::Scope here = ctx.on("CPU");
    const Tensor x = ctx.normal({large_floats});
    time_calls(state, [&] { return x.to("REMOTE"); }, wait);
  });
  add_case("eager/download", [&](benchmark::State& state) {
    const Tensor x = ctx.normal({large_floats});
    time_calls(state, [&] { return x.to("CPU"); });
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc != 3) {
    std::cerr << "usage: rt_remote_bench ADDRESS TOKEN [--benchmark_...]\n";
    return 2;
  }
  rt::Context<rt::Devices<rt::Remote<>, rt::Cpu<>>> ctx(
      {.remote = {.workers = {argv[1]}, .token = argv[2]}});
  bench::add_remote_cases(ctx);
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
