#include <array>
#include <chrono>
#include <memory>
#include <span>
#include <thread>

#include <cuda_runtime_api.h>

#include <rt/device/cuda.hpp>

#include "cuda/on_gpu.hpp"
#include "support/accelerator.hpp"

/// What a GPU's lanes promise beyond those of any accelerator.
namespace rt::test {
namespace {

using LanesOnGpu = OnGpu;
using namespace std::chrono_literals;

void run_bad_copy(const KernelCall& call) {
  const auto no_direction = static_cast<cudaMemcpyKind>(7);  // NOLINT(*EnumCastOutOfRange)
  cudaMemcpyAsync(call.outputs[0].data, call.inputs[0].data, 1, no_direction,
                  static_cast<cudaStream_t>(call.stream.handle));
}

Tensor bad_copy(const Tensor& x) {
  static constexpr std::array kernels{CustomKernel{"GPU", run_bad_copy}};
  static constexpr Composite op{.name = "bad_copy",
                                .infer = [](const Operation&, std::span<const Spec> in,
                                            std::span<Spec> out) { out[0] = in[0]; },
                                .kernels = kernels};
  return apply_op({.op = Op::composite, .composite = &op}, x);
}

Options with_stream(const char* device, cudaStream_t stream) {
  return {.devices = {{.name = device, .stream = Stream{stream}}}};
}

TEST_F(LanesOnGpu, TheLegacyStreamMayBeTheApplications) {
  for (cudaStream_t stream : {cudaStream_t{}, cudaStreamLegacy}) {
    const ContextPtr context = make_cuda(with_stream("GPU", stream));
    const Tensor x = vector_of(*context, {1, 2});
    const auto work = [&] { return (x + 1).to("CPU"); };
    EXPECT_TRUE(holds(work(), {2, 3}));
    Gate gate;
    gate.block({stream});
    const Tensor result = work();
    gate.await_arrival();
    EXPECT_FALSE(result.is_ready());
    gate.open();
    EXPECT_TRUE(holds(result, {2, 3}));
  }
}

TEST_F(LanesOnGpu, ThePerThreadStreamIsRefused) {
  EXPECT_TRUE(fails(Code::invalid_argument, {"GPU:0", "cudaStreamPerThread"},
                    [] { make_cuda(with_stream("GPU:0", cudaStreamPerThread)); }));
}

TEST_F(LanesOnGpu, AnotherGpusStreamIsRefused) {
  if (Cuda<>::count() < 2) GTEST_SKIP() << "needs two GPUs";
  const std::shared_ptr<Stream> stream = accelerator::make_stream();
  EXPECT_TRUE(fails(Code::invalid_argument, {"GPU:1 a stream of GPU:0"}, [&] {
    make_cuda(with_stream("GPU:1", static_cast<cudaStream_t>(stream->handle)));
  }));
}

TEST_F(LanesOnGpu, AFailedLaunchOfACustomKernelIsThrown) {
  const Tensor x = vector_of(ctx, {1});
  EXPECT_TRUE(fails(Code::internal, {"GPU:0", "bad_copy"}, [&] { bad_copy(x); }));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_TRUE(holds(x + 1, {2}));
}

TEST_F(LanesOnGpu, AnEarlierErrorStaysTheApplications) {
  const Tensor x = vector_of(ctx, {1});
  ASSERT_EQ(cudaSetDevice(Cuda<>::count()), cudaErrorInvalidDevice);
  Gate gate;
  gate.open();
  const Tensor passed = gate.pass(x);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_TRUE(holds(passed, {1}));
}

TEST_F(LanesOnGpu, AskingAndTimingLeaveNoErrorAndDoNotWaitForKernels) {
  CallingThread workers;
  Cuda<> device({workers});
  const auto first = device.lanes().record(Lane::compute, true);
  Gate gate;
  gate.block(device.stream());
  std::this_thread::sleep_for(1100ms);  // Long enough for the clocks to be compared again.
  const auto held = device.lanes().record(Lane::compute, true);
  EXPECT_FALSE(held->has_passed());
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  const auto opened = Event::Clock::now();
  gate.open();
  EXPECT_GE(held->time(), opened - 1ms);
  EXPECT_LT(held->time(), opened + 1s);
  EXPECT_LT(first->time(), opened);
  EXPECT_TRUE(held->has_passed());
}

}  // namespace
}  // namespace rt::test
