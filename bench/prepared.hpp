// How a real-time plan is timed.
#pragma once

#include <vector>

#include <rt/real_time.hpp>

#include "workloads.hpp"

namespace bench {

/// For a function from one float32 tensor to another.
template <class Function>
void time_prepared(State& state, Function function, const Tensor& example) {
  rt::RealTimePlan plan = rt::jit(function).prepare(example);
  const std::vector<float> input = example.to_vector<float>();
  std::vector<float> output(plan.outputs()[0].bytes() / sizeof(float));
  time_calls(state, [&] { return plan.run({input}, {output}); });
}

}  // namespace bench
