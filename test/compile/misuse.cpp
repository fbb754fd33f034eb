// Each macro chooses one mistake that must not compile. With none, this is the control, which
// takes the same steps correctly. A case includes no more than it needs, as parsing is its cost.
#include <cstddef>

#ifdef NOT_AN_ALLOCATOR
#include <rt/device/cpu.hpp>
#elifdef NOT_A_PLACEMENT_IN_A_SCOPE
#include <rt/api.hpp>
#else
#include <rt/context.hpp>
#include <rt/device/simulated.hpp>
#endif

#ifdef NOT_A_DEVICE
struct Mine : rt::Cpu<> {
  using Cpu::Cpu;
  void synchronize() = delete;
};
void use() { rt::Context<rt::Devices<Mine, rt::Simulated<>>>().synchronize(); }

#elifdef NOT_AN_ALLOCATOR
struct Mine : rt::HostBlocks {
  static void deallocate(void* block, std::size_t bytes, rt::Stream stream);
};
void use(const rt::DeviceEnvironment& environment) { rt::Cpu<Mine>(environment).trim(); }

#elifdef NOT_A_PLACEMENT
struct Mine {
  static const rt::AbstractDevice& choose(const rt::PlacementRequest& request);
};
void use() { rt::Context<rt::Devices<rt::Cpu<>>, Mine>().synchronize(); }

#elifdef NOT_A_PLACEMENT_IN_A_SCOPE
struct Mine {
  static const rt::AbstractDevice& choose(const rt::PlacementRequest& request);
};
void use(rt::AbstractContext& ctx) { const rt::Scope scope = ctx.with_placement(Mine{}); }

#elifdef DUPLICATE_DEVICE
void use() { rt::Context<rt::Devices<rt::Cpu<>, rt::Cpu<rt::HostBlocks>>>().synchronize(); }

#elifdef NOT_A_LIST
void use() { [[maybe_unused]] const rt::Context<rt::Cpu<>> ctx; }

#elifdef NO_DEVICE
void use() { rt::Context<rt::Devices<>>().synchronize(); }

#elifdef ABSENT_DEVICE
void use(rt::Context<>& ctx) { const rt::Scope scope = ctx.on<rt::Simulated<>>(); }

#else
namespace {
struct MyAllocator : rt::HostBlocks {};
struct MyDevice : rt::Cpu<MyAllocator> {
  using Cpu::Cpu;
};
struct MyPolicy : rt::placement::Silent {};
}  // namespace

void use() {  // NOLINT(*-internal-linkage)
  rt::Context<rt::Devices<MyDevice, rt::Simulated<>>, MyPolicy> ctx;
  const rt::Scope policy = ctx.with_placement(MyPolicy{});
  const rt::Scope device = ctx.on<rt::Simulated<>>();
}
#endif
