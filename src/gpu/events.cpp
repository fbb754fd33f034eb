#include "events.hpp"

#include "status.hpp"

namespace rt::gpu {
namespace {

/// About what it costs to sleep and be woken.
constexpr std::chrono::microseconds longest_spin{50};

/// Without `cudaEventBlockingSync`, a waiting thread spins until the end.
cudaError_t create(cudaEvent_t& event, bool is_timed) {
  const unsigned timing = is_timed ? cudaEventDefault : cudaEventDisableTiming;
  return cudaEventCreateWithFlags(&event, timing | cudaEventBlockingSync);
}

}  // namespace

EventPool::EventPool(const Gpu& gpu) : gpu_(gpu) {
  for (const bool is_timed : {false, true}) idle(is_timed).reserve(most_idle);
}

EventPool::~EventPool() {
  for (const bool is_timed : {false, true}) {
    for (cudaEvent_t event : idle(is_timed)) succeeded(cudaEventDestroy(event));
  }
}

EventPool::Recorded EventPool::record(cudaStream_t stream, bool is_timed) {
  Recorded event(take(is_timed), {this, is_timed});
  check(cudaEventRecord(event.get(), stream), "record an event");
  return event;
}

cudaEvent_t EventPool::take(bool is_timed) {
  cudaEvent_t event = nullptr;
  if (const std::scoped_lock lock(mutex_); !idle(is_timed).empty()) {
    event = idle(is_timed).back();
    idle(is_timed).pop_back();
    return event;
  }
  check(create(event, is_timed), "create an event");
  return event;
}

void EventPool::give_back(cudaEvent_t event, bool is_timed) noexcept {
  if (const std::scoped_lock lock(mutex_); idle(is_timed).size() < most_idle) {
    return idle(is_timed).push_back(event);
  }
  const CurrentGpu current(gpu_);
  succeeded(cudaEventDestroy(event));
}

cudaError_t poll(cudaEvent_t event, std::chrono::microseconds patience) noexcept {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    const cudaError_t status = cudaEventQuery(event);
    if (succeeded(status) || status != cudaErrorNotReady) return status;
    if (std::chrono::steady_clock::now() >= deadline) return status;
  }
}

cudaError_t wait_for(cudaEvent_t event) noexcept {
  const cudaError_t status = poll(event, longest_spin);
  return status == cudaErrorNotReady ? cudaEventSynchronize(event) : status;
}

void drain(cudaStream_t stream) noexcept {
  cudaEvent_t end = nullptr;
  const bool exists = succeeded(create(end, false));
  if (!exists || !succeeded(cudaEventRecord(end, stream)) || !succeeded(wait_for(end))) {
    succeeded(cudaStreamSynchronize(stream));
  }
  if (exists) succeeded(cudaEventDestroy(end));
}

}  // namespace rt::gpu
