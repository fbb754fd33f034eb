#include <array>
#include <cmath>
#include <cstdint>
#include <set>

#include "support/checks.hpp"

/// Inputs on which tensor runtimes are known to go wrong, each eagerly and compiled.
namespace rt::test {
namespace {

/// Calls `test(ctx, wrap)`, where `wrap(f)` is `f` itself, and then `jit(f)`.
template <class Test>
void eagerly_and_compiled(const Test& test) {
  on_each_target([&](AbstractContext& ctx) {
    {
      SCOPED_TRACE("eager");
      test(ctx, [](auto f) { return f; });
    }
    SCOPED_TRACE("compiled");
    test(ctx, [&](auto f) { return jit(ctx, f); });
  });
}

TEST(Hazards, EachCallUsesItsOwnScalar) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto bounded = wrap([](const Tensor& x, const auto& bound) { return minimum(x, bound); });
    const Tensor five = vector_of(ctx, {5});
    for (const int bound : {1, 2, 3}) {
      const auto real = static_cast<double>(bound);
      EXPECT_TRUE(holds(bounded(five, bound), {real}));
      EXPECT_TRUE(holds(bounded(five, real), {real}));
      EXPECT_TRUE(holds(bounded(five, ctx.scalar(static_cast<float>(bound))), {real}));
    }
  });
}

TEST(Hazards, DrawsDifferAfterOneThatIsNeverRead) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto draw = wrap([&] { return ctx.uniform({4}); });
    ctx.uniform({4});
    std::set<Floats> results;
    for (int call = 0; call < 5; ++call) results.insert(Tensor(draw()).to_vector<float>());
    EXPECT_EQ(results.size(), 5U);
  });
}

TEST(Hazards, AVariablePassedTwiceSeesItsOwnUpdate) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto f = wrap([](const Variable& a, const Variable& b) {
      a.assign(a * 3);
      return a + b;
    });
    const auto fresh = [&] { return Variable(vector_of(ctx, {1, 1})); };
    EXPECT_TRUE(holds(f(fresh(), fresh()), {4, 4}));
    const Variable shared = fresh();
    EXPECT_TRUE(holds(f(shared, shared), {6, 6}));
  });
}

TEST(Hazards, LaterCallsLeaveEarlierResultsAlone) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto total = wrap([](const Tensor& x) { return sum(x); });
    const std::array results{total(vector_of(ctx, {1, 2})), total(vector_of(ctx, {3, 4})),
                             total(vector_of(ctx, {5, 6}))};
    EXPECT_TRUE(holds(results[0], {3}));
    EXPECT_TRUE(holds(results[1], {7}));
    EXPECT_TRUE(holds(results[2], {11}));
  });
}

TEST(Hazards, TheGradientOfAPowerOfZeroIsZero) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto slope = wrap(grad([](const Tensor& b, const Tensor& a) { return sum(pow(a, b)); }));
    const Tensor gradient = slope(vector_of(ctx, {2, 2}), vector_of(ctx, {0, 3}));
    const Floats values = gradient.to_vector<float>();
    EXPECT_EQ(values[0], 0);
    EXPECT_FLOAT_EQ(values[1], 9 * std::log(3.0F));
  });
}

TEST(Hazards, ABatchedProductWithNoTermsIsZero) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto product = wrap([](const Tensor& a, const Tensor& b) { return matmul(a, b); });
    EXPECT_TRUE(holds(product(ctx.ones({1, 2, 7}), ctx.ones({1, 7, 2})), {7, 7, 7, 7}));
    EXPECT_TRUE(identical(product(ctx.ones({1, 2, 0}), ctx.ones({1, 0, 2})), ctx.zeros({1, 2, 2})));
  });
}

TEST(Hazards, AProductKeepsTheTwelfthBitOfEitherOperand) {
  eagerly_and_compiled([](AbstractContext& ctx, const auto& wrap) {
    const auto product = wrap([](const Tensor& a, const Tensor& b) { return matmul(a, b); });
    for (const int size : {1, 128}) {
      const Tensor x = ctx.full({size, size}, 2049);
      const Tensor identity = one_hot(ctx.arange(size), size);
      EXPECT_TRUE(identical(product(x, identity), x));
      EXPECT_TRUE(identical(product(identity, x), x));
    }
  });
}

TEST(Hazards, ADeepChainIsDifferentiatedAndDestroyed) {
  const auto value_and_slope = [](const Tensor& x) {
    Tape tape(x.context());
    tape.watch(x);
    Tensor y = x;
    for (int i = 0; i < 200'000; ++i) y += 1;
    return stack({y, tape.gradient(y, x)});
  };
  on_each_target([&](AbstractContext& ctx) {
    EXPECT_TRUE(holds(value_and_slope(ctx.scalar(1.0F)), {200'001, 1}));
  });
  EXPECT_TRUE(holds(jit(value_and_slope)(make_cpu()->scalar(1.0F)), {200'001, 1}));
}

// In a build without optimization, only the default back end gets through the rest in seconds.

TEST(Hazards, ADenseMeanDoesNotStallAlongEitherAxis) {
  constexpr int count = 1 << 25;
  const auto means = [](const Tensor& x) {
    return concat({mean(x, 0), mean(reshape(x, {3, count}), 1)});
  };
  const Tensor ones = make_cpu()->ones({count, 3}) + 0;
  EXPECT_TRUE(holds(means(ones), {1, 1, 1, 1, 1, 1}));
  EXPECT_TRUE(holds(jit(means)(ones), {1, 1, 1, 1, 1, 1}));
}

constexpr std::int64_t past_int32 = (std::int64_t{1} << 31) + 8;

TEST(Hazards, AMaximumReachesPastInt32InDenseMemory) {
  const ContextPtr ctx = make_cpu();
  const Tensor x =
      concat({broadcast_to(ctx->zeros({}, uint8), {past_int32 - 1}), ctx->ones({1}, uint8)});
  const auto largest = [](const Tensor& a) { return max(a); };
  EXPECT_TRUE(holds(largest(x), {1}));
  EXPECT_TRUE(holds(jit(largest)(x), {1}));
  EXPECT_TRUE(holds(take(x, ctx->scalar(past_int32 - 1)), {1}));
  EXPECT_TRUE(holds(slice(x, 0, past_int32 - 2, past_int32), {0, 1}));
}

/// In float32 the elements would take 8 GiB, so each row is one element, repeated.
TEST(Hazards, AMaximumReachesPastInt32InABroadcast) {
  constexpr std::int64_t rows = 8;
  const Tensor x = make_cpu()->tensor<float>({0, 0, 0, 0, 0, 0, 0, 1}, {rows, 1});
  const auto largest = [](const Tensor& a) {
    return max(broadcast_to(a, {rows, past_int32 / rows}));
  };
  EXPECT_TRUE(holds(largest(x), {1}));
  EXPECT_TRUE(holds(jit(largest)(x), {1}));
}

}  // namespace
}  // namespace rt::test
