#pragma once

/// Tensors, ops, gradients and `jit`: everything but constructing a context. Quick to compile.

// IWYU pragma: begin_exports
#include <rt/autodiff/grad.hpp>
#include <rt/autodiff/tape.hpp>
#include <rt/core/context.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>
#include <rt/device/placement.hpp>
#include <rt/jit.hpp>
#include <rt/ops/activation.hpp>
#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/indexing.hpp>
#include <rt/ops/linalg.hpp>
#include <rt/ops/manipulation.hpp>
#include <rt/ops/print.hpp>
#include <rt/ops/random.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/ops/selection.hpp>
// IWYU pragma: end_exports
