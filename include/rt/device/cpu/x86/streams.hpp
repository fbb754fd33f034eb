#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/arithmetic.hpp>

namespace rt::cpu::x86 {

/// Which elements of the row an instruction is being written for.
struct Lanes {
  std::size_t copy = 0;  ///< The vector that starts this many vectors past column rsi.
  std::size_t copies = 1;
  bool is_tail = false;  ///< Only the first -rcx lanes exist.
};

/// Writes the loads and stores of a program, for the Block at rdi. No access strays outside a
/// tensor: narrow elements that are not a whole, contiguous vector pass through a buffer.
///
/// Uses rax, rdx, r8 and r10, and the registers that a callee saves.
class Streams {
  using Xmm = Xbyak::Xmm;

 public:
  Streams(Assembler& assembler, Registers& registers, Arithmetic& arithmetic,
          const Program& program)
      : a_(assembler),
        registers_(registers),
        arithmetic_(arithmetic),
        streams_(program.streams),
        first_held_(streams_.size() - std::min(streams_.size(), holders.size())),
        buffer_(registers.reserve_slot()),
        end_of_ones_(a_.add_mask_edge()) {}

  /// Brings the rows of the last few streams, which are the ones that are written, into registers.
  void enter() {
    for (std::size_t stream = first_held_; stream < streams_.size(); ++stream) {
      a_.push(holder(stream));
      a_.mov(holder(stream), field(stream, offsetof(Cursor, data)));
    }
  }

  void next_row() {
    for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
      const Xbyak::Address step = field(stream, offsetof(Cursor, row_step));
      if (stream < first_held_) a_.mov(a_.rax, step);
      stream < first_held_ ? a_.add(field(stream, offsetof(Cursor, data)), a_.rax)
                           : a_.add(holder(stream), step);
    }
  }

  void leave() {
    for (std::size_t stream = streams_.size(); stream-- > first_held_;) a_.pop(holder(stream));
  }

  /// Makes the assembler's mask that of the lanes that a tail has.
  void mask_tail(DType dtype) {
    const Xmm mask = registers_.fresh(dtype);
    a_.vmovups(mask, a_.ptr[end_of_ones_ + a_.rcx * lane_bytes(dtype)]);
    a_.set_mask(mask);
  }

  [[gnu::cold]] Xmm load(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const Xmm out = registers_.fresh(step.dtype);
    const bool is_even = stride == Stride::two && size_of(stored) == 4 &&
                         Assembler::bytes_of(out) == a_.vector_bytes();
    if (is_scattered(stride) && size_of(stored) >= 4 && !is_even) {
      lanes.is_tail ? move_lanes(step, lanes, out) : blend_lanes(step, lanes, out);
      return out;
    }
    Xbyak::RegExp source = address(step, lanes);
    if (stride == Stride::zero) {
      broadcast(stored, out, source);
    } else if (stride == Stride::one && lanes.is_tail && size_of(stored) >= 4) {
      mask_tail(step.dtype);
      a_.load_masked(out, a_.ptr[source]);
    } else if (is_even) {
      load_even(out, source, lanes.is_tail);
    } else {
      if (is_scattered(stride) || lanes.is_tail) source = copy_lanes(step, lanes, source, true);
      extend(stored, out, a_.ptr[source]);
    }
    return out;
  }

