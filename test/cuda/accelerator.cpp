#include "support/accelerator.hpp"

#include <utility>

#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

#include "cuda/contexts.hpp"

namespace rt::test::accelerator {
namespace {

using Work = std::function<void()>;

cudaStream_t handle_of(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

}  // namespace

std::string type() { return "GPU"; }

ContextPtr make(const Options& options) { return make_cuda(options); }

std::function<ContextPtr(const Options&)> manager(const Options& options) {
  return cuda_manager(options);
}

std::shared_ptr<Stream> make_stream() {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  return {new Stream{stream}, [](const Stream* made) {
            EXPECT_EQ(cudaStreamDestroy(handle_of(*made)), cudaSuccess);
            delete made;
          }};
}

AnyAllocator make_source() { return std::make_shared<CudaBlocks>(); }

/// `work` must not call CUDA, nor wait for the work of another stream.
void launch(Stream stream, Work work) {
  const auto run_once = [](void* queued) {
    (*std::unique_ptr<Work>(static_cast<Work*>(queued)))();
  };
  EXPECT_EQ(cudaLaunchHostFunc(handle_of(stream), run_once, new Work(std::move(work))),
            cudaSuccess);
}

void copy(Stream stream, void* destination, const void* source, std::size_t bytes) {
  EXPECT_EQ(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, handle_of(stream)),
            cudaSuccess);
}

}  // namespace rt::test::accelerator
