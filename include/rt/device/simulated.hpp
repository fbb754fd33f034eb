#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/device/cpu.hpp>
#include <rt/device/work_queue.hpp>

namespace rt {
namespace detail {

/// Sends the launches of a CPU kernel to a queue.
template <class Queue>
class QueuedKernel final : public CompiledKernel {
 public:
  QueuedKernel(Kernel kernel, std::shared_ptr<CompiledKernel> compiled, Queue& queue)
      : kernel_(std::move(kernel)), compiled_(std::move(compiled)), queue_(queue) {}

  void launch(const Launch& launch) override {
    if (kernel_.is_indexed()) return queue_.run([&] { compiled_->launch(launch); });
    const auto saved = std::make_shared<SavedLaunch>();
    saved->data.assign(launch.data.begin(), launch.data.end());
    saved->accesses.assign(launch.accesses.begin(), launch.accesses.end());
    for (std::size_t i = 0; i < launch.data.size(); ++i) {
      const auto [dtype, role] = kernel_.parameters[i];
      if (role != Kernel::Role::literal) continue;
      saved->data[i] = saved->literals.at(i).data();
      std::memcpy(saved->data[i], launch.data[i], static_cast<std::size_t>(size_of(dtype)));
    }
    queue_.post([saved, compiled = compiled_, sizes = launch.sizes, serial = launch.serial] {
      compiled->launch({sizes, serial, saved->accesses, saved->data});
    });
  }

 private:
  struct SavedLaunch {
    std::vector<Access> accesses;
    std::vector<std::byte*> data;
    alignas(8) std::array<std::array<std::byte, 8>, max_kernel_parameters> literals{};
  };

  Kernel kernel_;
  std::shared_ptr<CompiledKernel> compiled_;
  Queue& queue_;
};

}  // namespace detail

/// A stand-in for an accelerator, as "SIM:0": it has memory of its own and runs its work later, on
/// another thread. With it, placement, copies and ordering can be tested without a GPU.
template <Allocator Alloc = Caching<HostBlocks>>
class Simulated {
 public:
  static constexpr std::string_view type = "SIM";
  static constexpr MemorySpace space = MemorySpace::device;

  explicit Simulated(const DeviceEnvironment& /*environment*/) {}

  static std::string description() { return "simulated accelerator"; }

  void* allocate(std::size_t bytes) { return allocator_.allocate(bytes, stream()); }

  /// In queue order, so that any allocator will do.
  void deallocate(void* block, std::size_t bytes) noexcept {
    queue_.post([this, block, bytes] { allocator_.deallocate(block, bytes, stream()); });
  }

  void upload(std::byte* destination, const void* source, std::size_t bytes) {
    const auto* first = static_cast<const std::byte*>(source);
    queue_.post([destination, staged = std::vector(first, first + bytes)] {
      std::memcpy(destination, staged.data(), staged.size());
    });
  }

  void download(void* destination, const std::byte* source, std::size_t bytes) {
    queue_.run([&] { std::memcpy(destination, source, bytes); });
  }

  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel) {
    return std::make_shared<detail::QueuedKernel<detail::WorkQueue>>(
        kernel, processor_.compile(kernel), queue_);
  }

  void matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
    queue_.post([this, product, a, b, c] { processor_.matmul(product, a, b, c); });
  }

  void synchronize() {
    queue_.run([] {});
  }

 private:
  Stream stream() { return {&queue_}; }

  Alloc allocator_;
  CallingThread one_thread_;
  Cpu<> processor_{DeviceEnvironment{one_thread_}};
  detail::WorkQueue queue_;  // Last, so that it drains while the rest is whole.
};

}  // namespace rt
