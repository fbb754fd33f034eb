#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include <rt/device/allocator.hpp>
#include <rt/device/caching.hpp>
#include <rt/device/counted.hpp>
#include <rt/device/device.hpp>

namespace rt {

/// Blocks of GPU memory, straight from the driver. Both calls are slow, and `deallocate` waits for
/// the stream, so put `Caching` in front.
struct CudaBlocks {
  static void* allocate(std::size_t bytes, Stream stream);
  static void deallocate(void* block, std::size_t bytes, Stream stream) noexcept;
};

namespace gpu {

/// An allocator with its type erased. The allocator must outlive it.
class AllocatorRef {
 public:
  AllocatorRef() = default;

  template <Allocator A>
  explicit AllocatorRef(A* allocator)
      : allocator_(allocator),
        allocate_([](void* erased, std::size_t bytes, Stream stream) {
          return static_cast<A*>(erased)->allocate(bytes, stream);
        }),
        deallocate_([](void* erased, void* block, std::size_t bytes, Stream stream) noexcept {
          static_cast<A*>(erased)->deallocate(block, bytes, stream);
        }),
        stats_([](void* erased) { return static_cast<A*>(erased)->stats(); }) {}

  [[nodiscard]] MemoryStats stats() const { return stats_(allocator_); }

  [[nodiscard]] void* allocate(std::size_t bytes, Stream stream) const {
    return allocate_(allocator_, bytes, stream);
  }
  void deallocate(void* block, std::size_t bytes, Stream stream) const noexcept {
    deallocate_(allocator_, block, bytes, stream);
  }

 private:
  void* allocator_ = nullptr;
  void* (*allocate_)(void*, std::size_t, Stream) = nullptr;
  void (*deallocate_)(void*, void*, std::size_t, Stream) noexcept = nullptr;
  MemoryStats (*stats_)(void*) = nullptr;
};

/// The compiled part of `Cuda`. The concept `Device` gives the contract of each function.
class Core {
 public:
  static constexpr std::string_view type = "GPU";
  static constexpr MemorySpace space = MemorySpace::device;

  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  [[nodiscard]] std::string description() const;
  /// Holds the `cudaStream_t` on which all work is queued.
  [[nodiscard]] Stream stream() const noexcept;
  void upload(std::byte* destination, const void* source, std::size_t bytes);
  void download(void* destination, const std::byte* source, std::size_t bytes);
  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel);
  void matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c);
  void synchronize();

 protected:
  Core();
  ~Core();

  /// Names the source of scratch memory, before any work is asked for.
  void use_allocator(AllocatorRef allocator) noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gpu

/// The first GPU that CUDA shows, driven through one stream of its own. Link `rt::cuda`.
///
/// The allocator is made after the GPU has started, and is destroyed while the stream exists.
template <Allocator Alloc = Caching<CudaBlocks>>
class Cuda : public gpu::Core {
 public:
  explicit Cuda(const DeviceEnvironment& /*environment*/) {
    use_allocator(gpu::AllocatorRef(&allocator_));
  }

  void* allocate(std::size_t bytes) { return allocator_.allocate(bytes, stream()); }
  void deallocate(std::byte* block, std::size_t bytes) noexcept {
    allocator_.deallocate(block, bytes, stream());
  }

 private:
  Managed<Alloc> allocator_;
};

}  // namespace rt
