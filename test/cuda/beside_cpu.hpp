#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

#include "support/checks.hpp"

namespace rt::test {

/// Whole numbers from -4 to 4, whose sums and products are exact in any order.
inline Tensor small_integers(AbstractContext& ctx, const Shape& shape, unsigned seed = 1) {
  std::minstd_rand random(seed);
  Floats values(static_cast<std::size_t>(shape.product()));
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return ctx.tensor(values, shape);
}

/// The same, but one element past an aligned address.
inline Tensor misaligned(AbstractContext& ctx, const Shape& shape, unsigned seed = 1) {
  const std::int64_t size = shape.product();
  return reshape(slice(small_integers(ctx, {size + 1}, seed), 0, 1, size + 1), shape);
}

/// Whether `program(context)` gives on the GPU exactly what it gives on the CPU.
template <class Program>
testing::AssertionResult agrees_with_cpu(AbstractContext& gpu, const Program& program) {
  static const ContextPtr cpu = make_cpu({.threads = 1});
  const Tensor result = program(gpu);
  EXPECT_EQ(result.device().type(), "GPU");
  return identical(result, program(*cpu));
}

}  // namespace rt::test
