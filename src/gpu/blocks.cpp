#include <rt/device/cuda.hpp>

#include "events.hpp"
#include "status.hpp"

namespace rt {

void* CudaBlocks::allocate(std::size_t bytes, Stream /*stream*/) {
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (gpu::succeeded(status)) return block;
  // The only value that can be invalid is an impossible size.
  const bool has_no_room = status == cudaErrorMemoryAllocation || status == cudaErrorInvalidValue;
  if (!has_no_room) gpu::check(status, "allocate memory");
  return nullptr;
}

void CudaBlocks::deallocate(void* block, std::size_t /*bytes*/, Stream stream) noexcept {
  // cudaFree does not promise to wait for the work that still uses the block. Both calls fail once
  // the driver has shut down at exit, and then the memory is gone already.
  gpu::drain(static_cast<cudaStream_t>(stream.handle));
  gpu::succeeded(cudaFree(block));
}

}  // namespace rt
