#pragma once

#include <cfenv>
#include <chrono>
#include <cstddef>
#include <thread>

#include <unistd.h>

/// What threads need from the processor and the operating system.
namespace rt::detail {

/// One turn of a spinning wait. After many turns it lets other threads run.
inline void relax(std::size_t turn) {
  if (turn % 256 == 255) return std::this_thread::yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#elifdef __aarch64__
  __asm__ volatile("yield");
#endif
}

/// Spins until `is_met()`, for about `limit` at most, and says whether it was.
template <class Condition>
bool spin_until(const Condition& is_met, std::chrono::microseconds limit) {
  if (is_met()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (std::size_t turn = 1; turn % 64 != 0 || std::chrono::steady_clock::now() < deadline;
       ++turn) {
    relax(turn);
    if (is_met()) return true;
  }
  return false;
}

/// One type of thread serves all of rt, since each further one is slow to compile.
inline std::thread start_thread(void (*body)(void*), void* argument) {
  return std::thread(body, argument);
}

inline std::size_t physical_memory() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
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
