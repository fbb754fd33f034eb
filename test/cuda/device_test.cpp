#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

#include "cuda/new_process.hpp"
#include "cuda/on_gpu.hpp"
#include "cuda/training.hpp"
#include "gpu/toolkit_library.hpp"
#include "support/checks.hpp"
#include "support/op_table.hpp"

/// The tests that need a GPU. They are skipped where there is none.
namespace rt::test {
namespace {

class OpsOnGpu : public OnUnpooledGpu, public testing::WithParamInterface<OpCase> {};

TEST_P(OpsOnGpu, MatchTheReference) {
  const auto scope = ctx.on("GPU");
  check_case(GetParam(), ctx, Mode::eager);
  check_case(GetParam(), ctx, Mode::jit);
}

INSTANTIATE_TEST_SUITE_P(Table, OpsOnGpu, testing::ValuesIn(op_cases()),
                         testing::PrintToStringParamName());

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

TEST_F(OnGpu, RunningOutOfScratchMemoryNamesTheUseAndTheLimit) {
  const ContextPtr small = make_cuda({.devices = {{"GPU", {.limit = 768}}}});
  const Tensor x = vector_of(*small, {1, 2, 3});
  const Tensor index = small->arange(1);
  EXPECT_TRUE(fails(Code::resource_exhausted, {"GPU:0", "more bytes", "768 in use", "limit of 768"},
                    [&] { return take(x, index); }));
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
  for (const int size : {1, 128, 256}) {
    const Tensor x = ctx.full({size, size}, 2049);
    EXPECT_TRUE(identical(matmul(x, one_hot(ctx.arange(size), size)), x));
  }
}

TEST_F(OnGpu, MatmulTakesABatchLargerThanAGridAxis) {
  const Tensor x = reshape(ctx.arange(70'001L * 64, float64), {70'001, 8, 8});
  const Tensor column = slice(x, 2, 0, 1);
  EXPECT_TRUE(identical(matmul(x, column), sum(x * matrix_transpose(column), {2}, keepdims)));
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

int current_gpu() {
  int ordinal = -1;
  EXPECT_EQ(cudaGetDevice(&ordinal), cudaSuccess);
  return ordinal;
}

/// Whether the process has a context on a GPU.
bool has_started(int ordinal) {
  const gpu::ToolkitLibrary driver = gpu::ToolkitLibrary::driver();
  const decltype(&cuDeviceGet) get_device = driver.find("cuDeviceGet");
  const decltype(&cuDevicePrimaryCtxGetState) get_state = driver.find("cuDevicePrimaryCtxGetState");
  CUdevice device = 0;
  unsigned flags = 0;
  int is_active = 0;
  EXPECT_EQ(get_device(&device, ordinal), CUDA_SUCCESS);
  EXPECT_EQ(get_state(device, &flags, &is_active), CUDA_SUCCESS);
  return is_active != 0;
}

/// An allocator of the application's, for the last GPU.
struct OnLastGpu {
  OnLastGpu() { expect_current(); }
  OnLastGpu(const OnLastGpu&) = delete;
  OnLastGpu& operator=(const OnLastGpu&) = delete;
  ~OnLastGpu() { expect_current(); }

  static void* allocate(std::size_t bytes, Stream stream) {
    expect_current();
    return CudaBlocks::allocate(bytes, stream);
  }
  static void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    expect_current();
    CudaBlocks::deallocate(block, bytes, stream);
  }
  static void expect_current() { EXPECT_EQ(current_gpu(), Cuda<>::count() - 1); }
};

TEST_F(OnGpu, AnAllocatorAlwaysFindsItsGpuCurrent) {
  CallingThread workers;
  Cuda<Caching<OnLastGpu>> device({workers, Cuda<>::count() - 1});
  auto* block = static_cast<std::byte*>(device.allocate(1000));
  ASSERT_NE(block, nullptr);
  device.deallocate(block, 1000);
  ASSERT_EQ(device.allocate(990), block);
  device.deallocate(block, 990);
  device.trim();
  EXPECT_EQ(device.memory().reserved, 0U);
  device.deallocate(static_cast<std::byte*>(device.allocate(1)), 1);
  EXPECT_EQ(current_gpu(), 0);
}

TEST_F(OnGpu, OnlyAGpuThatIsUsedStarts) {
  expect_clean_exit([] {
    const int last = Cuda<>::count() - 1;
    ContextPtr context = make_cuda({.devices = {{"GPU", {.limit = 1 << 28}}}});
    const Tensor early = context->tensor<float>({1, 2, 3, 4}, {2, 2}, {true, true});
    context->synchronize();
    context->device("GPU:0").trim();
    EXPECT_EQ(context->device("GPU:0").memory().limit, 1U << 28);
    EXPECT_FALSE(has_started(0) || has_started(last));
    {
      const Scope scope = context->on("GPU:" + std::to_string(last));
      EXPECT_TRUE(holds(matmul(early, early) + 1, {8, 11, 16, 23}));
    }
    context.reset();
    for (int ordinal = 0; ordinal <= last; ++ordinal) {
      EXPECT_EQ(has_started(ordinal), ordinal == last);
    }
    cudaPointerAttributes attributes{};
    EXPECT_EQ(cudaPointerGetAttributes(&attributes, early.state().data), cudaSuccess);
    EXPECT_EQ(attributes.type, cudaMemoryTypeHost) << "it was never pinned";
  });
}

TEST_F(OnGpu, EachWorksWhicheverIsCurrentAndLeavesItSo) {
  if (Cuda<>::count() < 2) GTEST_SKIP() << "needs two GPUs";
  for (const int current : {1, 0}) {
    ASSERT_EQ(cudaSetDevice(current), cudaSuccess);
    const std::string other = "GPU:" + std::to_string(1 - current);
    const Scope scope = ctx.on(other);
    const Tensor m = ctx.tensor<float>({1, 2, 3, 4}, {2, 2});
    EXPECT_TRUE(holds(take(matmul(m, m), ctx.arange(1)), {7, 10}));
    EXPECT_TRUE(fails(Code::resource_exhausted, {other},
                      [&] { return ctx.arange(std::int64_t{1} << 40); }));
    EXPECT_EQ(current_gpu(), current);
  }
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

TEST_F(OnGpu, AProcessMayExitWhileAsyncOpsAreStillToBeCompiled) {
  expect_clean_exit([] {
    static const ContextPtr context = make_cuda({.async = true});
    const Tensor x = context->ones({8, 8});
    EXPECT_TRUE(holds(sum(matmul(x, x)), {512}));
    for (const DType dtype : {float32, float64})
      tanh(exp(matmul(astype(x, dtype), astype(x, dtype))));
  });
}

}  // namespace
}  // namespace rt::test
