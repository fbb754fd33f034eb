#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>
#include <utility>

#include <rt/core/cancellation_guard.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/dataflow.hpp>
#include <rt/exec/entry_checks.hpp>
#include <rt/exec/signal.hpp>

namespace rt::detail {

/// One run of a dataflow graph. The caller works alone, with no locked instruction for a cheap
/// node, until several costly nodes are ready. Then the pool's threads share the run, for as long
/// as there is more than one thing to do.
template <class Entry>
class DataflowRun {
 public:
  using Entries = InlineVector<Entry, 4>;

  /// Nodes that have become cheap are timed only if `times_all`.
  DataflowRun(const Dataflow<Entry>& graph, const RunOptions<Entry>& options,
              std::uint32_t cheap_nanoseconds, bool times_all)
      : wiring_(graph.wiring_),
        kernels_(graph.kernels_.data()),
        options_(options),
        cheap_nanoseconds_(cheap_nanoseconds),
        times_all_(times_all),
        slots_(wiring_.is_reference.size()),
        counts_(wiring_.pending),
        calls_(wiring_.async_calls) {
    if (options_.cancellation == nullptr) options_.cancellation = this_thread.cancellation;
  }

  template <class Pool>
  Entries run(std::span<Entry> arguments, Pool& pool) {
    const CancellationGuard guard(options_.cancellation);
    Lane lane{Entries(wiring_.most_outputs)};
    begin(arguments, lane);
    while (work_alone(lane, pool.size() > 1)) {
      is_shared_ = is_open_ = true;
      pool.parallel_for(pool.size(),
                        [&](std::size_t /*task*/, std::size_t /*worker*/) { share(); });
      is_shared_ = false;
    }
    if (error_) std::rethrow_exception(error_);
    Entries results(slots_.size() - wiring_.first_result);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = std::move(slots_[wiring_.first_result + i]);
    }
    return results;
  }

 private:
  using Index = Wiring::Index;
  using Node = Wiring::Node;
  using Call = AsyncCall<Entry>;
  static constexpr Index none = Wiring::none;

  /// What one thread has to do. Ready nodes are on stacks, so that a value is read soon after it is
  /// made.
  struct Lane {
    Entries outputs;
    Index ready = none;
    Index costly = none;  ///< Ready, and not yet offered to the other threads.
    Call* finished = nullptr;
    bool has_costly = false;  ///< Whether it counts in `computing_`.
  };

  void begin(std::span<Entry> arguments, Lane& lane) noexcept {
    try {
      for (std::size_t i = wiring_.roots.size(); i-- > 0;) make_ready(wiring_.roots[i], lane);
      deliver(nullptr, arguments, lane);
    } catch (...) {
      note_failure();
    }
  }

  /// Returns true when there is work for several threads, and false when the run is over.
  bool work_alone(Lane& lane, bool can_share) {
    for (bool has_stopped_calls = false;;) {
      work(lane);
      std::unique_lock lock(signal_.mutex);
      offer(lane);
      if (can_share && finished_ == nullptr && has_several_costly()) return true;
      if (take(lane)) continue;
      if (outstanding_ == 0) return false;
      if (has_failed_ && !std::exchange(has_stopped_calls, true)) {
        lock.unlock();
        stop_calls();
      } else {
        signal_.wait(lock, has_failed_ ? nullptr : options_.cancellation);
      }
    }
  }

  /// Ends when no thread is busy and at most one costly node is ready. That one is left to the
  /// caller, so that its kernel has the pool.
  void share() noexcept {
    const CancellationGuard guard(options_.cancellation);
    Lane lane{Entries(wiring_.most_outputs)};
    std::unique_lock lock(signal_.mutex);
    while (is_open_) {
      if (busy_ == 0 && !has_several_costly()) {
        is_open_ = false;
        signal_.notify();
      } else if (take(lane)) {
        ++busy_;
        lock.unlock();
        work(lane);
        lock.lock();
        --busy_;
        offer(lane);
        if (has_several_costly()) signal_.notify();
      } else {
        signal_.wait(lock, nullptr);
      }
    }
  }

  // These three need the lock.

  [[nodiscard]] bool has_several_costly() const {
    return !has_failed_ && costly_ != none && counts_[costly_] != none;
  }

  void offer(Lane& lane) {
    if (lane.costly == none) return;
    Index last = lane.costly;
    while (counts_[last] != none) last = counts_[last];
    counts_[last] = costly_;
    costly_ = lane.costly;
    lane.costly = none;
  }

  bool take(Lane& lane) {
    if (finished_ != nullptr) {
      lane.finished = finished_;
      finished_ = finished_->next_;
      return true;
    }
    if (has_failed_ || costly_ == none) return false;
    // The other threads may be about to finish, and then this one can have the pool.
    if (is_shared_ && computing_ == 0 && !has_several_costly()) return false;
    ++computing_;
    lane.has_costly = true;
    lane.ready = none;
    push(pop(costly_), lane.ready);
    return true;
  }

  void push(Index node, Index& stack) {
    counts_[node] = stack;
    stack = node;
  }
  Index pop(Index& stack) {
    const Index node = stack;
    stack = counts_[node];
    return node;
  }

  /// Does what the lane holds, and all the cheap nodes that this leads to.
  void work(Lane& lane) noexcept {
    try {
      if (lane.finished != nullptr) conclude(*std::exchange(lane.finished, nullptr), lane);
      check_cancelled();
      while (lane.ready != none && !has_failed_.load(std::memory_order_relaxed)) {
        run_node(pop(lane.ready), lane);
        if (lane.ready != none) check_cancelled();
      }
    } catch (...) {
      note_failure();
    }
  }

