#pragma once

/// Every op. <rt/api.hpp> has only the basic ones, so that it stays quick to compile.

// IWYU pragma: begin_exports
#include <rt/api.hpp>
#include <rt/ops/array.hpp>
#include <rt/ops/math.hpp>
#include <rt/ops/network.hpp>
#include <rt/ops/spatial.hpp>
// IWYU pragma: end_exports
