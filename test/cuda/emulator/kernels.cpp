// Loading and launching kernels.
#include <cstring>
#include <memory>
#include <vector>

#include <dlfcn.h>

#include "cuda/emulator/blocks.hpp"
#include "cuda/emulator/counts.hpp"
#include "cuda/emulator/machine.hpp"

struct CUlib_st {
  void (*entry)(const void*) = nullptr;
  unsigned argument_bytes = 0;
  unsigned most_threads = 0;
  /// Shared with each launch that is queued, or is part of a graph.
  std::shared_ptr<int> users = std::make_shared<int>();
};

namespace emulator {

Work launch_of(const cudaKernelNodeParams& launch) {
  const auto& library = *static_cast<const CUlib_st*>(launch.func);
  const auto [blocks, grid_y, grid_z] = launch.gridDim;
  const auto [threads, block_y, block_z] = launch.blockDim;
  require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, "one axis");
  require(blocks > 0 && blocks <= INT32_MAX, "the limit of a grid");
  require(threads > 0 && threads % 32 == 0 && threads <= library.most_threads, "the launch bounds");
  require(library.argument_bytes <= 4096 && library.most_threads <= 1024, "every GPU's limits");
  std::vector<const void*> words(library.argument_bytes / sizeof(void*));
  std::memcpy(static_cast<void*>(words.data()), launch.kernelParams[0], library.argument_bytes);
  for (const void* word : words) {
    const Allocation* block = find(machine().allocations, word, 1);
    require(block == nullptr || block->gpu == current_gpu(), "no address of another GPU");
  }
  return [library, words, blocks, threads] {
    run_grid(library.entry, static_cast<const void*>(words.data()), blocks, threads);
  };
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  void* handle = dlopen(static_cast<const char*>(image), RTLD_NOW);
  if (handle == nullptr) return refuse(cudaErrorInvalidKernelImage);
  const auto* limits = static_cast<const unsigned*>(dlsym(handle, "emulated_limits"));
  return succeed([&](Lock& lock) {
    wait_for_gpu(lock);
    *library =
        new CUlib_st{reinterpret_cast<void (*)(const void*)>(dlsym(handle, "emulated_entry")),
                     limits[0], limits[1]};
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char*) {
  *kernel = reinterpret_cast<cudaKernel_t>(library);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  const std::unique_ptr<CUlib_st> owner(library);
  return succeed([&](Lock& lock) {
    require(library->users.use_count() == 1, "nothing uses a kernel that is unloaded");
    wait_for_gpu(lock);
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t, cudaStream_t stream) {
  return succeed([&](Lock& lock) {
    constexpr std::int64_t deepest_queue = 1024;
    ++counts().kernel_launches;
    wait_for(lock, resolve(stream), resolve(stream)->posted - deepest_queue);
    // NOLINTNEXTLINE(*-const-cast)
    post(stream, launch_of({const_cast<void*>(kernel), grid, block, 0, arguments, nullptr}));
  });
}
