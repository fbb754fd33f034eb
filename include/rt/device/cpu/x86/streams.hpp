#pragma once

#include <cstddef>
#include <cstdint>

#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/arithmetic.hpp>

namespace rt::cpu::x86 {

/// Which elements of the row an instruction is being written for.
struct Lanes {
  std::size_t copy = 0;  ///< The vector that starts this many vectors past column rsi.
  bool is_tail = false;  ///< Only the first -rcx lanes exist.
};

/// Writes the loads and stores of a program, for the Block at rdi. Whatever is not a whole,
/// contiguous vector passes through a buffer, so no access strays outside a tensor.
///
/// Uses rax, rdx, r8 and r10.
class Streams {
  using Xmm = Xbyak::Xmm;

 public:
  Streams(Assembler& assembler, Registers& registers, Arithmetic& arithmetic,
          const Program& program)
      : a_(assembler),
        registers_(registers),
        arithmetic_(arithmetic),
        streams_(program.streams),
        buffer_(registers.reserve_slot()) {
    // A window on these two gives the mask of any tail.
    a_.constant({UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX});
    end_of_ones_ = a_.constant({0, 0, 0, 0});
  }

  [[nodiscard]] Xbyak::Address field(std::size_t stream, std::size_t offset) const {
    return a_.qword[a_.rdi + offsetof(Block, cursors) + stream * sizeof(Cursor) + offset];
  }

  /// All ones in the lanes that a tail has.
  Xmm tail_mask(DType dtype) {
    const Xmm mask = registers_.fresh(dtype);
    a_.vmovups(mask, a_.ptr[end_of_ones_ + a_.rcx * lane_bytes(dtype)]);
    return mask;
  }

  [[gnu::cold]] Xmm load(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const Xmm out = registers_.fresh(step.dtype);
    Xbyak::RegExp source = address(step, lanes);
    if (stride == Stride::zero) {
      broadcast(stored, out, source);
    } else if (stride == Stride::one && lanes.is_tail && size_of(stored) >= 4) {
      a_.vmaskmovps(out, tail_mask(step.dtype), a_.ptr[source]);
    } else {
      if (stride == Stride::other || lanes.is_tail) source = copy_lanes(step, lanes, source, true);
      extend(stored, out, a_.ptr[source]);
    }
    return out;
  }

  [[gnu::cold]] void store(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const Xmm value = registers_.read(step.args[0]);
    const Xbyak::RegExp target = address(step, lanes);
    if (stride == Stride::zero) {
      a_.vmovq(a_.rdx, Xmm(value.getIdx()));
      a_.mov(a_.ptr[target], element_register(stored));
    } else if (stride == Stride::one && !lanes.is_tail) {
      truncate(stored, target, value);
    } else {
      truncate(stored, buffer_, value);
      copy_lanes(step, lanes, target, false);
    }
  }

  [[gnu::cold]] Xmm iota(const Instruction& step, Lanes lanes) {
    const Stride stride = streams_[step.parameter].stride;
    const DType dtype = step.dtype;
    const Xmm out = registers_.fresh(dtype);
    a_.lea(a_.rax, a_.ptr[address(step, lanes)]);
    a_.vmovq(Xmm(out.getIdx()), a_.rax);
    spread(dtype, out, Xmm(out.getIdx()));
    if (stride == Stride::zero) return out;
    const Xmm offsets = registers_.fresh(dtype);
    constexpr Assembler::Vector narrow{0x100000000, 0x300000002, 0x500000004, 0x700000006};
    a_.vmovaps(offsets,
               a_.ptr[a_.constant(dtype == int64 ? Assembler::Vector{0, 1, 2, 3} : narrow)]);
    if (stride == Stride::other) {
      const Xmm spacing = registers_.fresh(dtype);
      spread(dtype, spacing, a_.ptr[column_step(step).getRegExp()]);
      arithmetic_.binary(Op::multiply, dtype, offsets, offsets, spacing);
    }
    arithmetic_.binary(Op::add, dtype, out, out, offsets);
    return out;
  }

  /// Asks for `columns` elements: of the next row for a load, and further along for a store.
  [[gnu::cold]] void prefetch(const Instruction& step, std::size_t columns) {
    constexpr std::size_t line = 64;
    constexpr std::size_t lead = 1024;
    const auto [stored, stride] = streams_[step.parameter];
    if (stride != Stride::one) return;
    const Xbyak::RegExp first = address(step, {});
    if (step.op == Op::load) a_.add(a_.rax, field(step.parameter, offsetof(Cursor, row_step)));
    for (std::size_t offset = 0; offset < columns * static_cast<std::size_t>(size_of(stored));
         offset += line) {
      step.op == Op::load ? a_.prefetcht0(a_.ptr[first + offset])
                          : a_.prefetchw(a_.ptr[first + lead + offset]);
    }
  }

