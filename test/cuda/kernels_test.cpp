#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "cuda/beside_cpu.hpp"
#include "cuda/on_gpu.hpp"

/// Sizes on both sides of each boundary in a schedule: packs, warps, blocks, tiles and chunks.
namespace rt::test {
namespace {

using KernelsOnGpu = OnUnpooledGpu;
using On = AbstractContext&;

TEST_F(KernelsOnGpu, MapsTakeAnyTailAlignmentAndWidth) {
  for (const DType dtype : {float32, float64, int8, float16}) {
    for (const int columns : {1, 3, 4, 9, 16, 1031}) {
      EXPECT_TRUE(
          agrees_with_cpu(ctx,
                          [&](On on) {
                            const Tensor wide = astype(small_integers(on, {7, columns + 1}), dtype);
                            const Tensor row = astype(small_integers(on, {columns}, 2), dtype);
                            return (slice(wide, 1, 1, columns + 1) + row) * slice(wide, 1, 0, 1);
                          }))
          << to_string(dtype) << ' ' << columns;
    }
  }
}

TEST_F(KernelsOnGpu, TransposesCoverEachTile) {
  for (const Shape& shape : {Shape{2, 2, 2}, {1, 33, 65}, {3, 64, 32}, {5, 3, 70}, {2, 100, 3}}) {
    for (const Axes& order : {Axes{0, 2, 1}, {2, 1, 0}, {1, 2, 0}, {2, 0, 1}}) {
      EXPECT_TRUE(agrees_with_cpu(ctx,
                                  [&](On on) {
                                    const Tensor x = permute_dims(small_integers(on, shape), order);
                                    return x + small_integers(on, x.shape(), 2);
                                  }))
          << to_string(shape) << to_string(order);
    }
  }
}

TEST_F(KernelsOnGpu, ReductionsTakeAnyAxesAndLength) {
  for (const Shape& shape :
       {Shape{2, 3, 5}, {1, 1, 70'001}, {3, 9001, 3}, {33, 2, 130}, {5000, 1, 37}, {300, 5, 8}}) {
    for (const Axes& axes : {Axes{0}, {1}, {2}, {0, 2}, {0, 1, 2}}) {
      EXPECT_TRUE(agrees_with_cpu(ctx,
                                  [&](On on) {
                                    const Tensor x = misaligned(on, shape);
                                    return sum(x, axes) + max(x - 9, axes);
                                  }))
          << to_string(shape) << to_string(axes);
    }
  }
}

/// Three passes, with an output for each row and one for each element.
Tensor row_statistics(const Tensor& x, const Tensor& gain) {
  const auto both = jit([](const Tensor& a, const Tensor& b) {
    const Tensor below = a - max(a, {1}, keepdims);
    const Tensor total = sum(below * below, {1}, keepdims);
    return std::pair(total, below * b + total);
  });
  const auto [total, elements] = both(x, gain);
  return concat({total, elements}, 1);
}

TEST_F(KernelsOnGpu, RowsOfAnyLengthStayRightBetweenPasses) {
  for (const int length : {2, 5, 128, 130, 513, 2048, 4099, 16'384}) {
    const int rows = length < 1000 ? 37 : 3;
    EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
      const Tensor gain = small_integers(on, {length}, 2);
      const Tensor spaced = slice(small_integers(on, {rows, 2L * length}), 1, 0, 2L * length, 2);
      return row_statistics(small_integers(on, {rows, length}), gain) +
             row_statistics(spaced, gain) +
             row_statistics(matrix_transpose(small_integers(on, {length, rows})), gain);
    })) << length;
  }
}

TEST_F(KernelsOnGpu, ASumHasTheSameBitsAtAnyAddress) {
  const Tensor x = ctx.normal({3, 1000});
  const Tensor shifted = concat({ctx.zeros({1}), reshape(x, {3000})}, 0);
  const Tensor moved = reshape(slice(shifted, 0, 1, 3001), {3, 1000});
  EXPECT_TRUE(identical(sum(moved), sum(x)));
  EXPECT_TRUE(identical(softmax(moved, -1), softmax(x, -1)));
}

TEST_F(KernelsOnGpu, AScatterKeepsTheOrderOfItsUpdates) {
  for (const Shape& shape : {Shape{9, 1}, {9, 5}, {70, 1}}) {
    EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
      const Shape updates = shape.with(0, 500);
      const Tensor indices = astype(small_integers(on, updates) * 2, int64);
      const Tensor inexact = small_integers(on, updates, 2) / 7;
      return concat({scatter_add(on.zeros(shape), indices, inexact, 0),
                     scatter(on.zeros(shape), indices, inexact, 0)},
                    0);
    })) << to_string(shape);
  }
}

