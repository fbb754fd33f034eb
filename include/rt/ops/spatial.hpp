#pragma once

/// Convolution, pooling and resampling; see docs/spatial.md.

// IWYU pragma: begin_exports
#include <rt/ops/adaptive_pooling.hpp>
#include <rt/ops/convolution.hpp>
#include <rt/ops/grid_sample.hpp>
#include <rt/ops/pooling.hpp>
#include <rt/ops/resize.hpp>
#include <rt/ops/window.hpp>
// IWYU pragma: end_exports
