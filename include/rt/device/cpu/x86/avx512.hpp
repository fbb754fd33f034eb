#pragma once

#include <cstdint>

#include <rt/device/cpu/x86/assembler.hpp>
#include <rt/device/cpu/x86/backend.hpp>

namespace rt {
namespace cpu::x86 {

/// 32 registers of 64 bytes. k1 is the mask, and k2 lasts for one operation.
class Avx512Assembler final : public Assembler {
 public:
  Avx512Assembler() : Assembler("AVX-512", 64, 32) {}

  static bool is_supported() {
    return Avx2Assembler::is_supported() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw");
  }

  void set_mask(const Xmm& mask) override { vpmovd2m(k1, mask); }
  void load_masked(const Xmm& out, const Address& source) override {
    vmovups(out | k1 | T_z, source);
  }
  void store_masked(const Address& target, const Xmm& x) override { vmovups(target | k1, x); }
  void blend(const Xmm& out, const Xmm& otherwise, const Operand& chosen) override {
    vblendmps(out | k1, otherwise, chosen);
  }

  void compare_floats(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                      std::uint8_t predicate) override {
    bytes == 8 ? vcmppd(k2, a, b, predicate) : vcmpps(k2, a, b, predicate);
    widen_comparison(mask, bytes);
  }
  void compare_integers(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                        bool for_greater) override {
    const std::uint8_t predicate = for_greater ? 6 : 0;
    bytes == 8 ? vpcmpq(k2, a, b, predicate) : vpcmpd(k2, a, b, predicate);
    widen_comparison(mask, bytes);
  }
  void jump_if_zero(const Xmm& x, const Xbyak::Label& target) override {
    vptestmd(k2, x, x);
    kortestw(k2, k2);
    jz(target);
  }
  void round(const Xmm& out, const Xmm& x, int bytes, std::uint8_t mode) override {
    bytes == 8 ? vrndscalepd(out, x, mode) : vrndscaleps(out, x, mode);
  }

  void insert_piece(const Xmm& whole, const Operand& piece, int index) override {
    vinsertf32x4(as_ymm(whole), as_ymm(whole), piece, static_cast<std::uint8_t>(index));
  }
  void extract_piece(const Operand& piece, const Xmm& whole, int index) override {
    const auto place = static_cast<std::uint8_t>(index);
    piece.isYMM() ? vextractf32x8(piece, Xbyak::Zmm(whole.getIdx()), place)
                  : vextractf32x4(piece, as_ymm(whole), place);
  }

  void load_lane(const Xmm& out, const Address& source, int bytes, int lane,
                 const Xmm& /*spare*/) override {
    mov(r8d, 1U << lane);
    kmovw(k2, r8d);
    spread(out | k2, source, bytes);
  }

  void unzip(const Xmm& x, const Xmm& spare) override {
    vmovaps(spare, ptr[constant({0, 2, 4, 6, 1, 3, 5, 7})]);
    vpermpd(as_ymm(x), as_ymm(spare), x);
  }

  void narrow_longs(const Xmm& out, const Xmm& x) override { vpmovqd(resized(out, 32), x); }

  void narrow_words(const Xmm& out, const Xmm& x, int bytes, const Xmm& /*spare*/) override {
    const Xmm packed = resized(out, bytes_of(x) / 4 * bytes);
    bytes == 1 ? vpmovdb(packed, x) : vpmovdw(packed, x);
  }

 private:
  void widen_comparison(const Xmm& mask, int bytes) {
    bytes == 8 ? vpmovm2q(mask, k2) : vpmovm2d(mask, k2);
  }
};

}  // namespace cpu::x86

/// `X86Backend` with AVX-512 code, on a processor that has its F, VL, DQ and BW parts. On any other
/// it is the same as `X86Backend`.
class Avx512Backend : public X86Backend {
 public:
  Avx512Backend() : X86Backend(if_supported<cpu::x86::Avx512Assembler>()) {}
};

}  // namespace rt
