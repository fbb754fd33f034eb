#pragma once

#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

namespace rt::gpu {

/// The GPU that rt uses, among those that CUDA_VISIBLE_DEVICES shows.
constexpr int ordinal = 0;

/// Whether a call succeeded. A failure is taken out of the thread's last error, where the
/// application would mistake it for its own.
bool succeeded(cudaError_t status) noexcept;

/// CUDA's words for a status, and its name.
std::string describe(cudaError_t status);

/// Throws unless `status` is a success. `action` completes "GPU:0 could not".
void check(cudaError_t status, std::string_view action);

/// Makes rt's GPU this thread's current one for a scope. It does not throw, so that destructors can
/// use it: whatever stops it also fails the call that follows.
class CurrentGpu {
 public:
  CurrentGpu() noexcept;
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

 private:
  int previous_ = ordinal;
};

}  // namespace rt::gpu
