#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/api.hpp>
#include <rt/ops/math.hpp>
#include <rt/real_time.hpp>
#include <rt/saved_function.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"

/// What the rows of support/rows_math.cpp cannot say.
namespace rt::test {
namespace {

using Math = OnCpu;
using In = const Tensor&;
constexpr float inf = std::numeric_limits<float>::infinity();

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): each std::function frees its own captures

Unary slope_of(const Unary& f) {
  return grad([f](In x) { return sum(f(x)); });
}

struct Case {
  std::string name;
  Tensor (*f)(In);

  friend std::ostream& operator<<(std::ostream& out, const Case& op) { return out << op.name; }
};

/// Each is smooth at the `inputs` below.
std::vector<Case> cases() {
  return {{"acos", acos},
          {"acosh", [](In x) { return acosh(x + 2); }},
          {"asin", asin},
          {"asinh", asinh},
          {"atan", atan},
          {"atan2", [](In x) { return atan2(x, x - 2); }},
          {"atanh", atanh},
          {"celu", [](In x) { return celu(x, 2); }},
          {"copysign", [](In x) { return copysign(x, -1); }},
          {"copysign_by_sign", [](In x) { return copysign(2, x) + x; }},
          {"cosh", cosh},
          {"elu", [](In x) { return elu(x); }},
          {"erf", erf},
          {"erfc", erfc},
          {"expm1", expm1},
          {"fmod", [](In x) { return fmod(x * 3, x + 2); }},
          {"gelu", [](In x) { return gelu(x); }},
          {"gelu_tanh", [](In x) { return gelu(x, Gelu::tanh); }},
          {"hard_sigmoid", [](In x) { return hard_sigmoid(x); }},
          {"hard_swish", hard_swish},
          {"hypot", [](In x) { return hypot(2, x); }},
          {"leaky_relu", [](In x) { return leaky_relu(x); }},
          {"log10", [](In x) { return log10(x + 1); }},
          {"log1p", log1p},
          {"log2", [](In x) { return log2(x + 1); }},
          {"log_sigmoid", log_sigmoid},
          {"logaddexp", [](In x) { return logaddexp(x, -x); }},
          {"logsumexp", [](In x) { return logsumexp(stack({x, -x}), 0); }},
          {"mish", mish},
          {"nextafter", [](In x) { return nextafter(x, 1); }},
          {"remainder", [](In x) { return remainder(x * 3, x + 2); }},
          {"selu", selu},
          {"sign", [](In x) { return sign(x) * x; }},
          {"silu", silu},
          {"sinh", sinh},
          {"softplus", softplus},
          {"softsign", softsign},
          {"tan", tan}};
}

constexpr std::array inputs{-0.75F, -0.25F, 0.125F, 0.5F};

/// On a device with no CPU beside it.
class EachFunction : public testing::TestWithParam<Case> {
 protected:
  ContextPtr ctx = make_without_cpu();
  Unary f = GetParam().f;
  Tensor x = ctx->tensor(inputs, {inputs.size()});
  Tensor y = f(x);
  Tensor slope = slope_of(f)(x);
};

TEST_P(EachFunction, IsMappedAndPushedForward) {
  EXPECT_TRUE(agrees(vmap(f), x, y));
  EXPECT_TRUE(agrees(vmap(slope_of(f)), x, slope));
  EXPECT_TRUE(agrees(slope_of(vmap(f)), x, slope));
  const auto along_itself = [&](In at) {
    const auto [value, tangent] = jvp(f, at, at);
    return tangent;
  };
  EXPECT_TRUE(agrees(along_itself, x, slope * x));
}

TEST_P(EachFunction, RunsInAScan) {
  const auto scanned = [&](In rows) {
    const auto step = [&](In carry, In row) { return std::pair(carry, f(row)); };
    const auto [last, results] = scan(step, ctx->zeros({}), rows);
    return results;
  };
  EXPECT_TRUE(agrees(scanned, x, y));
  EXPECT_TRUE(agrees(slope_of(scanned), x, slope));
}

TEST_P(EachFunction, KeepsItsGradientWhenSaved) {
  const Function loaded = load_from_bytes(*ctx, save_to_bytes(jit(vmap(f)), x));
  const Unary again = [&](In at) { return loaded({at})[0]; };
  EXPECT_TRUE(is_close(again(x), y));
  EXPECT_TRUE(is_close(slope_of(again)(x), slope));
  EXPECT_TRUE(is_close(load_from_bytes(*ctx, save_to_bytes(jit(slope_of(f)), x))({x})[0], slope));
}

TEST_P(EachFunction, IsPrepared) {
  const ContextPtr cpu = make_cpu();
  RealTimePlan plan = jit(f).prepare(cpu->zeros(x.shape()));
  std::array<float, inputs.size()> results{};
  ASSERT_EQ(plan.run({inputs}, {results}), Status::ok);
  EXPECT_TRUE(is_close(ctx->tensor(results, x.shape()), y));
}

TEST_P(EachFunction, HasAGradientInFloat16) {
  const Tensor narrow = slope_of(f)(astype(x, float16));
  ASSERT_EQ(narrow.dtype(), float16);
  EXPECT_LE(max(abs(narrow - slope) / (abs(slope) + 1)).item<float>(), finfo(float16).eps);
}

INSTANTIATE_TEST_SUITE_P(Math, EachFunction, testing::ValuesIn(cases()),
                         testing::PrintToStringParamName());

TEST_F(Math, VmapAlignsOperandsOfOtherRanks) {
  const Tensor rows = vec({3, 8});
  const Tensor shared = reshape(vec({4, 6, 15}), {3, 1});
  const Tensor expected = hypot(reshape(rows, {2, 1, 1}), shared);
  EXPECT_TRUE(agrees(vmap([&](In x) { return hypot(x, shared); }), rows, expected));
  EXPECT_TRUE(agrees(vmap([&](In x) { return hypot(shared, x); }), rows, expected));
}

TEST_F(Math, AnActivationAndItsGradientAreOneKernelEach) {
  const Tensor x = vec({-1, 0, 2});
  const auto kernels_for = [&](const Unary& f) {
    const std::size_t before = ctx.counters().kernel_compilations;
    f(x);
    return ctx.counters().kernel_compilations - before;
  };
  const Unary exact_gelu = [](In at) { return gelu(at); };
  slope_of(erf)(x);  // Compiles the sum, and its gradient.
  EXPECT_EQ(kernels_for(exact_gelu), 1U);
  EXPECT_EQ(kernels_for(slope_of(exact_gelu)), 1U);
}

TEST_F(Math, LogarithmsOfPowersAreExact) {
  on_each_target([](AbstractContext& target) {
    std::vector<double> twos;
    for (int n = -1074; n < 1024; ++n) twos.push_back(std::ldexp(1.0, n));
    const Tensor powers = target.tensor(twos, {twos.size()});
    const Tensor exponents = target.arange(powers.size(), float64) - 1074;
    EXPECT_TRUE(identical(log2(powers), exponents));
    const auto narrow = [](In x) { return astype(slice(x, 0, 1074 - 149, 1074 + 128), float32); };
    EXPECT_TRUE(identical(log2(narrow(powers)), narrow(exponents)));

    std::vector<double> tens{1};
    while (tens.size() <= 22) tens.push_back(tens.back() * 10);
    const Tensor decades = target.tensor(tens, {tens.size()});
    EXPECT_TRUE(identical(log10(decades), target.arange(23, float64)));
    EXPECT_TRUE(
        identical(log10(astype(slice(decades, 0, 0, 11), float32)), target.arange(11, float32)));
  });
}

TEST_F(Math, FmodIsExactBesideAMultiple) {
  constexpr std::int64_t count = 4096;
  const Tensor b = ctx.normal({count}, float64);
  const Tensor multiples = b * floor(pow(2, ctx.uniform({count}, float64) * 60));
  const Tensor a = nextafter(multiples, multiples * ctx.uniform({count}, float64) * 2);
  std::vector<double> expected = a.to_vector<double>();
  const std::vector<double> divisors = b.to_vector<double>();
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = std::fmod(expected[i], divisors[i]);
  EXPECT_TRUE(identical(fmod(a, b), ctx.tensor(expected, {count})));
}

TEST_F(Math, ReachesItsLimitsExactly) {
  const Tensor x = vec({-inf, 0, inf});
  EXPECT_TRUE(gives(erf, x, {-1, 0, 1}));
  EXPECT_TRUE(gives(erfc, x, {2, 1, 0}));
  EXPECT_TRUE(gives(expm1, x, {-1, 0, inf}));
  EXPECT_TRUE(gives(cosh, x, {inf, 1, inf}));
  EXPECT_TRUE(gives(softsign, x, {-1, 0, 1}));
  EXPECT_TRUE(gives(hard_swish, vec({-3, 3, 100}), {0, 3, 100}));
  EXPECT_TRUE(gives([](In at) { return hard_sigmoid(at); }, x, {0, 0.5, 1}));
}

TEST_F(Math, ActivationsHaveSlopesAtTheExtremes) {
  const Tensor x = vec({-inf, -3e38F, 3e38F, inf});
  const std::vector<Unary> ramps{silu,
                                 mish,
                                 softplus,
                                 hard_swish,
                                 [](In at) { return gelu(at); },
                                 [](In at) { return gelu(at, Gelu::tanh); },
                                 [](In at) { return elu(at); },
                                 [](In at) { return celu(at); }};
  for (const Unary& f : ramps) EXPECT_TRUE(gives(slope_of(f), x, {0, 0, 1, 1}));
}

TEST_F(Math, GradientsAtKinks) {
  const Tensor zero = vec({0});
  EXPECT_TRUE(gives(slope_of(sign), zero, {0}));
  EXPECT_TRUE(gives(slope_of([](In x) { return hypot(x, x); }), zero, {0}));
  EXPECT_TRUE(gives(slope_of([](In x) { return atan2(x, x); }), zero, {0}));
  EXPECT_TRUE(gives(slope_of([](In x) { return copysign(x, -1); }), zero, {0}));
  EXPECT_TRUE(gives(slope_of([](In x) { return leaky_relu(x, 0.25); }), zero, {0.25}));
  EXPECT_TRUE(gives(slope_of([](In x) { return elu(x, 2); }), zero, {2}));
  EXPECT_TRUE(gives(slope_of([](In x) { return remainder(x, 2); }), vec({0, 4}), {1, 1}));
  EXPECT_TRUE(gives(slope_of([](In x) { return hard_sigmoid(x, 0.25); }), vec({-2, 2}), {0, 0}));
  EXPECT_TRUE(gives(slope_of(hard_swish), vec({-3, 3}), {0, 1}));
  EXPECT_TRUE(gives(slope_of([](In x) { return logaddexp(x, -inf); }), vec({-inf, 0}), {0.5, 1}));
  EXPECT_TRUE(
      gives(slope_of([](In x) { return logsumexp(x); }), vec({500, -inf, 500}), {0.5, 0, 0.5}));
}

TEST_F(Math, CopysignSignsANan) {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const Tensor nan = ctx.full({2}, std::numeric_limits<double>::quiet_NaN(), dtype);
    EXPECT_TRUE(holds(signbit(copysign(nan, astype(vec({-1, 1}), dtype))), {1, 0})) << dtype;
  }
}

