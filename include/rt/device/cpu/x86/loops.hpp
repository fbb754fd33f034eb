#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <rt/core/box.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/x86/call_out.hpp>
#include <rt/device/cpu/x86/squares.hpp>

namespace rt::cpu::x86 {

/// Writes a program as a function of a `Block*`. A loop takes several vectors at a time,
/// interleaved to hide latency; then single vectors; and then the tail, through the same code.
///
/// rdi is the block, rsi the column, and r9 the scratch memory.
class LoopWriter {
  using Xmm = Xbyak::Xmm;

 public:
  LoopWriter(Assembler& assembler, const Program& program)
      : program_(program),
        code_(program.code),
        a_(assembler),
        registers_(a_, program),
        arithmetic_(a_, registers_, code_),
        streams_(a_, registers_, arithmetic_, program),
        squares_(a_, registers_, streams_, program),
        call_out_(a_, registers_) {}

  [[gnu::cold]] detail::Box<CodePages> write() {
    Xbyak::Label row;
    Xbyak::Label done;
    a_.load_constant_base();
    a_.mov(a_.r9, field(offsetof(Block, scratch)));
    streams_.enter();
    a_.L(row);
    for (const Program::Section& section : program_.sections) {
      section.is_loop ? write_loop(section) : write_body(section, 1, false);
    }
    a_.dec(field(offsetof(Block, rows)));
    a_.jz(done);
    streams_.next_row();
    a_.jmp(row);
    a_.L(done);
    streams_.leave();
    a_.vzeroupper();
    a_.ret();
    return a_.publish();
  }

  [[nodiscard]] std::size_t scratch_bytes() const { return registers_.scratch_bytes(); }

 private:
  struct Accumulator {
    std::uint32_t id = 0;
    detail::List<Xmm> copies;
    /// If set, there is one copy, and the vectors of a turn are combined here first. That takes
    /// fewer registers, and rounds no worse.
    std::optional<Xmm> turn;
    /// If set, a sum moves here every few turns, so that it does not dwarf its terms.
    std::optional<Xbyak::RegExp> earlier;
  };

  [[nodiscard]] Xbyak::Address field(std::size_t offset) const { return a_.qword[a_.rdi + offset]; }

  /// As many as keep nearly all of the loop's values in registers.
  [[nodiscard]] std::size_t choose_copies(const Program::Section& loop) const {
    detail::List<std::size_t> deaths(code_.size());
    std::size_t live = 0;
    std::size_t most_live = 1;
    std::size_t reductions = 0;
    for (std::uint32_t id = loop.begin; id < loop.end; ++id) {
      // An unrolled row has work enough that does not wait.
      if (touches_memory(code_[id].op) && code_[id].bits != 0) return 1;
      live -= deaths[id];
      if (is_reduction(code_[id].op)) {
        ++reductions;
      } else if (registers_.last_use(id) != id) {
        most_live = std::max(most_live, ++live);
        ++deaths[registers_.last_use(id)];
      }
    }
    const std::size_t room = static_cast<std::size_t>(a_.vector_registers()) + 4;
    if (is_long(loop) && reductions <= 2 && Registers::max_copies * most_live + reductions <= room)
      return Registers::max_copies;
    std::size_t copies = 4;
    while (copies > 1 && (copies * (most_live + reductions) > room || copies * reductions > 8))
      copies /= 2;
    return copies;
  }

  /// Its time goes into waiting for its own results, and not for those of the turn before.
  static bool is_long(const Program::Section& loop) { return loop.end - loop.begin > 12; }

  [[gnu::cold]] void write_loop(const Program::Section& loop) {
    const std::size_t copies = choose_copies(loop);
    for (std::uint32_t id = loop.begin; id < loop.end; ++id) {
      if (!is_reduction(code_[id].op)) continue;
      Accumulator& accumulator = accumulators_.emplace_back();
      accumulator.id = id;
      const std::size_t totals = is_long(loop) ? 1 : copies;
      if (is_long(loop) && code_[id].op == Op::sum && is_floating(code_[id].dtype)) {
        accumulator.earlier = registers_.reserve_slot();
      }
      if (totals < copies) accumulator.turn = registers_.pin(code_[id].dtype);
      for (std::size_t copy = 0; copy < totals; ++copy) {
        accumulator.copies.push_back(registers_.pin(code_[id].dtype));
        a_.vmovaps(accumulator.copies.back(), identity(code_[id]));
      }
      if (accumulator.earlier) a_.vmovaps(a_.ptr[*accumulator.earlier], accumulator.copies[0]);
    }
    a_.xor_(a_.esi, a_.esi);
    write_whole_vectors(loop, copies, true);
    if (copies > 4) write_whole_vectors(loop, copies / 2);
    if (copies > 1) write_whole_vectors(loop, 1);
    Xbyak::Label done;
    a_.mov(a_.rcx, a_.rsi);
    a_.sub(a_.rcx, field(offsetof(Block, columns)));
    a_.jz(done);
    write_body(loop, 1, true);
    a_.L(done);
    for (const Accumulator& accumulator : std::exchange(accumulators_, {})) finish(accumulator);
  }

