#pragma once

#include <memory>
#include <mutex>

#include <rt/core/lanes.hpp>

#include "events.hpp"
#include "stream.hpp"

namespace rt::gpu {

/// A timed event whose time on the host's clock is known, from above and to a few microseconds.
struct Anchor {
  /// When a timed event passed that was recorded after this one. The GPU must be current.
  [[nodiscard]] Event::Clock::time_point time_of(cudaEvent_t later) const;

  EventPool::Recorded event;
  Event::Clock::time_point time;
};

/// Keeps a recent anchor. CUDA gives intervals as a float of milliseconds, which loses microseconds
/// after some seconds, and the GPU's clock drifts from the host's. Every use needs the GPU current.
class Clock {
 public:
  explicit Clock(EventPool& events) : events_(events) {}

  std::shared_ptr<const Anchor> anchor();

 private:
  void renew();

  EventPool& events_;
  OwnStream idle_stream_;
  std::mutex mutex_;
  std::shared_ptr<const Anchor> anchor_;
  Event::Clock::time_point renewed_;
};

}  // namespace rt::gpu
