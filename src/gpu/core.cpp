#include <array>
#include <span>

#include <rt/device/cuda.hpp>

#include "bound_plan.hpp"
#include "generated_kernel.hpp"
#include "matmul.hpp"
#include "module.hpp"
#include "queue.hpp"
#include "script.hpp"

namespace rt::gpu {
namespace {

/// The kernel of an eager op.
class EagerKernel final : public CompiledKernel {
 public:
  EagerKernel(Modules& modules, const Kernel& kernel) : modules_(modules), kernel_(kernel) {}

  void launch(const Launch& launch) override {
    const Form& form = kernel_.form();
    const Schedule schedule = make_schedule(form, launch);
    if (schedule.chunks > 1 || form.indexed != 0) return launch_as_script(schedule, launch);

    std::array<Word, max_kernel_parameters> given{};
    for (std::size_t i = 0; i < form.given; ++i) {
      given.at(i) = word_for(form.kernel.parameters[i], launch.data[i]);
    }
    Arguments arguments = arguments_of(form, schedule, std::span(given).first(form.given));
    const Module& module = kernel_.module_for(schedule.variant, modules_);
    const CurrentGpu current(modules_.queue().gpu());
    module.launch(schedule.blocks, schedule.threads, arguments);
  }

 private:
  void launch_as_script(const Schedule& schedule, const Launch& launch) {
    Addresses addresses;
    for (std::uint32_t i = 0; i < launch.data.size(); ++i) addresses.push_back({i});
    Script script(modules_);
    script.add(kernel_, schedule, addresses);
    script.compile();
    script.run(launch.data.data());
  }

  Modules& modules_;
  GeneratedKernel kernel_;
};

}  // namespace

static_assert(Device<Cuda<>> && Countable<Cuda<>> && ManagesMemory<Cuda<>> &&
              OverlapsCopies<Cuda<>>);

struct Core::State {
  State(const DeviceEnvironment& environment, MakeAllocator make_allocator)
      : queue(environment, make_allocator),
        modules(queue, environment.workers),
        multiplier(queue, environment.allows_tf32) {}

  Queue queue;
  Modules modules;
  Multiplier multiplier;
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
  return std::make_shared<EagerKernel>(state_->modules, kernel);
}

void Core::matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
  // NOLINTNEXTLINE(*-const-cast): a script has one list of buffers for its inputs and outputs
  const std::array buffers{const_cast<std::byte*>(a), const_cast<std::byte*>(b), c};
  Script script(state_->modules);
  state_->multiplier.add(script, {product}, {{0}, {1}, {2}}, buffers.data());
  script.compile();
  script.run(buffers.data());
}

detail::Box<detail::BoundPlan> Core::bind_plan(const detail::Plan& plan,
                                               const AbstractDevice& device) {
  return bind(plan, device, state_->modules, state_->multiplier);
}

void Core::synchronize() { state_->queue.synchronize(); }

}  // namespace rt::gpu
