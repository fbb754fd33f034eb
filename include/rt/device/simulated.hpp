#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/device/cpu.hpp>
#include <rt/device/pool.hpp>
#include <rt/device/simulated_stream.hpp>

namespace rt {
namespace detail {

/// Sends the launches of a CPU kernel to a stream.
class QueuedKernel final : public CompiledKernel {
 public:
  QueuedKernel(Kernel kernel, std::shared_ptr<CompiledKernel> compiled, SimulatedStream& stream)
      : kernel_(std::move(kernel)), compiled_(std::move(compiled)), stream_(stream) {}

  [[gnu::noinline]] void launch(const Launch& launch) override {
    if (kernel_.is_indexed()) return stream_.run([&] { compiled_->launch(launch); });
    const auto saved = std::make_shared<SavedLaunch>();
    saved->data.assign(launch.data.begin(), launch.data.end());
    saved->accesses.assign(launch.accesses.begin(), launch.accesses.end());
    for (std::size_t i = 0; i < launch.data.size(); ++i) {
      const auto [dtype, role] = kernel_.parameters[i];
      if (role != Kernel::Role::literal) continue;
      saved->data[i] = saved->literals.at(i).data();
      std::memcpy(saved->data[i], launch.data[i], static_cast<std::size_t>(size_of(dtype)));
    }
    stream_.launch([saved, compiled = compiled_, sizes = launch.sizes, serial = launch.serial] {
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
  SimulatedStream& stream_;
};

class SimulatedLanes final : public Lanes {
 public:
  explicit SimulatedLanes(const DeviceEnvironment& environment)
      : compute_(environment.stream ? SimulatedStream::of(*environment.stream) : own_[0]) {}
  ~SimulatedLanes() override {
    for (const Lane lane : {Lane::compute, Lane::upload, Lane::download}) stream(lane).drain();
  }

  SimulatedStream& stream(Lane lane) {
    return lane == Lane::compute ? compute_ : own_.at(static_cast<std::size_t>(lane));
  }

  std::shared_ptr<Event> record(Lane lane, bool is_timed) override {
    return stream(lane).record(is_timed);
  }
  void hold(Lane lane, const Event& event) override { stream(lane).hold(event); }
  void copy(Lane lane, void* destination, const void* source, std::size_t bytes) override {
    stream(lane).launch([=] { std::memcpy(destination, source, bytes); });
  }
  void call(const CustomKernel& kernel, KernelCall arguments) override {
    arguments.stream = compute_.handle();
    kernel.run(arguments);
  }
  void follow(Stream other) override { compute_.follow(SimulatedStream::of(other)); }
  void precede(Stream other) override { SimulatedStream::of(other).follow(compute_); }

 private:
  std::array<SimulatedStream, 3> own_;
  SimulatedStream& compute_;
};

}  // namespace detail

/// A stand-in for a GPU, as "SIM:0": it has memory of its own, and runs its kernels, uploads and
/// downloads later, on a thread each. With it, placement, copies and ordering can be tested
/// anywhere.
template <Allocator Alloc = Pool<HostBlocks>>
class Simulated {
 public:
  static constexpr std::string_view type = "SIM";
  static constexpr MemorySpace space = MemorySpace::device;
  using Pinned = Pool<HostBlocks>;

  explicit Simulated(const DeviceEnvironment& environment)
      : allocator_(environment.memory), lanes_(environment) {}

  static std::string description() { return "simulated accelerator"; }

  void* allocate(std::size_t bytes) {
    if (unfreed_ > most_unfreed) synchronize();
    return allocator_.allocate(bytes, compute().handle());
  }

  /// In queue order, so that any allocator will do.
  void deallocate(void* block, std::size_t bytes) noexcept {
    const auto free = [this, block, bytes] {
      allocator_.deallocate(block, bytes, compute().handle());
      unfreed_ -= bytes;
    };
    unfreed_ += bytes;
    try {
      compute().launch(free);
    } catch (...) {
      if (compute().drain()) free();
    }
  }

  MemoryStats memory() {
    if (unfreed_ > 0) compute().drain();
    return allocator_.stats();
  }
  void trim() {
    if (compute().drain()) allocator_.trim();
  }

  void upload(std::byte* destination, const void* source, std::size_t bytes) {
    compute().run([&] { std::memcpy(destination, source, bytes); });
  }
  void download(void* destination, const std::byte* source, std::size_t bytes) {
    compute().run([&] { std::memcpy(destination, source, bytes); });
  }

  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel) {
    return std::make_shared<detail::QueuedKernel>(kernel, processor_.compile(kernel), compute());
  }

  void matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
    compute().launch([this, product, a, b, c] { processor_.matmul(product, a, b, c); });
  }

  void synchronize() { compute().synchronize(); }
  Lanes& lanes() { return lanes_; }

 private:
  /// Keeps a caller that runs ahead of the queue from taking new memory for every op.
  static constexpr std::size_t most_unfreed = std::size_t{64} << 20;

  SimulatedStream& compute() { return lanes_.stream(Lane::compute); }

  Managed<Alloc> allocator_;
  std::atomic<std::size_t> unfreed_ = 0;
  CallingThread one_thread_;
  Cpu<> processor_{DeviceEnvironment{one_thread_}};
  detail::SimulatedLanes lanes_;  // Last, so that they drain while the rest is whole.
};

}  // namespace rt
