// How every C++ contestant is timed, rt and peers alike.
#pragma once

#include <chrono>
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

/// Times back-to-back calls, each with the release of its result, after an untimed warm-up.
template <class Call>
void time_calls(benchmark::State& state, Call call) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds warm_up{10};

  call();  // May compile, which would use up the warm-up.
  for (const auto end = Clock::now() + warm_up; Clock::now() < end;) call();
  for ([[maybe_unused]] auto iteration : state) {
    auto result = call();
    benchmark::DoNotOptimize(result);
  }
}

}  // namespace bench
