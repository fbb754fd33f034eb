#include "module.hpp"

#include "nvrtc.hpp"
#include "status.hpp"

namespace rt::gpu {

Module::Module(Queue& queue, const std::string& source, const char* entry)
    : gpu_(queue.gpu()), stream_(queue.stream()) {
  const std::string image = compile_source(source, queue.properties().architecture);
  const CurrentGpu current(gpu_);
  check(cudaLibraryLoadData(&library_, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  const cudaError_t status = cudaLibraryGetKernel(&kernel_, library_, entry);
  if (status != cudaSuccess) succeeded(cudaLibraryUnload(library_));
  check(status, "find a loaded kernel");
}

Module::~Module() {
  const CurrentGpu current(gpu_);
  drain(stream_);
  succeeded(cudaLibraryUnload(library_));
}

void Module::launch(unsigned blocks, unsigned threads, void* argument) const {
  const CurrentGpu current(gpu_);
  check(cudaLaunchKernel(kernel_, dim3(blocks), dim3(threads), &argument, 0, stream_),
        "launch a kernel");
}

}  // namespace rt::gpu
