#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/core/box.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// Writes a `Tile` as a `StripFunction`. The sums stay in registers through the whole depth, for as
/// many panels at once as three quarters of the registers hold, up to four.
class StripWriter {
  using Xmm = Xbyak::Xmm;

 public:
  StripWriter(Assembler& assembler, Tile tile)
      : a_(assembler), tile_(tile), is_double_(tile.dtype == float64) {}

  [[gnu::cold]] detail::Box<CodePages> write() {
    const std::array saved{a_.rbx, a_.rbp, a_.r12, a_.r13, a_.r14, a_.r15};
    for (const Xbyak::Reg64& each : saved) a_.push(each);
    for (int row = 0; row < tile_.rows; ++row) {
      a_.mov(row_start(row), field(offsetof(Strip, a) + 8 * static_cast<std::size_t>(row)));
    }
    if (tile_.is_listed) {
      a_.imul(depth_source_, field(offsetof(Strip, depth)), 8);
      a_.add(depth_source_, field(offsetof(Strip, a_offsets)));
    } else {
      a_.mov(depth_source_, field(offsetof(Strip, a_depth_step)));
    }
    a_.mov(b_depth_step_, field(offsetof(Strip, b_depth_step)));
    a_.mov(b_panel_step_, field(offsetof(Strip, b_panel_step)));
    a_.lea(three_panel_steps_, a_.ptr[b_panel_step_ + b_panel_step_ * 2]);
    copy(panel_b(), field(offsetof(Strip, b)));
    copy(panel_c(), field(offsetof(Strip, c)));
    copy(panels_left(), field(offsetof(Strip, panels)));
    for (int panels = 4; panels > 0; panels /= 2) {
      if (panels * per_panel_ * tile_.rows * tile_.chains <= most_sums_) write_panels(panels);
    }
    if (tile_.edge > 0) write_edge();
    for (std::size_t i = saved.size(); i-- > 0;) a_.pop(saved.at(i));
    a_.vzeroupper();
    a_.ret();
    return a_.publish();
  }

 private:
  [[nodiscard]] Xbyak::Address field(std::size_t offset) const { return a_.qword[a_.rdi + offset]; }
  [[nodiscard]] Xbyak::Address panels_left() const { return a_.qword[a_.rsp - 8]; }
  [[nodiscard]] Xbyak::Address panel_b() const { return a_.qword[a_.rsp - 16]; }
  [[nodiscard]] Xbyak::Address panel_c() const { return a_.qword[a_.rsp - 24]; }
  [[nodiscard]] Xbyak::Reg64 row_start(int row) const {
    return std::array{a_.r8, a_.r9, a_.r10, a_.r11, a_.rbx, a_.rbp}.at(
        static_cast<std::size_t>(row));
  }
  [[nodiscard]] Xmm sum(int row, int vector, int chain = 0) const {
    return a_.vector((chain * tile_.rows + row) * vectors_ + vector);
  }
  [[nodiscard]] Xmm spare(int index) const { return a_.vector(most_sums_ + index); }
  [[nodiscard]] bool is_partial(int vector) const { return is_masked_ && vector == vectors_ - 1; }
  [[nodiscard]] std::size_t offset_of(int vector) const {
    return a_.offset_of(static_cast<std::size_t>(vector));
  }

  void copy(const Xbyak::Address& to, const Xbyak::Address& from) {
    a_.mov(a_.rax, from);
    a_.mov(to, a_.rax);
  }

  /// Works through the panels for as long as this many are left.
  void write_panels(int panels) {
    Xbyak::Label next;
    Xbyak::Label done;
    a_.L(next);
    a_.cmp(panels_left(), static_cast<std::uint32_t>(panels));
    a_.jl(done);
    write_tile(per_panel_ * panels);
    a_.imul(a_.rax, b_panel_step_, panels);
    a_.add(panel_b(), a_.rax);
    a_.add(panel_c(), static_cast<std::uint32_t>(offset_of(vectors_)));
    a_.sub(panels_left(), static_cast<std::uint32_t>(panels));
    a_.jmp(next);
    a_.L(done);
  }

