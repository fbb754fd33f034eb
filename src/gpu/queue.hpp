#pragma once

#include <cstddef>
#include <string>

#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

namespace rt::gpu {

/// The GPU, its stream, and the memory that work on that stream borrows.
class Queue {
 public:
  /// Memory for the work that is queued while it lives.
  struct Scratch : detail::Scratch<AllocatorRef> {
    Scratch(Queue& queue, std::size_t bytes)
        : detail::Scratch<AllocatorRef>(queue.allocator_, bytes, "GPU:0", {queue.stream_}) {}
  };

  /// Throws `Code::unavailable`, saying why, if there is no GPU to use.
  Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] int architecture() const { return architecture_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  void use_allocator(AllocatorRef allocator) noexcept { allocator_ = allocator; }

  /// Queues the zeroing of device memory.
  void clear(std::byte* block, std::size_t bytes) const;
  /// Copies after the queued work, and waits.
  void copy(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind kind) const;
  void synchronize() const;

 private:
  std::string description_;
  int architecture_ = 0;
  cudaStream_t stream_ = nullptr;
  AllocatorRef allocator_;
};

/// One generated kernel, compiled and loaded. It must not outlive its queue.
class Module {
 public:
  Module(const Queue& queue, const std::string& source, const char* entry);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  /// Waits for the queued launches.
  ~Module();

  /// `argument` is the kernel's only one, and is copied before this returns.
  void launch(unsigned blocks, unsigned threads, void* argument) const;

 private:
  cudaStream_t stream_;
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t kernel_ = nullptr;
};

}  // namespace rt::gpu
