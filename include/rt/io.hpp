#pragma once

/// Reads and writes .npy and safetensors files. Needs nlohmann/json, so neither <rt/api.hpp> nor
/// <rt/rt.hpp> includes this.

// IWYU pragma: begin_exports
#include <rt/api.hpp>
#include <rt/io/npy.hpp>
#include <rt/io/safetensors.hpp>
// IWYU pragma: end_exports
