// How every C++ contestant is timed, rt and peers alike.
#pragma once

#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <utility>

#include <benchmark/benchmark.h>

namespace bench {

/// Registers `body(state)` as the case "mode/workload", timed by the wall clock.
template <class Body>
benchmark::internal::Benchmark* add_case(const std::string& name, Body body) {
  return benchmark::RegisterBenchmark(name.c_str(), std::move(body))
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

/// The most memory that the process has had resident.
inline double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

/// Times back-to-back calls, each with the release of its result, and one `wait` for them all,
/// after an untimed warm-up.
template <class Call, class Wait>
void time_calls(benchmark::State& state, Call call, const Wait& wait) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds warm_up{10};

  call();  // May compile, which would use up the warm-up.
  for (const auto end = Clock::now() + warm_up; Clock::now() < end; wait()) call();
  auto left = state.max_iterations;
  for ([[maybe_unused]] auto iteration : state) {
    auto result = call();
    benchmark::DoNotOptimize(result);
    if (--left == 0) wait();
  }
  state.counters["peak_mebibytes"] = peak_mebibytes();
}

/// Set by a program whose device only queues its work.
inline std::function<void()> wait_for_device = [] {};

template <class Call>
void time_calls(benchmark::State& state, Call call) {
  time_calls(state, std::move(call), wait_for_device);
}

}  // namespace bench
