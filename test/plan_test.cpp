#include <functional>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "support/checks.hpp"

/// What functions compile to, and that compiling keeps the eager result.
namespace rt::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

constexpr float inf = std::numeric_limits<float>::infinity();

Tensor layer_norm(const Tensor& x) {
  const Tensor centred = x - mean(x, -1, keepdims);
  return centred * rsqrt(mean(square(centred), -1, keepdims) + 1e-5);
}

PlanSummary plan_of(const Function& f, const Tensor& x) { return jit(f).plan(x); }

TEST(Plans, FuseChainsAndRowReductionsIntoOneKernel) {
  const std::vector<Function> functions{
      [](const Tensor& x) { return 0.5 * x * (1 + tanh(0.8 * (x + 0.04 * x * x * x))); },
      [](const Tensor& x) { return relu(matrix_transpose(x) * 2) + sigmoid(matrix_transpose(x)); },
      [](const Tensor& x) { return softmax(x); },
      [](const Tensor& x) { return sum(square(x - 1)); }, layer_norm};
  on_each_target([&](AbstractContext& ctx) {
    for (const Function& f : functions) {
      const PlanSummary plan = plan_of(f, ctx.ones({64, 100}));
      EXPECT_EQ(plan.kernels, 1U) << plan;
      EXPECT_EQ(plan.transfers, 0U) << plan;
      EXPECT_EQ(plan.scratch_bytes, 0U) << plan;
    }
  });
}

using Planning = OnCpu;

TEST_F(Planning, DropsDeadAndRepeatedWork) {
  const auto f = [](const Tensor& x) {
    matmul(x, x + 1);
    return matmul(x, x) + matmul(x, x);
  };
  const PlanSummary plan = plan_of(f, ctx.ones({8, 8}));
  EXPECT_LE(plan.kernels, 2U) << plan;
}

TEST_F(Planning, TheStatisticsOfABatchOnlyReadIt) {
  const auto f = [](const Tensor& x) {
    const Tensor centred = x - mean(x, 0, keepdims);
    return centred * rsqrt(mean(square(centred), 0, keepdims));
  };
  const Tensor x = ctx.normal({1000, 50}) + 3;
  const PlanSummary plan = plan_of(f, x);
  EXPECT_LT(plan.scratch_bytes, 1000U * 50) << plan;
  EXPECT_LT(max(abs(jit(f)(x) - f(x))).item<float>(), 1e-5);
}

TEST_F(Planning, AProductReadsATransposeInPlace) {
  const PlanSummary plan =
      plan_of([](const Tensor& x) { return matmul(matrix_transpose(x), x); }, ctx.ones({8, 9}));
  EXPECT_EQ(plan.kernels, 1U) << plan;
}

TEST_F(Planning, ScratchDoesNotGrowWithDepth) {
  const auto layers = jit([](const Tensor& x, int depth) {
    Tensor y = x;
    for (int i = 0; i < depth; ++i) y = relu(matmul(y, x)) / 64;
    return y;
  });
  const Tensor x = ctx.ones({64, 64});
  const PlanSummary plan = layers.plan(x, 20);
  EXPECT_GT(plan.scratch_bytes, 0U) << plan;
  EXPECT_LE(plan.scratch_bytes, 2 * x.spec().bytes()) << plan;
  EXPECT_TRUE(identical(layers(x, 20), x));
}

TEST_F(Planning, GraphsAndPlansPrintWithoutRunning) {
  const Variable calls(ctx.scalar(0));
  const auto f = jit([&](const Tensor& x) {
    calls.assign(calls + 1);
    return softmax(tanh(matmul(x, matrix_transpose(x))));
  });
  const Tensor x = ctx.ones({3, 5});
  EXPECT_TRUE(
      mentions(f.graph(x), {"float32[3, 5]", "float32[3, 3]", "matmul", "tanh", "softmax"}));
  std::ostringstream printed;
  printed << f.plan(x);
  EXPECT_TRUE(mentions(printed.str(), {"CPU:0", "matmul", "tanh"}));
  EXPECT_TRUE(holds(calls, {0}));
}

