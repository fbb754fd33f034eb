#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr AllocatorAttributes on_host{.on_host = true};
constexpr AllocatorAttributes gpu_compatible{.gpu_compatible = true};

/// An allocator of the application's.
struct Tally {
  explicit Tally(AnyAllocator inner = std::make_shared<HostBlocks>()) : source(std::move(inner)) {}

  void* allocate(std::size_t bytes, Stream stream) {
    held += bytes;
    return source.allocate(bytes, stream);
  }
  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    held -= bytes;
    source.deallocate(block, bytes, stream);
  }

  AnyAllocator source;
  std::atomic<std::size_t> held = 0;
};

using Memory = OnAccelerator;

TEST_F(Memory, AttributesChooseAmongDeviceHostAndPinnedMemory) {
  const auto made = [&](AllocatorAttributes attributes) {
    const Tensor x = ctx().tensor<float>({1, 2}, {2}, attributes);
    EXPECT_TRUE(holds(x + 1, {2, 3}));
    return x.producer().name() + " " + home(x) + (x.is_pinned() ? " pinned" : "");
  };
  EXPECT_EQ(made({}), far + " " + far);
  EXPECT_EQ(made(gpu_compatible), far + " " + far);
  EXPECT_EQ(made(on_host), far + " CPU:0");
  EXPECT_EQ(made(on_host | gpu_compatible), far + " CPU:0 pinned");
  const Scope scope = ctx().on("CPU");
  EXPECT_EQ(made({}), "CPU:0 CPU:0");
  EXPECT_EQ(made(gpu_compatible), "CPU:0 CPU:0 pinned");
}

TEST(MemoryWithoutAccelerator, IsNeverPinned) {
  const Tensor x = make_cpu()->tensor(Floats(1000), {1000}, on_host | gpu_compatible);
  EXPECT_FALSE(x.is_pinned());
}

TEST_F(Memory, WhatCrossesBetweenDevicesIsPinned) {
  const auto f = jit([&](const Tensor& x) {
    Scope scope = ctx().on("CPU");
    const Tensor crosses = x + 1;
    const Tensor stays = x + 2;
    scope.end();
    return std::vector{crosses, stays, (crosses * 2).to("CPU")};
  });
  const std::vector<Tensor> results = f(vec({1}, "CPU"));
  EXPECT_TRUE(results[0].is_pinned());
  EXPECT_FALSE(results[1].is_pinned());
  EXPECT_TRUE(results[2].is_pinned());
  EXPECT_TRUE(holds(results[2], {4}));
  EXPECT_GT(ctx().device("CPU").memory(gpu_compatible).in_use, 0U);
}

TEST_F(Memory, StatisticsFollowTensorsAndTrimGivesBackTheRest) {
  for (const AbstractDevice* device : {&ctx().device(far), &ctx().device("CPU")}) {
    const Scope scope = ctx().on(*device);
    Tensor x = ctx().zeros({mebibyte}, uint8);
    MemoryStats stats = device->memory();
    EXPECT_EQ(stats.allocations, 1U);
    EXPECT_EQ(stats.in_use, mebibyte);
    EXPECT_EQ(stats.limit, no_limit);
    x = {};
    stats = device->memory();
    EXPECT_EQ(stats.in_use, 0U);
    EXPECT_EQ(stats.peak, mebibyte);
    EXPECT_GE(stats.reserved, mebibyte);
    device->trim();
    EXPECT_EQ(device->memory().reserved, 0U);
  }
}

TEST_F(Memory, RunningOutNamesTheRequestTheUseAndTheLimitAndPasses) {
  for (const bool is_async : {false, true}) {
    start({.async = is_async, .devices = {{type, {4 * mebibyte}}, {"CPU", {4 * mebibyte}}}});
    for (const std::string& device : {far, std::string("CPU:0")}) {
      const Scope scope = ctx().on(device);
      Tensor held = ctx().ones({2 * mebibyte}, uint8);
      const auto more = [&] { return ctx().ones({3 * mebibyte}, uint8).to_vector<std::uint8_t>(); };
      EXPECT_TRUE(fails(Code::resource_exhausted,
                        {device, "3145728 more", "2097152 in use", "limit of 4194304"}, more));
      held = {};
      EXPECT_EQ(more().back(), 1);
      EXPECT_LE(ctx().device(device).memory().reserved, 4 * mebibyte);
    }
  }
}

