#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <rt/ops.hpp>

#include "support/each_way.hpp"
#include "support/operands.hpp"

/// The ways in which the CPU walks a reduction: along rows, down them, and with a row in each lane.
namespace rt::test {
namespace {

using In = const Tensor&;

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

Tensor row_sums_by_loops(In x) {
  const std::vector<double> elements = astype(x, float64).to_vector<double>();
  std::vector<double> sums(static_cast<std::size_t>(x.size(0)));
  for (std::size_t i = 0; i < elements.size(); ++i)
    sums[i / static_cast<std::size_t>(x.size(1))] += elements[i];
  return x.context().tensor(sums, {x.size(0)});
}

/// `f` of so few rows at a time that each is walked along.
Tensor by_few_rows(const Unary& f, In x) {
  std::vector<Tensor> parts;
  for (std::int64_t row = 0; row < x.size(0); row += 100)
    parts.push_back(f(slice(x, 0, row, std::min(row + 100, x.size(0)))));
  return concat(parts, 0);
}

TEST(Reductions, SumShortRowsOfAnyLengthAndSpacing) {
  on_each_target([](AbstractContext& ctx) {
    const Unary total = [](In x) { return astype(sum(x, 1), float64); };
    for (std::int64_t length = 2; length <= 41; ++length) {
      for (const DType dtype : {float32, float64, int32, int8, float16}) {
        const Tensor x = whole_numbers(ctx, {128 + length, length}, dtype);
        SCOPED_TRACE(detail::join(x.spec()));
        for (In rows : {x, flip(x, 0), slice(x, 1, 1, length)}) {
          EXPECT_TRUE(identical(total(rows), row_sums_by_loops(rows)));
        }
        EXPECT_TRUE(identical(jit(total)(x), row_sums_by_loops(x)));
      }
    }
  });
}

TEST(Reductions, ShortRowsFuseWithWhatSurroundsThem) {
  on_each_target([](AbstractContext& ctx) {
    for (const std::int64_t length : {2, 3, 4, 6, 7, 9, 16}) {
      const Tensor bias = whole_numbers(ctx, {length});
      const std::vector<Unary> exact{
          [](In x) { return argmax(x, 1); },
          [](In x) { return prod(sign(x + 0.5), 1); },
          [](In x) { return any(x > 2, 1); },
          [&](In x) { return (x + bias) * sum(x * bias, 1, keepdims) - min(x, 1, keepdims); },
          [](In x) { return sum(abs(x - max(x, 1, keepdims)), 1) + sum(slice(x, 1, 0, 1), 1); },
          [](In x) { return astype(x - max(x, 1, keepdims), int16); },
          [](In x) {
            return max(
                reshape(x, {-1, 10, x.size(1)}) * expand_dims(slice(x, 0, 0, x.size(0), 10), 1), 2);
          }};
      for (const DType dtype : {float32, float64}) {
        const Tensor x = whole_numbers(ctx, {150, length}, dtype);
        SCOPED_TRACE(detail::join(x.spec()));
        for (const Unary& f : exact) EXPECT_TRUE(identical(jit(f)(x), by_few_rows(f, x)));
        const Unary weights = [](In rows) { return softmax(rows); };
        EXPECT_TRUE(agrees(weights, x, by_few_rows(weights, x)));
      }
    }
  });
}

/// Row `i` has `odd` in column `i` modulo the length, and `usual` elsewhere.
Tensor with_one_odd(AbstractContext& ctx, std::int64_t length, float usual, float odd) {
  const Tensor places = expand_dims(ctx.arange(130) % length, 1);
  return where(places == ctx.arange(length), ctx.scalar(odd), ctx.scalar(usual));
}

TEST(Reductions, ExtremesKeepNansAndOrderZeros) {
  struct Case {
    float usual, odd, least, greatest;
  };
  on_each_target([](AbstractContext& ctx) {
    for (const auto [usual, odd, least, greatest] :
         {Case{0.0F, -0.0F, -0.0F, 0.0F}, Case{-0.0F, 0.0F, -0.0F, 0.0F},
          Case{-1, -0.0F, -1, -0.0F}, Case{-inf, -inf, -inf, -inf}, Case{inf, nan, nan, nan},
          Case{-inf, -nan, nan, nan}}) {
      for (const std::int64_t length : {3, 7, 45, 123}) {
        for (const DType dtype : {float32, float64}) {
          const Tensor x = astype(with_one_odd(ctx, length, usual, odd), dtype);
          SCOPED_TRACE(detail::join(odd, " among ", usual, " in ", x.spec()));
          EXPECT_TRUE(identical(min(x, 1), ctx.full({130}, least, dtype)));
          EXPECT_TRUE(identical(max(x, 1), ctx.full({130}, greatest, dtype)));
        }
      }
    }
  });
}

TEST(Reductions, GoDownAnyNumberOfRows) {
  on_each_target([](AbstractContext& ctx) {
    for (const std::int64_t rows : {8, 11, 130, 261}) {
      const Tensor x = whole_numbers(ctx, {rows, 70'000 / rows});
      const Tensor weights = whole_numbers(ctx, {rows, 1});
      const Unary weighted = [&](In terms) { return sum(terms * weights, 0); };
      const auto expected = [](In terms) {
        return astype(row_sums_by_loops(matrix_transpose(terms)), float32);
      };
      EXPECT_TRUE(identical(sum(x, 0), expected(x)));
      EXPECT_TRUE(identical(jit(weighted)(x), expected(x * weights)));
      EXPECT_TRUE(identical(max(x - 9, 0), max(column_major(x - 9), 0)));
    }
  });
}

TEST(Reductions, ManyShortRowsAreSharedOutAndNotReadPastTheirEnd) {
  on_each_target([](AbstractContext& ctx) {
    for (std::int64_t length = 2; length <= 9; ++length) {
      for (const std::int64_t rows : {128, 20'011}) {
        const Tensor x = before_a_wall(ctx, {rows, length});
        EXPECT_TRUE(identical(astype(sum(x, 1), float64), row_sums_by_loops(x)));
      }
    }
  });
}

}  // namespace
}  // namespace rt::test
