#include "status.hpp"

#include <rt/core/error.hpp>

#include "current_gpu.hpp"

namespace rt::gpu {

bool succeeded(cudaError_t status) noexcept {
  if (status == cudaSuccess) return true;
  // cudaErrorNotReady need not replace an earlier error, which is then the application's.
  if (cudaPeekAtLastError() == status) cudaGetLastError();
  return false;
}

std::string describe(cudaError_t status) {
  return detail::join(cudaGetErrorString(status), " (", cudaGetErrorName(status), ')');
}

void check(cudaError_t status, std::string_view action) {
  if (succeeded(status)) return;
  fail(status == cudaErrorMemoryAllocation ? Code::resource_exhausted : Code::internal,
       CurrentGpu::name(), " could not ", action, ": ", describe(status));
}

}  // namespace rt::gpu
