#include "pinned.hpp"

#include <cstddef>
#include <map>
#include <mutex>
#include <optional>

#include <sys/mman.h>

#include <rt/device/cuda.hpp>

#include "discovery.hpp"
#include "status.hpp"

namespace rt::gpu {
namespace {

/// Pins pages that rt has mapped. Unlike those of cudaHostAlloc, they need no context to exist,
/// and are still there after the driver has shut down at exit.
class Pinner {
 public:
  /// Never destroyed, as static tensors give their blocks back at any time.
  static Pinner& shared() {
    static auto* const pinner = new Pinner;
    return *pinner;
  }

  void use(const Gpu& gpu) {
    const std::scoped_lock lock(mutex_);
    if (gpu_) return;
    gpu_ = gpu;
    std::erase_if(pageable_,
                  [&](const auto& block) { return pin(gpu, block.first, block.second); });
  }

  bool add(void* block, std::size_t bytes) noexcept {
    const std::scoped_lock lock(mutex_);
    if (gpu_) return pin(*gpu_, block, bytes);
    try {
      return pageable_.emplace(block, bytes).second;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  void remove(void* block) noexcept {
    std::unique_lock lock(mutex_);
    if (pageable_.erase(block) > 0 || !gpu_) return;
    const CurrentGpu current(*gpu_);
    lock.unlock();  // The driver may wait for the GPU.
    succeeded(cudaHostUnregister(block));
  }

 private:
  static bool pin(const Gpu& gpu, void* block, std::size_t bytes) noexcept {
    const CurrentGpu current(gpu);
    return succeeded(
        cudaHostRegister(block, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped));
  }

  std::mutex mutex_;
  std::optional<Gpu> gpu_;
  std::map<void*, std::size_t> pageable_;
};

}  // namespace

void pin_through(const Gpu& gpu) { Pinner::shared().use(gpu); }

}  // namespace rt::gpu

namespace rt {

void* CudaPinnedBlocks::allocate(std::size_t bytes, Stream /*stream*/) {
  if (gpu::count_gpus() == 0) return nullptr;
  gpu::Pinner& pinner = gpu::Pinner::shared();
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  if (pinner.add(block, bytes)) return block;
  munmap(block, bytes);
  return nullptr;
}

void CudaPinnedBlocks::deallocate(void* block, std::size_t bytes, Stream /*stream*/) noexcept {
  gpu::Pinner::shared().remove(block);
  munmap(block, bytes);
}

}  // namespace rt
