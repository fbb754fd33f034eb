// How rt's side of a row is registered and timed.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include <rt/api.hpp>

#include "context.hpp"
#include "timing.hpp"

namespace bench {

using benchmark::State;
using rt::AbstractContext;
using rt::Tensor;

template <class Function, class... Inputs>
void time_eager(State& state, Function function, const Inputs&... inputs) {
  time_calls(state, [&] { return function(inputs...); });
}

template <class Function, class... Inputs>
void time_compiled(State& state, Function function, const Inputs&... inputs) {
  auto compiled = rt::jit(std::move(function));
  time_calls(state, [&] { return compiled(inputs...); });
}

inline auto* add_workload(const std::string& name,
                          const std::function<void(State&, AbstractContext&)>& workload) {
  return add_case(name, [workload](State& state) {
    with_new_context([&](AbstractContext& ctx) { workload(state, ctx); });
  });
}

/// The rows of loops, transforms, real-time plans and async mode.
void add_function_workloads();
void add_sweep_workloads();
void add_onnx_workloads(const std::filesystem::path& folder);

}  // namespace bench
