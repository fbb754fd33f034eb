#include <array>
#include <cstdint>
#include <vector>

#include <rt/exec/promise.hpp>
#include <rt/ops/convolution.hpp>

#include "cuda/beside_cpu.hpp"
#include "cuda/functions.hpp"
#include "cuda/on_gpu.hpp"
#include "gpu/matmul.hpp"
#include "gpu/replay.hpp"

/// Compiled functions as graphs, and as single blocks.
namespace rt::test {
namespace {

using PlansOnGpu = OnGpu;
using On = AbstractContext&;

TEST_F(PlansOnGpu, AGraphTakesOtherTensorsAndLeavesEarlierResultsAlone) {
  EXPECT_TRUE(agrees_with_cpu(ctx, [](On on) {
    const auto compiled = jit(many_launches);
    std::vector<Tensor> results;
    std::vector<Tensor> held;
    for (unsigned call = 0; call < 24; ++call) {
      const auto make = call % 5 == 4 ? misaligned : small_integers;
      const Tensor weight = make(on, {deep, 5}, 100 + call / 3);
      if (call % 7 == 0) held.push_back(weight);
      results.push_back(compiled(make(on, {3, deep}, 1 + call), weight));
    }
    return stack(results);
  }));
}

TEST_F(PlansOnGpu, LargeConvolutionsTakeAnyStrideDilationAndLayout) {
  EXPECT_TRUE(agrees_with_cpu(ctx, [](On on) {
    return conv(small_integers(on, {2, 64, 90, 60}), small_integers(on, {64, 64, 3, 3}, 2),
                {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 3}});
  }));
  EXPECT_TRUE(agrees_with_cpu(ctx, [](On on) {
    return conv(astype(small_integers(on, {1, 48, 9000}), float64),
                astype(small_integers(on, {65, 48, 5}, 2), float64));
  }));
  EXPECT_TRUE(agrees_with_cpu(ctx, [](On on) {
    const Tensor weight = small_integers(on, {64, 64, 3, 3}, 2);
    const Tensor bias = small_integers(on, {64}, 3);
    const auto layer = jit([&](const Tensor& channels_last) {
      return relu(conv(permute_dims(channels_last, {0, 3, 1, 2}), weight, bias));
    });
    std::vector<Tensor> results;
    for (unsigned call = 0; call < 5; ++call)
      results.push_back(
          layer((call == 4 ? misaligned : small_integers)(on, {1, 64, 64, 64}, 1 + call)));
    return stack(results);
  }));
}

/// The other tests pass without graphs too.
TEST_F(PlansOnGpu, CudaMakesAndUpdatesAGraphOfKernelsAndProducts) {
  CallingThread workers;
  gpu::Queue queue({workers}, gpu::AnyManagedAllocator::make<Managed<Pool<CudaBlocks>>>);
  gpu::Modules modules(queue, workers);
  gpu::Multiplier multiplier(queue, false);
  const Tensor x = small_integers(ctx, {4, deep});
  const Tensor weight = small_integers(ctx, {deep, 8}, 2);
  const Tensor results = small_integers(ctx, {8, 4, 8});
  ctx.synchronize();

  // Each product copies its left side, whose rows run backwards.
  const detail::Product product{{float32, {}, 4, 8, deep, {{}, -deep, 1}, {{}, 8, 1}}};
  const auto data = [](const Tensor& tensor) { return detail::resolved(tensor).state().data; };
  std::array buffers{data(x) + 3 * deep * sizeof(float), data(weight), data(results)};
  gpu::Script script(modules);
  for (int twice = 0; twice < 2; ++twice)
    multiplier.add(script, product, {{0}, {1}, {2}}, buffers.data());
  script.compile();
  gpu::Replay replay(queue, script);
  for (int run = 0; run < 8; ++run, buffers[2] += 32 * sizeof(float)) replay.run(buffers.data());
  queue.synchronize();
  EXPECT_EQ(replay.refusal(), "");
  EXPECT_TRUE(identical(results, broadcast_to(matmul(flip(x, 0), weight), {8, 4, 8})));
}

TEST_F(PlansOnGpu, AGraphUsesNoMemoryOfEarlierCalls) {
  const auto compiled = jit(many_launches);
  for (unsigned call = 1; call < 8; ++call) {
    ctx.device("GPU").trim();
    const Tensor elsewhere = ctx.zeros({call << 10}) + 1;
    const Tensor x = small_integers(ctx, {3, deep}, call);
    const Tensor weight = small_integers(ctx, {deep, 5});
    EXPECT_TRUE(identical(compiled(x, weight), many_launches(x, weight)));
  }
  ctx.synchronize();
  EXPECT_EQ(ctx.device("GPU").memory().in_use, 0U);
}

TEST_F(PlansOnGpu, ThreadsShareAGraph) {
  const auto compiled = jit(many_launches);
  const Tensor weight = small_integers(ctx, {deep, 5});
  in_threads(4, [&](int thread) {
    const Tensor x = small_integers(ctx, {3, deep}, static_cast<unsigned>(thread) + 1);
    const Tensor expected = many_launches(x, weight);
    for (int call = 0; call < 20; ++call) EXPECT_TRUE(identical(compiled(x, weight), expected));
  });
}

TEST_F(PlansOnGpu, EachReplayDrawsNewNumbers) {
  for (const int rows : {1, 40}) {
    EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
      on.seed(7);
      const auto draw = jit(on, [&] {
        const Tensor noise = floor(on.uniform({rows, 100}) * 8);
        return flip(flip(noise, 1) + 1, 1) * flip(noise, 1);
      });
      std::vector<Tensor> draws(6);
      for (Tensor& each : draws) each = draw();
      return stack(draws);
    }));
  }
}

