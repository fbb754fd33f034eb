#pragma once

#include <string>
#include <string_view>

#include <rt/compile/kernel.hpp>

#include "schedule.hpp"

namespace rt::gpu {

/// The CUDA function `name`, which runs a legalized kernel and takes `Arguments`. It needs
/// `prelude` before it.
std::string kernel_source(const Kernel& kernel, const Variant& variant, std::string_view name);

}  // namespace rt::gpu
