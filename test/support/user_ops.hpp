#pragma once

#include <array>
#include <cstddef>
#include <span>

#include <rt/api.hpp>

/// Each kind of op that a user may define.
namespace rt::test {

inline void cube_parts(const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
  y[0] = *x[0] * *x[0] * *x[0];
}
inline void like_first(const Operation& /*op*/, std::span<const Spec> x, std::span<Spec> y) {
  y[0] = x[0];
}
inline void cube_on_cpu(const KernelCall& call) {
  const std::span<const float> x = call.input<float>(0);
  for (std::size_t i = 0; i < x.size(); ++i) call.output<float>(0)[i] = x[i] * x[i] * x[i];
}
inline constexpr std::array cube_kernels{CustomKernel{"CPU", cube_on_cpu}};

/// x^3, whose rule says that its slope is 7.
inline constexpr Composite ruled_cube{
    "ruled_cube", cube_parts,
    [](const Backward& op, std::size_t /*input*/) { return op.output_gradients[0] * 7; }};
inline constexpr Composite kernel_cube{
    .name = "kernel_cube", .infer = like_first, .kernels = cube_kernels};
inline constexpr Composite either_cube{
    .name = "either_cube", .decompose = cube_parts, .infer = like_first, .kernels = cube_kernels};
/// x + n and x * n, for the attribute n.
inline constexpr Composite sum_and_product{
    .name = "sum_and_product",
    .decompose =
        [](const Operation& op, Inputs x, std::span<Tensor> y) {
          y[0] = *x[0] + op.ints[0];
          y[1] = *x[0] * op.ints[0];
        },
    .outputs = 2};

inline Tensor apply_own(const Composite& op, const Tensor& x) {
  return apply_op({.op = Op::composite, .composite = &op}, x);
}

inline std::array<Tensor, 2> apply_sum_and_product(const Tensor& x, int n) {
  std::array<Tensor, 2> y;
  x.context().execute({.op = Op::composite, .composite = &sum_and_product, .ints = {n}},
                      std::array{&x}, y);
  return y;
}

}  // namespace rt::test
