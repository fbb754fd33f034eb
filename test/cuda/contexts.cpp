#include "cuda/contexts.hpp"

#include <memory>
#include <set>
#include <unordered_map>
#include <utility>

#include <rt/device/cuda.hpp>
#include <rt/rt.hpp>

namespace rt::test {
namespace {

struct Uses {
  gpu::Form form;
  std::set<gpu::Variant> variants{};
};

using Launched = std::unordered_map<Kernel, Uses, detail::KernelHash>;

/// A context makes its own devices, so they cannot be given a place to report to.
Launched& launched() {
  static Launched kernels;
  return kernels;
}

class RecordedKernel final : public CompiledKernel {
 public:
  RecordedKernel(const Kernel& kernel, std::shared_ptr<CompiledKernel> on_cpu)
      : form_(kernel), on_cpu_(std::move(on_cpu)) {}

  void launch(const Launch& launch) override {
    Uses& uses = launched().try_emplace(form_.kernel, Uses{form_}).first->second;
    uses.variants.insert(gpu::make_schedule(form_, launch).variant);
    on_cpu_->launch(launch);
  }

 private:
  gpu::Form form_;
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

ContextPtr make_unpooled_cuda() {
  return std::make_unique<Context<Devices<Cuda<CudaBlocks>, Cpu<>>>>();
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
  for (const auto& [kernel, uses] : std::exchange(launched(), {})) {
    for (const gpu::Variant& variant : uses.variants) all.push_back({uses.form, variant});
  }
  return all;
}

}  // namespace rt::test
