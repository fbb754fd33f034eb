#pragma once

#include <rt/core/cancellation.hpp>
#include <rt/core/runtime.hpp>
#include <rt/core/thread_state.hpp>

namespace rt::detail {

/// Throws if the call that this thread is working for is cancelled. With none, it is one load.
inline void check_cancelled() {
  if (const Cancellation* cancellation = this_thread.cancellation) [[unlikely]] {
    cancellation->check();
  }
}

/// That of the thread's innermost scope, or else of the call that it is working for. May be null.
inline const Cancellation* cancellation_in_scope(const Runtime& runtime) {
  for (const Frame* frame = this_thread.top; frame != nullptr; frame = frame->below) {
    if (frame->runtime == &runtime && frame->cancellation.can_be_cancelled()) {
      return &frame->cancellation;
    }
  }
  return this_thread.cancellation;
}

/// While it lives, the thread works for a call with this cancellation, which may be null.
class CancellationGuard {
 public:
  explicit CancellationGuard(const Cancellation* cancellation) noexcept
      : outer_(this_thread.cancellation) {
    this_thread.cancellation = cancellation;
  }
  CancellationGuard(const CancellationGuard&) = delete;
  CancellationGuard& operator=(const CancellationGuard&) = delete;
  ~CancellationGuard() { this_thread.cancellation = outer_; }

 private:
  const Cancellation* outer_;
};

/// Keeps the cancellation of the thread's current call, for a part of it that is queued.
class QueuedCancellation {
 public:
  /// For a `CancellationGuard` on the thread that runs that part.
  [[nodiscard]] const Cancellation* get() const {
    return kept_.can_be_cancelled() ? &kept_ : nullptr;
  }

 private:
  Cancellation kept_ =
      this_thread.cancellation != nullptr ? *this_thread.cancellation : Cancellation(nullptr);
};

}  // namespace rt::detail