  [[gnu::cold]] void store(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const Xmm value = registers_.read(step.args[0]);
    if (is_scattered(stride) && size_of(stored) >= 4) return move_lanes(step, lanes, value);
    const Xbyak::RegExp target = address(step, lanes);
    if (stride == Stride::zero) {
      const Xmm low(registers_.fresh(float32).getIdx());
      if (stored == float16) a_.vcvtps2ph(low, Xmm(value.getIdx()), 0);
      a_.vmovq(a_.rdx, stored == float16 ? low : Xmm(value.getIdx()));
      a_.mov(a_.ptr[target], element_register(stored));
    } else if (stride == Stride::one && !lanes.is_tail) {
      truncate(stored, target, value);
    } else if (size_of(stored) >= 4) {
      store_tail(target, value, size_of(stored));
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
    a_.spread(out, Xmm(out.getIdx()), size_of(dtype));
    if (stride == Stride::zero) return out;
    const Xmm offsets = registers_.fresh(dtype);
    Assembler::Vector counting{};
    for (std::uint64_t i = 0; i < counting.size(); ++i)
      counting.at(i) = size_of(dtype) == 8 ? i : (2 * i + 1) << 32 | 2 * i;
    a_.vmovaps(offsets, a_.ptr[a_.constant(counting)]);
    if (is_scattered(stride)) {
      const Xmm spacing = registers_.fresh(dtype);
      a_.spread(spacing, a_.ptr[column_step(step).getRegExp()], size_of(dtype));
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
    Xbyak::RegExp first = address(step, {});
    if (step.op == Op::load) {
      a_.lea(a_.rax, a_.ptr[std::exchange(first, a_.rax)]);
      a_.add(a_.rax, field(step.parameter, offsetof(Cursor, row_step)));
    }
    for (std::size_t offset = 0; offset < columns * static_cast<std::size_t>(size_of(stored));
         offset += line) {
      step.op == Op::load ? a_.prefetcht0(a_.ptr[first + offset])
                          : a_.prefetchw(a_.ptr[first + lead + offset]);
    }
  }

  /// The element of one lane of a scattered stream. To be called for each lane in turn.
  [[gnu::noinline]] Xbyak::Address next_lane(const Instruction& step, Lanes lanes, int lane) {
    if (lane == 0) {
      address(step, lanes);
      a_.mov(a_.rdx, column_step(step));
    } else if (lane % 2 == 0) {
      a_.lea(a_.rax, a_.ptr[a_.rax + a_.rdx * 2]);
    }
    return lane % 2 == 0 ? a_.ptr[a_.rax] : a_.ptr[a_.rax + a_.rdx];
  }

 private:
  using Name = Xbyak::Operand;
  static constexpr std::array holders{Name::RBX, Name::RBP, Name::R12,
                                      Name::R13, Name::R14, Name::R15};

  [[nodiscard, gnu::noinline]] Xbyak::Address field(std::size_t stream, std::size_t offset) const {
    return a_.qword[a_.rdi + offsetof(Block, cursors) + stream * sizeof(Cursor) + offset];
  }

  [[nodiscard]] Xbyak::Reg64 holder(std::size_t stream) const {
    return Xbyak::Reg64(holders.at(stream - first_held_));
  }

  static bool is_scattered(Stride stride) {
    return stride == Stride::two || stride == Stride::other;
  }

  /// The second load starts at the last element of the first, so as to end at one that exists.
  void load_even(const Xmm& out, const Xbyak::RegExp& source, bool is_tail) {
    const Xmm second = registers_.fresh(float32);
    for (const std::size_t offset : {std::size_t{0}, a_.offset_of(1) - 4}) {
      const Xmm& into = offset == 0 ? out : second;
      if (is_tail) {
        a_.vmovups(into, a_.ptr[end_of_ones_ + a_.rcx * 8 + 4 + offset]);
        a_.set_mask(into);
        a_.load_masked(into, a_.ptr[source + offset]);
      } else {
        a_.vmovups(into, a_.ptr[source + offset]);
      }
    }
    a_.vshufps(out, out, second, 0b11011000);
    a_.unzip(out, second);
  }

  /// Loads a whole vector of scattered elements. Broadcasts do not wait for each
  /// other, as insertions do.
  [[gnu::noinline]] void blend_lanes(const Instruction& step, Lanes lanes, const Xmm& out) {
    const int size = size_of(step.dtype);
    const Xmm spare = registers_.fresh(step.dtype);
    a_.spread(out, next_lane(step, lanes, 0), size);
    for (int lane = 1; lane < registers_.lanes(); ++lane)
      a_.load_lane(out, next_lane(step, lanes, lane), size, lane, spare);
  }

  /// Loads or stores elements of 4 or 8 bytes one by one, through pieces of 16 bytes.
  [[gnu::noinline]] void move_lanes(const Instruction& step, Lanes lanes, const Xmm& value) {
    const bool loads = step.op == Op::load;
    const int per_piece = 16 / size_of(step.dtype);
    const Xmm spare(registers_.fresh(float32).getIdx());
    Xbyak::Label done;
    for (int index = 0; index < registers_.lanes() / per_piece; ++index) {
      const Xmm piece = index == 0 ? Xmm(value.getIdx()) : spare;
      if (loads) a_.vxorps(piece, piece, piece);
      if (!loads && index > 0) a_.extract_piece(piece, value, index);
      Xbyak::Label piece_done;
      for (int place = 0; place < per_piece; ++place) {
        const int lane = index * per_piece + place;
        if (lane > 0 && lanes.is_tail) {
          a_.cmp(a_.rcx, static_cast<std::uint32_t>(-lane));
          a_.jge(place == 0 ? done : piece_done);
        }
        move_lane(step, piece, static_cast<std::uint8_t>(place), next_lane(step, lanes, lane));
      }
      a_.L(piece_done);
      if (loads && index > 0) a_.insert_piece(value, piece, index);
    }
    a_.L(done);
  }

  void move_lane(const Instruction& step, const Xmm& piece, std::uint8_t place,
                 const Xbyak::Address& element) {
    const bool is_wide = size_of(step.dtype) == 8;
    if (step.op == Op::load) {
      is_wide ? a_.vpinsrq(piece, piece, element, place) : a_.vpinsrd(piece, piece, element, place);
    } else {
      is_wide ? a_.vpextrq(element, piece, place) : a_.vpextrd(element, piece, place);
    }
  }

  /// In pieces of half a vector and less, which later loads can take from the store queue.
  [[gnu::noinline]] void store_tail(const Xbyak::RegExp& target, const Xmm& value, int size) {
    const Xmm rest = registers_.fresh(size == 8 ? float64 : float32);
    a_.lea(a_.rax, a_.ptr[target]);
    a_.imul(a_.edx, a_.ecx, -size);
    a_.vmovaps(rest, value);
    for (int bytes = Assembler::bytes_of(value) / 2; bytes >= size; bytes /= 2) {
      Xbyak::Label next;
      a_.test(a_.edx, static_cast<std::uint32_t>(bytes));
      a_.jz(next);
      store_start(a_.rax, rest, bytes);
      a_.move_down(rest, rest, bytes);
      a_.add(a_.rax, static_cast<std::uint32_t>(bytes));
      a_.L(next);
    }
  }

  [[gnu::noinline]] void store_start(const Xbyak::RegExp& target, const Xmm& value, int bytes) {
    const Xmm start = Assembler::resized(value, bytes);
    if (bytes >= 16) return a_.vmovups(a_.ptr[target], start);
    bytes == 8 ? a_.vmovq(a_.ptr[target], start) : a_.vmovd(a_.ptr[target], start);
  }

  [[nodiscard]] Xbyak::Address column_step(const Instruction& step) const {
    return field(step.parameter, offsetof(Cursor, column_step));
  }

  [[nodiscard]] Xbyak::Reg element_register(DType stored) const {
    return a_.rdx.changeBit(8 * size_of(stored));
  }

  /// The first of the lanes. It is rax if they are scattered.
  [[gnu::noinline]] Xbyak::RegExp address(const Instruction& step, Lanes lanes) {
    const auto [stored, stride] = streams_[step.parameter];
    const std::size_t skipped = lanes.copy * static_cast<std::size_t>(registers_.lanes());
    const std::size_t offset = step.bits * static_cast<std::size_t>(size_of(stored));
    const Xbyak::Address stored_row = field(step.parameter, offsetof(Cursor, data));
    const bool is_held = step.parameter >= first_held_;
    const Xbyak::Reg64 row = is_held ? holder(step.parameter) : a_.rax;
    if (is_scattered(stride)) {
      a_.lea(a_.rax, a_.ptr[a_.rsi + skipped]);
      a_.imul(a_.rax, column_step(step));
      is_held ? a_.add(a_.rax, row) : a_.add(a_.rax, stored_row);
      if (offset != 0) a_.add(a_.rax, static_cast<std::uint32_t>(offset));
      return a_.rax;
    }
    // The copies follow each other, and keep rax.
    if (!is_held && (lanes.copy == 0 || step.op == Op::iota)) a_.mov(row, stored_row);
    if (stride == Stride::zero) return row + offset;
    return row + a_.rsi * size_of(stored) + offset +
           skipped * static_cast<std::size_t>(size_of(stored));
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
    if (size_of(stored) >= 4) return a_.spread(out, a_.ptr[source], size_of(stored));
    const Xmm packed = Assembler::resized(out, size_of(stored) * registers_.lanes());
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
      case float16: return a_.vcvtph2ps(out, source);
      default: return a_.vmovups(out, source);
    }
  }

  void truncate(DType stored, const Xbyak::RegExp& target, const Xmm& value) {
    const int size = size_of(stored);
    if (size >= 4) return a_.vmovups(a_.ptr[target], value);
    if (stored == float16) return a_.vcvtps2ph(a_.ptr[target], value, 0);
    const Xmm packed = registers_.fresh(uint32);
    a_.narrow_words(packed, value, size, registers_.fresh(uint32));
    store_start(target, packed, size * registers_.lanes());
  }

  Assembler& a_;
  Registers& registers_;
  Arithmetic& arithmetic_;
  const detail::List<Program::Stream>& streams_;
  std::size_t first_held_;
  Xbyak::RegExp buffer_;
  Xbyak::RegExp end_of_ones_;
};

}  // namespace rt::cpu::x86
