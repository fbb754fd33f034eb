#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <rt/core/custom_kernel.hpp>

namespace rt {

/// One of a device's queues. Each runs its work in order, and they run side by side.
enum class Lane : std::uint8_t { compute, upload, download };

/// A point in the work of a lane. It is destroyed before its device, perhaps before it has passed.
class Event {
 public:
  using Clock = std::chrono::steady_clock;

  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  /// Never waits. Also true if the device has failed.
  [[nodiscard]] virtual bool has_passed() const noexcept = 0;
  /// Blocks the calling thread until it has passed. Throws if the device has failed.
  virtual void wait() const = 0;
  /// Waits, and says when it passed. Only for a timed event.
  [[nodiscard]] virtual Clock::time_point time() const = 0;
};

/// What a device offers so that its copies can overlap its kernels. rt does the ordering, and keeps
/// memory alive for the copies. Any thread may call them, and none waits for the device
/// unless it copies host memory that is not pinned.
class Lanes {
 public:
  Lanes() = default;
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  virtual ~Lanes() = default;

  /// An event that passes when the work queued on `lane` so far is done.
  virtual std::shared_ptr<Event> record(Lane lane, bool is_timed) = 0;
  /// Holds later work on `lane` back until `event`, which this device recorded, has passed.
  virtual void hold(Lane lane, const Event& event) = 0;
  /// Queues a copy to or from host memory, on the upload or the download lane.
  virtual void copy(Lane lane, void* destination, const void* source, std::size_t bytes) = 0;
  /// Runs a custom kernel on the calling thread, with the compute lane as its stream.
  virtual void call(const CustomKernel& kernel, KernelCall arguments) = 0;

  /// Holds the compute lane's later work back until the work so far on another stream is done.
  virtual void follow(Stream /*other*/) { refuse_streams(); }
  /// The reverse: the other stream's later work waits for the compute lane's work so far.
  virtual void precede(Stream /*other*/) { refuse_streams(); }

 private:
  [[noreturn]] static void refuse_streams() {
    fail(Code::unimplemented, "the device cannot order its work with another stream");
  }
};

}  // namespace rt
