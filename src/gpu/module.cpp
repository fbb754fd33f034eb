#include "module.hpp"

#include "nvrtc.hpp"
#include "status.hpp"

namespace rt::gpu {

Module::Module(Queue& queue, const std::string& source, const char* entry)
    : gpu_(queue.gpu()), stream_(queue.stream()) {
  load_image(source, queue.properties().architecture, queue.disk_store(),
             [&](const std::string& image) { load(image, entry); });
}

void Module::load(const std::string& image, const char* entry) {
  const CurrentGpu current(gpu_);
  check(cudaLibraryLoadData(&library_, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  cudaError_t status = cudaLibraryGetKernel(&kernel_, library_, entry);
  // The driver loads lazily. This makes it refuse a bad image now, and not at the launch.
  cudaFuncAttributes attributes{};
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel_);
  if (status != cudaSuccess) succeeded(cudaLibraryUnload(library_));
  check(status, "load a kernel");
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
