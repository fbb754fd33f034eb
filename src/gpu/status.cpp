#include "status.hpp"

#include <rt/core/error.hpp>

namespace rt::gpu {

bool succeeded(cudaError_t status) noexcept {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

std::string describe(cudaError_t status) {
  return detail::join(cudaGetErrorString(status), " (", cudaGetErrorName(status), ')');
}

void check(cudaError_t status, std::string_view action) {
  if (succeeded(status)) return;
  fail(status == cudaErrorMemoryAllocation ? Code::resource_exhausted : Code::internal,
       "GPU:0 could not ", action, ": ", describe(status));
}

CurrentGpu::CurrentGpu() noexcept {
  int current = ordinal;
  if (!succeeded(cudaGetDevice(&current)) || current == ordinal) return;
  if (succeeded(cudaSetDevice(ordinal))) previous_ = current;
}

CurrentGpu::~CurrentGpu() {
  if (previous_ != ordinal) succeeded(cudaSetDevice(previous_));
}

}  // namespace rt::gpu
