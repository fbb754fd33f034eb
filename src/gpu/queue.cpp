#include "queue.hpp"

#include <iterator>

#include "nvrtc.hpp"
#include "status.hpp"

namespace rt::gpu {
namespace {

std::string version_text(int version) {
  return detail::join(version / 1000, '.', version % 1000 / 10);
}

std::string why_no_gpu(cudaError_t status) {
  if (status == cudaErrorNoDevice) {
    return "the NVIDIA driver shows no GPU (if there is one, check CUDA_VISIBLE_DEVICES)";
  }
  if (status != cudaErrorInsufficientDriver) return "CUDA did not start: " + describe(status);
  // A missing driver and an old one give the same status.
  int driver = 0;
  if (!succeeded(cudaDriverGetVersion(&driver)) || driver == 0) {
    return "no NVIDIA driver is installed";
  }
  return detail::join("the NVIDIA driver supports CUDA ", version_text(driver),
                      ", but this program was built with CUDA ", version_text(CUDART_VERSION),
                      "; update the driver");
}

void check_start(cudaError_t status) {
  if (!succeeded(status)) fail(Code::unavailable, why_no_gpu(status));
}

}  // namespace

Queue::Queue() {
  int count = 0;
  check_start(cudaGetDeviceCount(&count));
  if (count <= ordinal) check_start(cudaErrorNoDevice);

  cudaDeviceProp properties{};
  check_start(cudaGetDeviceProperties(&properties, ordinal));
  const char* name = std::data(properties.name);
  architecture_ = 10 * properties.major + properties.minor;
  if (architecture_ < oldest_architecture) {
    fail(Code::unavailable, "the GPU (", name, ", sm_", architecture_, ") is too old for CUDA ",
         version_text(CUDART_VERSION), ", which needs sm_", oldest_architecture, " or later");
  }
  description_ = detail::join(name, " (sm_", architecture_, ", ", properties.totalGlobalMem >> 20,
                              " MiB), CUDA ", version_text(CUDART_VERSION));

  const CurrentGpu current;
  check_start(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
}

Queue::~Queue() {
  const CurrentGpu current;
  succeeded(cudaStreamDestroy(stream_));
}

void Queue::clear(std::byte* block, std::size_t bytes) const {
  const CurrentGpu current;
  check(cudaMemsetAsync(block, 0, bytes, stream_), "clear memory");
}

void Queue::copy(void* destination, const void* source, std::size_t bytes,
                 cudaMemcpyKind kind) const {
  const CurrentGpu current;
  check(cudaMemcpyAsync(destination, source, bytes, kind, stream_), "copy memory");
  synchronize();
}

void Queue::synchronize() const {
  const CurrentGpu current;
  check(cudaStreamSynchronize(stream_), "finish its queued work");
}

Module::Module(const Queue& queue, const std::string& source, const char* entry)
    : stream_(queue.stream()) {
  const std::string image = compile_source(source, queue.architecture());
  const CurrentGpu current;
  check(cudaLibraryLoadData(&library_, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  const cudaError_t status = cudaLibraryGetKernel(&kernel_, library_, entry);
  if (status != cudaSuccess) cudaLibraryUnload(library_);
  check(status, "find a loaded kernel");
}

Module::~Module() {
  const CurrentGpu current;
  succeeded(cudaStreamSynchronize(stream_));
  succeeded(cudaLibraryUnload(library_));
}

void Module::launch(unsigned blocks, unsigned threads, void* argument) const {
  const CurrentGpu current;
  check(cudaLaunchKernel(kernel_, dim3(blocks), dim3(threads), &argument, 0, stream_),
        "launch a kernel");
}

}  // namespace rt::gpu
