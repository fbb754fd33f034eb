#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>

#include <rt/core/cancellation.hpp>
#include <rt/core/platform.hpp>

namespace rt::detail {

/// A mutex, and a way to wait for a change in what it guards.
class Signal {
 public:
  std::mutex mutex;

  /// Call it with the mutex held, so that a waiter may destroy the signal once it has woken.
  void notify() {
    ++changes_;
    changed_.notify_all();
  }

  /// Spins briefly, and then sleeps; may return for no reason. A cancellation calls nothing back,
  /// so with one this returns in time for the caller to look at it.
  [[gnu::noinline]] void wait(std::unique_lock<std::mutex>& lock,
                              const Cancellation* cancellation) {
    const std::size_t seen = changes_;
    const auto has_changed = [&] { return changes_ != seen; };
    lock.unlock();
    spin_until(has_changed, spin_time);
    lock.lock();
    if (has_changed()) return;
    if (cancellation == nullptr) return changed_.wait(lock);
    changed_.wait_until(lock, std::chrono::steady_clock::now() + polling_time);
  }

 private:
  static constexpr std::chrono::microseconds spin_time{50};
  static constexpr std::chrono::microseconds polling_time{1000};

  std::condition_variable changed_;
  std::atomic<std::size_t> changes_ = 0;
};

}  // namespace rt::detail
