// Linked in place of context.cpp, it moves the rows to the first GPU.
#include <utility>

#include <rt/device/cuda.hpp>
#include <rt/rt.hpp>

#include "context.hpp"
#include "timing.hpp"

namespace bench {

void with_new_context(const std::function<void(rt::AbstractContext&)>& body) {
  rt::Context<rt::Devices<rt::Cuda<>, rt::Cpu<>>> ctx;
  static_cast<void>(ctx.device("GPU"));  // Throws, rather than time the CPU.
  auto outer = std::exchange(wait_for_device, [&] { ctx.synchronize(); });
  body(ctx);
  wait_for_device = std::move(outer);
}

}  // namespace bench
