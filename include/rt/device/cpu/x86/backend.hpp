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
#include <rt/device/cpu/x86/avx2.hpp>
#include <rt/device/cpu/x86/contract.hpp>
#include <rt/device/cpu/x86/loops.hpp>
#include <rt/device/cpu/x86/rare_ops.hpp>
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
/// It leaves to the Eigen back end the kernels with indices, and everything on a processor without
/// AVX2 or a host that forbids executable memory.
class X86Backend {
 public:
  X86Backend() = default;

  std::string name() {
    const bool generates = strip_function({}) != EigenBackend::strip_function({});
    return generates ? std::string(make_assembler_()->name()) : EigenBackend::name();
  }

  [[nodiscard]] std::unique_ptr<cpu::Routine> compile(const cpu::Program& program) const {
    const auto is_indexed = [](const Instruction& step) {
      return step.op == Op::gather || step.op == Op::scatter_add;
    };
    if (make_assembler_ != nullptr && std::ranges::none_of(program.code, is_indexed)) {
      cpu::Program contracted = program;
      cpu::x86::contract_products(contracted);
      cpu::x86::contract_conversions(contracted);
      cpu::x86::expand_rare_ops(contracted);
      const detail::Box assembler = make_assembler_();
      cpu::x86::LoopWriter writer(*assembler, contracted);
      if (auto pages = writer.write()) {
        return std::make_unique<cpu::x86::GeneratedRoutine>(std::move(pages),
                                                            writer.scratch_bytes());
      }
    }
    return EigenBackend::compile(program);
  }

  cpu::StripFunction strip_function(cpu::Tile tile) {
    const Pages& pages = strips_.get(tile, std::size_t{7} * tile.edge + tile.rows, [&] {
      return make_assembler_ != nullptr ? cpu::x86::StripWriter(*make_assembler_(), tile).write()
                                        : nullptr;
    });
    return pages ? pages->entry<cpu::StripFunction>() : EigenBackend::strip_function(tile);
  }

 protected:
  using MakeAssembler = detail::Box<cpu::x86::Assembler> (*)();

  /// Null on a processor that cannot run its code.
  template <class InstructionSet>
  static MakeAssembler if_supported() {
    if (!InstructionSet::is_supported()) return nullptr;
    return [] { return detail::Box<cpu::x86::Assembler>(new InstructionSet()); };
  }

  explicit X86Backend(MakeAssembler preferred) {
    if (preferred != nullptr) make_assembler_ = preferred;
  }

 private:
  using Pages = detail::Box<cpu::x86::CodePages>;

  MakeAssembler make_assembler_ = if_supported<cpu::x86::Avx2Assembler>();
  detail::AppendOnlyMap<cpu::Tile, Pages, 32> strips_;
};

}  // namespace rt
