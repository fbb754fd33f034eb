#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace rt::detail::remote {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

/// Sleeps, and says whether the thread may go on.
inline bool rest(const std::stop_token& stop, Clock::duration time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace rt::detail::remote