  [[gnu::noinline]] void write_whole_vectors(const Program::Section& loop, std::size_t copies,
                                             bool is_main = false) {
    const auto columns =
        static_cast<std::uint32_t>(copies) * static_cast<std::uint32_t>(registers_.lanes());
    Xbyak::Label next;
    Xbyak::Label done;
    a_.mov(a_.rcx, field(offsetof(Block, columns)));
    a_.sub(a_.rcx, columns);
    a_.cmp(a_.rsi, a_.rcx);
    a_.jg(done);
    a_.L(next);
    if (copies > 1 && &loop == longest_loop()) prefetch(columns);
    write_body(loop, copies, false);
    a_.add(a_.rsi, columns);
    if (is_main && is_long(loop) && !accumulators_.empty()) set_sums_aside(columns);
    a_.cmp(a_.rsi, a_.rcx);
    a_.jle(next);
    a_.L(done);
  }

  /// If the turn that has just taken these columns has passed a multiple of 512.
  void set_sums_aside(std::uint32_t columns) {
    Xbyak::Label done;
    a_.mov(a_.eax, a_.esi);
    a_.and_(a_.eax, 511);
    a_.cmp(a_.eax, columns);
    a_.jae(done);
    for (const Accumulator& accumulator : accumulators_) {
      if (!accumulator.earlier) continue;
      add_earlier(accumulator, *accumulator.earlier);
      a_.vmovaps(a_.ptr[*accumulator.earlier], accumulator.copies[0]);
      a_.vmovaps(accumulator.copies[0], identity(code_[accumulator.id]));
    }
    a_.L(done);
  }

  void add_earlier(const Accumulator& sum, const Xbyak::RegExp& earlier) {
    arithmetic_.binary(Op::add, code_[sum.id].dtype, sum.copies[0], sum.copies[0], a_.ptr[earlier]);
  }

  [[nodiscard]] const Program::Section* longest_loop() const {
    const auto length = [](const Program::Section& section) {
      return section.is_loop ? section.end - section.begin : 0;
    };
    return &*std::ranges::max_element(program_.sections, {}, length);
  }

  /// Lets memory work while the longest loop computes: it asks for the next row of what the other
  /// loops read, and for the lines that are about to be written.
  void prefetch(std::uint32_t columns) {
    const bool has_passes =
        std::ranges::count(program_.sections, true, &Program::Section::is_loop) > 1;
    detail::List<bool> is_done(program_.parameters);
    for (const Instruction& step : code_) {
      const bool is_wanted = step.op == Op::store || (step.op == Op::load && has_passes);
      if (!is_wanted || step.parameter >= is_done.size() || is_done[step.parameter]) continue;
      is_done[step.parameter] = true;
      streams_.prefetch(step, columns);
    }
  }

  [[gnu::noinline]] void write_body(const Program::Section& section, std::size_t copies,
                                    bool is_tail) {
    for (std::uint32_t id = section.begin; id < section.end; ++id) {
      const Instruction& step = code_[id];
      if (step.op == Op::constant) {
        registers_.set_home(id, a_.splat(lane_bits(step), lane_bytes(step.dtype)));
        continue;
      }
      if (const std::uint32_t written = copies == 1 && !is_tail ? squares_.write(id) : 0) {
        id += written - 1;
        continue;
      }
      if (copies > 1) registers_.share_operands(id);
      for (std::size_t copy = 0; copy < copies; ++copy) {
        registers_.begin(id, copy);
        write_step(id, {copy, copies, is_tail}, section);
      }
      registers_.unshare(id);
    }
  }

