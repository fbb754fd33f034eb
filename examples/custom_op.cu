// The CUDA kernel of custom_op.cpp. nvcc sees only this small header of rt.
#include <cstdint>

#include <rt/core/custom_kernel.hpp>

static __global__ void scan_rows(const float* x, const float* decay, float* y, std::int64_t rows,
                                 std::int64_t steps) {
  const std::int64_t row = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (std::int64_t i = row * steps; i < (row + 1) * steps; ++i) y[i] = sum = x[i] + *decay * sum;
}

// The buffers are in the GPU's memory. The work goes on rt's stream, and nobody waits for it here.
void decayed_sum_on_gpu(const rt::KernelCall& call) {
  const rt::Shape& shape = call.inputs[0].spec.shape;
  const auto blocks = static_cast<unsigned>((shape[0] + 127) / 128);
  scan_rows<<<blocks, 128, 0, static_cast<cudaStream_t>(call.stream.handle)>>>(
      call.input<float>(0).data(), call.input<float>(1).data(), call.output<float>(0).data(),
      shape[0], shape[1]);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    rt::fail(rt::Code::internal, "decayed_sum: ", cudaGetErrorString(status));
  }
}
