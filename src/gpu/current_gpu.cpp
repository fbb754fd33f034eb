#include "current_gpu.hpp"

#include <utility>

#include <rt/core/error.hpp>

#include "status.hpp"
#include "toolkit_library.hpp"

namespace rt::gpu {
namespace {

struct Api {
  ToolkitLibrary library = ToolkitLibrary::driver();
  decltype(&cuGetErrorString) error_string = library.find("cuGetErrorString");
  decltype(&cuDeviceGet) device = library.find("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) retain = library.find("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxPushCurrent_v2) push = library.find("cuCtxPushCurrent_v2");
  decltype(&cuCtxPopCurrent_v2) pop = library.find("cuCtxPopCurrent_v2");
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

constexpr int no_ordinal = -1;

/// Kept here because a GPU that has failed may not say which one it is.
thread_local int scoped_ordinal = no_ordinal;

}  // namespace

Gpu Gpu::start(int ordinal) {
  Gpu gpu{ordinal};
  CUdevice device = 0;
  CUresult result = api().device(&device, ordinal);
  if (result == CUDA_SUCCESS) result = api().retain(&gpu.context, device);
  if (result == CUDA_SUCCESS) return gpu;
  const char* reason = nullptr;
  api().error_string(result, &reason);
  fail(Code::unavailable, name_of(ordinal),
       " did not start: ", reason != nullptr ? reason : "the driver gave no reason");
}

std::string name_of(int ordinal) { return detail::join("GPU:", ordinal); }

CurrentGpu::CurrentGpu(const Gpu& gpu) noexcept
    : outer_ordinal_(std::exchange(scoped_ordinal, gpu.ordinal)),
      is_pushed_(api().push(gpu.context) == CUDA_SUCCESS) {}

CurrentGpu::~CurrentGpu() {
  CUcontext popped = nullptr;
  if (is_pushed_) api().pop(&popped);
  scoped_ordinal = outer_ordinal_;
}

std::string CurrentGpu::name() {
  int ordinal = scoped_ordinal;
  if (ordinal == no_ordinal && !succeeded(cudaGetDevice(&ordinal))) return "the GPU";
  return name_of(ordinal);
}

}  // namespace rt::gpu
