#pragma once

#include <string>

#include <cuda_runtime_api.h>

#include "queue.hpp"

namespace rt::gpu {

/// One generated kernel, compiled and loaded. It must not outlive its queue.
class Module {
 public:
  Module(Queue& queue, const std::string& source, const char* entry);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  /// Waits for the queued launches.
  ~Module();

  /// `argument` is the kernel's only one, and is copied before this returns.
  void launch(unsigned blocks, unsigned threads, void* argument) const;

 private:
  /// Leaves nothing loaded if it throws.
  void load(const std::string& image, const char* entry);

  Gpu gpu_;
  cudaStream_t stream_;
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t kernel_ = nullptr;
};

}  // namespace rt::gpu
