#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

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
class Assembler : private PlainMemory, public Xbyak::CodeGenerator {
 public:
  static constexpr int vector_bytes = 32;
  using Vector = std::array<std::uint64_t, 4>;

  Assembler() : Xbyak::CodeGenerator(4096, Xbyak::AutoGrow, this) { setDefaultJmpNEAR(true); }

  /// Makes r11 the base of the constants.
  void load_constant_base() { lea(r11, ptr[rip + constants_start_]); }

  [[gnu::noinline]] Xbyak::RegExp constant(const Vector& vector) {
    std::size_t index = 0;
    while (index < constants_.size() && constants_[index] != vector) ++index;
    if (index == constants_.size()) constants_.push_back(vector);
    return r11 + index * vector_bytes;
  }

  /// The place where 64 bytes of ones meet as many zeros. A window on it gives the mask of any
  /// tail.
  Xbyak::RegExp add_mask_edge() {
    constexpr Vector ones{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (const Vector& vector : {ones, ones, Vector{}, Vector{}}) constants_.push_back(vector);
    return r11 + (constants_.size() - 2) * vector_bytes;
  }

  /// `bits` in every lane of `bytes` bytes.
  [[gnu::noinline]] Xbyak::Address splat(std::uint64_t bits, int bytes) {
    const std::uint64_t lane = bytes == 8 ? bits : bits << 32 | (bits & UINT32_MAX);
    return ptr[constant({lane, lane, lane, lane})];
  }

  detail::Box<CodePages> publish() {
    while (getSize() % vector_bytes != 0) db(0xcc);
    L(constants_start_);
    for (const Vector& vector : constants_) {
      for (const std::uint64_t lane : vector) dq(lane);
    }
    ready();
    return CodePages::publish(getCode(), getSize());
  }

 private:
  Xbyak::Label constants_start_;
  detail::List<Vector> constants_;
};

}  // namespace rt::cpu::x86
