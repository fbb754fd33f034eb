#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <rt/core/append_only_map.hpp>
#include <rt/core/box.hpp>
#include <rt/device/cpu/eigen/backend.hpp>
#include <rt/device/cpu/x86/contract.hpp>
#include <rt/device/cpu/x86/loops.hpp>
#include <rt/device/cpu/x86/strip.hpp>

namespace rt {
namespace cpu::x86 {

class GeneratedRoutine final : public Routine {
 public:
  GeneratedRoutine(detail::Box<CodePages> pages, std::size_t scratch_bytes)
      : Routine(pages->entry<Entry>()), pages_(std::move(pages)), scratch_bytes_(scratch_bytes) {}

  [[nodiscard]] std::size_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  detail::Box<CodePages> pages_;
  std::size_t scratch_bytes_;
};

}  // namespace cpu::x86

/// The CPU back end that makes AVX2 code at run time, whatever flags the program was built with.
/// It leaves to the Eigen back end the kernels with rare ops, and everything on a processor without
/// AVX2 or a host that forbids executable memory.
class X86Backend {
 public:
  std::string name() {
    return strip_function({}) != EigenBackend::strip_function({}) ? "AVX2" : EigenBackend::name();
  }

  [[nodiscard]] std::unique_ptr<cpu::Routine> compile(const cpu::Program& program) const {
    const auto is_supported = [&](const Instruction& step) {
      return cpu::x86::is_supported(step, program.code[step.args[0]].dtype);
    };
    if (has_avx2_ && std::ranges::all_of(program.code, is_supported)) {
      cpu::Program contracted = program;
      cpu::x86::contract_products(contracted);
      cpu::x86::contract_conversions(contracted);
      cpu::x86::LoopWriter writer(contracted);
      if (auto pages = writer.write()) {
        return std::make_unique<cpu::x86::GeneratedRoutine>(std::move(pages),
                                                            writer.scratch_bytes());
      }
    }
    return EigenBackend::compile(program);
  }

  cpu::StripFunction strip_function(cpu::Tile tile) {
    const Pages& pages = strips_.get(tile, std::size_t{7} * tile.edge + tile.rows, [&] {
      return has_avx2_ ? cpu::x86::StripWriter(tile).write() : nullptr;
    });
    return pages ? pages->entry<cpu::StripFunction>() : EigenBackend::strip_function(tile);
  }

 private:
  using Pages = detail::Box<cpu::x86::CodePages>;

  // Every processor with these two also has F16C.
  static bool detect_avx2() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  }

  bool has_avx2_ = detect_avx2();
  detail::AppendOnlyMap<cpu::Tile, Pages, 32> strips_;
};

}  // namespace rt
