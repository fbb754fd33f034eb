#pragma once

/// Ops and functions that are chosen at run time, for interpreters, bindings and importers.
/// Neither <rt/api.hpp> nor <rt/rt.hpp> includes this.

// IWYU pragma: begin_exports
#include <rt/api.hpp>
#include <rt/by_name/function.hpp>
#include <rt/by_name/op_call.hpp>
#include <rt/by_name/registry.hpp>
#include <rt/by_name/trace.hpp>
// IWYU pragma: end_exports
