#pragma once

#include <cstddef>
#include <cstdint>

#include <rt/core/runtime.hpp>

namespace rt::detail {

class Span;

/// A real-time run on the CPU. Kernels use no other thread, take scratch memory from the arena,
/// and report a bad index here. A rehearsal takes it from the heap, and measures it.
struct Solo {
  std::byte* arena = nullptr;
  std::size_t used = 0;
  std::size_t peak = 0;
  bool is_rehearsal = false;
  bool has_faulted = false;
};

/// What rt keeps for each thread. It has no destructor, so it is there until the thread's very end.
struct ThreadState {
  Frame* top = nullptr;        ///< The scopes of all contexts, innermost first.
  const Span* span = nullptr;  ///< The innermost activity that a monitor watches.
  Solo* solo = nullptr;
  /// That of the call that the thread is working for.
  const Cancellation* cancellation = nullptr;
  std::uint32_t unplanned_ops = 0;  ///< See `OpPlans::consider`.
  std::uint32_t effects = 0;        ///< Counts the kernels with an effect that it has run.
  bool sweeps_back = false;         ///< See `BlockedProduct`.
  std::uint8_t shelf = 0;   ///< Which part of a handle pool to use, plus one; 0 until first needed.
  std::uint8_t stripe = 0;  ///< Which table of a `ThreadCache` to try first.
};

/// Each shared object has its own, and reaches another's only through a Runtime's virtual calls.
[[gnu::visibility("hidden")]] inline thread_local constinit ThreadState this_thread;

/// While it lives, the thread's kernels belong to this run.
class SoloGuard {
 public:
  explicit SoloGuard(Solo& solo) noexcept : outer_(this_thread.solo) { this_thread.solo = &solo; }
  SoloGuard(const SoloGuard&) = delete;
  SoloGuard& operator=(const SoloGuard&) = delete;
  ~SoloGuard() { this_thread.solo = outer_; }

 private:
  Solo* outer_;
};

/// The first frame of `runtime`, from `frame` down, that `matches`.
template <class Matches>
const Frame* find_frame(const Frame* frame, const Runtime& runtime, const Matches& matches) {
  while (frame != nullptr && !(frame->runtime == &runtime && matches(*frame))) frame = frame->below;
  return frame;
}

}  // namespace rt::detail
