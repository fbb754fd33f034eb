#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/core/box.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// Writes a `Tile` as a `StripFunction`. Two vectors of sums for each row and panel stay in
/// registers through the whole depth. A strip of few rows takes several panels at once, to have
/// enough sums in flight.
class StripWriter : private Assembler {
  using Ymm = Xbyak::Ymm;

 public:
  explicit StripWriter(Tile tile) : tile_(tile), is_double_(tile.dtype == float64) {}

  [[gnu::cold]] detail::Box<CodePages> write() {
    const std::array saved{rbx, rbp, r12, r13, r14, r15};
    for (const Xbyak::Reg64& each : saved) push(each);
    for (int row = 0; row < tile_.rows; ++row) {
      mov(row_start(row), field(offsetof(Strip, a) + 8 * static_cast<std::size_t>(row)));
    }
    if (tile_.is_listed) {
      imul(depth_source_, field(offsetof(Strip, depth)), 8);
      add(depth_source_, field(offsetof(Strip, a_offsets)));
    } else {
      mov(depth_source_, field(offsetof(Strip, a_depth_step)));
    }
    mov(b_depth_step_, field(offsetof(Strip, b_depth_step)));
    mov(panel_b_, field(offsetof(Strip, b)));
    mov(panel_c_, field(offsetof(Strip, c)));
    mov(rax, field(offsetof(Strip, panels)));
    mov(panels_left(), rax);
    for (int panels = 4; panels > 0; panels /= 2) {
      if (std::int64_t{panels} * tile_.rows * tile_.chains <= strip_rows) write_panels(panels);
    }
    if (tile_.edge > 0) write_edge();
    for (std::size_t i = saved.size(); i-- > 0;) pop(saved.at(i));
    vzeroupper();
    ret();
    return publish();
  }

 private:
  [[nodiscard]] Xbyak::Address field(std::size_t offset) const { return qword[rdi + offset]; }
  [[nodiscard]] Xbyak::Address panels_left() const { return qword[rsp - 8]; }
  [[nodiscard]] Xbyak::Reg64 row_start(int row) const {
    return std::array{r8, r9, r10, r11, rbx, rbp}.at(static_cast<std::size_t>(row));
  }
  [[nodiscard]] Ymm sum(int row, int vector, int chain = 0) const {
    return Ymm((chain * tile_.rows + row) * vectors_ + vector);
  }
  [[nodiscard]] bool is_partial(int vector) const { return is_masked_ && vector == vectors_ - 1; }
  static std::size_t offset_of(int vector) {
    return static_cast<std::size_t>(vector) * vector_bytes;
  }

  /// Works through the panels for as long as this many are left.
  void write_panels(int panels) {
    Xbyak::Label next;
    Xbyak::Label done;
    L(next);
    cmp(panels_left(), static_cast<std::uint32_t>(panels));
    jl(done);
    write_tile(2 * panels);
    imul(rax, field(offsetof(Strip, b_panel_step)), panels);
    add(panel_b_, rax);
    add(panel_c_, static_cast<std::uint32_t>(offset_of(vectors_)));
    sub(panels_left(), static_cast<std::uint32_t>(panels));
    jmp(next);
    L(done);
  }

  void write_edge() {
    const int bytes = tile_.edge * size_of(tile_.dtype);
    Xbyak::Label done;
    cmp(field(offsetof(Strip, edge)), 0);
    jz(done);
    is_masked_ = bytes % vector_bytes != 0;
    if (is_masked_) {
      Vector ones{};
      for (int lane = 0; lane < bytes % vector_bytes / 4; ++lane) {
        ones.at(static_cast<std::size_t>(lane / 2)) |= std::uint64_t{UINT32_MAX} << lane % 2 * 32;
      }
      mov(rax, r11);
      load_constant_base();
      vmovaps(mask_, ptr[constant(ones)]);
      mov(r11, rax);
    }
    write_tile((bytes + vector_bytes - 1) / vector_bytes);
    L(done);
  }

