#pragma once

#include <algorithm>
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
    const auto again =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(side_ - count, first.bits));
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
    move(first, rows, count + again < side_);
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
  void move(const Instruction& step, const Square& rows, bool has_gap) {
    const Xmm spare(registers_.fresh(float32).getIdx());
    if (has_gap) {
      const Xmm mask(registers_.fresh(float32).getIdx());
      a_.vmovaps(mask, a_.ptr[a_.constant(Assembler::leading_ones(3))]);
      a_.set_mask(mask);
    }
    for (int lane = 0; lane < registers_.lanes(); ++lane) {
      const Xbyak::Address row = streams_.next_lane(step, {}, lane);
      const Xmm& whole = rows.at(static_cast<std::size_t>(lane) % side_);
      const Xmm low(whole.getIdx());
      const int piece = lane / static_cast<int>(side_);
      if (step.op == Op::store) {
        piece == 0 ? a_.vmovups(row, low) : a_.extract_piece(row, whole, piece);
      } else if (has_gap) {
        a_.load_masked(piece == 0 ? low : spare, row);
        if (piece > 0) a_.insert_piece(whole, spare, piece);
      } else {
        piece == 0 ? a_.vmovups(low, row) : a_.insert_piece(whole, row, piece);
      }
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
