#pragma once

#include <cstddef>
#include <memory>

#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>
#include <rt/compile/step.hpp>
#include <rt/core/box.hpp>
#include <rt/core/device.hpp>
#include <rt/core/lanes.hpp>

namespace rt::detail {

/// The memory of a device, or the pinned memory of the host.
class Heap {
 public:
  Heap() = default;
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  virtual ~Heap() = default;

  /// Null if there is no room. `bytes` is not 0.
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) const = 0;
  virtual void deallocate(std::byte* block, std::size_t bytes) const noexcept = 0;
  [[nodiscard]] virtual MemoryStats stats() const = 0;
  virtual void release_unused() const = 0;
};

/// All that the compiler and the executor need of a device. See the concept `Device` for the
/// contract of each function.
class Target : public AbstractDevice, public Heap {
 public:
  virtual void upload(std::byte* destination, const void* source, std::size_t bytes) const = 0;
  virtual void download(void* destination, const std::byte* source, std::size_t bytes) const = 0;
  [[nodiscard]] virtual std::shared_ptr<CompiledKernel> compile(const Kernel&) const = 0;
  virtual void matmul(const Matmul&, const std::byte* a, const std::byte* b,
                      std::byte* c) const = 0;
  /// Whether it binds every product that is more than a `Matmul`, or has an epilogue.
  [[nodiscard]] virtual bool binds_steps() const = 0;
  /// A quicker way to run a step that is no program, or null. It refers to both arguments.
  [[nodiscard]] virtual Box<BoundStep> bind(const Step&, CompiledKernel*) const = 0;
  /// Whether it binds whole plans, in which case their products may have epilogues.
  [[nodiscard]] virtual bool binds_plans() const = 0;
  /// Null unless it does. The result refers to the plan.
  [[nodiscard]] virtual Box<BoundPlan> bind(const Plan&) const = 0;
  virtual void synchronize() const = 0;
  /// Null if the device's copies cannot overlap its kernels.
  [[nodiscard]] virtual Lanes* lanes() const = 0;

  /// Whether a block that it allocated went with a connection to another process.
  [[nodiscard]] virtual bool has_lost(const std::byte* /*block*/) const { return false; }

  /// Null unless a device of the same manager has lanes.
  [[nodiscard]] const Heap* pinned() const { return pinned_; }

  /// Called once, when all of a manager's devices have started.
  void meet(const AbstractDevice* cpu, const Heap* pinned) {
    set_cpu(cpu);
    pinned_ = pinned;
  }

  /// Whether what it allocates with these attributes is pinned, while that memory lasts.
  [[nodiscard]] bool pins(AllocatorAttributes attributes) const {
    return attributes.gpu_compatible && space() == MemorySpace::host && pinned_ != nullptr;
  }

  void trim() const final {
    release_unused();
    if (pins({.gpu_compatible = true})) pinned_->release_unused();
  }

  /// Every device of a context is a Target.
  static const Target& of(const AbstractDevice& device) {
    return static_cast<const Target&>(device);  // NOLINT(*-static-cast-downcast)
  }

 protected:
  using AbstractDevice::AbstractDevice;

 private:
  [[nodiscard]] MemoryStats memory_stats(AllocatorAttributes attributes) const final {
    return pins(attributes) ? pinned_->stats() : stats();
  }

  const Heap* pinned_ = nullptr;
};

}  // namespace rt::detail
