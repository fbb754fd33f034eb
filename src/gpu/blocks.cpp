#include <rt/device/cuda.hpp>

#include "status.hpp"

namespace rt {

void* CudaBlocks::allocate(std::size_t bytes, Stream /*stream*/) {
  const gpu::CurrentGpu current;
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (gpu::succeeded(status)) return block;
  if (status != cudaErrorMemoryAllocation) gpu::check(status, "allocate memory");
  return nullptr;
}

void CudaBlocks::deallocate(void* block, std::size_t /*bytes*/, Stream stream) noexcept {
  const gpu::CurrentGpu current;
  // cudaFree does not promise to wait for the work that still uses the block. Both calls fail once
  // the driver has shut down at exit, and then the memory is gone already.
  gpu::succeeded(cudaStreamSynchronize(static_cast<cudaStream_t>(stream.handle)));
  gpu::succeeded(cudaFree(block));
}

}  // namespace rt
