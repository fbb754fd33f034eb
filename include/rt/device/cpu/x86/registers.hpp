#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/program.hpp>
#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// A value as an instruction's last operand: in a register, or else in memory.
struct Location {
  Xbyak::Xmm reg;
  std::optional<Xbyak::Address> memory;

  [[nodiscard]] const Xbyak::Operand& operand() const {
    return memory ? static_cast<const Xbyak::Operand&>(*memory) : reg;
  }
};

/// Assigns the vector registers while code is written, one instruction at a time.
///
/// A loop body is written for several vectors at once, so each value has up to `max_copies`
/// copies. What is the same along the row has one home in memory instead. When registers run out,
/// the value that is needed latest goes to the scratch memory, whose base is r9.
class Registers {
 public:
  static constexpr std::size_t max_copies = 6;

  Registers(Assembler& assembler, const Program& program)
      : asm_(assembler),
        code_(program.code),
        users_(code_.size()),
        values_(code_.size()),
        registers_(static_cast<std::size_t>(assembler.vector_registers())),
        lanes_(assembler.vector_bytes() / 4) {
    for (std::uint32_t id = 0; id < code_.size(); ++id) {
      for (const std::uint32_t arg : code_[id].inputs()) users_[arg].push_back(id);
      if (lane_bytes(code_[id].dtype) == 8) lanes_ = asm_.vector_bytes() / 8;
    }
  }

  /// As many as a register has of the widest value. Narrower ones then take half of a register.
  [[nodiscard]] int lanes() const { return lanes_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return asm_.offset_of(slots_); }
  [[nodiscard]] std::uint32_t last_use(std::uint32_t id) const {
    return users_[id].empty() ? id : users_[id].back();
  }

  [[nodiscard]] Xbyak::Xmm sized(int index, DType dtype) const {
    return Assembler::resized(Xbyak::Xmm(index), lanes_ * lane_bytes(dtype));
  }

  /// Scratch memory for one vector, for good.
  Xbyak::RegExp reserve_slot() { return reserve_slots(1); }
  Xbyak::RegExp reserve_slots(std::size_t count) {
    return slot_address(std::exchange(slots_, slots_ + count));
  }
  void set_home(std::uint32_t id, const Xbyak::Address& home) { values_[id].home.emplace(home); }

  void begin(std::uint32_t id, std::size_t copy) {
    current_ = id;
    copy_ = copy;
  }

  /// Ends the current instruction, whose value is in `result` unless that is null.
  void end(const Xbyak::Xmm* result) {
    for (const std::uint32_t arg : code_[current_].inputs()) {
      if (dies(arg)) release(arg);
    }
    for (Register& each : registers_) each.is_locked = false;
    if (result != nullptr) bind(current_, result->getIdx());
  }

  /// A register for the rest of the current instruction.
  [[gnu::noinline]] Xbyak::Xmm fresh(DType dtype) {
    int best = -1;
    std::size_t latest = 0;
    for (int index = 0; index < asm_.vector_registers(); ++index) {
      const Register& candidate = at(index);
      if (candidate.is_locked || candidate.is_pinned) continue;
      const std::size_t next = candidate.is_full ? next_use(candidate) : SIZE_MAX;
      if (best < 0 || next > latest) best = index;
      latest = std::max(latest, next);
    }
    if (best < 0) fail(Code::internal, "the x86 back end ran out of registers");
    if (at(best).is_full) spill(best);
    at(best).is_locked = true;
    return sized(best, dtype);
  }

  /// A register that nothing else uses until it is unpinned. Not during an instruction.
  Xbyak::Xmm pin(DType dtype) {
    const Xbyak::Xmm reg = fresh(dtype);
    at(reg.getIdx()) = {.is_pinned = true};
    return reg;
  }
  void unpin(const Xbyak::Xmm& reg) { at(reg.getIdx()) = {}; }

  /// If registers are to spare, loads the values that instruction `id` reads from their homes, once
  /// for all of its copies. `unshare` ends that.
  void share_operands(std::uint32_t id) {
    constexpr std::ptrdiff_t kept_free = 1;
    for (const std::uint32_t arg : code_[id].inputs()) {
      Value& value = values_[arg];
      const auto is_free = [](const Register& each) { return !each.is_full && !each.is_pinned; };
      if (!value.home || value.shared >= 0 ||
          std::ranges::count_if(registers_, is_free) <= kept_free)
        continue;
      const Xbyak::Xmm reg = pin(code_[arg].dtype);
      asm_.vmovaps(reg, *value.home);
      value.shared = reg.getIdx();
    }
  }

