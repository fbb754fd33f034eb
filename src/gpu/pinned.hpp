#pragma once

#include "current_gpu.hpp"

namespace rt::gpu {

/// Offers a GPU's context to `CudaPinnedBlocks`. The first offer pins the blocks that were taken
/// before it; one that cannot be pinned stays pageable, which only makes its copies slower.
void pin_through(const Gpu& gpu);

}  // namespace rt::gpu
