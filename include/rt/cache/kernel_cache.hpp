#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <rt/cache/signature.hpp>
#include <rt/cache/thread_cache.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/compile/target.hpp>
#include <rt/core/monitor.hpp>

namespace rt::detail {

/// The compiled kernels of a context's devices, by structure. No size is part of a key, so a new
/// shape finds the kernels of an old one. Whoever holds a kernel keeps it past eviction.
class KernelCache {
 public:
  explicit KernelCache(std::size_t capacity) : recent_(capacity), shared_(capacity) {}

  /// Launches the kernel of one eager op. Counting the op here saves it an atomic instruction.
  void launch(const Target& device, SingleOp op, const Launch& launch, bool counts_op = false) {
    const auto key = std::bit_cast<std::uint64_t>(op);
    ThreadCache::Claim claim(recent_);
    auto* kernel =
        claim.find<CompiledKernel>(&device, key, [](const CompiledKernel&) { return true; });
    (kernel != nullptr ? *kernel : fetch(device, op, claim)).launch(launch);
    if (counts_op) claim.tally();
  }

  [[gnu::noinline]] std::shared_ptr<CompiledKernel> get(const Target& device,
                                                        const Kernel& kernel) {
    return std::static_pointer_cast<CompiledKernel>(
        shared_.get(signature_of(device, kernel), [&]() -> std::shared_ptr<void> {
          const Span compiling("lower kernel");
          return device.compile(kernel);
        }));
  }

  void clear() {
    shared_.clear();
    recent_.clear();
  }

  void add_to(Counters& counters) const {
    counters.ops += recent_.tallies();
    counters.kernel_cache_hits += recent_.hits() + shared_.hits();
    counters.kernel_compilations += shared_.compilations();
    counters.cached_kernels += shared_.size();
  }

 private:
  static Signature signature_of(const Target& device, const Kernel& kernel) {
    const auto word = [](auto value) { return static_cast<std::uint64_t>(value); };
    Signature signature;
    signature.add_address(&device);
    signature.add(kernel.parameters.size() << 8 | word(kernel.kind));
    for (const auto [dtype, role] : kernel.parameters) signature.add(word(dtype) << 8 | word(role));
    for (const Instruction& step : kernel.code) {
      signature.add(word(step.args[0]) << 32 | word(step.parameter) << 16 | word(step.op) << 8 |
                    word(step.dtype));
      signature.add(word(step.args[1]) << 32 | step.args[2]);
      signature.add(step.bits);
    }
    return signature;
  }

  [[gnu::noinline]] CompiledKernel& fetch(const Target& device, SingleOp op,
                                          ThreadCache::Claim& claim) {
    const std::shared_ptr<CompiledKernel> kernel = get(device, make_kernel(op));
    claim.add(&device, std::bit_cast<std::uint64_t>(op), kernel);
    return *kernel;
  }

  ThreadCache recent_;
  SignatureCache shared_;
};

}  // namespace rt::detail
