#pragma once

#include <cstddef>
#include <memory>

#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>
#include <rt/core/device.hpp>

namespace rt::detail {

/// All that the compiler and the executor need of a device. See the concept `Device` for the
/// contract of each function.
class Target : public AbstractDevice {
 public:
  /// Throws if no memory is left. `bytes` is not 0.
  [[nodiscard]] virtual std::byte* allocate(std::size_t bytes) const = 0;
  virtual void deallocate(std::byte* block, std::size_t bytes) const noexcept = 0;
  virtual void upload(std::byte* destination, const void* source, std::size_t bytes) const = 0;
  virtual void download(void* destination, const std::byte* source, std::size_t bytes) const = 0;
  [[nodiscard]] virtual std::shared_ptr<CompiledKernel> compile(const Kernel&) const = 0;
  virtual void matmul(const Matmul&, const std::byte* a, const std::byte* b,
                      std::byte* c) const = 0;
  virtual void synchronize() const = 0;

  /// Every device of a context is a Target.
  static const Target& of(const AbstractDevice& device) {
    return static_cast<const Target&>(device);  // NOLINT(*-static-cast-downcast)
  }

 protected:
  using AbstractDevice::AbstractDevice;
};

}  // namespace rt::detail
