#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

#include "cuda/contexts.hpp"
#include "cuda/new_process.hpp"
#include "support/checks.hpp"

/// These tests hide any GPU, so they run everywhere.
namespace rt::test {
namespace {

ContextPtr start_without_gpu(const Options& options = {}) {
  setenv("CUDA_VISIBLE_DEVICES", "-1", 1);  // NOLINT(concurrency-mt-unsafe)
  return make_cuda(options);
}

TEST(WithoutGpu, TheCpuDoesTheWork) {
  expect_clean_exit([] {
    const ContextPtr ctx = start_without_gpu();
    EXPECT_EQ(ctx->devices().size(), 1U);
    const Tensor m = ctx->tensor<float>({1, 2, 3, 4}, {2, 2});
    const Tensor y = matmul(m, m) + 1;
    EXPECT_EQ(y.device().type(), "CPU");
    EXPECT_TRUE(holds(y, {8, 11, 16, 23}));
  });
}

TEST(WithoutGpu, AskingForItSaysWhy) {
  expect_clean_exit([] {
    const ContextPtr ctx = start_without_gpu();
    int driver = 0;
    cudaDriverGetVersion(&driver);
    const char* reason = driver == 0 ? "no NVIDIA driver is installed" : "the NVIDIA driver";
    const Tensor x = ctx->ones({2});
    EXPECT_TRUE(fails(Code::unavailable, {"GPU", reason}, [&] { return x.to("GPU:0"); }));
    EXPECT_TRUE(fails(Code::unavailable, {"GPU", reason}, [&] { return ctx->on("GPU"); }));
    EXPECT_TRUE(holds(x + x, {2, 2}));
  });
}

TEST(WithoutGpu, NothingIsPinned) {
  expect_clean_exit([] {
    const ContextPtr ctx = start_without_gpu();
    EXPECT_EQ(Cuda<>::count(), 0);
    EXPECT_EQ(CudaPinnedBlocks::allocate(4096, {}), nullptr);
    const Tensor x = ctx->tensor(Floats(1000, 1), {1000}, {.gpu_compatible = true});
    EXPECT_FALSE(x.is_pinned());
    EXPECT_TRUE(holds(sum(x), {1000}));
  });
}

TEST(WithoutGpu, SoftPlacementFallsBackToTheCpu) {
  expect_clean_exit([] {
    const ContextPtr ctx = start_without_gpu({.soft_placement = true});
    for (const char* name : {"GPU", "GPU:0", "GPU:1"}) {
      const Scope scope = ctx->on(name);
      const Tensor y = ctx->ones({2}) + 1;
      EXPECT_EQ(home(y), "CPU:0");
      EXPECT_TRUE(holds(y, {2, 2}));
    }
  });
}

TEST(WithoutGpu, ItsOptionsAreHarmless) {
  expect_clean_exit([] {
    for (const int count : {0, 1, 4}) {
      const ContextPtr ctx = start_without_gpu(
          {.device_count = {{"GPU", count}},
           .devices = {
               {"GPU", {.limit = 1 << 20, .grows = false}}, {"GPU:0", {}, Stream{}}, {"GPU:3"}}});
      EXPECT_EQ(ctx->devices().size(), 1U);
      EXPECT_TRUE(holds(ctx->ones({2}) + 1, {2, 2}));
      ctx->synchronize();
    }
  });
}

TEST(WithoutGpu, TheLargeLibrariesStayOnDisk) {
  expect_clean_exit([] {
    const ContextPtr ctx = start_without_gpu();
    std::ostringstream mapped;
    mapped << std::ifstream("/proc/self/maps").rdbuf();
    EXPECT_TRUE(mentions(mapped.str(), {"libc.so"}));
    EXPECT_FALSE(mentions(mapped.str(), {"libnvrtc"}));
    EXPECT_FALSE(mentions(mapped.str(), {"libcublasLt"}));
  });
}

}  // namespace
}  // namespace rt::test
