#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include <sys/mman.h>
#include <xbyak/xbyak.h>

#include <rt/core/box.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::cpu::x86 {

/// Machine code in pages of its own, which are never writable and executable at once.
class CodePages {
 public:
  /// Null if the host forbids executable memory.
  static detail::Box<CodePages> publish(const void* code, std::size_t size) {
    auto pages = detail::Box(new CodePages());
    pages->size_ = size;
    pages->start_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages->start_ == MAP_FAILED) return nullptr;
    std::memcpy(pages->start_, code, size);
    if (mprotect(pages->start_, size, PROT_READ | PROT_EXEC) != 0) return nullptr;
    return pages;
  }

  CodePages() = default;
  CodePages(const CodePages&) = delete;
  CodePages& operator=(const CodePages&) = delete;
  ~CodePages() {
    if (start_ != MAP_FAILED) munmap(start_, size_);
  }

  template <class Function>
  [[nodiscard]] Function entry() const {
    return reinterpret_cast<Function>(start_);  // NOLINT(*-reinterpret-cast)
  }

 private:
  void* start_ = MAP_FAILED;
  std::size_t size_ = 0;
};

/// Xbyak writes into ordinary memory, and leaves its protection alone.
struct PlainMemory : Xbyak::Allocator {
  [[nodiscard]] bool useProtect() const override { return false; }
};

