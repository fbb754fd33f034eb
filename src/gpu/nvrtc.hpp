#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include <cuda_runtime_api.h>

#include <rt/cache/disk_store.hpp>
#include <rt/core/workers.hpp>

namespace rt::gpu {

/// An architecture is written as in "sm_75". This one is known without loading NVRTC.
constexpr int oldest_architecture = CUDART_VERSION >= 13000 ? 75 : 50;

/// Compiles CUDA source to a cubin or, for an architecture that NVRTC does not know, to PTX that
/// the driver finishes. Needs no GPU, and loads NVRTC on first use.
std::string compile_source(const std::string& source, int architecture);

/// Calls `load`, on this thread, with what `compile_source` gives for each source, or with a copy
/// of that from the store. If `load` throws an Error for a copy, it is called again with a new
/// image, which replaces the copy. The workers compile side by side.
void load_images(std::span<const std::string> sources, int architecture, DiskStore& store,
                 Workers& workers,
                 const std::function<void(std::size_t source, const std::string& image)>& load);

}  // namespace rt::gpu
