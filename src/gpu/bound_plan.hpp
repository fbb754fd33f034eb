#pragma once

#include <rt/compile/plan.hpp>
#include <rt/core/box.hpp>
#include <rt/core/device.hpp>

#include "matmul.hpp"
#include "module.hpp"

namespace rt::gpu {

/// Cuts a plan into *stretches*, at its programs and after its last index, and runs each as one
/// block or as a script. Nothing is compiled before it first runs. It refers to all four arguments.
detail::Box<detail::BoundPlan> bind(const detail::Plan& plan, const AbstractDevice& device,
                                    Modules& modules, Multiplier& multiplier);

}  // namespace rt::gpu
