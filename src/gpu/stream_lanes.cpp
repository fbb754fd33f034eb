#include "stream_lanes.hpp"

#include <utility>

#include <rt/core/primitive.hpp>

namespace rt::gpu {
namespace {

class StreamEvent final : public Event {
 public:
  StreamEvent(const Gpu& gpu, EventPool::Recorded event, std::shared_ptr<const Anchor> anchor)
      : gpu_(gpu), event_(std::move(event)), anchor_(std::move(anchor)) {}

  [[nodiscard]] cudaEvent_t handle() const { return event_.get(); }

  [[nodiscard]] bool has_passed() const noexcept override {
    const CurrentGpu current(gpu_);
    return poll(handle()) != cudaErrorNotReady;
  }

  void wait() const override {
    const CurrentGpu current(gpu_);
    check(wait_for(handle()), "finish its queued work");
  }

  [[nodiscard]] Clock::time_point time() const override {
    if (anchor_ == nullptr) fail(Code::failed_precondition, "the event is not a timed one");
    wait();
    const CurrentGpu current(gpu_);
    return anchor_->time_of(handle());
  }

 private:
  Gpu gpu_;
  EventPool::Recorded event_;
  std::shared_ptr<const Anchor> anchor_;
};

cudaStream_t adopt(Stream stream, int ordinal) {
  auto* const handle = static_cast<cudaStream_t>(stream.handle);
  // Null would be another stream to a custom kernel that is built with per-thread default streams.
  if (handle == nullptr || handle == cudaStreamLegacy) return cudaStreamLegacy;
  int owner = ordinal;
  check(cudaStreamGetDevice(handle, &owner), "use the application's stream");
  if (owner != ordinal) {
    fail(Code::invalid_argument, "the options give ", name_of(ordinal), " a stream of ",
         name_of(owner), "; give each GPU, by its index, a stream of its own");
  }
  return handle;
}

bool is_pageable(const void* memory) {
  cudaPointerAttributes attributes{};
  return succeeded(cudaPointerGetAttributes(&attributes, memory)) &&
         attributes.type == cudaMemoryTypeUnregistered;
}

/// Takes the thread's last error, unless it is still the `earlier` one of the application's.
cudaError_t take_error_since(cudaError_t earlier) {
  return cudaPeekAtLastError() == earlier ? cudaSuccess : cudaGetLastError();
}

}  // namespace

StreamLanes::StreamLanes(const Gpu& gpu, std::optional<Stream> applications)
    : gpu_(gpu),
      compute_(applications ? adopt(*applications, gpu.ordinal) : own_compute_.emplace().handle()),
      events_(gpu) {}

cudaStream_t StreamLanes::stream(Lane lane) const {
  if (lane == Lane::compute) return compute_;
  return (lane == Lane::upload ? upload_ : download_).handle();
}

std::shared_ptr<Event> StreamLanes::record(Lane lane, bool is_timed) {
  const CurrentGpu current(gpu_);
  std::shared_ptr<const Anchor> anchor = is_timed ? clock_.anchor() : nullptr;
  return std::make_shared<StreamEvent>(gpu_, events_.record(stream(lane), is_timed),
                                       std::move(anchor));
}

void StreamLanes::hold(Lane lane, const Event& event) {
  const CurrentGpu current(gpu_);
  check(cudaStreamWaitEvent(stream(lane), dynamic_cast<const StreamEvent&>(event).handle(),
                            cudaEventWaitDefault),
        "order its streams");
}

void StreamLanes::copy(Lane lane, void* destination, const void* source, std::size_t bytes) {
  const CurrentGpu current(gpu_);
  const bool is_upload = lane == Lane::upload;
  // The driver would wait too, but spinning, and perhaps holding up other threads' launches.
  if (!is_upload && is_pageable(destination)) synchronize(lane);
  check(cudaMemcpyAsync(destination, source, bytes,
                        is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, stream(lane)),
        "copy memory");
}

void StreamLanes::call(const CustomKernel& kernel, KernelCall arguments) {
  const CurrentGpu current(gpu_);
  arguments.stream = {compute_};
  const cudaError_t earlier = cudaPeekAtLastError();
  try {
    kernel.run(arguments);
  } catch (...) {
    take_error_since(earlier);
    throw;
  }
  const cudaError_t status = take_error_since(earlier);
  if (status != cudaSuccess) {
    check(status, detail::join("run the kernel of ", arguments.operation.name()));
  }
}

void StreamLanes::follow(Stream other) { order(static_cast<cudaStream_t>(other.handle), compute_); }

void StreamLanes::precede(Stream other) {
  order(compute_, static_cast<cudaStream_t>(other.handle));
}

void StreamLanes::order(cudaStream_t earlier, cudaStream_t later) {
  if (earlier == later) return;
  const CurrentGpu current(gpu_);
  check(cudaStreamWaitEvent(later, events_.record(earlier, false).get(), cudaEventWaitDefault),
        "order its work with the application's stream");
}

void StreamLanes::synchronize(Lane lane) {
  const CurrentGpu current(gpu_);
  check(wait_for(events_.record(stream(lane), false).get()), "finish its queued work");
}

}  // namespace rt::gpu
