#pragma once

/// GoogleTest suites that check an allocator, a device or a placement policy against its concept.

// IWYU pragma: begin_exports
#include <rt/laws/allocator.hpp>
#include <rt/laws/device.hpp>
#include <rt/laws/placement.hpp>
// IWYU pragma: end_exports
