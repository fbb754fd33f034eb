#pragma once

/// Layers, optimisers and checkpoints, with the ops of neural networks.

// IWYU pragma: begin_exports
#include <rt/nn/attention.hpp>
#include <rt/nn/convolution.hpp>
#include <rt/nn/gradients.hpp>
#include <rt/nn/layer.hpp>
#include <rt/nn/linear.hpp>
#include <rt/nn/members.hpp>
#include <rt/nn/normalization.hpp>
#include <rt/nn/optimizer.hpp>
#include <rt/nn/recurrent.hpp>
#include <rt/nn/state.hpp>
#include <rt/nn/update_rules.hpp>
#include <rt/ops/network.hpp>
// IWYU pragma: end_exports
