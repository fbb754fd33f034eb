#pragma once

#include <cuda_runtime_api.h>

#include "status.hpp"

namespace rt::gpu {

/// A stream that never waits for the legacy one. It is made and destroyed with its GPU current.
class OwnStream {
 public:
  OwnStream() {
    check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "create a stream");
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { succeeded(cudaStreamDestroy(handle_)); }

  [[nodiscard]] cudaStream_t handle() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

}  // namespace rt::gpu
