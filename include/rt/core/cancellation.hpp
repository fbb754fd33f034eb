#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <utility>

#include <rt/core/error.hpp>

namespace rt {

/// A request to stop work, made by `cancel` or by a deadline, and never taken back. Copies share
/// it, and any thread may use one.
class Cancellation {
 public:
  Cancellation() : state_(new State) {}
  /// Stands for no cancellation: `cancel` does nothing.
  explicit Cancellation(std::nullptr_t) noexcept {}

  /// One whose deadline is a `std::chrono` duration from now.
  template <class Duration>
  static Cancellation after(Duration timeout) {
    constexpr double forever = 4e18;
    const double nanoseconds =
        static_cast<double>(timeout.count()) * 1e9 * Duration::period::num / Duration::period::den;
    const Cancellation result;
    if (nanoseconds < forever) {
      result.state_->deadline =
          nanoseconds > 0 ? now() + static_cast<std::int64_t>(nanoseconds) : 0;
    }
    return result;
  }
  /// One whose deadline is a `std::chrono` time point. Setting that clock later has no effect.
  template <class TimePoint>
  static Cancellation at(TimePoint deadline) {
    const auto present = TimePoint::clock::now();
    return after((deadline > present ? deadline : present) - present);
  }

  Cancellation(const Cancellation& other) noexcept : state_(other.state_) {
    if (state_ != nullptr) ++state_->handles;
  }
  Cancellation& operator=(Cancellation other) noexcept {
    other.state_ = std::exchange(state_, other.state_);
    return *this;
  }
  ~Cancellation() {
    if (state_ != nullptr) release();
  }

  /// Takes no lock and calls nothing back, so a signal handler may use it.
  void cancel() const noexcept {
    if (state_ != nullptr && !is_past_deadline()) state_->was_cancelled = true;
  }

  [[nodiscard]] bool can_be_cancelled() const noexcept { return state_ != nullptr; }
  [[nodiscard]] bool is_cancelled() const noexcept {
    return state_ != nullptr && (state_->was_cancelled || is_past_deadline());
  }

  /// Once it is cancelled: `Code::cancelled` or `Code::deadline_exceeded`, whichever came first.
  [[nodiscard, gnu::cold]] Error error() const {
    if (state_ == nullptr || state_->was_cancelled)
      return {Code::cancelled, "the call was cancelled"};
    return {Code::deadline_exceeded, "the call has passed its deadline"};
  }

  /// Throws that error, if it is cancelled.
  [[gnu::noinline]] void check() const {
    if (is_cancelled()) throw error();
  }

 private:
  static constexpr std::int64_t no_deadline = INT64_MAX;

  struct State {
    std::atomic<std::size_t> handles = 1;
    std::atomic<bool> was_cancelled = false;
    std::int64_t deadline = no_deadline;
  };

  /// Nanoseconds of the steady clock, read without <chrono>, which is slow to compile.
  static std::int64_t now() noexcept {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return std::int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
  }

  [[nodiscard]] bool is_past_deadline() const noexcept {
    return state_->deadline != no_deadline && now() >= state_->deadline;
  }

  [[gnu::noinline]] void release() noexcept {
    if (state_->handles.fetch_sub(1, std::memory_order_acq_rel) == 1) delete state_;
  }

  State* state_ = nullptr;
};

}  // namespace rt
