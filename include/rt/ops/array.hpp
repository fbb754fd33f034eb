#pragma once

/// The array ops beyond those of <rt/api.hpp>; see docs/ops.md.

// IWYU pragma: begin_exports
#include <rt/ops/cumulative.hpp>
#include <rt/ops/einsum.hpp>
#include <rt/ops/grids.hpp>
#include <rt/ops/indexing_nd.hpp>
#include <rt/ops/padding.hpp>
#include <rt/ops/rearranging.hpp>
#include <rt/ops/searching.hpp>
#include <rt/ops/sets.hpp>
#include <rt/ops/sorting.hpp>
#include <rt/ops/statistics.hpp>
#include <rt/ops/tiling.hpp>
#include <rt/ops/views.hpp>
// IWYU pragma: end_exports