  void write_step(std::uint32_t id, Lanes lanes, const Program::Section& section) {
    const Instruction& step = code_[id];
    if (step.op == Op::store || is_reduction(step.op)) {
      step.op == Op::store ? streams_.store(step, lanes) : accumulate(id, lanes);
      return registers_.end(nullptr);
    }
    const Xmm result = CallOut::computes(step) ? call_out_.write(step, lanes, section.is_loop)
                                               : compute(step, lanes);
    const bool outlives_section = registers_.last_use(id) >= section.end;
    if (outlives_section) keep(id, result);
    registers_.end(outlives_section ? nullptr : &result);
  }

  Xmm compute(const Instruction& step, Lanes lanes) {
    if (step.op == Op::load) return streams_.load(step, lanes);
    return step.op == Op::iota ? streams_.iota(step, lanes) : arithmetic_.emit(step);
  }

  /// Gives a value that is the same along the row its home.
  void keep(std::uint32_t id, const Xmm& value) {
    const Xbyak::Address home = a_.ptr[registers_.reserve_slot()];
    a_.vmovaps(home, value);
    registers_.set_home(id, home);
  }

  /// A float maximum is found as the minimum of the negations, whose NaNs and zeros cost less.
  static bool is_negated(const Instruction& reduction) {
    return reduction.op == Op::max && is_floating(reduction.dtype);
  }
  static Op op_of(const Instruction& reduction) {
    return is_negated(reduction) ? Op::min : reduction.op;
  }

  Xbyak::Address identity(const Instruction& reduction) {
    return a_.splat(identity_of(op_of(reduction), reduction.dtype), size_of(reduction.dtype));
  }

  void accumulate(std::uint32_t id, Lanes lanes) {
    const Instruction& step = code_[id];
    const Accumulator& accumulator = *std::ranges::find(accumulators_, id, &Accumulator::id);
    const Xmm& total = accumulator.copies[accumulator.turn ? 0 : lanes.copy];
    Xmm value = is_negated(step) ? registers_.take(step.args[0]) : registers_.read(step.args[0]);
    if (is_negated(step)) arithmetic_.negate(step.dtype, value, value);
    if (lanes.is_tail) {
      const Xmm padded = registers_.fresh(step.dtype);
      a_.vmovaps(padded, identity(step));
      streams_.mask_tail(step.dtype);
      a_.blend(padded, padded, std::exchange(value, padded));
    }
    const auto combine = [&](const Xmm& into, const Xmm& other) {
      arithmetic_.binary(combiner_of(op_of(step)), step.dtype, into, into, other);
    };
    if (!accumulator.turn || lanes.copies == 1) return combine(total, value);

    lanes.copy == 0 ? a_.vmovaps(*accumulator.turn, value) : combine(*accumulator.turn, value);
    if (lanes.copy + 1 == lanes.copies) combine(total, *accumulator.turn);
  }

  /// Combines an accumulator's copies in pairs, and then its lanes.
  void finish(const Accumulator& accumulator) {
    const Instruction& step = code_[accumulator.id];
    const detail::List<Xmm>& copies = accumulator.copies;
    const auto combine = [&](const Xmm& into, const Xmm& other) {
      registers_.begin(accumulator.id, 0);
      arithmetic_.binary(combiner_of(op_of(step)), step.dtype, into, into, other);
      registers_.end(nullptr);
    };
    for (std::size_t half = copies.size() / 2; half > 0; half /= 2) {
      for (std::size_t copy = 0; copy < half; ++copy) combine(copies[copy], copies[copy + half]);
    }
    if (accumulator.earlier) add_earlier(accumulator, *accumulator.earlier);
    const Xmm& total = copies[0];
    const Xmm upper = registers_.pin(step.dtype);
    for (int bytes = Assembler::bytes_of(total) / 2; bytes >= size_of(step.dtype); bytes /= 2) {
      a_.move_down(upper, total, bytes);
      combine(total, upper);
    }
    if (is_negated(step)) arithmetic_.negate(step.dtype, total, total);
    a_.spread(total, Xmm(total.getIdx()), size_of(step.dtype));
    keep(accumulator.id, total);
    registers_.unpin(upper);
    if (accumulator.turn) registers_.unpin(*accumulator.turn);
    for (const Xmm& copy : copies) registers_.unpin(copy);
  }

  const Program& program_;
  const std::vector<Instruction>& code_;
  Assembler& a_;
  Registers registers_;
  Arithmetic arithmetic_;
  Streams streams_;
  Squares squares_;
  CallOut call_out_;
  detail::List<Accumulator> accumulators_;
};

}  // namespace rt::cpu::x86
