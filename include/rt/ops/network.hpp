#pragma once

/// The ops of neural networks.

// IWYU pragma: begin_exports
#include <rt/ops/attention.hpp>
#include <rt/ops/binary_loss.hpp>
#include <rt/ops/class_losses.hpp>
#include <rt/ops/dropout.hpp>
#include <rt/ops/linear.hpp>
#include <rt/ops/losses.hpp>
#include <rt/ops/normalization.hpp>
#include <rt/ops/recurrent.hpp>
// IWYU pragma: end_exports
