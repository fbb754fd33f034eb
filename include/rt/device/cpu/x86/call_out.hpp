#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <rt/device/cpu/eigen/lanes.hpp>
#include <rt/device/cpu/x86/rare_ops.hpp>
#include <rt/device/cpu/x86/streams.hpp>

namespace rt::cpu::x86 {

/// Writes an op that has no machine code as a call to the Eigen back end's function for it, so that
/// the rest of its kernel keeps its speed. Those functions touch only the lanes that they are
/// given.
class CallOut {
  using Xmm = Xbyak::Xmm;

 public:
  CallOut(Assembler& assembler, Registers& registers) : a_(assembler), registers_(registers) {}

  static bool computes(const Instruction& step) {
    return step.op == Op::sin || step.op == Op::cos || step.op == Op::fmod || step.op == Op::pow ||
           (step.op == Op::divide && !is_floating(step.dtype));
  }

  /// Returns the register of the result. Outside a loop all lanes are the same.
  [[gnu::cold]] Xmm write(const Instruction& step, Lanes lanes, bool is_in_loop) {
    const Xmm second = registers_.read(step.inputs().back());
    const Xmm result = registers_.take(step.args[0]);
    if (!memory_)
      memory_ = registers_.reserve_slots(2 + static_cast<std::size_t>(a_.vector_registers()));
    Xbyak::Label done;
    if (step.bits == passes_zeros) a_.jump_if_zero(result, done);
    a_.vmovaps(a_.ptr[slot(0)], result);
    a_.vmovaps(a_.ptr[slot(1)], second);
    move_vectors(result, true);
    call(step, is_in_loop ? registers_.lanes() : 1, lanes.is_tail);
    move_vectors(result, false);
    is_in_loop ? a_.vmovaps(result, a_.ptr[slot(0)])
               : a_.spread(result, a_.ptr[slot(0)], size_of(step.dtype));
    a_.L(done);
    return result;
  }

 private:
  [[nodiscard]] Xbyak::RegExp slot(int index) const {
    return memory_.value_or(a_.r9) + a_.offset_of(static_cast<std::size_t>(index));
  }

  void move_vectors(const Xmm& result, bool saves) {
    for (int index = 0; index < a_.vector_registers(); ++index) {
      if (index == result.getIdx() || !registers_.holds_value(index)) continue;
      const Xbyak::Address place = a_.ptr[slot(2 + index)];
      saves ? a_.vmovaps(place, a_.vector(index)) : a_.vmovaps(a_.vector(index), place);
    }
  }

  /// The result replaces the first argument.
  void call(const Instruction& step, int lanes, bool is_tail) {
    const std::array kept{a_.rdi, a_.rsi, a_.rcx, a_.r9, a_.r11, a_.rbp};
    for (const Xbyak::Reg64& reg : kept) a_.push(reg);
    a_.mov(a_.rbp, a_.rsp);
    a_.and_(a_.rsp, static_cast<std::uint32_t>(-16));
    is_tail ? a_.imul(a_.r8, a_.rcx, -1) : a_.mov(a_.r8d, static_cast<std::uint64_t>(lanes));
    a_.lea(a_.rdi, a_.ptr[slot(0)]);
    a_.mov(a_.rsi, a_.rdi);
    a_.lea(a_.rdx, a_.ptr[slot(1)]);
    a_.mov(a_.rcx, a_.rdx);
    a_.mov(a_.rax,
           std::bit_cast<std::uint64_t>(eigen::lane_function(step.op, step.dtype, step.dtype)));
    a_.vzeroupper();
    a_.call(a_.rax);
    a_.mov(a_.rsp, a_.rbp);
    for (std::size_t i = kept.size(); i-- > 0;) a_.pop(kept.at(i));
  }

  Assembler& a_;
  Registers& registers_;
  std::optional<Xbyak::RegExp> memory_;  ///< Two arguments, and then each vector register.
};

}  // namespace rt::cpu::x86
