#include <cmath>
#include <cstdint>
#include <limits>
#include <set>
#include <sstream>
#include <tuple>
#include <vector>

#include "support/array.hpp"
#include "support/checks.hpp"

/// Element types, promotion, printing and random numbers.
namespace rt::test {
namespace {

/// Every bit pattern, and the numbers just below, at and just above each tie between neighbours.
template <class H>
void check_conversions(int mantissa_bits) {
  constexpr DType dtype = dtype_of<H>();
  Number value = 0;
  std::uint16_t bits = 0;
  for (; value <= highest(dtype); ++bits) {
    const auto negative_bits = static_cast<std::uint16_t>(bits | 0x8000U);
    ASSERT_EQ(static_cast<float>(H::from_bits(bits)), value);
    ASSERT_EQ(static_cast<float>(H::from_bits(negative_bits)), -value);
    ASSERT_EQ(H(static_cast<double>(value)).bits(), bits);
    ASSERT_EQ(H(static_cast<double>(-value)).bits(), negative_bits);
    const auto tie = static_cast<double>(value + ulp(dtype, value) / 2);
    ASSERT_EQ(H(std::nextafter(tie, 0)).bits(), bits);
    ASSERT_EQ(H(tie).bits(), bits + bits % 2);
    ASSERT_EQ(H(std::nextafter(tie, 2 * tie)).bits(), bits + 1);
    value += ulp(dtype, value);
  }
  EXPECT_EQ(bits, 0x8000 - (1 << mantissa_bits));
  EXPECT_EQ(static_cast<float>(H::from_bits(bits)), infinity);
  EXPECT_EQ(H(1e300).bits(), bits);
  EXPECT_EQ(H(1e-300).bits(), 0);
  while (++bits < 0x8000) ASSERT_TRUE(std::isnan(static_cast<float>(H::from_bits(bits))));
  EXPECT_TRUE(std::isnan(static_cast<float>(H(std::numeric_limits<double>::quiet_NaN()))));
}

TEST(Halves, Float16ConvertsExactly) { check_conversions<Float16>(10); }
TEST(Halves, BFloat16ConvertsExactly) { check_conversions<BFloat16>(7); }

using Promotion = OnCpu;

TEST_F(Promotion, OfTensorsFollowsTheArrayApi) {
  const std::vector<std::tuple<DType, DType, DType>> table{
      {int8, int32, int32},         {uint8, uint64, uint64},      {int8, uint8, int16},
      {int8, uint16, int32},        {int16, uint8, int16},        {int16, uint32, int64},
      {int32, uint32, int64},       {int64, uint32, int64},       {bool_, uint8, uint8},
      {bool_, float16, float16},    {int64, float16, float16},    {uint64, float32, float32},
      {float16, bfloat16, float32}, {bfloat16, float32, float32}, {float32, float64, float64}};
  for (const auto& [a, b, joint] : table) {
    EXPECT_TRUE(identical(ctx.ones({2}, a) + ctx.ones({}, b), ctx.full({2}, 2, joint)));
    EXPECT_EQ(result_type(b, a), joint);
  }
  EXPECT_TRUE(holds(ctx.scalar(std::int8_t{-1}) < ctx.scalar(std::uint8_t{255}), {1}));
}

TEST_F(Promotion, ANumberTakesTheDTypeOfTheTensorUnlessItIsOfAHigherKind) {
  for (const DType dtype : dtypes_of(Domain::numeric)) {
    const Tensor x = ctx.full({}, 3, dtype);
    EXPECT_TRUE(identical(x * 2, ctx.full({}, 6, dtype)));
    EXPECT_TRUE(identical(0.5 * x, ctx.full({}, 1.5, is_floating(dtype) ? dtype : float32)));
  }
  const Tensor yes = ctx.scalar(true);
  EXPECT_TRUE(identical(yes + 1, ctx.scalar(std::int64_t{2})));
  EXPECT_TRUE(identical(yes & false, ctx.scalar(false)));
  EXPECT_TRUE(identical(where(yes, 1, 0.5), ctx.scalar(1.0F)));
}

using Tensors = OnCpu;

TEST_F(Tensors, OperatorsAreTheirOps) {
  const Tensor x = ctx.tensor<int>({1, 2, 3}, {3});
  EXPECT_TRUE(holds(x == 2, {0, 1, 0}));
  EXPECT_TRUE(holds(x != 2, {1, 0, 1}));
  EXPECT_TRUE(holds(x < 2, {1, 0, 0}));
  EXPECT_TRUE(holds(x <= 2, {1, 1, 0}));
  EXPECT_TRUE(holds(x > 2, {0, 0, 1}));
  EXPECT_TRUE(holds(x >= 2, {0, 1, 1}));
  EXPECT_TRUE(holds(x & 2, {0, 2, 2}));
  EXPECT_TRUE(holds(x | 2, {3, 2, 3}));
  EXPECT_TRUE(holds(x ^ 2, {3, 0, 1}));
  Tensor y = -x;
  y += 5;
  y *= 3;
  y -= x;
  y /= 2;
  EXPECT_TRUE(holds(y, {5.5, 3.5, 1.5}));
  EXPECT_TRUE(holds(x, {1, 2, 3}));
}

TEST_F(Tensors, CopyTheirValuesInAndOut) {
  std::vector<Float16> halves{Float16(1.5), Float16(-2)};
  const Tensor x = ctx.tensor(halves, {halves.size()});
  halves[0] = Float16(0);
  EXPECT_EQ(x.dtype(), float16);
  EXPECT_EQ(x.to_vector<Float16>()[0], 1.5F);
  EXPECT_EQ((x > 0).to_vector<bool>(), std::vector({true, false}));
  EXPECT_EQ(ctx.scalar(UINT64_MAX).item<std::uint64_t>(), UINT64_MAX);
}

TEST_F(Tensors, ReductionsWithoutAxesTakeEveryElement) {
  const Tensor m = ctx.tensor<float>({3, 9, -1, 4}, {2, 2});
  EXPECT_TRUE(identical(sum(m), ctx.scalar(15.0F)));
  EXPECT_TRUE(identical(argmax(m), ctx.scalar(std::int64_t{1})));
  EXPECT_TRUE(identical(argmin(m), ctx.scalar(std::int64_t{2})));
}

using Printing = OnCpu;

TEST_F(Printing, ShowsTheDTypeShapeDeviceAndAlignedElements) {
  EXPECT_EQ(to_string(ctx.scalar(true)), "bool[] on CPU:0: true");
  EXPECT_EQ(to_string(ctx.scalar(UINT64_MAX)), "uint64[] on CPU:0: 18446744073709551615");
  EXPECT_EQ(to_string(ctx.zeros({2, 0})), "float32[2, 0] on CPU:0: []");
  EXPECT_EQ(to_string(vec({0, -1, 1}) / vec({0, 0, 4})), "float32[3] on CPU:0: [ nan, -inf, 0.25]");
  EXPECT_EQ(to_string(Tensor()), "empty tensor");
  std::ostringstream out;
  out << Variable(matrix_transpose(ctx.tensor<std::int8_t>({1, -20, 3, 4}, {2, 2})));
  EXPECT_EQ(out.str(),
            "int8[2, 2] on CPU:0:\n"
            "[[  1,   3],\n"
            " [-20,   4]]");
}

TEST_F(Printing, ShortensALargeTensor) {
  EXPECT_EQ(to_string(make_silent()->arange(2000)),
            "int64[2000] on SIM:0: [   0,    1,    2, ..., 1997, 1998, 1999]");
  const Tensor huge = broadcast_to(ctx.scalar(7), {1 << 20, 1 << 20});
  EXPECT_TRUE(mentions(to_string(huge), {"[[7, 7, 7, ..., 7, 7, 7],\n", "\n ...,\n"}));
}

TEST_F(Printing, WorksInsideJit) {
  const Tensor captured = ctx.arange(2000);
  std::ostringstream out;
  jit([&](const Tensor& x) { out << x << ' ' << captured; })(vec({1}));
  EXPECT_TRUE(mentions(out.str(), {"float32[1] on CPU:0 (traced)", "1999]"}));
}

TEST(RandomNumbers, ThreefryGivesItsPublishedAnswers) {
  on_each_target([](AbstractContext& ctx) {
    const auto words = [&](std::uint64_t last) {
      return ctx.tensor<std::uint64_t>({0, UINT64_MAX, last}, {3});
    };
    // Random123's vectors for 2x32 with 20 rounds; the first word of each pair is the low one.
    const Tensor bits =
        apply_op({.op = Op::threefry}, words(0x03707344'13198a2e), words(0x85a308d3'243f6a88));
    EXPECT_EQ(bits.to_vector<std::uint64_t>(),
              (std::vector<std::uint64_t>{0x99ba4efe'6b200159, 0xbb002be7'1cb996fc,
                                          0x483df7a0'c4923a9c}));
  });
}

TEST(RandomNumbers, DependOnlyOnTheSeedAndOnEarlierDraws) {
  const auto draw = [](AbstractContext& ctx) { return ctx.uniform({9}).to_vector<float>(); };
  const ContextPtr ctx = make_cpu({.seed = 7});
  const Floats first = draw(*ctx);
  EXPECT_NE(draw(*ctx), first);
  EXPECT_EQ(draw(*make_cpu({.seed = 7})), first);
  EXPECT_NE(draw(*make_cpu({.seed = 8})), first);
  ctx->seed(7);
  EXPECT_EQ(draw(*ctx), first);
}

TEST(RandomNumbers, UniformBitsAreTheSameOnEveryTarget) {
  for (const DType dtype : dtypes_of(Domain::floating)) {
    const Tensor expected = make_cpu()->uniform({5, 77}, dtype);
    on_each_target([&](AbstractContext& ctx) {
      EXPECT_TRUE(identical(ctx.uniform({5, 77}, dtype), expected));
    });
  }
}

TEST(RandomNumbers, JitDrawsWhatEagerDoesAndAfreshAtEachCall) {
  const auto draw = [](AbstractContext& ctx) {
    ctx.normal({2});  // Unused, but it takes its turn.
    return ctx.uniform({4}) + ctx.uniform({4});
  };
  on_each_target([&](AbstractContext& ctx) {
    const ContextPtr eager = make_cpu();
    const auto compiled = jit(ctx, [&] { return draw(ctx); });
    ctx.uniform({4});
    eager->uniform({4});
    std::set<Floats> results;
    for (int call = 0; call < 5; ++call) {
      const Tensor result = compiled();
      EXPECT_TRUE(identical(result, draw(*eager)));
      results.insert(result.to_vector<float>());
    }
    EXPECT_EQ(results.size(), 5U);
    EXPECT_TRUE(identical(ctx.uniform({4}), eager->uniform({4})));
  });
}

TEST(RandomNumbers, HaveTheRightMomentsAndRange) {
  constexpr int count = 100'000;
  const auto average = [](const Tensor& x) { return mean(x).item<double>(); };
  // Five standard errors, for a statistic with this variance.
  const auto margin = [](double variance) { return 5 * std::sqrt(variance / count); };
  on_each_target([&](AbstractContext& ctx) {
    for (const DType dtype : dtypes_of(Domain::floating)) {
      SCOPED_TRACE(dtype);
      const Tensor u = astype(ctx.uniform({count}, dtype), float64);
      EXPECT_GE(min(u).item<double>(), 0);
      EXPECT_LT(max(u).item<double>(), 1);
      const auto rounding_down = static_cast<double>(ulp(dtype, 0.5) / 2);
      EXPECT_NEAR(average(u), 0.5 - rounding_down, margin(1.0 / 12));
      EXPECT_NEAR(average(square(u - 0.5)), 1.0 / 12, margin(1.0 / 180));

      const Tensor z = astype(ctx.normal({count}, dtype), float64);
      EXPECT_NEAR(average(z), 0, margin(1));
      EXPECT_NEAR(average(square(z)), 1, margin(2));
      EXPECT_NEAR(average(square(square(z))), 3, margin(96));
      EXPECT_NEAR(average(slice(z, 0, 1, count) * slice(z, 0, 0, -1)), 0, margin(1));
      EXPECT_NEAR(average(z * (u - 0.5)), 0, margin(1.0 / 12));
    }
  });
}

}  // namespace
}  // namespace rt::test
