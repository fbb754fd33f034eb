#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using KernelCaches = OnAccelerator;

TEST_F(KernelCaches, HaveTheOpTheDTypeAndTheDeviceAsKeyButNoShapeOrNumber) {
  const auto compilations = [&](const std::function<void()>& op) {
    const Counters before = ctx().counters();
    op();
    EXPECT_EQ(ctx().counters().ops, before.ops + 1);
    return ctx().counters().kernel_compilations - before.kernel_compilations;
  };
  const Tensor x = vec({1, 2}, far);
  const Tensor longer = vec({1, 2, 3}, far);
  const Tensor wide = astype(x, float64);
  EXPECT_EQ(compilations([&] { add(x, 1); }), 1U);
  EXPECT_EQ(compilations([&] { add(longer, 2); }), 0U);
  EXPECT_EQ(ctx().counters().kernel_cache_hits, 1U);
  EXPECT_EQ(compilations([&] { subtract(x, 1); }), 1U);
  EXPECT_EQ(compilations([&] { add(wide, 1); }), 1U);
  const Scope scope = ctx().on("CPU");
  EXPECT_EQ(compilations([&] { add(x, 1); }), 1U);
  ctx().clear_caches();
  EXPECT_EQ(ctx().counters().cached_kernels, 0U);
  EXPECT_EQ(compilations([&] { add(x, 1); }), 1U);
}

TEST_F(KernelCaches, StayWithinTheirBound) {
  start({.kernel_cache_size = 3});
  const Scope scope = ctx().on("CPU");
  for (int round = 0; round < 2; ++round) {
    for (const DType dtype : {int8, int16, int32, int64, uint8, float16, float32, float64}) {
      EXPECT_TRUE(holds(relu(ctx().arange(3, dtype) * 2 + 1), {1, 3, 5}));
      EXPECT_LE(ctx().counters().cached_kernels, 3U);
    }
  }
}

TEST_F(KernelCaches, CanBeClearedWhileWorkRuns) {
  const Tensor m = reshape(vec({1, 2, 3, 4}, far), {2, 2});
  const auto compiled = jit([](const Tensor& x) { return matmul(x, x) + 0; });
  std::atomic<int> working = 3;
  in_threads(4, [&](int index) {
    while (index == 3 && working > 0) {
      ctx().clear_caches();
      std::this_thread::yield();
    }
    if (index == 3) return;
    const Scope mode = ctx().with_async(index == 1);
    const Scope device = ctx().on(index == 0 ? far : "CPU");
    for (int i = 0; i < (index == 0 ? 10 : 100); ++i) {
      EXPECT_TRUE(holds(compiled(m), {7, 10, 15, 22}));
      EXPECT_TRUE(holds(relu(matmul(m, m) - 8), {0, 2, 7, 14}));
    }
    --working;
  });
}

TEST_F(KernelCaches, ServeMoreThreadsThanTheyHaveTables) {
  const Tensor x = vec(Floats(20'000, 1), "CPU");
  in_threads(150, [&](int index) {
    const Scope scope = ctx().on("CPU");
    EXPECT_TRUE(holds(max(relu(x * index)), {static_cast<double>(index)}));
  });
}

using Threads = OnAccelerator;

TEST_F(Threads, OneCompilesWhileAnotherDifferentiates) {
  const Tensor x = ctx().scalar(3.0F);
  in_threads(4, [&](int index) {
    const Scope mode = ctx().with_async(index >= 2);
    for (int i = 0; i < 30; ++i) {
      if (index % 2 == 0) {
        EXPECT_TRUE(holds(jit([](const Tensor& a) { return a * a + 1; })(x), {10}));
      } else {
        EXPECT_TRUE(holds(grad([](const Tensor& a) { return a * a; })(x), {6}));
      }
    }
  });
}

TEST_F(Threads, ShareTensorsVariablesAndFunctionsAcrossDevicesAndModes) {
  start({.threads = 2, .queue_length = 8, .device_count = {{"CPU", 2}}});
  const Variable first(ctx().zeros({100}));
  const Variable second(vec(Floats(100, 0), "CPU"));
  const auto write = jit([&](const Tensor& value) {
    first.assign(value);
    second.assign(-value);
  });
  const auto difference = jit(ctx(), [&] { return max(abs(first + second)); });
  const Tensor shared = vec(Floats(100, 1), "CPU:1");
  in_threads(6, [&](int index) {
    const Scope mode = ctx().with_async(index % 2 == 0);
    const Scope device = ctx().on(*ctx().devices()[static_cast<std::size_t>(index) % 3]);
    for (int i = 0; i < 40; ++i) {
      write(shared * (index * 100 + i));
      EXPECT_TRUE(holds(difference(), {0}));
      const Tensor snapshot = first.read();
      EXPECT_TRUE(holds(max(snapshot) - min(snapshot), {0}));
      if (i % 10 == index) ctx().synchronize();
      if (i % 20 == index) ctx().devices()[0]->trim();
    }
  });
}

}  // namespace
}  // namespace rt::test
