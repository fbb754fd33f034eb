#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include <rt/compile/target.hpp>
#include <rt/device/allocator.hpp>
#include <rt/device/device.hpp>

namespace rt::detail {

/// A device behind the interface that the rest of rt is compiled against.
template <Device D>
class ErasedDevice final : public Target {
 public:
  explicit ErasedDevice(const DeviceEnvironment& environment)
      : Target(D::type, D::space), device_(environment) {}

  [[nodiscard]] std::string description() const override { return device_.description(); }

  [[nodiscard]] std::byte* allocate(std::size_t bytes) const override {
    void* block = device_.allocate(bytes);
    if (block == nullptr) {
      device_.synchronize();  // Queued work may be holding on to freed blocks.
      block = device_.allocate(bytes);
    }
    if (block == nullptr) fail_allocation(name(), bytes);
    return static_cast<std::byte*>(block);
  }

  void deallocate(std::byte* block, std::size_t bytes) const noexcept override {
    device_.deallocate(block, bytes);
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
  void synchronize() const override { device_.synchronize(); }

 private:
  mutable D device_;  // Thread-safe, as the concept demands.
};

}  // namespace rt::detail
