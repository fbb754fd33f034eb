#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include <cuda_runtime_api.h>

#include "current_gpu.hpp"

namespace rt::gpu {

/// The events of one GPU, kept for reuse. It is destroyed after them, with the GPU current.
class EventPool {
 public:
  struct GiveBack {
    void operator()(cudaEvent_t event) const noexcept { pool->give_back(event, is_timed); }

    EventPool* pool = nullptr;
    bool is_timed = false;
  };
  /// It may go before it has passed: a wait that is queued already ignores a later recording.
  using Recorded = std::unique_ptr<CUevent_st, GiveBack>;

  explicit EventPool(const Gpu& gpu);
  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;
  ~EventPool();

  /// The GPU must be current.
  Recorded record(cudaStream_t stream, bool is_timed);

 private:
  static constexpr std::size_t most_idle = 2048;

  std::vector<cudaEvent_t>& idle(bool is_timed) { return is_timed ? timed_ : untimed_; }
  cudaEvent_t take(bool is_timed);
  void give_back(cudaEvent_t event, bool is_timed) noexcept;

  Gpu gpu_;
  std::mutex mutex_;
  std::vector<cudaEvent_t> timed_;
  std::vector<cudaEvent_t> untimed_;
};

// These need the GPU of their event or stream to be current.

/// Asks until the event has passed or failed, or gives `cudaErrorNotReady` when patience runs out.
cudaError_t poll(cudaEvent_t event, std::chrono::microseconds patience = {}) noexcept;
/// Spins for a moment, and then sleeps.
cudaError_t wait_for(cudaEvent_t event) noexcept;
/// Waits likewise for the work on a stream, and ignores a failure. For giving things back.
void drain(cudaStream_t stream) noexcept;

}  // namespace rt::gpu