  /// The first lane of `source` in every lane.
  void spread(DType dtype, const Xmm& out, const Xbyak::Operand& source) {
    lane_bytes(dtype) == 8 ? a_.vpbroadcastq(out, source) : a_.vpbroadcastd(out, source);
  }

 private:
  [[nodiscard]] Xbyak::Address column_step(const Instruction& step) const {
    return field(step.parameter, offsetof(Cursor, column_step));
  }

  [[nodiscard]] Xbyak::Reg element_register(DType stored) const {
    return a_.rdx.changeBit(8 * size_of(stored));
  }

  /// The first of the lanes, through rax.
  [[gnu::noinline]] Xbyak::RegExp address(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const std::size_t skipped = lanes.copy * static_cast<std::size_t>(registers_.lanes());
    const Xbyak::Address row = field(step.parameter, offsetof(Cursor, data));
    if (stride == Stride::other) {
      a_.lea(a_.rax, a_.ptr[a_.rsi + skipped]);
      a_.imul(a_.rax, column_step(step));
      a_.add(a_.rax, row);
      return a_.rax;
    }
    if (lanes.copy == 0 || step.op == Op::iota)
      a_.mov(a_.rax, row);  // The copies follow each other.
    if (stride == Stride::zero) return a_.rax;
    return a_.rax + a_.rsi * size_of(stored) + skipped * static_cast<std::size_t>(size_of(stored));
  }

  /// Moves elements one by one between memory and the buffer, and returns the buffer.
  [[gnu::noinline]] Xbyak::RegExp copy_lanes(const Instruction& step, Lanes lanes,
                                             const Xbyak::RegExp& memory, bool to_buffer) {
    const auto [stored, stride] = streams_[step.parameter];
    const Xbyak::Reg element = element_register(stored);
    const auto size = static_cast<std::uint32_t>(size_of(stored));
    a_.lea(a_.rax, a_.ptr[memory]);
    a_.lea(a_.r10, a_.ptr[buffer_]);
    lanes.is_tail ? a_.mov(a_.r8, a_.rcx)
                  : a_.mov(a_.r8, static_cast<std::uint64_t>(-registers_.lanes()));
    Xbyak::Label next;
    a_.L(next);
    a_.mov(element, a_.ptr[to_buffer ? a_.rax : a_.r10]);
    a_.mov(a_.ptr[to_buffer ? a_.r10 : a_.rax], element);
    stride == Stride::one ? a_.add(a_.rax, size) : a_.add(a_.rax, column_step(step));
    a_.add(a_.r10, size);
    a_.inc(a_.r8);
    a_.jnz(next);
    return buffer_;
  }

  void broadcast(DType stored, const Xmm& out, const Xbyak::RegExp& source) {
    if (size_of(stored) >= 4) return spread(stored, out, a_.ptr[source]);
    const Xmm packed(out.getIdx());
    size_of(stored) == 1 ? a_.vpbroadcastb(packed, a_.ptr[source])
                         : a_.vpbroadcastw(packed, a_.ptr[source]);
    extend(stored, out, packed);
  }

  void extend(DType stored, const Xmm& out, const Xbyak::Operand& source) {
    switch (stored) {
      case int8: return a_.vpmovsxbd(out, source);
      case uint8: return a_.vpmovzxbd(out, source);
      case int16: return a_.vpmovsxwd(out, source);
      case uint16: return a_.vpmovzxwd(out, source);
      default: return a_.vmovups(out, source);
    }
  }

  void truncate(DType stored, const Xbyak::RegExp& target, const Xmm& value) {
    const int size = size_of(stored);
    if (size >= 4) return a_.vmovups(a_.ptr[target], value);
    // Each half gathers the low bytes of its lanes at its start, and then the halves are joined.
    const Xmm packed = registers_.fresh(uint32);
    const Xmm low(packed.getIdx());
    a_.vpshufb(packed, value, a_.splat(size == 1 ? 0x0c080400 : 0x0d0c090805040100, 8));
    if (packed.isYMM()) {
      const Xmm high(registers_.fresh(uint32).getIdx());
      a_.vextracti128(high, Xbyak::Ymm(packed.getIdx()), 1);
      size == 1 ? a_.vpunpckldq(low, low, high) : a_.vpunpcklqdq(low, low, high);
    }
    switch (size * registers_.lanes()) {
      case 4: return a_.vmovd(a_.ptr[target], low);
      case 8: return a_.vmovq(a_.ptr[target], low);
      default: return a_.vmovups(a_.ptr[target], low);
    }
  }

  Assembler& a_;
  Registers& registers_;
  Arithmetic& arithmetic_;
  const detail::List<Program::Stream>& streams_;
  Xbyak::RegExp buffer_;
  Xbyak::RegExp end_of_ones_;
};

}  // namespace rt::cpu::x86