/// Writes one position-independent function for the System V ABI, followed by its constants.
///
/// An instruction set derives from it, with the width and the number of its registers and the few
/// operations that it spells its own way. Every other mnemonic is encoded to suit its registers.
class Assembler : private PlainMemory, public Xbyak::CodeGenerator {
 public:
  using Xmm = Xbyak::Xmm;
  using Address = Xbyak::Address;
  using Operand = Xbyak::Operand;
  /// A narrower vector is the start of this.
  using Vector = std::array<std::uint64_t, 8>;

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] int vector_bytes() const { return vector_bytes_; }
  [[nodiscard]] int vector_registers() const { return vector_registers_; }
  [[nodiscard]] Xmm vector(int index) const { return resized(Xmm(index), vector_bytes_); }
  [[nodiscard]] std::size_t offset_of(std::size_t vectors) const {
    return vectors * static_cast<std::size_t>(vector_bytes_);
  }

  static int bytes_of(const Xmm& x) { return static_cast<int>(x.getBit()) / 8; }
  /// The narrowest name of the register that has as many bytes.
  [[gnu::noinline]] static Xmm resized(const Xmm& x, int bytes) {
    if (bytes <= 16) return Xmm(x.getIdx());
    return {bytes == 32 ? Operand::YMM : Operand::ZMM, x.getIdx()};
  }

  /// For the next three operations, on vectors of its size. Each of its 32-bit words is all ones or
  /// all zeros, and it stays as it is until they are done.
  virtual void set_mask(const Xmm& mask) = 0;
  /// What is masked out is zero, and its memory is not touched.
  virtual void load_masked(const Xmm& out, const Address& source) = 0;
  virtual void store_masked(const Address& target, const Xmm& x) = 0;
  virtual void blend(const Xmm& out, const Xmm& otherwise, const Operand& chosen) = 0;

  // On lanes of 4 or 8 `bytes`. A comparison fills each with ones or zeros.
  virtual void compare_floats(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                              std::uint8_t predicate) = 0;
  /// Signed, for `a > b` or else for `a == b`.
  virtual void compare_integers(const Xmm& mask, const Xmm& a, const Xmm& b, int bytes,
                                bool for_greater) = 0;
  virtual void jump_if_zero(const Xmm& x, const Xbyak::Label& target) = 0;
  virtual void round(const Xmm& out, const Xmm& x, int bytes, std::uint8_t mode) = 0;
  /// Replaces one lane. May use r8.
  virtual void load_lane(const Xmm& out, const Address& source, int bytes, int lane,
                         const Xmm& spare) = 0;
  /// The first lane of `source` in every lane.
  [[gnu::noinline]] void spread(const Xmm& out, const Operand& source, int bytes) {
    bytes == 8 ? vpbroadcastq(out, source) : vpbroadcastd(out, source);
  }

  // Any piece but the first. It has 16 bytes, or those of the register that it is extracted to.
  virtual void insert_piece(const Xmm& whole, const Operand& piece, int index) = 0;
  virtual void extract_piece(const Operand& piece, const Xmm& whole, int index) = 0;

  /// Puts the second run of `bytes` bytes of `x` at the start of `out`.
  [[gnu::noinline]] void move_down(const Xmm& out, const Xmm& x, int bytes) {
    if (bytes >= 16) return extract_piece(resized(out, bytes), resized(x, 2 * bytes), 1);
    vpshufd(Xmm(out.getIdx()), Xmm(x.getIdx()), bytes == 8 ? 0b1110 : 0b01);
  }

  /// Puts the even 64-bit lanes of a whole vector before the odd ones.
  virtual void unzip(const Xmm& x, const Xmm& spare) = 0;
  /// The low 32 bits of each 64-bit lane of a whole vector, at the start of `out`.
  virtual void narrow_longs(const Xmm& out, const Xmm& x) = 0;
  /// The low 1 or 2 `bytes` of each 32-bit lane, at the start of `out`, which is as wide as `x`.
  virtual void narrow_words(const Xmm& out, const Xmm& x, int bytes, const Xmm& spare) = 0;

  /// Makes r11 the base of the constants.
  void load_constant_base() { lea(r11, ptr[rip + constants_start_]); }

  [[gnu::noinline]] Xbyak::RegExp constant(const Vector& vector) {
    std::size_t index = 0;
    while (index < constants_.size() && constants_[index] != vector) ++index;
    if (index == constants_.size()) constants_.push_back(vector);
    return r11 + offset_of(index);
  }

  /// The place where two vectors of ones meet as many zeros. A window on it gives the mask of any
  /// tail.
  Xbyak::RegExp add_mask_edge() {
    for (const int words : {16, 16, 0, 0}) constants_.push_back(leading_ones(words));
    return r11 + offset_of(constants_.size() - 2);
  }

  /// The mask of the first few 32-bit words.
  static Vector leading_ones(int words) {
    Vector ones{};
    std::memset(ones.data(), 0xff, 4 * static_cast<std::size_t>(words));
    return ones;
  }

  /// `bits` in every lane of `bytes` bytes.
  [[gnu::noinline]] Xbyak::Address splat(std::uint64_t bits, int bytes) {
    Vector same{};
    same.fill(bytes == 8 ? bits : bits << 32 | (bits & UINT32_MAX));
    return ptr[constant(same)];
  }

  detail::Box<CodePages> publish() {
    while (getSize() % offset_of(1) != 0) db(0xcc);
    L(constants_start_);
    for (const Vector& vector : constants_) {
      for (std::size_t lane = 0; lane < offset_of(1) / 8; ++lane) dq(vector.at(lane));
    }
    ready();
    return CodePages::publish(getCode(), getSize());
  }

 protected:
  Assembler(std::string_view name, int vector_bytes, int vector_registers)
      : Xbyak::CodeGenerator(4096, Xbyak::AutoGrow, this),
        name_(name),
        vector_bytes_(vector_bytes),
        vector_registers_(vector_registers) {
    setDefaultJmpNEAR(true);
  }

  /// Xbyak's type for an operand of 32 bytes or more.
  static Xbyak::Ymm as_ymm(const Xmm& x) {
    return Xbyak::Ymm(x.getIdx(), x.getKind(), 8 * bytes_of(x));
  }

 private:
  std::string_view name_;
  int vector_bytes_;
  int vector_registers_;
  Xbyak::Label constants_start_;
  detail::List<Vector> constants_;
};

}  // namespace rt::cpu::x86
