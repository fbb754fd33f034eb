#pragma once

#include <cstdint>

#include <rt/device/cpu/x86/assembler.hpp>

namespace rt::cpu::x86 {

/// 16 registers of 32 bytes. A mask is a vector.
class Avx2Assembler final : public Assembler {
 public:
  Avx2Assembler() : Assembler("AVX2", 32, 16) {}

  /// Every processor with these two also has F16C.
  static bool is_supported() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  }

  void set_mask(const Xmm& mask) override { mask_ = mask; }
  void load_masked(const Xmm& out, const Address& source) override {
    vmaskmovps(out, mask_, source);
  }
  void store_masked(const Address& target, const Xmm& x) override { vmaskmovps(target, mask_, x); }
  void blend(const Xmm& out, const Xmm& otherwise, const Operand& chosen) override {
    vblendvps(out, otherwise, chosen, mask_);
  }

  void compare_floats(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                      std::uint8_t predicate) override {
    bytes == 8 ? vcmppd(mask, a, b, predicate) : vcmpps(mask, a, b, predicate);
  }
  void compare_integers(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                        bool for_greater) override {
    if (for_greater) return bytes == 8 ? vpcmpgtq(mask, a, b) : vpcmpgtd(mask, a, b);
    bytes == 8 ? vpcmpeqq(mask, a, b) : vpcmpeqd(mask, a, b);
  }
  void jump_if_zero(const Xmm& x, const Xbyak::Label& target) override {
    vptest(x, x);
    jz(target);
  }
  void round(const Xmm& out, const Xmm& x, int bytes, std::uint8_t mode) override {
    bytes == 8 ? vroundpd(out, x, mode) : vroundps(out, x, mode);
  }

  void insert_piece(const Xmm& whole, const Operand& piece, int /*index*/) override {
    vinsertf128(as_ymm(whole), as_ymm(whole), piece, 1);
  }
  void extract_piece(const Operand& piece, const Xmm& whole, int /*index*/) override {
    vextractf128(piece, as_ymm(whole), 1);
  }

  void load_lane(const Xmm& out, const Address& source, int bytes, int lane,
                 const Xmm& spare) override {
    const int words = bytes / 4;
    spread(spare, source, bytes);
    vblendps(out, out, spare, static_cast<std::uint8_t>((2 * words - 1) << lane * words));
  }

  void unzip(const Xmm& x, const Xmm& /*spare*/) override { vpermpd(as_ymm(x), x, 0b11011000); }

  void narrow_longs(const Xmm& out, const Xmm& x) override {
    const Xbyak::Ymm packed(out.getIdx());
    vpshufd(packed, x, 0b1000);
    vpermq(packed, packed, 0b1000);
  }

  /// Each half gathers the low bytes of its lanes at its start, and then the halves are joined.
  void narrow_words(const Xmm& out, const Xmm& x, int bytes, const Xmm& spare) override {
    const Xmm low(out.getIdx());
    const Xmm high(spare.getIdx());
    vpshufb(out, x, splat(bytes == 1 ? 0x0c080400 : 0x0d0c090805040100, 8));
    if (!x.isYMM()) return;
    extract_piece(high, out, 1);
    bytes == 1 ? vpunpckldq(low, low, high) : vpunpcklqdq(low, low, high);
  }

 private:
  Xmm mask_;
};

}  // namespace rt::cpu::x86
