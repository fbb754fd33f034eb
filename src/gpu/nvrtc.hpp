#pragma once

#include <string>

#include <cuda_runtime_api.h>

namespace rt::gpu {

/// An architecture is written as in "sm_75". This one is known without loading NVRTC.
constexpr int oldest_architecture = CUDART_VERSION >= 13000 ? 75 : 50;

/// Compiles CUDA source to a cubin or, for an architecture that NVRTC does not know, to PTX that
/// the driver finishes. Needs no GPU, and loads NVRTC on first use.
std::string compile_source(const std::string& source, int architecture);

}  // namespace rt::gpu
