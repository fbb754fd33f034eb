#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// Writes the tile of a matrix product as a `StripFunction`: two vectors of sums for each row stay
/// in registers through the whole depth.
class StripWriter : private Assembler {
 public:
  StripWriter(DType dtype, int rows) : is_double_(dtype == float64), rows_(rows) {}

  [[gnu::cold]] std::unique_ptr<CodePages> write() {
    Xbyak::Label next_panel;
    for (const Xbyak::Reg64& saved : {panel_b_, panel_c_, panels_left_}) push(saved);
    mov(panel_b_, field(offsetof(Strip, b)));
    mov(panel_c_, field(offsetof(Strip, c)));
    mov(panels_left_, field(offsetof(Strip, panels)));
    mov(a_row_step_, field(offsetof(Strip, a_row_step)));
    mov(a_depth_step_, field(offsetof(Strip, a_depth_step)));
    mov(b_depth_step_, field(offsetof(Strip, b_depth_step)));
    L(next_panel);
    write_sums();
    write_results();
    add(panel_b_, field(offsetof(Strip, b_panel_step)));
    add(panel_c_, panel_bytes);
    dec(panels_left_);
    jnz(next_panel);
    for (const Xbyak::Reg64& saved : {panels_left_, panel_c_, panel_b_}) pop(saved);
    vzeroupper();
    ret();
    return publish();
  }

 private:
  [[nodiscard]] Xbyak::Address field(std::size_t offset) const { return qword[rdi + offset]; }
  static Xbyak::Ymm sum(int row, int half) { return Xbyak::Ymm(2 * row + half); }
  static Xbyak::Ymm right(int half) { return Xbyak::Ymm(12 + half); }
  static std::size_t offset_of(int half) { return half == 0 ? 0 : vector_bytes; }

  void write_sums() {
    mov(rax, panel_c_);
    for (int row = 0; row < rows_; ++row) {
      prefetcht0(ptr[rax + (panel_bytes - 1)]);
      add(rax, field(offsetof(Strip, c_row_step)));
      for (const int half : {0, 1}) vxorps(sum(row, half), sum(row, half), sum(row, half));
    }
    mov(upper_rows_, field(offsetof(Strip, a)));
    lea(lower_rows_, ptr[upper_rows_ + a_row_step_ * 2]);
    add(lower_rows_, a_row_step_);
    mov(b_, panel_b_);
    mov(rax, field(offsetof(Strip, depth)));
    Xbyak::Label next;
    while (getSize() % 32 != 0) db(0x90);
    L(next);
    for (const int half : {0, 1}) vmovups(right(half), ptr[b_ + offset_of(half)]);
    for (int row = 0; row < rows_; ++row) {
      const Xbyak::Ymm left(14 + row % 2);
      const Xbyak::Reg64& base = row < 3 ? upper_rows_ : lower_rows_;
      const Xbyak::Address element = row % 3 == 0 ? ptr[base] : ptr[base + a_row_step_ * (row % 3)];
      is_double_ ? vbroadcastsd(left, element) : vbroadcastss(left, element);
      for (const int half : {0, 1}) {
        is_double_ ? vfmadd231pd(sum(row, half), left, right(half))
                   : vfmadd231ps(sum(row, half), left, right(half));
      }
    }
    add(upper_rows_, a_depth_step_);
    if (rows_ > 3) add(lower_rows_, a_depth_step_);
    add(b_, b_depth_step_);
    dec(rax);
    jnz(next);
  }

  void write_results() {
    const auto for_each_vector = [&](const auto& action) {
      mov(rax, panel_c_);
      for (int row = 0; row < rows_; ++row) {
        for (const int half : {0, 1}) action(sum(row, half), ptr[rax + offset_of(half)]);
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
  Xbyak::Reg64 upper_rows_ = rsi;
  Xbyak::Reg64 lower_rows_ = rdx;
  Xbyak::Reg64 b_ = rcx;
  Xbyak::Reg64 a_row_step_ = r8;
  Xbyak::Reg64 a_depth_step_ = r9;
  Xbyak::Reg64 b_depth_step_ = r10;
  Xbyak::Reg64 panel_b_ = rbx;
  Xbyak::Reg64 panel_c_ = r12;
  Xbyak::Reg64 panels_left_ = r13;
};

}  // namespace rt::cpu::x86
