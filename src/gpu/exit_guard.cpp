#include "exit_guard.hpp"

#include <atomic>
#include <mutex>

#include <unistd.h>

#include <rt/core/error.hpp>

namespace rt::gpu {
namespace {

std::atomic<bool> is_exiting = false;

/// Never destroyed, as it is used while the process exits.
std::shared_mutex& calls() {
  static auto* const mutex = new std::shared_mutex;
  return *mutex;
}

bool is_main_thread() { return gettid() == getpid(); }

/// A thread's own objects are destroyed before any static one, and before any exit handler runs.
struct ExitWatcher {
  ExitWatcher() = default;
  ExitWatcher(const ExitWatcher&) = delete;
  ExitWatcher& operator=(const ExitWatcher&) = delete;
  ~ExitWatcher() {
    // A forked child has none of the threads that held the guards.
    if (!is_main_thread() || getpid() != process) return;
    is_exiting = true;
    const std::scoped_lock all_have_returned(calls());
  }

  pid_t process = getpid();
};

[[gnu::constructor]] void watch_for_exit() { thread_local const ExitWatcher watcher; }

}  // namespace

std::shared_lock<std::shared_mutex> delay_exit() {
  std::shared_lock guard(calls());
  if (is_exiting && !is_main_thread()) {
    fail(Code::unavailable, "the process is exiting, and CUDA's libraries with it");
  }
  return guard;
}

}  // namespace rt::gpu