TEST_F(Math, ParametersAreNotRoundedTo16Bits) {
  const Tensor x = astype(ctx.arange(2000) / -1024, float16);
  const auto by_float32 = [&](const Unary& f) { return astype(f(astype(x, float32)), float16); };
  for (const Unary f :
       {+[](In at) { return leaky_relu(at, 0.3); }, +[](In at) { return elu(at, 0.3); }}) {
    EXPECT_TRUE(identical(f(x), by_float32(f)));
  }
}

TEST_F(Math, OperandsPromote) {
  const Tensor whole = ctx.tensor<std::int8_t>({-4, 3}, {2});
  EXPECT_TRUE(identical(hypot(whole, 0.0), vec({4, 3})));
  EXPECT_TRUE(identical(leaky_relu(whole, 0.5), vec({-2, 3})));
  EXPECT_TRUE(identical(whole % 2.5, vec({1, 0.5})));
  EXPECT_EQ(atan2(vec({1}), ctx.scalar(1.0)).dtype(), float64);
  EXPECT_TRUE(holds(logical_and(whole, vec({0.5F, 0})), {1, 0}));
}

TEST_F(Math, ClipKeepsTheDtypeOfItsInput) {
  const Tensor whole = ctx.tensor<std::int8_t>({-4, 3}, {2});
  EXPECT_TRUE(identical(clip(vec({-1, 2}), ctx.scalar(0.0), 1), vec({0, 1})));
  EXPECT_TRUE(identical(clip(whole, ctx.scalar(-1000), ctx.scalar(1000)), whole));
  EXPECT_TRUE(identical(clip(whole, -0.5, 0.5), vec({-0.5F, 0.5F})));
}

