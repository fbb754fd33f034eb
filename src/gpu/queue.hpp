#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>

#include <rt/cache/disk_store.hpp>
#include <rt/device/cuda.hpp>

#include "discovery.hpp"
#include "stream_lanes.hpp"

namespace rt::gpu {

/// A GPU with its lanes and its memory. It starts when something first needs one of the three.
class Queue {
 public:
  /// Memory for the work that is queued on the compute lane while it lives.
  struct Scratch : detail::Scratch<Queue> {
    Scratch(Queue& queue, std::size_t bytes)
        : detail::Scratch<Queue>(queue, bytes, queue.name_, {queue.stream()}) {}
  };

  /// Throws `Code::unavailable`, saying why, if there is no such GPU to use.
  Queue(const DeviceEnvironment& environment, MakeAllocator make_allocator);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  /// Waits for the lanes.
  ~Queue();

  [[nodiscard]] const Properties& properties() const { return properties_; }
  DiskStore& disk_store() { return disk_store_; }
  const Gpu& gpu() { return started().gpu; }
  StreamLanes& lanes() { return started().lanes; }
  cudaStream_t stream() { return lanes().stream(Lane::compute); }

  void* allocate(std::size_t bytes, Stream stream);
  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept;
  /// Of a block for the compute lane.
  void deallocate(void* block, std::size_t bytes) noexcept;

  /// Queues the zeroing of device memory.
  void clear(std::byte* block, std::size_t bytes);
  /// Copies after the work on the compute lane, and waits.
  void copy(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind kind);

  // These three do not start the GPU.
  MemoryStats stats();
  void trim();
  void synchronize();

 private:
  /// Made and destroyed with the GPU current.
  struct Started {
    Started(const Gpu& its_gpu, const Queue& queue);

    Gpu gpu;
    StreamLanes lanes;
    AnyManagedAllocator allocator;
  };

  Started& started();

  int ordinal_;
  std::string name_;
  Properties properties_;
  MemoryOptions memory_;
  std::optional<Stream> applications_stream_;
  MakeAllocator make_allocator_;
  DiskStore disk_store_;
  std::mutex starting_;
  std::atomic<Started*> started_ = nullptr;  ///< Owned.
};

}  // namespace rt::gpu
