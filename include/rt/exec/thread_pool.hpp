#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>

#include <rt/core/box.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/platform.hpp>
#include <rt/core/workers.hpp>

namespace rt {

/// Shares loops between the calling thread and `threads - 1` others. Those start on first need,
/// spin briefly after each loop, and then sleep.
///
/// The caller never waits for a worker that has not joined in, so a loop also finishes when
/// workers are slow to wake, or are gone after a `fork`. While one loop runs, another that is
/// started, from inside it or from another thread, runs on its caller alone.
class ThreadPool final : public Workers {
 public:
  explicit ThreadPool(std::size_t threads) : shares_(std::max<std::size_t>(threads, 1)) {}

  ~ThreadPool() override {
    if (!crew_) return;
    // A forked child has no threads to join, and perhaps a lock that nobody will release.
    if (crew_->process != detail::process_id()) {
      static_cast<void>(crew_.release());  // NOLINT(*-unused-return-value)
      return;
    }
    is_stopping_ = true;
    state_ += next_loop;
    wake();
    for (std::thread& thread : crew_->threads) {
      if (thread.joinable()) thread.join();
    }
  }

  [[nodiscard]] std::size_t size() const override { return shares_.size(); }

 private:
  // `state_` holds the number of the latest loop, whether it is open, and how many workers are in
  // it.
  static constexpr std::uint64_t is_open = std::uint64_t{1} << 31;
  static constexpr std::uint64_t next_loop = std::uint64_t{1} << 32;
  static constexpr std::chrono::microseconds spin_time{200};

  /// Each thread starts on its own range of tasks, so that it meets the same data in each loop.
  struct alignas(64) Share {
    std::atomic<std::size_t> next;
    std::size_t end = 0;
  };

  struct Crew {
    long process = detail::process_id();
    detail::List<std::thread> threads;
    std::mutex mutex;
    std::condition_variable wakeup;
  };

  void run(const Loop& loop) override {
    if (loop.count < 2 || size() < 2 || is_busy_.exchange(true, std::memory_order_acquire)) {
      for (std::size_t task = 0; task < loop.count; ++task) loop.call(loop.body, task, 0);
      return;
    }
    if (!crew_) start();
    loop_ = loop;
    float_mode_.capture();
    for (std::size_t worker = 0; worker < size(); ++worker) {
      shares_[worker].next.store((loop.count * worker + size() - 1) / size(),
                                 std::memory_order_relaxed);
      shares_[worker].end = (loop.count * (worker + 1) + size() - 1) / size();
    }
    state_ += next_loop + is_open;
    if (sleepers_ > 0 && crew_->process == detail::process_id()) wake();
    work(0);
    state_ -= is_open;
    for (std::size_t turn = 0; state_ % is_open != 0; ++turn) detail::relax(turn);
    is_busy_.store(false, std::memory_order_release);
  }

  void start() {
    try {
      crew_ = detail::Box(new Crew());
      for (std::size_t worker = 1; worker < size(); ++worker) {
        crew_->threads.emplace_back() =
            detail::start_thread([](void* pool) { static_cast<ThreadPool*>(pool)->serve(); }, this);
      }
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): the others take its share
    }
  }

  void wake() {
    const std::scoped_lock lock(crew_->mutex);
    crew_->wakeup.notify_all();
  }

  void work(std::size_t worker) {
    for (std::size_t offset = 0; offset < size(); ++offset) {
      Share& share = shares_[(worker + offset) % size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::size_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) loop_.call(loop_.body, task, worker);
      }
    }
  }

  void serve() {
    const std::size_t worker = ++started_;
    for (std::uint64_t seen = 0; !is_stopping_;) {
      await_loop_after(seen);
      std::uint64_t state = state_;
      while ((state & is_open) != 0 && !state_.compare_exchange_weak(state, state + 1)) {
      }
      seen = state / next_loop;
      if ((state & is_open) == 0) continue;
      float_mode_.adopt();
      work(worker);
      --state_;
    }
  }

  void await_loop_after(std::uint64_t seen) {
    const auto has_come = [&] { return state_ / next_loop != seen; };
    if (detail::spin_until(has_come, spin_time)) return;
    std::unique_lock lock(crew_->mutex);
    ++sleepers_;
    crew_->wakeup.wait(lock, has_come);
    --sleepers_;
  }

  alignas(64) std::atomic<std::uint64_t> state_ = 0;
  Loop loop_;
  detail::FloatMode float_mode_;
  detail::List<Share> shares_;
  std::atomic<std::size_t> started_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> is_stopping_ = false;
  detail::Box<Crew> crew_;
  alignas(64) std::atomic<bool> is_busy_ = false;
};

}  // namespace rt
