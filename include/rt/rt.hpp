#pragma once

/// The whole CPU product. Include it where a Context is constructed, and <rt/api.hpp> elsewhere.

// IWYU pragma: begin_exports
#include <rt/api.hpp>
#include <rt/context.hpp>
#include <rt/device/caching.hpp>
#include <rt/device/cpu.hpp>
#include <rt/device/pool.hpp>
#include <rt/device/simulated.hpp>
#include <rt/exec/borrowed_threads.hpp>
#include <rt/nn.hpp>
#include <rt/ops.hpp>
#include <rt/real_time.hpp>
#include <rt/structs.hpp>
#include <rt/transforms.hpp>
// IWYU pragma: end_exports