  void run_node(Index id, Lane& lane) {
    const Node& node = wiring_.nodes[id];
    const NodeCall<Entry> call{{slots_.data() + node.first_slot, node.inputs},
                               {lane.outputs.data(), node.outputs},
                               &options_};
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (node.has_references || call.inputs[i].state() == Entry::State::reference) {
        prepare_reference(wiring_, node, i, call.inputs[i]);
      }
    }
    if (node.async_call != none) return start(id, call.inputs);
    if (node.is_costly && (times_all_ || is_costly(node))) {
      compute_timed(id, call);
    } else {
      kernels_[id]->compute(call);
    }
    if (lane.has_costly) computing_ -= 1;
    lane.has_costly = false;
    complete(node, call, lane);
  }

  [[gnu::noinline]] void compute_timed(Index id, const NodeCall<Entry>& call) {
    const auto before = std::chrono::steady_clock::now();
    kernels_[id]->compute(call);
    const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - before;
    wiring_.nodes[id].cost.add(time.count());
  }

  [[gnu::noinline]] void start(Index id, std::span<Entry> inputs) {
    const Node& node = wiring_.nodes[id];
    Call& call = calls_[node.async_call];
    call.results_ = Entries(node.outputs);
    call.inputs = inputs;
    call.outputs = {call.results_.data(), node.outputs};
    call.options = &options_;
    call.cancellation = options_.cancellation;
    call.node_ = id;
    call.signal_ = &signal_;
    call.finished_ = &finished_;
    call.is_outstanding_ = true;
    ++outstanding_;
    try {
      kernels_[id]->start(call);
    } catch (...) {
      call.is_outstanding_ = false;
      outstanding_ -= 1;
      throw;
    }
  }

  [[gnu::noinline]] void conclude(Call& call, Lane& lane) {
    call.is_outstanding_ = false;
    outstanding_ -= 1;
    if (call.error_) std::rethrow_exception(call.error_);
    if (!has_failed_) complete(wiring_.nodes[call.node_], call, lane);
  }

  [[gnu::cold]] void stop_calls() {
    for (Call& call : calls_) {
      if (call.is_outstanding_) kernels_[call.node_]->stop(call);
    }
  }

  void complete(const Node& node, const NodeCall<Entry>& call, Lane& lane) {
    for (Entry& input : call.inputs) input.clear();
    deliver(&node, call.outputs, lane);
    for (Index edge = node.controlled; edge != none; edge = wiring_.edges[edge].next) {
      arrive(wiring_.edges[edge].node, lane);
    }
  }

  /// One reader of each value gets the original, and the others get copies. All are checked first,
  /// since another thread may run a reader as soon as it has its input.
  void deliver(const Node* source, std::span<Entry> outputs, Lane& lane) {
    const Wiring::Value* values =
        wiring_.values.data() + (source != nullptr ? source->first_value : 0);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool is_plain = outputs[i].state() == Entry::State::owned && !values[i].is_typed &&
                            is_initialised(outputs[i].get());
      if (!is_plain) check_output(wiring_, source, i, outputs[i]);
    }
    for (std::size_t i = outputs.size(); i-- > 0;) {
      for (Index next = values[i].readers; next != none;) {
        const Wiring::Edge& edge = wiring_.edges[next];
        next = edge.next;
        if (next == none) {
          slots_[edge.slot] = std::move(outputs[i]);
        } else {
          slots_[edge.slot] = outputs[i];
        }
        if (edge.node != none) arrive(edge.node, lane);
      }
      outputs[i].clear();
    }
  }

  void arrive(Index node, Lane& lane) {
    if (is_shared_) {
      const std::atomic_ref count(counts_[node]);
      // The last to arrive cannot race with anyone, and so skips the locked instruction.
      if (count.load(std::memory_order_acquire) != 1 &&
          count.fetch_sub(1, std::memory_order_acq_rel) != 1) {
        return;
      }
    } else if (--counts_[node] != 0) {
      return;
    }
    make_ready(node, lane);
  }

  [[nodiscard]] bool is_costly(const Node& node) const {
    return node.is_costly && node.cost.nanoseconds() >= cheap_nanoseconds_;
  }

  void make_ready(Index node, Lane& lane) {
    push(node, is_costly(wiring_.nodes[node]) ? lane.costly : lane.ready);
  }

  /// Called while an exception is being handled.
  [[gnu::cold, gnu::noinline]] void note_failure() noexcept {
    if (has_failed_.exchange(true)) return;
    error_ = std::current_exception();
    if (options_.rendezvous == nullptr || !options_.aborts_rendezvous) return;
    try {
      throw;
    } catch (const Error& error) {
      options_.rendezvous->abort(error);
    } catch (const std::exception& error) {
      options_.rendezvous->abort({Code::aborted, error.what()});
    } catch (...) {
      options_.rendezvous->abort({Code::aborted, "an unknown exception"});
    }
  }

  const Wiring& wiring_;
  const NodeKernel<Entry>* const* kernels_;
  RunOptions<Entry> options_;
  std::uint32_t cheap_nanoseconds_;
  bool times_all_;
  bool is_shared_ = false;
  Entries slots_;
  /// For each node, the edges that it still waits for; once it is ready, the next on its stack.
  List<Index> counts_;
  List<Call> calls_;
  std::atomic<std::size_t> outstanding_ = 0;
  std::atomic<std::size_t> computing_ = 0;  ///< Threads in the kernel of a costly node.
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;

  Signal signal_;  // Guards the rest.
  Index costly_ = none;
  Call* finished_ = nullptr;
  std::size_t busy_ = 0;
  bool is_open_ = false;
};

}  // namespace rt::detail
