#include "discovery.hpp"

#include <iterator>

#include <rt/core/error.hpp>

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

int count_gpus() noexcept {
  int count = 0;
  return succeeded(cudaGetDeviceCount(&count)) ? count : 0;
}

Properties properties_of(int ordinal) {
  int count = 0;
  check_start(cudaGetDeviceCount(&count));
  if (count == 0) check_start(cudaErrorNoDevice);
  if (ordinal < 0 || ordinal >= count) {
    fail(Code::unavailable, "there is no GPU:", ordinal, "; the NVIDIA driver shows ", count);
  }

  cudaDeviceProp properties{};
  check_start(cudaGetDeviceProperties(&properties, ordinal));
  const char* name = std::data(properties.name);
  const int architecture = 10 * properties.major + properties.minor;
  if (architecture < oldest_architecture) {
    fail(Code::unavailable, "the GPU (", name, ", sm_", architecture, ") is too old for CUDA ",
         version_text(CUDART_VERSION), ", which needs sm_", oldest_architecture, " or later");
  }
  return {detail::join(name, " (sm_", architecture, ", ", properties.totalGlobalMem >> 20,
                       " MiB), CUDA ", version_text(CUDART_VERSION)),
          architecture};
}

}  // namespace rt::gpu
