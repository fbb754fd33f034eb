#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <cuda_runtime_api.h>

#include <rt/core/workers.hpp>

#include "arguments.hpp"
#include "queue.hpp"

namespace rt::gpu {

/// One generated kernel, loaded. It must not outlive its queue.
class Module {
 public:
  Module(Queue& queue, const std::string& image);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  /// Waits for the queued launches.
  ~Module();

  [[nodiscard]] cudaKernel_t kernel() const { return kernel_; }
  /// On the compute stream. The GPU must be current.
  void launch(unsigned blocks, unsigned threads, Arguments& arguments) const;

 private:
  Gpu gpu_;
  cudaStream_t stream_;
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t kernel_ = nullptr;
};

/// The modules of a GPU, by their source.
class Modules {
 public:
  Modules(Queue& queue, Workers& workers) : queue_(queue), workers_(workers) {}

  Queue& queue() { return queue_; }

  /// One for each source, which comes without the prelude. New ones compile side by side.
  std::vector<std::shared_ptr<const Module>> get(std::span<const std::string> sources);

 private:
  Queue& queue_;
  Workers& workers_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Module>> by_source_;
};

}  // namespace rt::gpu
