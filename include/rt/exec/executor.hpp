#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/dataflow.hpp>
#include <rt/exec/dataflow_run.hpp>
#include <rt/exec/entry.hpp>

namespace rt {

/// Runs a dataflow graph: each node starts when its last input arrives. A cheap node runs on the
/// thread that made it ready. Costly nodes that are ready together share the pool, and a lone one
/// runs on the caller with the pool free. One executor may run on many threads at once, and nothing
/// recurses on the depth of the graph.
///
/// `Pool` has `size` and `parallel_for`, as `Workers` does.
template <class Entry, class Pool>
class Executor {
 public:
  using Entries = InlineVector<Entry, 4>;

  /// A costly node counts as cheap while its average time is below `cheap_nanoseconds`.
  Executor(Dataflow<Entry> graph, const std::vector<std::size_t>& results,
           std::uint32_t cheap_nanoseconds = detail::CostEstimate::cheap)
      : graph_(std::move(graph)), cheap_nanoseconds_(cheap_nanoseconds) {
    graph_.wiring_.close(results);
  }

  /// Consumes the arguments. After the first error, or a cancellation, no more nodes start; it is
  /// thrown once those that are under way have finished.
  Entries run(std::span<Entry> arguments, Pool& pool, const RunOptions<Entry>& options = {}) const {
    if (arguments.size() != graph_.wiring_.arguments) {
      fail(Code::invalid_argument, "executor: takes ", graph_.wiring_.arguments,
           " arguments, and got ", arguments.size());
    }
    const bool times_all =
        std::atomic_ref(runs_).fetch_add(1, std::memory_order_relaxed) % sampling_period == 0;
    return detail::DataflowRun(graph_, options, cheap_nanoseconds_, times_all).run(arguments, pool);
  }

 private:
  /// A node that has become cheap is timed in one of this many runs, so that it can turn back.
  static constexpr std::uint32_t sampling_period = 16;

  Dataflow<Entry> graph_;
  std::uint32_t cheap_nanoseconds_;
  mutable std::uint32_t runs_ = 0;
};

}  // namespace rt
