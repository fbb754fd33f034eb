#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <random>
#include <vector>

#include <rt/ops.hpp>

#include "support/checks.hpp"
#include "support/operands.hpp"

/// The tiles, epilogues and layouts of products. Small whole numbers make every sum exact.
namespace rt::test {
namespace {

using In = const Tensor&;
using Unary = std::function<Tensor(In)>;
using Binary = std::function<Tensor(In, In)>;

constexpr double inf = std::numeric_limits<double>::infinity();

Tensor by_loops(In a, In b) {
  const std::vector<double> left = astype(a, float64).to_vector<double>();
  const std::vector<double> right = astype(b, float64).to_vector<double>();
  const auto depth = static_cast<std::size_t>(a.size(1));
  const auto width = static_cast<std::size_t>(b.size(1));
  std::vector<double> sums(left.size() / depth * width);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k)
      sums[i] += left[i / width * depth + k] * right[k * width + i % width];
  }
  return astype(a.context().tensor(sums, {a.size(0), b.size(1)}), a.dtype());
}

class Products : public OnCpu {};

TEST_F(Products, AreExactForAnyShapeLayoutAndEpilogue) {
  const std::vector<Binary> epilogues{
      [](In y, In) { return y; },
      [](In y, In bias) { return y + bias; },
      [](In y, In) { return relu(y); },
      [](In y, In bias) { return clip(y + bias, 0, 6); },
      [](In y, In bias) { return abs(y * bias) - 1; },
      [](In y, In bias) { return pad(relu(y + bias), {1, 2}, {2, 1}); }};
  on_each_target([&](AbstractContext& context) {
    std::minstd_rand random;
    const auto pick = [&](std::initializer_list<std::int64_t> limits) {
      const std::int64_t limit = limits.begin()[random() % limits.size()];
      return std::uniform_int_distribution<std::int64_t>(1, limit)(random);
    };
    for (int round = 0; round < 240; ++round) {
      const std::int64_t m = pick({2, 7, 20, 300});
      const std::int64_t k = pick({9, 70, m > 20 ? 70 : 900});
      const DType dtype = pick({3}) == 1 ? float64 : float32;
      Tensor a = whole_numbers(context, {m, k}, dtype);
      Tensor b = whole_numbers(context, {k, pick({17, 70, 300})}, dtype);
      const Tensor bias = whole_numbers(context, {b.size(1)}, dtype);
      if (pick({3}) == 1) a = column_major(a);
      if (pick({3}) == 1) b = column_major(b);
      const Binary& epilogue = epilogues[random() % epilogues.size()];
      const Binary layer = [&](In x, In w) { return epilogue(matmul(x, w), bias); };
      const Tensor expected = epilogue(by_loops(a, b), bias);
      SCOPED_TRACE(detail::join(a.spec(), " by ", b.spec(), " in round ", round));
      EXPECT_TRUE(identical(layer(a, b), expected));
      EXPECT_TRUE(identical(jit(layer)(a, b), expected));
      const auto with_weight = jit([&](In x) { return layer(x, b); });
      for (int call = 0; call < 2; ++call) EXPECT_TRUE(identical(with_weight(a), expected));
    }
  });
}

TEST_F(Products, ARectifierInTheTileKeepsSpecialValues) {
  on_each_target([](AbstractContext& context) {
    const Tensor x = context.tensor<double>(
        {inf, -inf, std::numeric_limits<double>::quiet_NaN(), -1e-200, 7, 1}, {6, 1});
    const Tensor w = context.tensor<double>({1, 1e-200, -1}, {1, 3});
    const Tensor bias = context.full({3}, -0.0, float64);
    const Unary layer = [&](In rows) { return clip(matmul(rows, w) + bias, 0, 6); };
    EXPECT_TRUE(identical(jit(layer)(x), layer(x)));
  });
}

TEST_F(Products, GiveTheSameBitsOnAnyNumberOfThreads) {
  const auto results = [](int threads) {
    const ContextPtr context = make_cpu({.threads = threads});
    Floats all;
    for (const std::int64_t m : {1, 2, 16, 250}) {
      const Tensor w = context->normal({500, 203});
      const Tensor y = jit([&](In x) { return tanh(matmul(x, w)); })(context->normal({m, 500}));
      for (const float each : y.to_vector<float>()) all.push_back(each);
    }
    return all;
  };
  EXPECT_EQ(results(1), results(2));
  EXPECT_EQ(results(1), results(5));
}

TEST_F(Products, ALayerIsOneStep) {
  const Tensor w = ctx.ones({40, 64});
  const Tensor bias = ctx.ones({64});
  EXPECT_EQ(jit([&](In x) { return relu(matmul(x, w) + bias); }).plan(ctx.ones({1, 40})).kernels,
            1U);
  const PlanSummary large = jit([&](In x) { return tanh(matmul(x, w)); }).plan(ctx.ones({900, 40}));
  EXPECT_EQ(large.kernels, 1U);
  EXPECT_EQ(large.scratch_bytes, 0U);
}

TEST_F(Products, AProductThatIsAlsoReadElsewhereIsKept) {
  const Tensor w = whole_numbers(ctx, {40, 40});
  const Tensor x = whole_numbers(ctx, {200, 40});
  for (const Unary& f :
       std::vector<Unary>{[&](In rows) { return relu(matmul(rows, w)) + flip(matmul(rows, w), 0); },
                          [&](In rows) { return matmul(rows, w) * sum(matmul(rows, w), 0); },
                          [&](In rows) { return matmul(rows, w) - matmul(rows, w * 2); },
                          [&](In rows) { return reshape(matmul(rows, w), {100, 80}) + 1; }}) {
    EXPECT_TRUE(identical(jit(f)(x), f(x)));
  }
}

