// Contexts, errors and discovery.
#include "cuda/emulator/machine.hpp"

#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <print>
#include <utility>

#include <sys/mman.h>

namespace emulator {
namespace {

struct ThreadState {
  cudaError_t last_error = cudaSuccess;
  std::array<CUcontext, 32> contexts{};
  std::size_t depth = 0;
};

thread_local ThreadState thread;

int count_gpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-') ? 0 : 2;
}

CUctx_st& context_of(int gpu) { return machine().contexts.at(static_cast<std::size_t>(gpu)); }

void shut_down() {
  Lock lock(machine().mutex);
  for (cudaStream_t stream : std::set(machine().streams)) wait_for(lock, stream, stream->posted);
  machine().has_shut_down = true;
}

/// Before any thread starts, so that each inherits the protection of device memory.
[[gnu::constructor]] void make_machine() { machine(); }

}  // namespace

void require(bool holds, const char* rule, std::source_location place) {
  if (holds) return;
  std::println(stderr, "CUDA's rule is broken in {}: {}", place.function_name(), rule);
  std::abort();
}

Machine::Machine() : protection_key(pkey_alloc(0, PKEY_DISABLE_ACCESS)) {}

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

int current_gpu() {
  if (thread.depth == 0) thread.contexts.at(thread.depth++) = &context_of(0);
  CUctx_st& context = *thread.contexts.at(thread.depth - 1);
  context.is_active = true;
  return context.gpu;
}

cudaError_t refuse(cudaError_t error) { return thread.last_error = error; }

cudaError_t call(const std::function<cudaError_t(Lock&)>& body) {
  Lock lock(machine().mutex);
  return machine().has_shut_down ? refuse(cudaErrorCudartUnloading) : body(lock);
}

cudaError_t succeed(const std::function<void(Lock&)>& body) {
  return call([&](Lock& lock) {
    current_gpu();
    body(lock);
    return cudaSuccess;
  });
}

}  // namespace emulator

using namespace emulator;

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "an emulated error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const Lock lock(machine().mutex);
  *context = &context_of(device);
  (*context)->is_active = true;
  return machine().has_shut_down ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* is_active) {
  const Lock lock(machine().mutex);
  *is_active = context_of(device).is_active ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const Lock lock(machine().mutex);
  if (machine().has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  thread.contexts.at(thread.depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = thread.contexts.at(--thread.depth);
  return CUDA_SUCCESS;
}

cudaError_t cudaGetLastError() { return std::exchange(thread.last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return thread.last_error; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated error"; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorEmulated"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  [[maybe_unused]] static const int once = std::atexit(shut_down);
  *count = count_gpus();
  return call([&](Lock&) { return *count == 0 ? refuse(cudaErrorNoDevice) : cudaSuccess; });
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = thread.depth == 0 ? 0 : thread.contexts.at(thread.depth - 1)->gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= count_gpus()) return refuse(cudaErrorInvalidDevice);
  if (thread.depth == 0) thread.depth = 1;
  thread.contexts.at(thread.depth - 1) = &context_of(ordinal);
  return succeed([](Lock&) {});
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::snprintf(std::data(properties->name), sizeof properties->name, "Emulator");
  properties->major = 9;
  properties->minor = 0;
  properties->totalGlobalMem = std::size_t{4} << 30;
  return cudaSuccess;
}