  [[gnu::noinline]] void write_tile(int vectors) {
    vectors_ = vectors;
    for (int index = 0; index < tile_.chains * tile_.rows * vectors; ++index) {
      vxorps(Ymm(index), Ymm(index));
    }
    mov(rax, panel_c_);
    for (int row = 0; row < tile_.rows && tile_.rows > 1; ++row) {
      prefetcht0(ptr[rax + (panel_bytes - 1)]);
      add(rax, field(offsetof(Strip, c_row_step)));
    }
    mov(b_, panel_b_);
    xor_(offset_, offset_);
    if (vectors > 2) mov(b_panel_step_, field(offsetof(Strip, b_panel_step)));
    if (vectors > 4) lea(far_panels_, ptr[b_ + b_panel_step_ * 2]);
    if (tile_.prefetches) {
      mov(ahead_, field(offsetof(Strip, ahead)));
      add(ahead_, b_);
    }
    imul(rax, field(offsetof(Strip, depth)), -1);
    if (tile_.chains > 1) write_depth_loop(tile_.chains);
    write_depth_loop(1);
    for (int half = tile_.chains / 2; half > 0; half /= 2) {
      const int count = half * tile_.rows * vectors;
      for (int index = 0; index < count; ++index) add_to(Ymm(index), Ymm(index + count));
    }
    write_results();
  }

  /// rax counts up to 0.
  [[gnu::noinline]] void write_depth_loop(int chains) {
    const auto limit = static_cast<std::uint32_t>(-chains);
    Xbyak::Label next;
    Xbyak::Label done;
    cmp(rax, limit);
    jg(done);
    nop((32 - getSize() % 32) % 32);
    L(next);
    for (int chain = 0; chain < chains; ++chain) {
      if (tile_.is_listed) {
        mov(offset_, ptr[depth_source_ + rax * 8 + 8 * static_cast<std::size_t>(chain)]);
      }
      vectors_ > 2 || tile_.rows == 1 ? multiply_by_vectors(chain) : multiply_by_rows(chain);
      if (!tile_.is_listed) add(offset_, depth_source_);
      add(b_, b_depth_step_);
      if (vectors_ > 4) add(far_panels_, b_depth_step_);
      if (!tile_.prefetches) continue;
      prefetcht1(ptr[ahead_]);
      add(ahead_, field(offsetof(Strip, ahead_step)));
    }
    add(rax, static_cast<std::uint32_t>(chains));
    if (chains > 1) cmp(rax, limit);
    chains > 1 ? jle(next) : jnz(next);
    L(done);
  }

  void multiply_by_rows(int chain) {
    for (int vector = 0; vector < vectors_; ++vector) load_b(Ymm(12 + vector), vector);
    for (int row = 0; row < tile_.rows; ++row) {
      broadcast_a(ymm14, row);
      for (int vector = 0; vector < vectors_; ++vector)
        multiply_add(sum(row, vector, chain), ymm14, Ymm(12 + vector));
    }
  }

  void multiply_by_vectors(int chain) {
    const Ymm right(12 + tile_.rows);
    for (int row = 0; row < tile_.rows; ++row) broadcast_a(Ymm(12 + row), row);
    for (int vector = 0; vector < vectors_; ++vector) {
      if (tile_.rows == 1 && !is_partial(vector)) {
        multiply_add(sum(0, vector, chain), ymm12, b_address(vector));

        continue;
      }
      load_b(right, vector);
      for (int row = 0; row < tile_.rows; ++row)
        multiply_add(sum(row, vector, chain), Ymm(12 + row), right);
    }
  }

  void broadcast_a(const Ymm& out, int row) {
    const Xbyak::Address element = ptr[row_start(row) + offset_];
    is_double_ ? vbroadcastsd(out, element) : vbroadcastss(out, element);
  }

  /// An address cannot scale by 3, so the far panels have a base of their own.
  [[nodiscard]] Xbyak::Address b_address(int vector) const {
    const Xbyak::RegExp first = (vector < 4 ? b_ : far_panels_) + offset_of(vector % 2);
    return vector % 4 < 2 ? ptr[first] : ptr[first + b_panel_step_];
  }

