#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

#include "cuda/contexts.hpp"
#include "cuda/new_process.hpp"
#include "cuda/training.hpp"
#include "support/checks.hpp"
#include "support/op_table.hpp"

/// The tests that need a GPU. They are skipped where there is none.
namespace rt::test {
namespace {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      RecordProperty("device", ctx.device("GPU").description());
    } catch (const Error& error) {
      if (error.code() != Code::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  ContextPtr owner = make_cuda();
  AbstractContext& ctx = *owner;
};

class OpsOnGpu : public OnGpu, public testing::WithParamInterface<OpCase> {};

TEST_P(OpsOnGpu, MatchTheReference) {
  const auto scope = ctx.on("GPU");
  check_case(GetParam(), ctx, Mode::eager);
  check_case(GetParam(), ctx, Mode::jit);
}

INSTANTIATE_TEST_SUITE_P(Table, OpsOnGpu, testing::ValuesIn(op_cases()),
                         testing::PrintToStringParamName());

TEST_F(OnGpu, ValuesSurviveTransfers) {
  std::vector<std::int32_t> values(300'000);
  std::iota(values.begin(), values.end(), 0);
  const Tensor far = ctx.tensor(values, {values.size()});
  const Tensor near = far.to("CPU:0");
  EXPECT_EQ(far.device().name(), "GPU:0");
  EXPECT_EQ(near.to_vector<std::int32_t>(), values);
  EXPECT_TRUE(holds(slice(near, 0, 5, 12, 3).to("GPU:0") + 1, {6, 9, 12}));
  EXPECT_TRUE(holds(flip(slice(far, 0, 0, 3), 0).to("CPU:0"), {2, 1, 0}));
}

TEST_F(OnGpu, AFreedBlockIsReused) {
  CallingThread workers;
  Cuda<> device({workers});
  auto* block = static_cast<std::byte*>(device.allocate(1000));
  ASSERT_NE(block, nullptr);
  device.deallocate(block, 1000);
  ASSERT_EQ(device.allocate(990), block);
  device.deallocate(block, 990);
}

TEST_F(OnGpu, ReuseWaitsForQueuedReaders) {
  std::vector<Tensor> sums(16);
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sum(ctx.arange(1 << 16) * i);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    EXPECT_EQ(sums[i].item<std::int64_t>(), i * 65535 * 32768);
  }
}

TEST_F(OnGpu, RecoversFromRunningOutOfMemory) {
  EXPECT_TRUE(fails(Code::resource_exhausted, {"out of memory", "GPU"},
                    [&] { return ctx.arange(std::int64_t{1} << 40); }));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_TRUE(holds(ctx.arange(3) + 1, {1, 2, 3}));
}

TEST_F(OnGpu, RecoversFromABadIndex) {
  const Tensor x = vector_of(ctx, {1, 2, 3});
  const Tensor bad = ctx.tensor<std::int64_t>({0, 5, 1}, {3});
  EXPECT_TRUE(fails(Code::out_of_range, {"index 5", "size 3"}, [&] { return take(x, bad); }));
  EXPECT_TRUE(
      fails(Code::out_of_range, {"index -5", "size 3"}, [&] { return scatter_add(x, -bad, x); }));
  EXPECT_TRUE(holds(take(x, minimum(bad, 2)), {1, 3, 2}));
}

TEST_F(OnGpu, CountsPast32Bits) {
  constexpr std::int64_t size = (std::int64_t{1} << 31) + 8;
  const Tensor zeros = broadcast_to(ctx.zeros({1}, uint8), {size});
  const Tensor x = update_slice(zeros, ctx.ones({1}, uint8), 0, size - 1);
  EXPECT_TRUE(holds(max(x), {1}));
}

TEST_F(OnGpu, LongSumsDoNotStall) {
  const Tensor ones = ctx.ones({1 << 25, 3});
  EXPECT_TRUE(holds(mean(ones, {0}), {1, 1, 1}));
  EXPECT_TRUE(holds(mean(reshape(ones, {3, 1 << 25}), {1}), {1, 1, 1}));
}

TEST_F(OnGpu, MatmulKeepsEveryBitOfFloat32) {
  const Tensor identity = one_hot(ctx.arange(128), 128);
  const Tensor x = ctx.full({128, 128}, 2049);
  EXPECT_TRUE(identical(matmul(x, identity), x));
}

TEST_F(OnGpu, MatmulTakesABatchLargerThanAGridAxis) {
  const Tensor x = reshape(ctx.arange(140'002, float64), {70'001, 1, 2});
  EXPECT_TRUE(identical(matmul(x, matrix_transpose(x)), sum(x * x, {2}, keepdims)));
}

TEST_F(OnGpu, TrainsAsTheCpuDoesAndRepeatsExactly) {
  const Floats expected = train_classifier(*make_cpu());
  const Floats losses = train_classifier(ctx);
  for (std::size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], expected[i], 1e-3);
  EXPECT_LT(losses.back(), losses.front() / 2);
  EXPECT_EQ(train_classifier(ctx), losses);
}

TEST_F(OnGpu, ThreadsShareTheDevice) {
  in_threads(4, [&](int thread) {
    const Tensor x = ctx.full({100, 100}, thread);
    for (int i = 0; i < 10; ++i) {
      EXPECT_TRUE(holds(sum(matmul(x, x)), {1e6 * thread * thread}));
    }
  });
}

TEST_F(OnGpu, LeavesTheCurrentGpuAsItWas) {
  int count = 0;
  ASSERT_EQ(cudaGetDeviceCount(&count), cudaSuccess);
  if (count < 2) GTEST_SKIP() << "needs two GPUs";
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  train_classifier(*make_cuda());
  int current = 0;
  EXPECT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 1);
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
}

/// Made before `main`, and so destroyed after CUDA has shut down.
Tensor outlives_cuda;  // NOLINT(*-avoid-non-const-global-variables)

TEST_F(OnGpu, AStaticTensorMayOutliveCuda) {
  expect_clean_exit([] {
    const Tensor x = make_cuda()->ones({8, 8});
    outlives_cuda = matmul(x, x) + 1;
    EXPECT_EQ(outlives_cuda.device().type(), "GPU");
  });
}

}  // namespace
}  // namespace rt::test
