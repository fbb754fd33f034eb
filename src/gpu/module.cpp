#include "module.hpp"

#include <algorithm>
#include <cstddef>

#include "nvrtc.hpp"
#include "prelude.hpp"
#include "source.hpp"
#include "status.hpp"

namespace rt::gpu {
namespace {

constexpr std::ptrdiff_t most_unused_modules = 1024;

}  // namespace

Module::Module(Queue& queue, const std::string& image)
    : gpu_(queue.gpu()), stream_(queue.stream()) {
  const CurrentGpu current(gpu_);
  check(cudaLibraryLoadData(&library_, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  cudaError_t status = cudaLibraryGetKernel(&kernel_, library_, entry_name);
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

void Module::launch(unsigned blocks, unsigned threads, Arguments& arguments) const {
  void* argument = arguments.data();
  check(cudaLaunchKernel(kernel_, dim3(blocks), dim3(threads), &argument, 0, stream_),
        "launch a kernel");
}

std::vector<std::shared_ptr<const Module>> Modules::get(std::span<const std::string> sources) {
  const std::scoped_lock lock(mutex_);
  const auto is_unused = [](const auto& entry) { return entry.second.use_count() == 1; };
  if (std::ranges::count_if(by_source_, is_unused) > most_unused_modules) {
    std::erase_if(by_source_, is_unused);
  }

  std::vector<std::string> missing;
  std::vector<std::string> programs;
  for (const std::string& source : sources) {
    if (by_source_.contains(source) || std::ranges::count(missing, source) > 0) continue;
    missing.push_back(source);
    programs.push_back(prelude() + source);
  }
  load_images(programs, queue_.properties().architecture, queue_.disk_store(), workers_,
              [&](std::size_t i, const std::string& image) {
                by_source_.emplace(missing[i], std::make_shared<const Module>(queue_, image));
              });

  std::vector<std::shared_ptr<const Module>> modules;
  modules.reserve(sources.size());
  for (const std::string& source : sources) modules.push_back(by_source_.at(source));
  return modules;
}

}  // namespace rt::gpu
