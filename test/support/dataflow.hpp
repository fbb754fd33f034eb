#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include <rt/exec/executor.hpp>
#include <rt/exec/thread_pool.hpp>

/// Dataflow graphs of numbers, with no tensor or context.
namespace rt::test {

using Number = BasicEntry<int>;
using NumberGraph = Dataflow<Number>;
using NumberExecutor = Executor<Number, Workers>;
using Ints = std::vector<int>;

/// Adds a node that calls `action`, and gives each output the sum of its inputs.
inline NumberGraph::Added add_sum(NumberGraph& graph, const NodeSpec& spec,
                                  std::function<void()> action = {}) {
  return graph.add(spec, [action = std::move(action)](const NodeCall<Number>& call) {
    if (action) action();
    int sum = 0;
    for (Number& input : call.inputs) sum += input.get();
    for (Number& output : call.outputs) output = Number(sum);
  });
}

inline Ints results_of(const NumberExecutor& executor, const Ints& arguments, Workers& pool,
                       const RunOptions<Number>& options = {}) {
  std::vector<Number> entries(arguments.begin(), arguments.end());
  Ints results;
  for (Number& result : executor.run(entries, pool, options)) results.push_back(result.take());
  return results;
}

inline Ints results_of(const NumberExecutor& executor, const Ints& arguments = {},
                       const RunOptions<Number>& options = {}) {
  CallingThread caller;
  return results_of(executor, arguments, caller, options);
}

}  // namespace rt::test
