#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include <rt/core/box.hpp>
#include <rt/device/caching.hpp>
#include <rt/device/counted.hpp>
#include <rt/device/cpu/bound_steps.hpp>
#include <rt/device/cpu/eigen/backend.hpp>
#include <rt/device/cpu/tiled_kernel.hpp>
#include <rt/device/cpu/vector_product.hpp>
#include <rt/device/device.hpp>

#if defined(__x86_64__) && !defined(RT_NO_XBYAK) && __has_include(<xbyak/xbyak.h>)
#include <rt/device/cpu/x86/backend.hpp>
namespace rt {
using DefaultBackend = X86Backend;
}
#else
namespace rt {
using DefaultBackend = EigenBackend;
}
#endif

namespace rt {

/// The host's processors, as "CPU:0". Further ones share those, and have an allocator each.
template <Allocator Alloc = Caching<HostBlocks>, cpu::Backend Backend = DefaultBackend>
class Cpu : private cpu::Resources {
 public:
  static constexpr std::string_view type = "CPU";
  static constexpr MemorySpace space = MemorySpace::host;

  explicit Cpu(const DeviceEnvironment& environment)
      : Resources(environment.workers, detail::join(type, ':', environment.index)),
        allocator_(environment.memory) {}

  std::string description() {
    const std::size_t threads = workers().size();
    return detail::join(backend_.name(), ", ", threads, threads == 1 ? " thread" : " threads");
  }

  void* allocate(std::size_t bytes) { return take(bytes); }
  void deallocate(void* block, std::size_t bytes) noexcept { give_back(block, bytes); }

  MemoryStats memory() { return stats(); }
  void trim() { allocator_.trim(); }

  static void upload(std::byte* destination, const void* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }
  static void download(void* destination, const std::byte* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }

  std::shared_ptr<CompiledKernel> compile(const Kernel& kernel) {
    return detail::shared(new cpu::TiledKernel(kernel, static_cast<Resources&>(*this)));
  }

  void matmul(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c) {
    if (detail::is_vector_product(product)) return vector_product_.run(product, a, b, c, *this);
    cpu::BlockedProduct(product, *this).run({a, b, c});
  }

  /// A type that derives from this one may have kernels of its own, and so binds nothing.
  using BindsSteps = Cpu;
  /// See `Target::bind`.
  [[gnu::cold]] detail::Box<detail::BoundStep> bind(const detail::Step& step,
                                                    CompiledKernel* kernel) {
    auto* tiled = static_cast<cpu::TiledKernel*>(kernel);  // NOLINT(*-static-cast-downcast)
    if (!step.product) return tiled->record(step);
    if (!step.product->is_tiled()) return nullptr;
    const cpu::Routine* epilogue =
        tiled != nullptr && !step.finish ? &tiled->routine_along_last_axis(step) : nullptr;
    return detail::Box(new cpu::BoundProduct(step, epilogue, *this));
  }

  static void synchronize() {}

 private:
  void* take(std::size_t bytes) final { return allocator_.allocate(bytes, {}); }
  void give_back(void* block, std::size_t bytes) noexcept final {
    allocator_.deallocate(block, bytes, {});
  }
  MemoryStats stats() final { return allocator_.stats(); }
  std::unique_ptr<cpu::Routine> make_routine(const cpu::Program& program) final {
    return backend_.compile(program);
  }
  cpu::StripFunction strip_function(cpu::Tile tile) final { return backend_.strip_function(tile); }

  Managed<Alloc> allocator_;
  Backend backend_;
  cpu::VectorProduct vector_product_;
};

}  // namespace rt
