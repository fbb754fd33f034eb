#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <rt/core/context.hpp>
#include <rt/exec/options.hpp>

/// Every context that the tests use. They are constructed in one file, because that is slow to
/// compile.
namespace rt::test {

using ContextPtr = std::unique_ptr<AbstractContext>;

struct Settings {
  int threads = 2;
  std::uint64_t seed = 0;
};

/// One way of running kernels.
struct Target {
  std::string_view name;
  ContextPtr (*make)(Settings);
};

/// Each CPU back end that this build and this processor have, on memory that starts dirty and
/// notices overruns; a simulated device; and the CPU in async mode.
const std::vector<Target>& targets();

/// `Context<>`
ContextPtr make_cpu(Settings settings = {});

/// The CPU with `Avx512Backend`, whatever the processor. Null in a build without Xbyak.
ContextPtr make_avx512(Settings settings = {});

/// A simulated device and then the CPU, under each placement policy.
ContextPtr make_silent(Settings settings = {});
ContextPtr make_explicit(Settings settings = {});
/// A simulated device, and no CPU.
ContextPtr make_without_cpu(Settings settings = {});

/// The first of those with any options, and a maker of contexts that share one manager's devices.
ContextPtr simulated_context(const Options& options);
std::function<ContextPtr(const Options&)> simulated_manager(const Options& options);

/// The bytes that each device of `make_capped` has.
constexpr std::size_t memory_cap = std::size_t{1} << 20;
/// Like `make_explicit`, with little memory.
ContextPtr make_capped();

}  // namespace rt::test
