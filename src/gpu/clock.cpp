#include "clock.hpp"

#include <chrono>
#include <utility>

namespace rt::gpu {
namespace {

constexpr std::chrono::seconds anchor_lifetime{1};
constexpr std::chrono::milliseconds patience{1};
constexpr int attempts = 3;

}  // namespace

Event::Clock::time_point Anchor::time_of(cudaEvent_t later) const {
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, event.get(), later), "time an event");
  const std::chrono::duration<double, std::milli> interval(elapsed);
  return time + std::chrono::round<Event::Clock::duration>(interval);
}

std::shared_ptr<const Anchor> Clock::anchor() {
  const std::scoped_lock lock(mutex_);
  if (anchor_ == nullptr || Event::Clock::now() - renewed_ > anchor_lifetime) renew();
  return anchor_;
}

/// The quickest of a few round trips gives the closest bound.
void Clock::renew() {
  renewed_ = Event::Clock::now();
  auto quickest = Event::Clock::duration::max();
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const auto sent = Event::Clock::now();
    EventPool::Recorded event = events_.record(idle_stream_.handle(), true);
    // An idle stream may share a hardware queue with a busy one. Then the old anchor will do.
    if (poll(event.get(), patience) == cudaErrorNotReady && anchor_ != nullptr) return;
    check(wait_for(event.get()), "read its clock");
    const auto seen = Event::Clock::now();
    if (seen - sent >= quickest) continue;
    quickest = seen - sent;
    anchor_ = std::make_shared<const Anchor>(Anchor{std::move(event), seen});
  }
}

}  // namespace rt::gpu