TEST_F(PlansOnGpu, ABadIndexInAGraphFailsOnlyItsCallAndLeavesVariables) {
  Variable total(ctx.zeros({2}));
  const Tensor table = vector_of(ctx, {1, 2, 3});
  const auto add = jit([&](const Tensor& i) {
    const Tensor found = take(table, astype(take(table * 2 - 2, i), int64));
    total.assign(total + found);
    return found;
  });
  const auto indices = [&](std::int64_t last) { return ctx.tensor<std::int64_t>({0, last}, {2}); };
  for (int call = 0; call < 4; ++call) EXPECT_TRUE(holds(add(indices(1)), {1, 3}));
  EXPECT_TRUE(fails(Code::out_of_range, {"index 9"}, [&] { add(indices(9)); }));
  EXPECT_TRUE(fails(Code::out_of_range, {"index 4"}, [&] { add(indices(2)); }));
  EXPECT_TRUE(holds(add(indices(0)), {1, 1}));
  EXPECT_TRUE(holds(total.read(), {5, 13}));
}

TEST_F(PlansOnGpu, OneBlockRunsSmallSteps) {
  for (const Shape& sizes : {Shape{1, 32, 64}, {7, 5, 33}, {40, 30, 50}, {3000, 2, 3}}) {
    EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
      return jit(few_small_steps)(misaligned(on, {sizes[0], sizes[1]}),
                                  small_integers(on, {sizes[1], sizes[2]}, 2));
    })) << to_string(sizes);
  }
}

TEST_F(PlansOnGpu, OneBlockRunsTheTurnsOfAScan) {
  for (const int turns : {3, 8, 9, 4101}) {
    EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
      return jit(recurrence)(small_integers(on, {2, 20}), small_integers(on, {turns, 2, 20}, 2),
                             small_integers(on, {20, 20}, 3));
    })) << turns;
  }
}

TEST_F(PlansOnGpu, AScanWhoseBodyIsLargeReplaysIt) {
  EXPECT_TRUE(agrees_with_cpu(ctx, [&](On on) {
    return jit(recurrence)(small_integers(on, {1, deep}), small_integers(on, {12, 1, deep}, 2),
                           small_integers(on, {deep, deep}, 3));
  }));
}

}  // namespace
}  // namespace rt::test
