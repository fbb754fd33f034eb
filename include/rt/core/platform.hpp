#pragma once

#include <algorithm>
#include <cfenv>
#include <cstddef>
#include <thread>

#include <sched.h>
#include <unistd.h>

/// What threads need from the processor and the operating system.
namespace rt::detail {

/// One turn of a spinning wait. After many turns it lets other threads run.
inline void relax(std::size_t turn) {
  if (turn % 256 == 255) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// How many processors this process may run on.
inline std::size_t usable_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return static_cast<std::size_t>(CPU_COUNT(&allowed));
  }
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

inline long process_id() { return getpid(); }

/// A thread's rounding mode and its treatment of subnormals.
class FloatMode {
 public:
#ifdef __GLIBC__  // Much quicker than the whole environment.
  void capture() { fegetmode(&mode_); }
  void adopt() const { fesetmode(&mode_); }

 private:
  femode_t mode_{};
#else
  void capture() { std::fegetenv(&mode_); }
  void adopt() const { std::fesetenv(&mode_); }

 private:
  std::fenv_t mode_{};
#endif
};

}  // namespace rt::detail
