#pragma once

#include <array>

#include <rt/ops/losses.hpp>
#include <rt/ops/math.hpp>

namespace rt::detail::math {

/// The formulas that a saved function knows. Files hold their names, so those never change.
[[gnu::visibility("hidden")]] inline constexpr std::array saved_formulas{
    &acos_op,      &acosh_op,      &asin_op,      &asinh_op,     &atan_op,          &atan2_op,
    &atanh_op,     &celu_op,       &copysign_op,  &cosh_op,      &elu_op,           &erf_op,
    &erfc_op,      &expm1_op,      &gelu_op,      &gelu_tanh_op, &hard_sigmoid_op,  &hard_swish_op,
    &hypot_op,     &leaky_relu_op, &log10_op,     &log1p_op,     &log2_op,          &log_sigmoid_op,
    &logaddexp_op, &mish_op,       &nextafter_op, &remainder_op, &selu_op,          &silu_op,
    &sinh_op,      &softplus_op,   &softsign_op,  &tan_op,       &network::huber_op};

}  // namespace rt::detail::math