TEST(Fusion, HandlesMoreInputsAndOutputsThanOneKernelTakes) {
  on_each_target([](AbstractContext& ctx) {
    const auto running_sums = [](std::vector<Tensor> list) {
      for (std::size_t i = 1; i < list.size(); ++i) list[i] += list[i - 1];
      return list;
    };
    std::vector<Tensor> inputs(70);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = ctx.arange(37, float32) * i;
    const std::vector<Tensor> expected = running_sums(inputs);
    const std::vector<Tensor> actual = jit(running_sums)(inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) EXPECT_TRUE(identical(actual[i], expected[i]));
    const auto total =
        jit([&](const std::vector<Tensor>& all) { return running_sums(all).back(); });
    EXPECT_TRUE(identical(total(inputs), expected.back()));
  });
}

TEST(Fusion, HandlesMoreLiveValuesThanThereAreRegisters) {
  const auto f = [](const Tensor& x) {
    std::vector<Tensor> terms{x};
    for (int i = 0; i < 60; ++i) terms.push_back(maximum(terms.back() + 1, i));
    Tensor y = terms.back() - max(terms.back(), -1, keepdims);
    for (; !terms.empty(); terms.pop_back()) y = terms.back() - y;
    return y;
  };
  on_each_target([&](AbstractContext& ctx) {
    for (const DType dtype : {float32, float64, int64}) {
      const Tensor x = reshape(ctx.arange(135, dtype), {3, 45}) - 20;
      EXPECT_TRUE(identical(jit(f)(x), f(x))) << dtype;
    }
  });
}

TEST(Rewrites, HoldForEveryInput) {
  const std::vector<Function> tempting{
      [](const Tensor& x) { return x + 0; },
      [](const Tensor& x) { return x - -0.0; },
      [](const Tensor& x) { return 0 - x; },
      [](const Tensor& x) { return x * 0; },
      [](const Tensor& x) { return subtract(x, x); },
      [](const Tensor& x) { return divide(x, x); },
      [](const Tensor& x) { return x / 3; },
      [](const Tensor& x) { return equal(x, x); },
      [](const Tensor& x) { return logical_not(x < 1); },
      [](const Tensor& x) { return (x + 1e8) - 1e8; },
      [](const Tensor& x) { return 1 / (x * 0.0) - 1 / (x * -0.0); },
      [](const Tensor& x) { return exp(log(x)); },
      [](const Tensor& x) { return square(sqrt(x)); },
      [](const Tensor& x) { return pow(x, 0.5); },
      [](const Tensor& x) { return astype(astype(x, int8), float32); },
      [](const Tensor& x) { return astype(astype(x, bfloat16) * 3 + 1, float64); }};
  on_each_target([&](AbstractContext& ctx) {
    const Tensor x = vector_of(ctx, {0, -0.0F, 1, -2.5, 5, 1e-40F, 300.7F, inf, -inf,
                                     std::numeric_limits<float>::quiet_NaN()});
    for (const Function& f : tempting) EXPECT_TRUE(identical(jit(f)(x), f(x))) << jit(f).graph(x);
  });
}

/// Checks one result eagerly and compiled, on each target.
void expect_always(const std::function<Tensor(AbstractContext&)>& make_input, const Function& f,
                   std::initializer_list<double> expected) {
  on_each_target([&](AbstractContext& ctx) {
    const Tensor x = make_input(ctx);
    EXPECT_TRUE(holds(f(x), expected));
    EXPECT_TRUE(holds(jit(f)(x), expected));
  });
}

TEST(Rewrites, TheLogOfZeroToTheZeroIsZero) {
  expect_always([](AbstractContext& ctx) { return ctx.zeros({1}); },
                [](const Tensor& x) { return log(pow(x, x)); }, {0});
}

