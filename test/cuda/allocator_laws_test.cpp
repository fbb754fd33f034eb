#include <rt/device/cuda.hpp>
#include <rt/laws/allocator.hpp>

#include "cuda/on_gpu.hpp"

namespace {

/// The GPU has started, so that pinned blocks are pinned as they are taken.
class OnStartedGpu : public rt::test::OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!IsSkipped()) ctx.tensor<float>({1}, {1});
  }
};

using Pooled = rt::Pool<rt::CudaBlocks>;
using Cached = rt::Caching<rt::CudaBlocks>;
using Pinned = rt::Cuda<>::Pinned;

}  // namespace

template <>
class AllocatorLaws<rt::CudaBlocks> : public OnStartedGpu {};
template <>
class AllocatorLaws<Pooled> : public OnStartedGpu {};
template <>
class AllocatorLaws<Cached> : public OnStartedGpu {};
template <>
class AllocatorLaws<rt::CudaPinnedBlocks> : public OnStartedGpu {};
template <>
class AllocatorLaws<Pinned> : public OnStartedGpu {};

namespace {

INSTANTIATE_TYPED_TEST_SUITE_P(GpuBlocks, AllocatorLaws, testing::Types<rt::CudaBlocks>);
INSTANTIATE_TYPED_TEST_SUITE_P(GpuPool, AllocatorLaws, testing::Types<Pooled>);
INSTANTIATE_TYPED_TEST_SUITE_P(GpuCaching, AllocatorLaws, testing::Types<Cached>);
INSTANTIATE_TYPED_TEST_SUITE_P(GpuPinnedBlocks, AllocatorLaws,
                               testing::Types<rt::CudaPinnedBlocks>);
INSTANTIATE_TYPED_TEST_SUITE_P(GpuPinnedPool, AllocatorLaws, testing::Types<Pinned>);

}  // namespace
