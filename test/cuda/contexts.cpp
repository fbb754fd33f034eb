#include "cuda/contexts.hpp"

#include <memory>
#include <set>
#include <unordered_map>
#include <utility>

#include <rt/compile/legalize.hpp>
#include <rt/device/cuda.hpp>
#include <rt/rt.hpp>

namespace rt::test {
namespace {

using Launched = std::unordered_map<Kernel, std::set<gpu::Variant>, detail::KernelHash>;

/// A context makes its own devices, so they cannot be given a place to report to.
Launched& launched() {
  static Launched kernels;
  return kernels;
}

class RecordedKernel final : public CompiledKernel {
 public:
  RecordedKernel(const Kernel& kernel, std::shared_ptr<CompiledKernel> on_cpu)
      : legalized_(ir::legalize(kernel)), on_cpu_(std::move(on_cpu)) {}

  void launch(const Launch& launch) override {
    launched()[legalized_].insert(gpu::make_schedule(legalized_, launch).variant);
    on_cpu_->launch(launch);
  }

 private:
  Kernel legalized_;
  std::shared_ptr<CompiledKernel> on_cpu_;
};

/// Looks like a GPU to its context.
struct Recorder : Cpu<> {
  static constexpr std::string_view type = Cuda<>::type;
  static constexpr MemorySpace space = Cuda<>::space;

  using Cpu<>::Cpu;

  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel) {
    return std::make_shared<RecordedKernel>(kernel, Cpu<>::compile(kernel));
  }
};

}  // namespace

ContextPtr make_cuda(const Options& options) {
  return std::make_unique<Context<Devices<Cuda<>, Cpu<>>>>(options);
}

std::function<ContextPtr(const Options&)> cuda_manager(const Options& options) {
  return [manager = DeviceManager<Devices<Cuda<>, Cpu<>>>(options)](const Options& own) {
    return ContextPtr(new Context(manager, own));
  };
}

std::vector<Specialization> specializations_of(
    const std::function<void(AbstractContext&)>& program) {
  Context<Devices<Recorder, Cpu<>>> context(Options{.threads = 1});
  program(context);
  std::vector<Specialization> all;
  for (const auto& [kernel, variants] : std::exchange(launched(), {})) {
    for (const gpu::Variant& variant : variants) all.push_back({kernel, variant});
  }
  return all;
}

}  // namespace rt::test
