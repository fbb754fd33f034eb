#pragma once

#include <cstddef>
#include <cstdint>

#include <rt/core/box.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// Writes the tile of a matrix product as a `StripFunction`. Two vectors of sums for each row and
/// panel stay in registers through the whole depth. A strip of few rows takes several panels at
/// once, to have enough sums in flight.
class StripWriter : private Assembler {
 public:
  StripWriter(DType dtype, int rows) : is_double_(dtype == float64), rows_(rows) {}

  [[gnu::cold]] detail::Box<CodePages> write() {
    for (const Xbyak::Reg64& saved : {panel_b_, panel_c_, panels_left_}) push(saved);
    mov(panel_b_, field(offsetof(Strip, b)));
    mov(panel_c_, field(offsetof(Strip, c)));
    mov(panels_left_, field(offsetof(Strip, panels)));
    mov(a_row_step_, field(offsetof(Strip, a_row_step)));
    mov(a_depth_step_, field(offsetof(Strip, a_depth_step)));
    mov(b_depth_step_, field(offsetof(Strip, b_depth_step)));
    for (panels_ = 4; panels_ > 0; panels_ /= 2) {
      if (panels_ <= strip_rows / rows_) write_tiles();
    }
    for (const Xbyak::Reg64& saved : {panels_left_, panel_c_, panel_b_}) pop(saved);
    vzeroupper();
    ret();
    return publish();
  }

 private:
  [[nodiscard]] Xbyak::Address field(std::size_t offset) const { return qword[rdi + offset]; }
  [[nodiscard]] int vectors() const { return 2 * panels_; }
  [[nodiscard]] Xbyak::Ymm sum(int row, int vector) const {
    return Xbyak::Ymm(row * vectors() + vector);
  }
  static std::size_t offset_of(int vector) {
    return static_cast<std::size_t>(vector) * vector_bytes;
  }

  /// Works through the panels for as long as `panels_` of them are left.
  void write_tiles() {
    Xbyak::Label next;
    Xbyak::Label done;
    L(next);
    cmp(panels_left_, static_cast<std::uint32_t>(panels_));
    jl(done);
    start_sums();
    write_sums();
    write_results();
    for (int panel = 0; panel < panels_; ++panel)
      add(panel_b_, field(offsetof(Strip, b_panel_step)));
    add(panel_c_, static_cast<std::uint32_t>(offset_of(vectors())));
    sub(panels_left_, static_cast<std::uint32_t>(panels_));
    jmp(next);
    L(done);
  }

  void start_sums() {
    mov(rax, panel_c_);
    for (int row = 0; row < rows_; ++row) {
      prefetcht0(ptr[rax + (panel_bytes - 1)]);
      add(rax, field(offsetof(Strip, c_row_step)));
      for (int vector = 0; vector < vectors(); ++vector) vxorps(sum(row, vector), sum(row, vector));
    }
    mov(a_, field(offsetof(Strip, a)));
    mov(b_, panel_b_);
    mov(b_panel_step_, field(offsetof(Strip, b_panel_step)));
    lea(second_base_, ptr[rows_ > 3 ? a_ + a_row_step_ * 2 : b_ + b_panel_step_ * 2]);
    if (rows_ > 3) add(second_base_, a_row_step_);
  }

  /// An address cannot scale by 3, so the far rows, or the far panels, have a base of their own.
  void write_sums() {
    mov(rax, field(offsetof(Strip, depth)));
    Xbyak::Label next;
    while (getSize() % 32 != 0) db(0x90);
    L(next);
    panels_ == 1 ? multiply_one_panel() : multiply_panels();
    add(a_, a_depth_step_);
    add(b_, b_depth_step_);
    if (rows_ > 3 || panels_ > 2) add(second_base_, rows_ > 3 ? a_depth_step_ : b_depth_step_);
    dec(rax);
    jnz(next);
  }

  void multiply_one_panel() {
    for (const int vector : {0, 1}) load_b(Xbyak::Ymm(12 + vector), vector);
    for (int row = 0; row < rows_; ++row) {
      const Xbyak::Ymm left(14 + row % 2);
      broadcast_a(left, row);
      for (const int vector : {0, 1}) multiply_add(sum(row, vector), left, Xbyak::Ymm(12 + vector));
    }
  }

  void multiply_panels() {
    for (int row = 0; row < rows_; ++row) broadcast_a(Xbyak::Ymm(12 + row), row);
    for (int vector = 0; vector < vectors(); ++vector) {
      load_b(ymm15, vector);
      for (int row = 0; row < rows_; ++row)
        multiply_add(sum(row, vector), Xbyak::Ymm(12 + row), ymm15);
    }
  }

  void broadcast_a(const Xbyak::Ymm& out, int row) {
    const Xbyak::Reg64& base = row < 3 ? a_ : second_base_;
    const Xbyak::Address element = row % 3 == 0 ? ptr[base] : ptr[base + a_row_step_ * (row % 3)];
    is_double_ ? vbroadcastsd(out, element) : vbroadcastss(out, element);
  }

  void load_b(const Xbyak::Ymm& out, int vector) {
    const Xbyak::RegExp first = (vector < 4 ? b_ : second_base_) + offset_of(vector % 2);
    vmovups(out, vector % 4 < 2 ? ptr[first] : ptr[first + b_panel_step_]);
  }

  void multiply_add(const Xbyak::Ymm& total, const Xbyak::Ymm& left, const Xbyak::Ymm& right) {
    is_double_ ? vfmadd231pd(total, left, right) : vfmadd231ps(total, left, right);
  }

  void write_results() {
    const auto for_each_vector = [&](const auto& action) {
      mov(rax, panel_c_);
      for (int row = 0; row < rows_; ++row) {
        for (int vector = 0; vector < vectors(); ++vector)
          action(sum(row, vector), ptr[rax + offset_of(vector)]);
        add(rax, field(offsetof(Strip, c_row_step)));
      }
    };
    Xbyak::Label store;
    cmp(field(offsetof(Strip, accumulates)), 0);
    jz(store);
    for_each_vector([&](const Xbyak::Ymm& total, const Xbyak::Address& c) {
      is_double_ ? vaddpd(total, total, c) : vaddps(total, total, c);
    });
    L(store);
    for_each_vector([&](const Xbyak::Ymm& total, const Xbyak::Address& c) { vmovups(c, total); });
  }

  bool is_double_;
  int rows_;
  int panels_ = 1;  ///< In the tile that is being written.
  Xbyak::Reg64 a_ = rsi;
  Xbyak::Reg64 b_ = rcx;
  Xbyak::Reg64 second_base_ = rdx;
  Xbyak::Reg64 a_row_step_ = r8;
  Xbyak::Reg64 a_depth_step_ = r9;
  Xbyak::Reg64 b_depth_step_ = r10;
  Xbyak::Reg64 b_panel_step_ = r11;
  Xbyak::Reg64 panel_b_ = rbx;
  Xbyak::Reg64 panel_c_ = r12;
  Xbyak::Reg64 panels_left_ = r13;
};

}  // namespace rt::cpu::x86
