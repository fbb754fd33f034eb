#include "queue.hpp"

#include "pinned.hpp"
#include "status.hpp"

namespace rt::gpu {

Queue::Started::Started(const Gpu& its_gpu, const Queue& queue)
    : gpu(its_gpu),
      lanes(gpu, queue.applications_stream_),
      allocator(queue.make_allocator_(queue.memory_)) {}

Queue::Queue(const DeviceEnvironment& environment, MakeAllocator make_allocator)
    : ordinal_(environment.index),
      name_(name_of(ordinal_)),
      properties_(properties_of(ordinal_)),
      memory_(environment.memory),
      applications_stream_(environment.stream),
      make_allocator_(make_allocator),
      disk_store_(environment.disk_store) {
  if (!applications_stream_) return;
  const void* handle = applications_stream_->handle;
  if (handle == cudaStreamPerThread) {
    fail(Code::invalid_argument, "the options give ", name_,
         " cudaStreamPerThread, which is another stream on each thread; give it a single stream");
  }
  // To refuse another GPU's stream now. If the stream is this one's, its context exists already.
  if (handle != nullptr && handle != cudaStreamLegacy) started();
}

Queue::~Queue() {
  const Started* parts = started_;
  if (parts == nullptr) return;
  const CurrentGpu current(parts->gpu);
  for (const Lane lane : {Lane::compute, Lane::upload, Lane::download}) {
    drain(parts->lanes.stream(lane));
  }
  memory_.source = {};
  delete parts;
}

Queue::Started& Queue::started() {
  if (Started* parts = started_) return *parts;
  const std::scoped_lock lock(starting_);
  if (started_ == nullptr) {
    const Gpu gpu = Gpu::start(ordinal_);
    const CurrentGpu current(gpu);
    pin_through(gpu);
    started_ = new Started(gpu, *this);
  }
  return *started_;
}

void* Queue::allocate(std::size_t bytes, Stream stream) {
  const CurrentGpu current(gpu());
  return started().allocator.blocks.allocate(bytes, stream);
}

void Queue::deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
  const Started& parts = *started_;
  const CurrentGpu current(parts.gpu);
  parts.allocator.blocks.deallocate(block, bytes, stream);
}

void Queue::deallocate(void* block, std::size_t bytes) noexcept {
  deallocate(block, bytes, {started_.load()->lanes.stream(Lane::compute)});
}

void Queue::clear(std::byte* block, std::size_t bytes) {
  const CurrentGpu current(gpu());
  check(cudaMemsetAsync(block, 0, bytes, stream()), "clear memory");
}

void Queue::copy(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind kind) {
  const CurrentGpu current(gpu());
  synchronize();  // With pageable memory, the driver would spin until the earlier work is done.
  check(cudaMemcpyAsync(destination, source, bytes, kind, stream()), "copy memory");
  synchronize();
}

MemoryStats Queue::stats() {
  if (started_ == nullptr) return {.limit = memory_.limit};
  const CurrentGpu current(gpu());
  return started().allocator.stats();
}

void Queue::trim() {
  if (started_ == nullptr) return;
  const CurrentGpu current(gpu());
  started().allocator.trim();
}

void Queue::synchronize() {
  if (started_ != nullptr) lanes().synchronize(Lane::compute);
}

}  // namespace rt::gpu