/// Dense, transposed, misaligned, with gaps, and backwards.
std::array<Tensor, 5> layouts_of(On on, std::int64_t batch, std::int64_t rows,
                                 std::int64_t columns) {
  const Shape shape{batch, rows, columns};
  return {small_integers(on, shape), matrix_transpose(small_integers(on, {batch, columns, rows})),
          misaligned(on, shape),
          slice(small_integers(on, shape.with(2, columns + 3)), 2, 0, columns),
          flip(small_integers(on, shape), 1)};
}

TEST_F(KernelsOnGpu, ProductsTakeAnyLayout) {
  // With no tiles, with tiles, and from cuBLASLt.
  for (const Shape& sizes : {Shape{1, 1, 70, 9},
                             {3, 5, 700, 33},
                             {2, 8, 1028, 12},
                             {1, 68, 7, 132},
                             {1, 3, 1100, 5},
                             {2, 6, 1025, 3}}) {
    for (std::size_t turn = 0; turn < 10; ++turn) {
      EXPECT_TRUE(agrees_with_cpu(ctx,
                                  [&](On on) {
                                    return matmul(
                                        layouts_of(on, sizes[0], sizes[1], sizes[2]).at(turn % 5),
                                        layouts_of(on, sizes[0], sizes[2], sizes[3]).at(turn / 2));
                                  }))
          << to_string(sizes) << ' ' << turn;
    }
  }
}

TEST_F(KernelsOnGpu, ProductsTakeTheirEpilogues) {
  const auto layers = [](const Tensor& x, const Tensor& w, const Tensor& bias) {
    const Tensor other = x + 1;
    const Tensor third = x + 2;
    return stack({matmul(x, w) + bias, relu(matmul(other, w) + bias),
                  matmul(third, w) * slice(x, -1, 0, 1) - bias});
  };
  // Generated, in a batch, and from cuBLASLt.
  for (const Shape& sizes : {Shape{1, 70, 20, 66}, {2, 40, 9, 64}, {1, 3, 1030, 1500}}) {
    for (const auto make_bias : {small_integers, misaligned}) {
      EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
        const Tensor x = small_integers(on, sizes.range(0, 3));
        const Tensor nan = on.full({1, 1, 1}, std::numeric_limits<float>::quiet_NaN());
        const Tensor poisoned = where(reshape(on.arange(x.size()), x.shape()) == 0, nan, x);
        return jit(layers)(poisoned, small_integers(on, {sizes[0], sizes[2], sizes[3]}, 2),
                           make_bias(on, {sizes[3]}, 3));
      })) << to_string(sizes);
    }
  }
}

TEST_F(KernelsOnGpu, ProductsOfSixteenBitFloatsAddUpInFloat32) {
  const auto products = [](const Tensor& x, const Tensor& w) {
    const Tensor rest = slice(x, 0, 1, x.size(0));
    const Tensor wide = astype(x, float32);
    return concat(
        {relu(matmul(x, matrix_transpose(w)) + 1), matmul(rest, matrix_transpose(flip(w, 1))),
         astype(matmul(slice(wide, 0, 2, 5), matrix_transpose(astype(w, float32))), x.dtype())},
        0);
  };
  for (const DType dtype : {float16, bfloat16}) {
    for (const int depth : {9, 1032}) {
      EXPECT_TRUE(agrees_with_cpu(ctx,
                                  [&](On on) {
                                    return jit(products)(
                                        astype(small_integers(on, {70, depth}), dtype),
                                        astype(small_integers(on, {66, depth}, 2), dtype));
                                  }))
          << to_string(dtype) << ' ' << depth;
    }
  }
}

}  // namespace
}  // namespace rt::test
