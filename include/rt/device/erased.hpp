#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>

#include <rt/compile/target.hpp>
#include <rt/device/counted.hpp>
#include <rt/device/device.hpp>

namespace rt::detail {

/// An allocator of host memory, behind the interface that the rest of rt is compiled against.
template <Allocator A>
class ErasedHeap final : public Heap {
 public:
  explicit ErasedHeap(const MemoryOptions& options) : allocator_(options) {}

  [[nodiscard, gnu::noinline]] std::byte* allocate(std::size_t bytes) const override {
    return static_cast<std::byte*>(allocator_.allocate(bytes, {}));
  }
  void deallocate(std::byte* block, std::size_t bytes) const noexcept override {
    allocator_.deallocate(block, bytes, {});
  }
  [[nodiscard]] MemoryStats stats() const override { return allocator_.stats(); }
  void release_unused() const override { allocator_.trim(); }

 private:
  mutable Managed<A> allocator_;
};

template <class D>
concept BindsSteps = std::same_as<typename D::BindsSteps, D>;

template <class D>
concept BindsPlans = std::same_as<typename D::BindsPlans, D>;

/// The same for a device.
template <Device D>
class ErasedDevice final : public Target {
 public:
  explicit ErasedDevice(const DeviceEnvironment& environment)
      : Target(D::type, environment.index, D::space), device_(environment) {}

  [[nodiscard]] std::string description() const override { return device_.description(); }

  [[nodiscard, gnu::noinline]] std::byte* allocate(std::size_t bytes) const override {
    return static_cast<std::byte*>(device_.allocate(bytes));
  }
  void deallocate(std::byte* block, std::size_t bytes) const noexcept override {
    device_.deallocate(block, bytes);
  }
  [[nodiscard]] MemoryStats stats() const override {
    if constexpr (ManagesMemory<D>) return device_.memory();
    return {};
  }
  void release_unused() const override {
    if constexpr (ManagesMemory<D>) device_.trim();
  }

  void upload(std::byte* destination, const void* source, std::size_t bytes) const override {
    device_.upload(destination, source, bytes);
  }
  void download(void* destination, const std::byte* source, std::size_t bytes) const override {
    device_.download(destination, source, bytes);
  }
  [[nodiscard]] std::shared_ptr<CompiledKernel> compile(const Kernel& kernel) const override {
    return device_.compile(kernel);
  }
  void matmul(const Matmul& product, const std::byte* a, const std::byte* b,
              std::byte* c) const override {
    device_.matmul(product, a, b, c);
  }
  [[nodiscard]] bool binds_steps() const override { return BindsSteps<D>; }
  [[nodiscard]] Box<BoundStep> bind(const Step& step, CompiledKernel* kernel) const override {
    if constexpr (BindsSteps<D>) return device_.bind(step, kernel);
    return nullptr;
  }
  [[nodiscard]] bool binds_plans() const override { return BindsPlans<D>; }
  [[nodiscard]] Box<BoundPlan> bind(const Plan& plan) const override {
    if constexpr (BindsPlans<D>) return device_.bind_plan(plan, *this);
    return nullptr;
  }
  void synchronize() const override { device_.synchronize(); }

  [[nodiscard]] Lanes* lanes() const override {
    if constexpr (OverlapsCopies<D>) return &device_.lanes();
    return nullptr;
  }

 private:
  mutable D device_;  // Thread-safe, as the concept demands.
};

}  // namespace rt::detail
