#pragma once

/// Shares memory with the application, both ways and with no copy. See docs/interop.md.

// IWYU pragma: begin_exports
#include <rt/api.hpp>
#include <rt/interop/borrow.hpp>
#include <rt/interop/lend.hpp>
#include <rt/interop/streams.hpp>
// IWYU pragma: end_exports
