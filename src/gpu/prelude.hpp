#pragma once

#include <string>

namespace rt::gpu {

/// The CUDA source that comes once before any number of generated kernels. It includes no header.
std::string prelude();

}  // namespace rt::gpu