TEST_F(Memory, APoolThatDoesNotGrowTakesItsLimitAtOnce) {
  start({.devices = {{far, {.limit = 16 * mebibyte, .grows = false}}}});
  const Tensor x = ctx().ones({1});
  EXPECT_EQ(x.device().memory().reserved, 16 * mebibyte);
}

TEST_F(Memory, ALoopThatRunsAheadOfItsDeviceStaysWithinALimit) {
  const Floats batch(mebibyte / 4, 1);
  for (const bool is_async : {false, true}) {
    start({.async = is_async,
           .devices = {{type, {8 * mebibyte}}, {"CPU", {8 * mebibyte}}},
           .pinned_memory = {.limit = 4 * mebibyte}});
    for (const std::string& device : {far, std::string("CPU:0")}) {
      const Scope scope = ctx().on(device);
      Tensor total = ctx().zeros({batch.size()});
      for (int i = 0; i < 50; ++i) total += ctx().tensor(batch, {batch.size()});
      EXPECT_TRUE(holds(min(total), {50}));
    }
  }
}

TEST_F(Memory, ItAllComesFromTheApplicationsAllocatorsAndGoesBackWithTheContext) {
  const auto device = std::make_shared<Tally>(accelerator::make_source());
  const auto host = std::make_shared<Tally>();
  const auto pinned = std::make_shared<Tally>();
  for (const bool is_async : {false, true}) {
    start({.async = is_async,
           .devices = {{type, {.source = device}}, {"CPU", {.source = host}}},
           .pinned_memory = {.source = pinned}});
    Tensor survivor = vec(Floats(1000, 1), "CPU");
    {
      const Variable v(ctx().ones({300, 300}));
      const auto step = jit([&](const Tensor& x) { v.assign(softmax(matmul(v, v)) + sum(x)); });
      step(survivor);
      static_cast<void>(v.read().to("CPU"));
      EXPECT_TRUE(holds(sum(vec(Floats(mebibyte, 1), "CPU")), {mebibyte}));
      for (const auto& tally : {device, host, pinned}) EXPECT_GT(tally->held, 0U);
      step(survivor);
    }
    owner.reset();
    EXPECT_EQ(device->held + pinned->held, 0U);
    EXPECT_EQ(host->held, 4096U);
    survivor = {};
    EXPECT_EQ(host->held, 0U);
  }
}

TEST_F(Memory, TheLogFollowsEachAllocationFromItsOpToItsEnd) {
  const Lines log;
  start({.log = {.sink = log.sink(), .memory = true}});
  exp(ctx().ones({100}));
  const std::vector<std::string> expected{
      "step 1, copy: allocation 1 takes 400 bytes on " + far + ", for float32[100]",
      "step 2, exp: allocation 2 takes 400 bytes on " + far + ", for float32[100]",
      "allocation 2 gives back 400 bytes on " + far, "allocation 1 gives back 400 bytes on " + far};
  EXPECT_EQ(log.take(LogTopic::memory), expected);
}

TEST_F(Memory, ATapeLetsGoOfOpsWhoseResultsAreUnused) {
  start({.devices = {{type, {16 * mebibyte}}}});
  const Variable w(ctx().ones({mebibyte / 4}));
  const Tensor x = ctx().full({}, 3);
  Tape tape(ctx());
  tape.watch(x);
  const Tensor early = x * x;
  Tensor kept = early;
  for (int i = 0; i < 1500; ++i) {
    tanh(exp(i < 100 ? w * x : x));
    kept = kept + x;
  }
  const std::vector<Tensor> gradients = tape.gradient(kept + sum(w), {x, early, w});
  EXPECT_TRUE(holds(gradients[0], {1506}));
  EXPECT_TRUE(holds(gradients[1], {1}));
  EXPECT_TRUE(holds(min(gradients[2]), {1}));
}

}  // namespace
}  // namespace rt::test