  [[gnu::noinline]] void load(const Ymm& out, const Xbyak::Address& source, bool is_masked) {
    is_masked ? vmaskmovps(out, mask_, source) : vmovups(out, source);
  }
  void load_b(const Ymm& out, int vector) {
    load(out, b_address(vector), is_partial(vector) && !tile_.is_padded);
  }

  void multiply_add(const Ymm& total, const Ymm& left, const Xbyak::Operand& right) {
    is_double_ ? vfmadd231pd(total, left, right) : vfmadd231ps(total, left, right);
  }
  void add_to(const Ymm& total, const Xbyak::Operand& term) {
    is_double_ ? vaddpd(total, total, term) : vaddps(total, total, term);
  }

  void write_results() {
    Xbyak::Label store;
    cmp(field(offsetof(Strip, accumulates)), 0);
    jz(store);
    move_results(false);
    L(store);
    if (tile_.finish != 0) write_finish();
    move_results(true);
  }

  /// A NaN stays, since each comparison then gives its last operand.
  void write_finish() {
    Xbyak::Label done;
    cmp(byte[rdi + offsetof(Strip, finish)], 0);
    jz(done);
    mov(rax, panel_c_);
    sub(rax, field(offsetof(Strip, c)));
    add(rax, field(offsetof(Strip, bias)));
    vxorps(ymm13, ymm13);
    const Xbyak::Address cap = ptr[rdi + offsetof(Strip, cap)];
    if (does(Tile::caps)) is_double_ ? vbroadcastsd(ymm14, cap) : vbroadcastss(ymm14, cap);
    for (int vector = 0; vector < vectors_; ++vector) {
      if (does(Tile::adds_bias)) load(ymm12, ptr[rax + offset_of(vector)], is_partial(vector));
      for (int row = 0; row < tile_.rows; ++row) finish(sum(row, vector));
    }
    L(done);
  }

  [[nodiscard]] bool does(std::uint8_t part) const { return (tile_.finish & part) != 0; }

  void finish(const Ymm& total) {
    if (does(Tile::adds_bias)) add_to(total, ymm12);
    if (does(Tile::rectifies)) {
      add_to(total, ymm13);  // Turns -0 into +0.
      is_double_ ? vmaxpd(total, ymm13, total) : vmaxps(total, ymm13, total);
    }
    if (does(Tile::caps)) is_double_ ? vminpd(total, ymm14, total) : vminps(total, ymm14, total);
  }

  /// Stores the sums, or adds to them what is there.
  void move_results(bool stores) {
    mov(rax, panel_c_);
    for (int row = 0; row < tile_.rows; ++row) {
      for (int vector = 0; vector < vectors_; ++vector) {
        const Xbyak::Address c = ptr[rax + offset_of(vector)];
        if (stores) {
          is_partial(vector) ? vmaskmovps(c, mask_, sum(row, vector))
                             : vmovups(c, sum(row, vector));
          continue;
        }
        load(ymm12, c, is_partial(vector));
        add_to(sum(row, vector), ymm12);
      }
      add(rax, field(offsetof(Strip, c_row_step)));
    }
  }

  Tile tile_;
  bool is_double_;
  // Of the tile that is being written:
  int vectors_ = 2;
  bool is_masked_ = false;  ///< Whether its last vector is partial.

  Ymm mask_ = ymm15;
  Xbyak::Reg64 offset_ = rsi;  ///< Along each row of `a`.
  Xbyak::Reg64 b_ = rcx;
  Xbyak::Reg64 b_depth_step_ = rdx;
  Xbyak::Reg64 depth_source_ = r12;  ///< The step of `a`, or the end of its offsets.
  Xbyak::Reg64 panel_b_ = r13;
  Xbyak::Reg64 panel_c_ = r14;
  Xbyak::Reg64 ahead_ = r15;
  // A tile of several panels has at most three rows.
  Xbyak::Reg64 b_panel_step_ = rbx;
  Xbyak::Reg64 far_panels_ = rbp;
};

}  // namespace rt::cpu::x86
