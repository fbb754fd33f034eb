// Gives the CPU an allocator in each of two ways: as a type, and as an instance with state.
#include "custom_allocator.hpp"

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <memory>

#include <rt/rt.hpp>

#include "check.hpp"

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

rt::Tensor mebibytes(rt::AbstractContext& ctx, std::size_t count) {
  return ctx.arange(static_cast<std::int64_t>(count * mebibyte / sizeof(std::int64_t)));
}

bool has_room(rt::AbstractContext& ctx, std::size_t count) {
  try {
    return mebibytes(ctx, count).has_value();
  } catch (const rt::Error& error) {
    if (error.code() != rt::Code::resource_exhausted) throw;
    std::cout << error.what() << '\n';
    return false;
  }
}

// rt adds statistics and a limit to a plain allocator. `Cpu<Caching<SecretPages>>` would also keep
// freed blocks for reuse. Tensors of up to 64 bytes live in their handles, and use neither.
void as_a_type() {
  rt::Context<rt::Devices<rt::Cpu<SecretPages>>> ctx;
  const rt::AbstractDevice& cpu = ctx.device("CPU");
  rt::Tensor x = mebibytes(ctx, 1);
  check(rt::max(x).item<std::int64_t>() == x.size() - 1, "ops work on the pages");
  check(cpu.memory().in_use == mebibyte, "rt counts them");
  x = {};
  check(cpu.memory().reserved == 0, "they go back with the tensor");
}

// The instance takes the place of `HostBlocks`, beneath the cache of the default `Cpu<>`.
void as_an_instance() {
  const auto budget = std::make_shared<Budget>(4 * mebibyte);
  const rt::Options options{.devices = {{.name = "CPU", .memory = {.source = budget}}}};
  rt::Context<> training(options);
  rt::Context<> serving(options);

  rt::Tensor batch = mebibytes(training, 3);
  check(budget->left() == mebibyte, "a tensor draws on the budget");
  check(!has_room(serving, 2), "so the other context has less");
  batch = {};
  training.device("CPU").trim();
  check(has_room(serving, 2), "until the first empties its cache");
}

}  // namespace

int main() {
  as_a_type();
  as_an_instance();
}
