#pragma once

#include <array>
#include <cstdint>
#include <string>

#include <rt/core/dtype.hpp>
#include <rt/core/primitive.hpp>

namespace rt::gpu {

// CUDA expressions for the instructions of a legalized kernel. They use `prelude`, where each type
// has the name of its dtype.

std::string constant_expression(DType dtype, std::uint64_t bits);

/// A scalar primitive that gives a `result`, applied to the named values.
std::string scalar_expression(Op op, DType result, const std::array<std::string, 3>& args);

}  // namespace rt::gpu