  void unshare(std::uint32_t id) {
    for (const std::uint32_t arg : code_[id].inputs()) {
      if (values_[arg].shared >= 0) at(std::exchange(values_[arg].shared, -1)) = {};
    }
  }

  [[nodiscard]] bool holds_value(int index) const {
    const Register& each = registers_[static_cast<std::size_t>(index)];
    return each.is_full || each.is_pinned;
  }
  [[nodiscard]] bool is_in_register(std::uint32_t id) const {
    return copy_of(id).reg >= 0 || values_[id].shared >= 0;
  }
  /// Whether the current instruction may overwrite the value's register.
  [[nodiscard]] bool is_expendable(std::uint32_t id) const {
    return copy_of(id).reg >= 0 && dies(id);
  }

  [[gnu::noinline]] Location locate(std::uint32_t id) {
    const Copy& value = copy_of(id);
    if (value.reg >= 0) {
      at(value.reg).is_locked = true;
      return {sized(value.reg, code_[id].dtype), {}};
    }
    if (values_[id].shared >= 0) return {sized(values_[id].shared, code_[id].dtype), {}};
    if (value.slot) return {Xbyak::Xmm(), asm_.ptr[slot_address(*value.slot)]};
    return {Xbyak::Xmm(), values_[id].home};
  }

  /// The value in a register, to be read only.
  [[gnu::noinline]] Xbyak::Xmm read(std::uint32_t id) {
    if (is_in_register(id)) return locate(id).reg;
    const Xbyak::Xmm reg = duplicate(id);
    if (!values_[id].home) bind(id, reg.getIdx());
    return reg;
  }

  /// The value in a register that the instruction may overwrite.
  Xbyak::Xmm take(std::uint32_t id) { return is_expendable(id) ? read(id) : duplicate(id); }

 private:
  struct Copy {
    int reg = -1;
    std::optional<std::size_t> slot;
  };

  struct Value {
    std::optional<Xbyak::Address> home;
    int shared = -1;  ///< A register that holds the home's value for now.
    std::array<Copy, max_copies> copies;
  };

  struct Register {
    bool is_pinned = false;
    bool is_locked = false;
    bool is_full = false;
    std::uint32_t id = 0;
    std::size_t copy = 0;
  };

  Register& at(int index) { return registers_[static_cast<std::size_t>(index)]; }
  Copy& copy_of(std::uint32_t id) { return values_[id].copies.at(copy_); }
  [[nodiscard]] const Copy& copy_of(std::uint32_t id) const { return values_[id].copies.at(copy_); }
  [[nodiscard]] bool dies(std::uint32_t id) const { return last_use(id) == current_; }

  [[nodiscard]] Xbyak::RegExp slot_address(std::size_t slot) const {
    return asm_.r9 + asm_.offset_of(slot);
  }

  [[gnu::noinline]] Xbyak::Xmm duplicate(std::uint32_t id) {
    const Location source = locate(id);
    const Xbyak::Xmm reg = fresh(code_[id].dtype);
    asm_.vmovaps(reg, source.operand());
    return reg;
  }

  void bind(std::uint32_t id, int index) {
    at(index) = {.is_locked = at(index).is_locked, .is_full = true, .id = id, .copy = copy_};
    copy_of(id).reg = index;
  }

  void release(std::uint32_t id) {
    const Copy gone = std::exchange(copy_of(id), {});
    if (gone.reg >= 0) at(gone.reg).is_full = false;
    if (gone.slot) free_slots_.push_back(*gone.slot);
  }

  [[nodiscard]] std::size_t next_use(const Register& holder) const {
    const detail::List<std::uint32_t>& users = users_[holder.id];
    const auto* const next =
        std::ranges::lower_bound(users, holder.copy < copy_ ? current_ + 1 : current_);
    return next == users.end() ? SIZE_MAX - 1 : *next * max_copies + holder.copy;
  }

  void spill(int index) {
    Register& holder = at(index);
    Copy& value = values_[holder.id].copies.at(holder.copy);
    if (!value.slot) {
      if (free_slots_.empty()) free_slots_.push_back(slots_++);
      value.slot = free_slots_.back();
      free_slots_.pop_back();
      asm_.vmovaps(asm_.ptr[slot_address(*value.slot)], asm_.vector(index));
    }
    value.reg = -1;
    holder.is_full = false;
  }

  Assembler& asm_;
  const std::vector<Instruction>& code_;
  detail::List<detail::List<std::uint32_t>> users_;
  detail::List<Value> values_;
  detail::List<Register> registers_;
  int lanes_;
  detail::List<std::size_t> free_slots_;
  std::size_t slots_ = 0;

  std::uint32_t current_ = 0;
  std::size_t copy_ = 0;
};

}  // namespace rt::cpu::x86
