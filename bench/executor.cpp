// The executor's own time for a node: each node only passes a tensor on.
#include "executor.hpp"

#include <cstddef>
#include <string>
#include <utility>

#include <benchmark/benchmark.h>

#include <rt/api.hpp>
#include <rt/exec/executor.hpp>
#include <rt/exec/thread_pool.hpp>

#include "context.hpp"
#include "timing.hpp"

namespace bench {
namespace {

using Graph = rt::Dataflow<rt::Entry>;

constexpr std::size_t nodes = 100'000;

std::size_t add_relay(Graph& graph, const rt::NodeSpec& spec) {
  const auto relay = [](const rt::NodeCall<rt::Entry>& call) {
    call.outputs[0] = std::move(call.inputs[0]);
  };
  return graph.add(spec, relay).value;
}

std::size_t chain(Graph& graph) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < nodes; ++i) value = add_relay(graph, {.inputs = {value}});
  return value;
}

/// All nodes but the last read the argument, and the last reads them all.
std::size_t wide(Graph& graph) {
  rt::NodeSpec last;
  for (std::size_t i = 1; i < nodes; ++i) last.inputs.push_back(add_relay(graph, {.inputs = {0}}));
  return add_relay(graph, last);
}

void add_graph(const std::string& name, std::size_t (*build)(Graph&)) {
  add_case(name, [build](benchmark::State& state) {
    Graph graph(1);
    const std::size_t result = build(graph);
    const rt::Executor<rt::Entry, rt::ThreadPool> executor(std::move(graph), {result});
    rt::ThreadPool pool(2);
    with_new_context([&](rt::AbstractContext& ctx) {
      const rt::Tensor x = ctx.ones({1});
      time_calls(state, [&] {
        rt::Entry argument(x);
        return executor.run({&argument, 1}, pool);
      });
    });
    using benchmark::Counter;
    state.counters["per_node"] =  // NOLINTNEXTLINE(*EnumCastOutOfRange): they are flags
        Counter(nodes, Counter::kIsIterationInvariantRate | Counter::kInvert);
  });
}

}  // namespace

void add_executor_cases() {
  add_graph("executor/chain", chain);
  add_graph("executor/wide", wide);
}

}  // namespace bench
