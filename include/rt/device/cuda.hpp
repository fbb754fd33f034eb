#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <rt/compile/step.hpp>
#include <rt/core/box.hpp>
#include <rt/device/allocator.hpp>
#include <rt/device/caching.hpp>
#include <rt/device/counted.hpp>
#include <rt/device/device.hpp>
#include <rt/device/pool.hpp>

namespace rt {

/// Blocks of the current GPU's memory, straight from the driver. Both calls are slow, and
/// `deallocate` waits for the stream, so put `Pool` or `Caching` in front.
struct CudaBlocks {
  static void* allocate(std::size_t bytes, Stream stream);
  static void deallocate(void* block, std::size_t bytes, Stream stream) noexcept;
};

/// Blocks of host memory that are pinned for every GPU; null if there is no GPU. Taking one starts
/// no GPU: until rt first uses one, the pinning is put off. No copy may be using a block that is
/// given back. Both calls are slow.
struct CudaPinnedBlocks {
  static void* allocate(std::size_t bytes, Stream stream);
  static void deallocate(void* block, std::size_t bytes, Stream stream) noexcept;
};

namespace gpu {

/// A `ManagedAllocator` of any type.
struct AnyManagedAllocator {
  template <ManagedAllocator A>
  static AnyManagedAllocator make(const MemoryOptions& options) {
    const auto made = std::make_shared<A>(options);
    return {made, [made] { return made->stats(); }, [made] { made->trim(); }};
  }

  AnyAllocator blocks;
  std::function<MemoryStats()> stats;
  std::function<void()> trim;
};

using MakeAllocator = AnyManagedAllocator (*)(const MemoryOptions&);

/// The compiled part of `Cuda`. The concepts in device.hpp give the contract of each function.
class Core {
 public:
  static constexpr std::string_view type = "GPU";
  static constexpr MemorySpace space = MemorySpace::device;
  using Pinned = Pool<CudaPinnedBlocks>;

  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  /// How many GPUs CUDA shows; 0 without a driver.
  static int count();

  [[nodiscard]] std::string description() const;
  /// Holds the `cudaStream_t` of the compute lane.
  [[nodiscard]] Stream stream() const;
  Lanes& lanes();

  void* allocate(std::size_t bytes);
  void deallocate(std::byte* block, std::size_t bytes) noexcept;
  MemoryStats memory();
  void trim();

  void upload(std::byte* destination, const void* source, std::size_t bytes);
  void download(void* destination, const std::byte* source, std::size_t bytes);
  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel);
  void matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c);
  void synchronize();
  /// See `Target::bind`. `device` is what a profile calls this one.
  detail::Box<detail::BoundPlan> bind_plan(const detail::Plan& plan, const AbstractDevice& device);

 protected:
  Core(const DeviceEnvironment& environment, MakeAllocator make_allocator);
  ~Core();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gpu

/// The GPU whose CUDA ordinal is the environment's index. Link `rt::cuda`.
///
/// The GPU starts, and the allocator is made, on first use. The allocator is made, called and
/// destroyed with that GPU current, and while its stream exists.
template <Allocator Alloc = Pool<CudaBlocks>>
class Cuda : public gpu::Core {
 public:
  /// A type that derives from this one may have kernels of its own, and so binds nothing.
  using BindsPlans = Cuda;

  explicit Cuda(const DeviceEnvironment& environment)
      : Core(environment, gpu::AnyManagedAllocator::make<Managed<Alloc>>) {}
};

}  // namespace rt
