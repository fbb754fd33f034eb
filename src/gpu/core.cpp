#include <rt/device/cuda.hpp>

#include "generated_kernel.hpp"
#include "matmul.hpp"
#include "queue.hpp"

namespace rt::gpu {

static_assert(Device<Cuda<>> && Countable<Cuda<>> && ManagesMemory<Cuda<>> &&
              OverlapsCopies<Cuda<>>);

struct Core::State {
  State(const DeviceEnvironment& environment, MakeAllocator make_allocator)
      : queue(environment, make_allocator) {}

  Queue queue;
  Multiplier multiplier{queue};
};

Core::Core(const DeviceEnvironment& environment, MakeAllocator make_allocator)
    : state_(std::make_unique<State>(environment, make_allocator)) {}

Core::~Core() = default;

int Core::count() { return count_gpus(); }

std::string Core::description() const { return state_->queue.properties().description; }

Stream Core::stream() const { return {state_->queue.stream()}; }

Lanes& Core::lanes() { return state_->queue.lanes(); }

void* Core::allocate(std::size_t bytes) { return state_->queue.allocate(bytes, stream()); }

void Core::deallocate(std::byte* block, std::size_t bytes) noexcept {
  state_->queue.deallocate(block, bytes);
}

MemoryStats Core::memory() { return state_->queue.stats(); }

void Core::trim() { state_->queue.trim(); }

void Core::upload(std::byte* destination, const void* source, std::size_t bytes) {
  state_->queue.copy(destination, source, bytes, cudaMemcpyHostToDevice);
}

void Core::download(void* destination, const std::byte* source, std::size_t bytes) {
  state_->queue.copy(destination, source, bytes, cudaMemcpyDeviceToHost);
}

std::shared_ptr<CompiledKernel> Core::compile(const Kernel& kernel) {
  return std::make_shared<GeneratedKernel>(state_->queue, kernel);
}

void Core::matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
  state_->multiplier.multiply(product, a, b, c);
}

void Core::synchronize() { state_->queue.synchronize(); }

}  // namespace rt::gpu
