#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "support/contexts.hpp"

/// What the libFuzzer targets share. `./dev fuzz NAME` builds and runs NAME.cpp, which includes
/// this and defines `load`.
namespace rt::fuzz {

/// May throw `rt::Error`. Any other exception, and `Code::internal`, is a finding.
void load(AbstractContext& context, std::span<const std::byte> input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace rt::fuzz

// NOLINTNEXTLINE(*-identifier-naming, *-definitions-in-headers): libFuzzer's entry, once a program
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const rt::test::ContextPtr context = rt::test::simulated_context(
      {.threads = 1,
       .device_count = {{"SIM", 0}},
       .devices = {{.name = "CPU", .memory = {.limit = std::size_t{256} << 20}}}});
  try {
    rt::fuzz::load(*context, std::as_bytes(std::span(data, size)));
  } catch (const rt::Error& error) {
    if (error.code() == rt::Code::internal) throw;
  }
  return 0;
}
