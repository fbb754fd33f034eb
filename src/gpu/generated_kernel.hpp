#pragma once

#include <map>
#include <memory>
#include <mutex>

#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>

#include "module.hpp"
#include "queue.hpp"
#include "schedule.hpp"

namespace rt::gpu {

/// A kernel on the GPU. Each variant is compiled when a launch first needs it.
class GeneratedKernel final : public CompiledKernel {
 public:
  GeneratedKernel(Queue& queue, const Kernel& kernel);

  void launch(const Launch& launch) override;

 private:
  /// Queues one pass and, if the kernel is indexed, waits for it and reports a bad index.
  void run(Schedule& schedule);
  void run_in_two_passes(Schedule& schedule);
  const Module& module_for(const Variant& variant);
  GeneratedKernel& second_pass();

  Queue& queue_;
  Kernel kernel_;
  bool is_indexed_;
  std::mutex mutex_;
  std::map<Variant, Module> modules_;
  std::unique_ptr<GeneratedKernel> second_pass_;
};

/// The kernel that combines the partial results of a `reduce` kernel.
Kernel second_pass_of(const Kernel& reduction);

}  // namespace rt::gpu
