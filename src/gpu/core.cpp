#include <rt/device/cuda.hpp>

#include "generated_kernel.hpp"
#include "matmul.hpp"
#include "queue.hpp"

namespace rt::gpu {

static_assert(Device<Cuda<>>);

struct Core::State {
  Queue queue;
  Multiplier multiplier{queue};
};

Core::Core() : state_(std::make_unique<State>()) {}

Core::~Core() = default;

void Core::use_allocator(AllocatorRef allocator) noexcept {
  state_->queue.use_allocator(allocator);
}

std::string Core::description() const { return state_->queue.description(); }

Stream Core::stream() const noexcept { return {state_->queue.stream()}; }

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
