#pragma once

/// The elementwise functions, activations and dtype functions that <rt/api.hpp> leaves out.

// IWYU pragma: begin_exports
#include <rt/ops/arithmetic.hpp>
#include <rt/ops/dtype_info.hpp>
#include <rt/ops/error_function.hpp>
#include <rt/ops/exponential.hpp>
#include <rt/ops/floating.hpp>
#include <rt/ops/hyperbolic.hpp>
#include <rt/ops/logic.hpp>
#include <rt/ops/nonlinearity.hpp>
#include <rt/ops/trigonometric.hpp>
// IWYU pragma: end_exports
