#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/lanes.hpp>
#include <rt/core/work_queue.hpp>

namespace rt {

/// What a `cudaStream_t` is to a GPU: it runs work in order, later, on another thread. If a piece
/// of work throws, the stream has failed, and like a GPU's says so at every later wait.
class SimulatedStream {
 public:
  /// The stream behind `KernelCall::stream` on a simulated device.
  static SimulatedStream& of(Stream stream) {
    return *static_cast<SimulatedStream*>(stream.handle);
  }
  /// For `DeviceOptions::stream`.
  Stream handle() { return {this}; }

  void launch(std::function<void()> work) {
    queue_.post(detail::Box(new Job(*this, std::move(work))));
  }

  /// Runs `work` in its turn, and waits. What it throws comes to the caller, and fails nothing.
  void run(const std::function<void()>& work) {
    std::exception_ptr error;
    launch([&] {
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
    });
    synchronize();
    if (error) std::rethrow_exception(error);
  }

  void synchronize() { wait(queue_.latest()); }

  /// Like `synchronize`, for destructors. False in a forked child, where the work never ends.
  bool drain() noexcept {  // NOLINT(*-exception-escape): waiting throws only after a fork
    if (queue_.is_forked()) return false;
    queue_.drain();
    return true;
  }

  std::shared_ptr<Event> record(bool is_timed) {
    std::shared_ptr<Event::Clock::time_point> time;
    if (is_timed) {
      time = std::make_shared<Event::Clock::time_point>();
      launch([time] { *time = Event::Clock::now(); });
    }
    return std::make_shared<Mark>(*this, queue_.latest(), std::move(time));
  }

  /// Holds later work back until an event of any simulated stream has passed.
  void hold(const Event& event) {
    const auto& mark = dynamic_cast<const Mark&>(event);
    if (mark.has_passed() && !mark.stream.has_failed_) return;
    launch([&other = mark.stream, ticket = mark.ticket] { other.wait(ticket); });
  }

  /// Holds later work back until the work so far on `other` is done. Either may end first.
  void follow(SimulatedStream& other) {
    const auto is_done = std::make_shared<std::atomic<bool>>();
    other.launch([is_done] {
      *is_done = true;
      is_done->notify_one();
    });
    launch([is_done] { is_done->wait(false); });
  }

 private:
  using Ticket = detail::WorkQueue::Ticket;

  struct Job final : detail::WorkQueue::Job {
    Job(SimulatedStream& owner, std::function<void()> body)
        : stream(owner), work(std::move(body)) {}

    void run() noexcept override {
      try {
        work();
      } catch (const std::exception& error) {
        stream.note_failure(error.what());
      } catch (...) {
        stream.note_failure("an unknown exception");
      }
    }

    SimulatedStream& stream;
    std::function<void()> work;
  };

  struct Mark final : Event {
    Mark(SimulatedStream& owner, Ticket last, std::shared_ptr<Clock::time_point> time)
        : stream(owner), ticket(last), passed_at(std::move(time)) {}

    [[nodiscard]] bool has_passed() const noexcept override {
      return stream.queue_.is_done(ticket);
    }
    void wait() const override { stream.wait(ticket); }
    [[nodiscard]] Clock::time_point time() const override {
      wait();
      return *passed_at;
    }

    SimulatedStream& stream;
    Ticket ticket;
    std::shared_ptr<Clock::time_point> passed_at;
  };

  void note_failure(const char* reason) {
    if (has_failed_) return;
    failure_ = reason;
    has_failed_ = true;
  }

  void wait(Ticket ticket) {
    queue_.wait(ticket);
    if (has_failed_) fail(Code::internal, "queued work failed on a simulated device: ", failure_);
  }

  static constexpr std::size_t capacity = 1024;

  std::string failure_;
  std::atomic<bool> has_failed_ = false;
  detail::WorkQueue queue_{capacity};  // Last, so that it drains while the rest is whole.
};

}  // namespace rt