  void write_edge() {
    const int bytes = tile_.edge * size_of(tile_.dtype);
    Xbyak::Label done;
    a_.cmp(field(offsetof(Strip, edge)), 0);
    a_.jz(done);
    const int partial = bytes % a_.vector_bytes();
    is_masked_ = partial != 0;
    if (is_masked_) {
      const Xmm mask = a_.vector(a_.vector_registers() - 1);
      a_.mov(a_.rax, a_.r11);
      a_.load_constant_base();
      a_.vmovaps(mask, a_.ptr[a_.constant(Assembler::leading_ones(partial / 4))]);
      a_.set_mask(mask);
      a_.mov(a_.r11, a_.rax);
    }
    write_tile(bytes / a_.vector_bytes() + (is_masked_ ? 1 : 0));
    a_.L(done);
  }

  [[gnu::noinline]] void write_tile(int vectors) {
    vectors_ = vectors;
    for (int index = 0; index < tile_.chains * tile_.rows * vectors; ++index) {
      a_.vxorps(a_.vector(index), a_.vector(index));
    }
    a_.mov(a_.rax, panel_c());
    for (int row = 0; row < tile_.rows && tile_.rows > 1; ++row) {
      a_.prefetcht0(a_.ptr[a_.rax + (panel_bytes - 1)]);
      a_.add(a_.rax, field(offsetof(Strip, c_row_step)));
    }
    a_.mov(b_, panel_b());
    a_.xor_(offset_, offset_);
    if (tile_.prefetches) {
      a_.mov(ahead_, field(offsetof(Strip, ahead)));
      a_.add(ahead_, b_);
    }
    a_.imul(a_.rax, field(offsetof(Strip, depth)), -1);
    if (tile_.chains > 1) write_depth_loop(tile_.chains);
    write_depth_loop(1);
    for (int half = tile_.chains / 2; half > 0; half /= 2) {
      const int count = half * tile_.rows * vectors;
      for (int index = 0; index < count; ++index)
        add_to(a_.vector(index), a_.vector(index + count));
    }
    write_results();
  }

  /// rax counts up to 0.
  [[gnu::noinline]] void write_depth_loop(int chains) {
    const auto limit = static_cast<std::uint32_t>(-chains);
    Xbyak::Label next;
    Xbyak::Label done;
    a_.cmp(a_.rax, limit);
    a_.jg(done);
    a_.nop((32 - a_.getSize() % 32) % 32);
    a_.L(next);
    for (int chain = 0; chain < chains; ++chain) {
      if (tile_.is_listed) {
        a_.mov(offset_, a_.ptr[depth_source_ + a_.rax * 8 + 8 * static_cast<std::size_t>(chain)]);
      }
      vectors_ > 2 || tile_.rows == 1 ? multiply_by_vectors(chain) : multiply_by_rows(chain);
      if (!tile_.is_listed) a_.add(offset_, depth_source_);
      a_.add(b_, b_depth_step_);
      if (!tile_.prefetches) continue;
      for (int vector = 0; vector < vectors_; vector += per_panel_)
        a_.prefetcht1(in_panels(ahead_, vector));
      a_.add(ahead_, field(offsetof(Strip, ahead_step)));
    }
    a_.add(a_.rax, static_cast<std::uint32_t>(chains));
    if (chains > 1) a_.cmp(a_.rax, limit);
    chains > 1 ? a_.jle(next) : a_.jnz(next);
    a_.L(done);
  }

  void multiply_by_rows(int chain) {
    for (int vector = 0; vector < vectors_; ++vector) load_b(spare(vector), vector);
    for (int row = 0; row < tile_.rows; ++row) {
      broadcast_a(spare(2), row);
      for (int vector = 0; vector < vectors_; ++vector)
        multiply_add(sum(row, vector, chain), spare(2), spare(vector));
    }
  }

  void multiply_by_vectors(int chain) {
    const Xmm right = spare(tile_.rows);
    for (int row = 0; row < tile_.rows; ++row) broadcast_a(spare(row), row);
    for (int vector = 0; vector < vectors_; ++vector) {
      if (tile_.rows == 1 && !is_partial(vector)) {
        multiply_add(sum(0, vector, chain), spare(0), in_panels(b_, vector));
        continue;
      }
      load_b(right, vector);
      for (int row = 0; row < tile_.rows; ++row)
        multiply_add(sum(row, vector, chain), spare(row), right);
    }
  }

  void broadcast_a(const Xmm& out, int row) {
    a_.spread(out, a_.ptr[row_start(row) + offset_], size_of(tile_.dtype));
  }

  /// A vector of the row of `b` that starts at `row`.
  [[nodiscard, gnu::noinline]] Xbyak::Address in_panels(const Xbyak::Reg64& row, int vector) const {
    const Xbyak::RegExp first = row + offset_of(vector % per_panel_);
    const int panel = vector / per_panel_;
    if (panel == 0) return a_.ptr[first];
    return a_.ptr[first + (panel == 3 ? three_panel_steps_ : b_panel_step_ * panel)];
  }

