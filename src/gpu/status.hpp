#pragma once

#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

namespace rt::gpu {

/// Whether a call succeeded. A failure is taken out of the thread's last error, where the
/// application would mistake it for its own.
bool succeeded(cudaError_t status) noexcept;

/// CUDA's words for a status, and its name.
std::string describe(cudaError_t status);

/// Throws unless `status` is a success, naming the current GPU. `action` completes "GPU:0 could
/// not".
void check(cudaError_t status, std::string_view action);

}  // namespace rt::gpu