TEST(Rewrites, ARoundTripThroughFloat16Rounds) {
  expect_always([](AbstractContext& ctx) { return vector_of(ctx, {2049, 70000, 1e-9F}); },
                [](const Tensor& x) { return astype(astype(x, float16), float32); },
                {2048, std::numeric_limits<double>::infinity(), 0});
}

TEST(Precision, ExtremesOrderTheZerosWhereverTheyLie) {
  const auto signs = [](const Tensor& x) {
    const Tensor fused = x - max(x, -1, keepdims) + min(x, -1, keepdims);
    return 1 / stack({max(x), min(x), max(min(x, 0)), min(max(x, -1)), min(relu(x)), max(fused)});
  };
  on_each_target([&](AbstractContext& ctx) {
    for (const DType dtype : {float16, float32, float64}) {
      for (const int size : {2, 3, 9, 70}) {
        const Tensor x = where(one_hot(ctx.arange(size), size, bool_), ctx.zeros({}, dtype),
                               -ctx.zeros({}, dtype));
        EXPECT_TRUE(holds(signs(x), {inf, -inf, -inf, inf, inf, inf})) << dtype << size;
        EXPECT_TRUE(holds(jit(signs)(x), {inf, -inf, -inf, inf, inf, inf})) << dtype << size;
      }
    }
  });
}

TEST(Precision, AnEmptyInnerAxisGivesZerosInDirtyMemory) {
  const auto dirty_then_empty = [](AbstractContext& ctx) {
    ctx.full({1, 5, 5}, inf);
    return ctx.zeros({1, 5, 0});
  };
  expect_always(dirty_then_empty,
                [](const Tensor& x) { return max(abs(matmul(x, matrix_transpose(x)))); }, {0});
}

TEST(Precision, SumsDoNotStallAlongAnyAxis) {
  constexpr int count = 1 << 25;
  const auto one = [](AbstractContext& ctx) { return ctx.ones({3}); };
  expect_always(one, [](const Tensor& x) { return mean(broadcast_to(x, {count, 3}), 0); },
                {1, 1, 1});
  expect_always([](AbstractContext& ctx) { return ctx.ones({count}, uint8); },
                [](const Tensor& x) { return mean(x); }, {1});
}

TEST(Precision, ProductsKeepEveryBitOfFloat32) {
  for (const int size : {1, 128}) {
    const auto scaled_identity = [](const Tensor& identity) {
      return max(matmul(identity * 2049, identity));
    };
    expect_always([&](AbstractContext& ctx) { return one_hot(ctx.arange(size), size); },
                  scaled_identity, {2049});
  }
}

TEST(Precision, ResultsHaveTheSameBitsAtAnyThreadCount) {
  const auto work = [](const Tensor& x) {
    const Tensor flat = reshape(x, {-1});
    const Tensor bins = astype(abs(flat) * 2, int32);
    return std::vector{sum(x),
                       sum(x, 0),
                       sum(x, 1),
                       sum(reshape(x, {3, -1}), 1),
                       sum(reshape(x, {-1, 3}), 0),
                       exp(x) * x + sin(x),
                       softmax(flat),
                       layer_norm(x),
                       matmul(x, matrix_transpose(x)),
                       matmul(matrix_transpose(x), slice(x, 1, 0, 1)),
                       scatter_add(slice(flat, 0, 0, 16), bins, flat)};
  };
  for (const Target& target : targets()) {
    const auto results = [&](int threads) {
      const ContextPtr ctx = target.make({.threads = threads});
      const Tensor x = ctx->normal({201, 1031});
      std::vector<Tensor> all = work(x);
      for (const Tensor& compiled : jit(work)(x)) all.push_back(compiled);
      return all;
    };
    const std::vector<Tensor> alone = results(1);
    for (const int threads : {2, 5}) {
      const std::vector<Tensor> shared = results(threads);
      for (std::size_t i = 0; i < alone.size(); ++i) {
        EXPECT_TRUE(identical(shared[i], alone[i]))
            << target.name << ", " << threads << " threads, result " << i;
      }
    }
  }
}

}  // namespace
}  // namespace rt::test
