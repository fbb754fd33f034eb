#include "support/contexts.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <span>

#include <gtest/gtest.h>

#include <rt/rt.hpp>

#if defined(__x86_64__) && !defined(RT_NO_XBYAK)
#define RT_TEST_X86
#include <rt/device/cpu/x86/avx512.hpp>
#endif

namespace rt::test {
namespace {

/// Blocks that start full of NaNs, with guard bytes on both sides, up to a total of `Cap` bytes.
template <std::size_t Cap>
class Guarded {
 public:
  Guarded() = default;
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { EXPECT_EQ(in_use_, 0U) << "bytes were never given back"; }

  void* allocate(std::size_t bytes, Stream stream) {
    const std::size_t needed = in_use_ += bytes;
    void* block = needed <= Cap ? HostBlocks::allocate(bytes + 2 * guard, stream) : nullptr;
    if (block == nullptr) {
      in_use_ -= bytes;
      return nullptr;
    }
    return static_cast<std::uint8_t*>(std::memset(block, dirt, bytes + 2 * guard)) + guard;
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    std::uint8_t* start = static_cast<std::uint8_t*>(block) - guard;
    EXPECT_TRUE(is_untouched(start) && is_untouched(start + guard + bytes))
        << "a write went outside a block of " << bytes << " bytes";
    HostBlocks::deallocate(start, bytes + 2 * guard, stream);
    in_use_ -= bytes;
  }

 private:
  static constexpr std::size_t guard = 64;
  static constexpr std::uint8_t dirt = 0xff;

  static bool is_untouched(const std::uint8_t* bytes) {
    return std::all_of(bytes, bytes + guard, [](std::uint8_t byte) { return byte == dirt; });
  }

  std::atomic<std::size_t> in_use_ = 0;
};

using Roomy = Guarded<std::numeric_limits<std::size_t>::max()>;
using Capped = Guarded<memory_cap>;

template <class Placement, class... Members>
ContextPtr make(Settings settings) {
  return std::make_unique<Context<Devices<Members...>, Placement>>(
      Options{.threads = settings.threads, .seed = settings.seed});
}

std::vector<Target> list_targets() {
  std::vector<Target> all;
#ifdef RT_TEST_X86
  all.push_back({"x86", make<placement::Silent, Cpu<Roomy, X86Backend>>});
  if (cpu::x86::Avx512Assembler::is_supported()) all.push_back({"avx512", make_avx512});
#endif
  all.push_back({"eigen", make<placement::Silent, Cpu<Roomy, EigenBackend>>});
  all.push_back({"simulated", make_silent});
  all.push_back({"async", [](Settings settings) {
                   return ContextPtr(new Context<>(
                       {.threads = settings.threads, .seed = settings.seed, .async = true}));
                 }});
  return all;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all = list_targets();
  return all;
}

ContextPtr make_avx512([[maybe_unused]] Settings settings) {
#ifdef RT_TEST_X86
  return make<placement::Silent, Cpu<Roomy, Avx512Backend>>(settings);
#else
  return nullptr;
#endif
}

ContextPtr make_cpu(Settings settings) { return make<placement::Silent, Cpu<>>(settings); }

ContextPtr make_silent(Settings settings) {
  return make<placement::Silent, Simulated<>, Cpu<>>(settings);
}

ContextPtr make_explicit(Settings settings) {
  return make<placement::Explicit, Simulated<>, Cpu<>>(settings);
}

ContextPtr make_without_cpu(Settings settings) {
  return make<placement::Silent, Simulated<>>(settings);
}

ContextPtr simulated_context(const Options& options) {
  return std::make_unique<Context<Devices<Simulated<>, Cpu<>>>>(options);
}

std::function<ContextPtr(const Options&)> simulated_manager(const Options& options) {
  return [manager = DeviceManager<Devices<Simulated<>, Cpu<>>>(options)](const Options& own) {
    return ContextPtr(new Context(manager, own));
  };
}

ContextPtr make_capped() { return make<placement::Explicit, Simulated<Capped>, Cpu<Capped>>({}); }

}  // namespace rt::test
