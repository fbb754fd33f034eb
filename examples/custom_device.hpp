#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include <rt/device/cpu.hpp>
#include <rt/device/pool.hpp>

/// The bytes that kernels have moved between the board's memory and its cores.
inline std::atomic<std::int64_t> board_traffic = 0;

/// A `Kernel` is a loop body, and is compiled once. Each `Launch` brings sizes, strides and
/// addresses. A real device would translate `kernel.code` into its own instructions.
class BoardKernel final : public rt::CompiledKernel {
 public:
  BoardKernel(const rt::Kernel& kernel, rt::Cpu<>& cores)
      : kernel_(kernel), code_(cores.compile(kernel)) {}

  void launch(const rt::Launch& launch) override {
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const auto [dtype, role] = kernel_.parameters[i];
      if (role == rt::Kernel::Role::literal || role == rt::Kernel::Role::counter) continue;
      std::int64_t bytes = rt::size_of(dtype);
      for (int axis = 0; axis < launch.sizes.rank(); ++axis) {
        if (launch.accesses[i].stride(axis) != 0) bytes *= launch.sizes[axis];  // 0 broadcasts.
      }
      board_traffic += bytes;
    }
    code_->launch(launch);
  }

 private:
  rt::Kernel kernel_;
  std::shared_ptr<rt::CompiledKernel> code_;
};

/// A model of an accelerator board, as "BOARD:0". It finishes each piece of work at once, which is
/// the simplest way to keep work in order.
class Board {
 public:
  static constexpr std::string_view type = "BOARD";
  static constexpr rt::MemorySpace space = rt::MemorySpace::device;  // Reached only by copies.

  explicit Board(const rt::DeviceEnvironment& environment)
      : memory_(environment.memory), cores_({environment.workers}) {}

  static std::string description() { return "a model that counts memory traffic"; }

  void* allocate(std::size_t bytes) { return memory_.allocate(bytes, {}); }
  void deallocate(void* block, std::size_t bytes) noexcept { memory_.deallocate(block, bytes, {}); }

  static void upload(std::byte* destination, const void* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }
  static void download(void* destination, const std::byte* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }

  std::shared_ptr<rt::CompiledKernel> compile(const rt::Kernel& kernel) {
    return std::make_shared<BoardKernel>(kernel, cores_);
  }
  void matmul(const rt::Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
    cores_.matmul(product, a, b, c);
  }
  static void synchronize() {}

  // Optional: these two make it `ManagesMemory`.
  rt::MemoryStats memory() { return memory_.stats(); }
  void trim() { memory_.trim(); }

 private:
  rt::Pool<rt::HostBlocks> memory_;
  rt::Cpu<> cores_;
};

static_assert(rt::Device<Board> && rt::ManagesMemory<Board>);