  [[gnu::noinline]] void load(const Xmm& out, const Xbyak::Address& source, bool is_masked) {
    is_masked ? a_.load_masked(out, source) : a_.vmovups(out, source);
  }
  void load_b(const Xmm& out, int vector) {
    load(out, in_panels(b_, vector), is_partial(vector) && !tile_.is_padded);
  }

  void multiply_add(const Xmm& total, const Xmm& left, const Xbyak::Operand& right) {
    is_double_ ? a_.vfmadd231pd(total, left, right) : a_.vfmadd231ps(total, left, right);
  }
  void add_to(const Xmm& total, const Xbyak::Operand& term) {
    is_double_ ? a_.vaddpd(total, total, term) : a_.vaddps(total, total, term);
  }

  void write_results() {
    Xbyak::Label store;
    a_.cmp(field(offsetof(Strip, accumulates)), 0);
    a_.jz(store);
    move_results(false);
    a_.L(store);
    if (tile_.finish != 0) write_finish();
    move_results(true);
  }

  /// A NaN stays, since each comparison then gives its last operand.
  void write_finish() {
    Xbyak::Label done;
    a_.cmp(a_.byte[a_.rdi + offsetof(Strip, finish)], 0);
    a_.jz(done);
    a_.mov(a_.rax, panel_c());
    a_.sub(a_.rax, field(offsetof(Strip, c)));
    a_.add(a_.rax, field(offsetof(Strip, bias)));
    a_.vxorps(spare(1), spare(1));
    const Xbyak::Address cap = a_.ptr[a_.rdi + offsetof(Strip, cap)];
    if (does(Tile::caps)) a_.spread(spare(2), cap, size_of(tile_.dtype));
    for (int vector = 0; vector < vectors_; ++vector) {
      if (does(Tile::adds_bias))
        load(spare(0), a_.ptr[a_.rax + offset_of(vector)], is_partial(vector));
      for (int row = 0; row < tile_.rows; ++row) finish(sum(row, vector));
    }
    a_.L(done);
  }

  [[nodiscard]] bool does(std::uint8_t part) const { return (tile_.finish & part) != 0; }

  void finish(const Xmm& total) {
    if (does(Tile::adds_bias)) add_to(total, spare(0));
    if (does(Tile::rectifies)) {
      add_to(total, spare(1));  // Turns -0 into +0.
      is_double_ ? a_.vmaxpd(total, spare(1), total) : a_.vmaxps(total, spare(1), total);
    }
    if (does(Tile::caps))
      is_double_ ? a_.vminpd(total, spare(2), total) : a_.vminps(total, spare(2), total);
  }

  /// Stores the sums, or adds to them what is there.
  void move_results(bool stores) {
    a_.mov(a_.rax, panel_c());
    for (int row = 0; row < tile_.rows; ++row) {
      for (int vector = 0; vector < vectors_; ++vector) {
        const Xbyak::Address c = a_.ptr[a_.rax + offset_of(vector)];
        if (stores) {
          is_partial(vector) ? a_.store_masked(c, sum(row, vector))
                             : a_.vmovups(c, sum(row, vector));
          continue;
        }
        load(spare(0), c, is_partial(vector));
        add_to(sum(row, vector), spare(0));
      }
      a_.add(a_.rax, field(offsetof(Strip, c_row_step)));
    }
  }

  Assembler& a_;
  Tile tile_;
  bool is_double_;
  int per_panel_ = static_cast<int>(panel_bytes) / a_.vector_bytes();  ///< Vectors.
  int most_sums_ = a_.vector_registers() / 4 * 3;
  // Of the tile that is being written:
  int vectors_ = 2;
  bool is_masked_ = false;  ///< Whether its last vector is partial.

  Xbyak::Reg64 offset_ = a_.rsi;  ///< Along each row of `a`.
  Xbyak::Reg64 b_ = a_.rcx;
  Xbyak::Reg64 b_depth_step_ = a_.rdx;
  Xbyak::Reg64 depth_source_ = a_.r12;  ///< The step of `a`, or the end of its offsets.
  Xbyak::Reg64 b_panel_step_ = a_.r13;
  Xbyak::Reg64 three_panel_steps_ = a_.r14;  ///< An address cannot scale by 3.
  Xbyak::Reg64 ahead_ = a_.r15;
};

}  // namespace rt::cpu::x86
