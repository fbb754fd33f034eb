#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <rt/device/cpu/x86/streams.hpp>

namespace rt::cpu::x86 {

/// Writes the loads or stores of neighbours in an unrolled row together. They move 16 bytes of each
/// lane's row at a time, and are transposed in registers.
class Squares {
  using Xmm = Xbyak::Xmm;

 public:
  Squares(Assembler& assembler, Registers& registers, Streams& streams, const Program& program)
      : a_(assembler), registers_(registers), streams_(streams), program_(program) {}

  /// Writes some instructions from `id` on, for one whole vector, and returns how many: 0 unless
  /// they make a square.
  [[gnu::cold]] std::uint32_t write(std::uint32_t id) {
    const std::vector<Instruction>& code = program_.code;
    Instruction first = code[id];
    if (first.op != Op::load && first.op != Op::store) return 0;
    const auto [stored, stride] = program_.streams[first.parameter];
    if (stride == Stride::zero || stride == Stride::one || size_of(stored) < 4) return 0;
    side_ = size_of(stored) == 4 ? 4 : 2;
    std::uint32_t count = 1;
    while (count < side_ && id + count < code.size() && code[id + count].op == first.op &&
           code[id + count].parameter == first.parameter &&
           code[id + count].bits == first.bits + count) {
      ++count;
    }
    // The last loads of a row share a square with some that are done, or else leave a gap in it.
    const std::uint32_t again = first.bits == 0 ? 0 : side_ - count;
    if (count < side_ && (first.op == Op::store || count + again < 3 || count == 1)) return 0;
    first.bits -= again;

    Square values;
    for (std::uint32_t i = 0; i < count && first.op == Op::store; ++i) {
      registers_.begin(id, 0);
      values.at(i) = registers_.read(code[id + i].args[0]);
    }
    registers_.begin(id, 0);
    const Square rows = fresh(first.dtype);
    if (first.op == Op::store) transpose(values, rows, first.dtype);
    count + again < side_ ? load_triples(first, rows) : move(first, rows);
    if (first.op == Op::load) transpose(rows, rows, first.dtype);
    for (std::uint32_t i = 0; i < count; ++i) {
      registers_.begin(id + i, 0);
      registers_.end(first.op == Op::load ? &rows.at(again + i) : nullptr);
    }
    return count;
  }

 private:
  using Square = std::array<Xmm, 4>;

  Square fresh(DType dtype) {
    Square square;
    for (std::uint32_t i = 0; i < side_; ++i) square.at(i) = registers_.fresh(dtype);
    return square;
  }

  /// The lanes take turns at the registers, and then go on to their next 16 bytes.
  void move(const Instruction& step, const Square& rows) {
    for (int lane = 0; lane < registers_.lanes(); ++lane) {
      const Xbyak::Address row = streams_.next_lane(step, {}, lane);
      const Xmm& whole = rows.at(static_cast<std::size_t>(lane) % side_);
      const Xmm low(whole.getIdx());
      const auto piece = static_cast<std::uint8_t>(static_cast<std::uint32_t>(lane) / side_);
      const Xbyak::Ymm both(whole.getIdx());
      if (step.op == Op::load) {
        piece == 0 ? a_.vmovups(low, row) : a_.vinsertf128(both, both, row, piece);
      } else {
        piece == 0 ? a_.vmovups(row, low) : a_.vextractf128(row, both, piece);
      }
    }
  }

  void load_triples(const Instruction& step, const Square& rows) {
    const Xmm mask(registers_.fresh(float32).getIdx());
    const Xmm spare(registers_.fresh(float32).getIdx());
    a_.vmovaps(mask, a_.ptr[a_.constant({UINT64_MAX, UINT32_MAX})]);
    for (int lane = 0; lane < registers_.lanes(); ++lane) {
      const Xbyak::Ymm whole(rows.at(static_cast<std::size_t>(lane % 4)).getIdx());
      a_.vmaskmovps(lane < 4 ? Xmm(whole.getIdx()) : spare, mask,
                    streams_.next_lane(step, {}, lane));
      if (lane >= 4) a_.vinsertf128(whole, whole, spare, 1);
    }
  }

  /// Within each 16 bytes. `to` may be `from`.
  void transpose(const Square& from, const Square& to, DType dtype) {
    const Square pairs = fresh(dtype);
    for (std::uint32_t i = 0; i < side_; i += 2) {
      if (side_ == 4) {
        a_.vunpcklps(pairs.at(i / 2), from.at(i), from.at(i + 1));
        a_.vunpckhps(pairs.at(i / 2 + 2), from.at(i), from.at(i + 1));
      } else {
        for (const std::size_t each : {0U, 1U}) a_.vmovaps(pairs.at(each), from.at(each));
      }
    }
    for (std::uint32_t i = 0; i < side_; i += 2) {
      a_.vunpcklpd(to.at(i), pairs.at(i), pairs.at(i + 1));
      a_.vunpckhpd(to.at(i + 1), pairs.at(i), pairs.at(i + 1));
    }
  }

  Assembler& a_;
  Registers& registers_;
  Streams& streams_;
  const Program& program_;
  std::uint32_t side_ = 0;  ///< Of the square that is being written.
};

}  // namespace rt::cpu::x86
