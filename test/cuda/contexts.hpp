#pragma once

#include <functional>
#include <vector>

#include "gpu/schedule.hpp"
#include "support/contexts.hpp"

namespace rt::test {

/// `Cuda<>`, and then the CPU.
ContextPtr make_cuda(const Options& options = {});
/// The same with a block of the driver's for each tensor, so that a memory checker sees overruns.
ContextPtr make_unpooled_cuda();
/// Makes contexts like that, which share the devices of one manager.
std::function<ContextPtr(const Options&)> cuda_manager(const Options& options);

/// What `Cuda<>` hands to its code generator.
struct Specialization {
  gpu::Form form;
  gpu::Variant variant;
};

/// Runs `program` on a device that computes on the CPU, and returns each specialization that
/// `Cuda<>` would have compiled, once.
std::vector<Specialization> specializations_of(
    const std::function<void(AbstractContext&)>& program);

}  // namespace rt::test