TEST_F(Math, Operators) {
  const Tensor x = ctx.tensor<std::int32_t>({-7, 7}, {2});
  EXPECT_TRUE(holds(x % 4, {1, 3}));
  EXPECT_TRUE(holds(+x, {-7, 7}));
  EXPECT_TRUE(holds(~x, {6, -8}));
  EXPECT_TRUE(holds(x << 1, {-14, 14}));
  EXPECT_TRUE(holds(x >> 1, {-4, 3}));
}

TEST_F(Math, RefusesWhatItCannotTake) {
  const Tensor x = vec({1, 2});
  const Tensor whole = astype(x, int32);
  const Tensor mask = x > 1;
  constexpr Code invalid = Code::invalid_argument;
  EXPECT_TRUE(fails(invalid, {"erf", "int32", "astype"}, [&] { erf(whole); }));
  EXPECT_TRUE(fails(invalid, {"atan2", "int32", "astype"}, [&] { atan2(whole, 1); }));
  EXPECT_TRUE(fails(invalid, {"logsumexp", "int32"}, [&] { logsumexp(whole); }));
  EXPECT_TRUE(fails(invalid, {"logsumexp", "axis"}, [&] { logsumexp(x, 1); }));
  EXPECT_TRUE(fails(invalid, {"hypot", "two numbers"}, [&] { hypot(3.0, 4.0); }));
  EXPECT_TRUE(fails(invalid, {"hypot", "[2]", "[3]"}, [&] { hypot(x, vec({1, 2, 3})); }));
  EXPECT_TRUE(fails(invalid, {"remainder", "bool"}, [&] { remainder(mask, mask); }));
  EXPECT_TRUE(fails(invalid, {"sign", "bool"}, [&] { sign(mask); }));
  EXPECT_TRUE(fails(invalid, {"bitwise_invert", "float32"}, [&] { bitwise_invert(x); }));
  EXPECT_TRUE(fails(invalid, {"celu", "alpha"}, [&] { celu(x, 0); }));
  EXPECT_TRUE(fails(invalid, {"finfo", "int8"}, [] { finfo(int8); }));
  EXPECT_TRUE(fails(invalid, {"iinfo", "bool"}, [] { iinfo(bool_); }));
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

template <class T>
void expect_limits() {
  using Limits = std::numeric_limits<T>;
  const auto expect_range = [](const auto& info) {
    EXPECT_EQ(info.bits, 8 * static_cast<int>(sizeof(T)));
    EXPECT_EQ(info.max, static_cast<decltype(info.max)>(Limits::max()));
    EXPECT_EQ(info.min, static_cast<decltype(info.min)>(Limits::lowest()));
  };
  if constexpr (Limits::is_integer) {
    expect_range(iinfo(dtype_of<T>()));
  } else {
    const FloatInfo info = finfo(dtype_of<T>());
    expect_range(info);
    EXPECT_EQ(info.eps, Limits::epsilon());
    EXPECT_EQ(info.smallest_normal, Limits::min());
  }
}

template <class Half>
void expect_half_limits(int one, int smallest_normal, int infinity) {
  const auto value = [](int bits) -> float {
    return Half::from_bits(static_cast<std::uint16_t>(bits));
  };
  const FloatInfo info = finfo(dtype_of<Half>());
  EXPECT_EQ(info.eps, value(one + 1) - 1);
  EXPECT_EQ(info.max, value(infinity - 1));
  EXPECT_EQ(info.smallest_normal, value(smallest_normal));
}

TEST(DTypeInfo, GivesTheLimits) {
  expect_limits<std::int16_t>();
  expect_limits<std::int64_t>();
  expect_limits<std::uint8_t>();
  expect_limits<std::uint64_t>();
  expect_limits<float>();
  expect_limits<double>();
  expect_half_limits<Float16>(0x3c00, 0x0400, 0x7c00);
  expect_half_limits<BFloat16>(0x3f80, 0x0080, 0x7f80);
}

static_assert(can_cast(int8, int16) && can_cast(uint8, int16) && can_cast(bfloat16, float32));
static_assert(can_cast(bool_, bool_) && !can_cast(bool_, int8) && !can_cast(int8, float64));
static_assert(!can_cast(int8, uint64) && !can_cast(uint64, int64) && !can_cast(float16, bfloat16));
static_assert(isdtype(uint8, DTypeKind::integral) && !isdtype(uint8, DTypeKind::signed_integer));
static_assert(isdtype(bfloat16, DTypeKind::real_floating) && !isdtype(bool_, DTypeKind::numeric));
static_assert(isdtype(bool_, {DTypeKind::unsigned_integer, DTypeKind::boolean}));

}  // namespace
}  // namespace rt::test
