#include <atomic>
#include <functional>
#include <vector>

#include <rt/ops/convolution.hpp>

#include "cuda/beside_cpu.hpp"
#include "cuda/emulator/counts.hpp"
#include "cuda/functions.hpp"
#include "cuda/on_gpu.hpp"

/// Which of CUDA's calls rt makes, and what it does when they refuse.
namespace rt::test {
namespace {

using emulator::counts;

class CallsOnGpu : public OnGpu {
 protected:
  ~CallsOnGpu() override {
    counts().refuses_graphs = counts().refuses_products = counts().refuses_convolutions = false;
  }

  static int added_to(const std::atomic<int>& count, const std::function<void()>& work) {
    const int before = count;
    work();
    return count - before;
  }

  const Tensor x = small_integers(ctx, {3, deep});
  /// With an even width, the emulated product needs no workspace, whose address could change too.
  const Tensor weight = small_integers(ctx, {deep, 6}, 2);
};

TEST_F(CallsOnGpu, AWarmCallIsOneGraphWithOnlyItsNewAddressesUpdated) {
  const auto compiled = jit(many_launches);
  std::vector<Tensor> held;
  const auto call = [&] { held.push_back(compiled(x, weight)); };
  for (int i = 0; i < 3; ++i) call();
  EXPECT_EQ(added_to(counts().graph_launches, call), 1);
  EXPECT_EQ(added_to(counts().kernel_launches, call), 0);
  EXPECT_EQ(added_to(counts().library_products, call), 0);
  EXPECT_EQ(added_to(counts().node_updates, call), 1);
  compiled(x, weight);
  EXPECT_EQ(added_to(counts().node_updates, [&] { compiled(x, weight); }), 0);
}

TEST_F(CallsOnGpu, ASmallFunctionIsOneLaunch) {
  const Tensor row = small_integers(ctx, {1, 32});
  const Tensor matrix = small_integers(ctx, {32, 64});
  EXPECT_EQ(added_to(counts().kernel_launches, [&] { jit(few_small_steps)(row, matrix); }), 1);
}

TEST_F(CallsOnGpu, TheLaunchesOfASmallScanDoNotGrowWithItsLength) {
  const auto launches = [&](int turns) {
    const Tensor state = small_integers(ctx, {2, 20});
    const Tensor inputs = small_integers(ctx, {turns, 2, 20});
    const Tensor matrix = small_integers(ctx, {20, 20});
    return added_to(counts().kernel_launches, [&] { jit(recurrence)(state, inputs, matrix); });
  };
  EXPECT_EQ(launches(10), launches(100));
}

TEST_F(CallsOnGpu, ABiasNeedsNoKernelAfterCublasLt) {
  const Tensor bias = small_integers(ctx, {6});
  const auto layer = jit([&](const Tensor& a, const Tensor& b) { return matmul(a, b) + bias; });
  EXPECT_EQ(added_to(counts().kernel_launches, [&] { layer(x, weight); }), 0);
}

TEST_F(CallsOnGpu, SixteenBitOperandsGoToCublasLtAsTheyAre) {
  const auto product = jit([](const Tensor& a, const Tensor& b) { return matmul(a, b); });
  for (const DType dtype : {float16, bfloat16}) {
    EXPECT_EQ(added_to(counts().narrow_products,
                       [&] { product(astype(x, dtype), astype(weight, dtype)); }),
              1);
  }
}

TEST_F(CallsOnGpu, Tf32IsUsedOnRequest) {
  const auto product = [](AbstractContext& on) {
    return matmul(on.full({1, deep}, 2049), matrix_transpose(one_hot(on.arange(1), deep)));
  };
  EXPECT_TRUE(holds(product(ctx), {2049}));
  EXPECT_TRUE(
      holds(product(*make_cuda({.devices = {{.name = "GPU", .allows_tf32 = true}}})), {2048}));
}

Tensor convolved(AbstractContext& on, std::int64_t side) {
  return conv(small_integers(on, {2, 64, side, side}), small_integers(on, {64, 64, 3, 3}, 2));
}

#if __has_include(<cudnn.h>)
TEST_F(CallsOnGpu, OnlyALargeConvolutionGoesToCudnn) {
  EXPECT_EQ(added_to(counts().convolutions, [&] { convolved(ctx, 5); }), 0);
  EXPECT_EQ(added_to(counts().convolutions, [&] { convolved(ctx, 45); }), 1);
  const ContextPtr rounding = make_cuda({.devices = {{.name = "GPU", .allows_tf32 = true}}});
  EXPECT_EQ(added_to(counts().tf32_convolutions, [&] { convolved(*rounding, 45); }), 1);
}
#endif

TEST_F(CallsOnGpu, AConvolutionThatCudnnRefusesIsAProduct) {
  counts().refuses_convolutions = true;
  const auto check = [&] {
    EXPECT_TRUE(agrees_with_cpu(ctx, [](AbstractContext& on) { return convolved(on, 45); }));
  };
  EXPECT_EQ(added_to(counts().library_products, check), 1);
}

TEST_F(CallsOnGpu, WhatCudaRefusesIsDoneAnotherWay) {
  const Tensor expected = many_launches(x, weight);
  counts().refuses_graphs = counts().refuses_products = true;
  const ContextPtr other = make_cuda();
  const auto compiled = jit(many_launches);
  const auto calls = [&] {
    for (int call = 0; call < 5; ++call) {
      EXPECT_TRUE(identical(
          compiled(small_integers(*other, {3, deep}), small_integers(*other, {deep, 6}, 2)),
          expected));
    }
  };
  EXPECT_EQ(added_to(counts().library_products, calls), 0);
}

}  // namespace
}  // namespace rt::test