TEST_F(Products, ThoseOfAnUnrolledRecurrenceWithItsInputsBecomeOne) {
  const Tensor w = whole_numbers(ctx, {5, 9});
  const Unary unrolled = [&](In xs) {
    Tensor state = ctx.zeros({2, 9});
    for (std::int64_t t = 0; t < 6; ++t)
      state = matmul(reshape(slice(xs, 0, t, t + 1), {2, 5}), w) - state * 2;
    return state;
  };
  const Tensor xs = whole_numbers(ctx, {6, 2, 5});
  EXPECT_TRUE(identical(jit(unrolled)(xs), unrolled(xs)));
  EXPECT_TRUE(mentions(jit(unrolled).plan(xs).text, {"matmul[12, 5][5, 9]"}));
}

TEST_F(Products, ANetworkOfConvolutionsNeedsNoColumnsAndNoTransposes) {
  const Tensor full = whole_numbers(ctx, {32, 32, 3, 3});
  const Tensor depthwise = whole_numbers(ctx, {32, 1, 3, 3});
  const Unary network = [&](In image) {
    Tensor y = relu(conv(image, full, {.padding = {1}}));
    y = clip(conv(y, depthwise, {.stride = {2}, .padding = {1}, .groups = 32}), 0, 6);
    y = max_pool(conv(y, full, {.padding = {1}}) + y, {3}, {.stride = {2}, .padding = {1}});
    return sum(concat({y, y * 2}, 1), {2, 3});
  };
  const Tensor image = whole_numbers(ctx, {2, 32, 19, 23});
  EXPECT_TRUE(identical(jit(network)(image), network(image)));
  const auto slope = grad([&](In x) { return sum(network(x)); });
  EXPECT_TRUE(identical(jit(slope)(image) + 0, slope(image) + 0));
  const PlanSummary plan = jit(network).plan(image);
  EXPECT_LT(plan.scratch_bytes, 3 * image.spec().bytes());
  EXPECT_TRUE(mentions(plan.text, {"matmul[874, 288][288, 32] packed maximum"}));
}

TEST_F(Products, WindowsThatHaveToBeCopiedAreCopiedInPieces) {
  const auto scratch = [&](const Spec& image, const Shape& filters, std::int64_t groups) {
    const Binary f = [&](In x, In w) { return conv(x, w, {.groups = groups}); };
    return jit(f)
        .plan(ctx.zeros(image.shape, image.dtype), ctx.zeros(filters, image.dtype))
        .scratch_bytes;
  };
  constexpr std::size_t bound = std::size_t{40} << 20;
  EXPECT_LT(scratch({float32, {4, 32, 128, 128}}, {32, 8, 7, 7}, 4), bound);
  EXPECT_LT(scratch({int32, {4, 32, 128, 128}}, {32, 32, 3, 3}, 1), bound);
  EXPECT_LT(scratch({float32, {1, 16, 48, 48, 48}}, {16, 16, 5, 5, 5}, 1), bound);
}

TEST_F(Products, LongAttentionTakesItsQueriesInBlocks) {
  constexpr std::int64_t length = 700;
  const Tensor q = ctx.normal({1, 4, length, 8});
  const Tensor k = ctx.normal({2, 2, length, 8});
  const Tensor v = ctx.normal({2, 2, length, 4});
  const Tensor rows = expand_dims(ctx.arange(length), 1);
  for (const Shape& shape : {Shape{length}, Shape{2, 1, length, length}}) {
    const Tensor mask = (ctx.uniform(shape) < 0.9) | (ctx.arange(length) == 0);
    const Unary blocked = [&](In x) {
      return attention(x, k, v, {.mask = mask, .is_causal = true});
    };
    const Tensor scores = matmul(q, matrix_transpose(repeat(k, 2, 1))) * rsqrt(ctx.scalar(8.0F));
    const Tensor weights = softmax(where(mask & (ctx.arange(length) <= rows), scores, -inf));
    EXPECT_LT(max(abs(blocked(q) - matmul(weights, repeat(v, 2, 1)))).item<float>(), 1e-5);
    EXPECT_LT(jit(blocked).plan(q).scratch_bytes, scores.spec().bytes() / 2);
  }
}

TEST_F(Products, NoVectorReadsPastItsTensor) {
  on_each_target([](AbstractContext& context) {
    for (std::int64_t n = 1; n <= 40; ++n) {
      const Tensor w = before_a_wall(context, {3, n});
      const Tensor bias = before_a_wall(context, {n});
      const Tensor x = before_a_wall(context, {n % 7 + 1, 3});
      const Binary layer = [&](In weight, In shift) { return matmul(x, weight) + shift; };
      EXPECT_TRUE(identical(jit(layer)(w, bias), by_loops(x, w) + bias));
      for (const std::int64_t step : {2, 3}) {
        const Tensor spaced = before_a_wall(context, {step * (n - 1) + 1});
        EXPECT_TRUE(identical(slice(spaced, 0, 0, spaced.size(), step) * 1,
                              take(spaced, context.arange(n) * step)));
      }
    }
  });
}

}  // namespace
}  // namespace rt::test
