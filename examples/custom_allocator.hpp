#pragma once

#include <atomic>
#include <cstddef>

#include <sys/mman.h>

#include <rt/device/allocator.hpp>

/// Whole pages that are left out of core dumps. It needs no settings, so its type is enough.
struct SecretPages {
  static void* allocate(std::size_t bytes, rt::Stream stream) {
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return nullptr;  // rt makes the error.
    if (madvise(block, bytes, MADV_DONTDUMP) == 0) return block;
    deallocate(block, bytes, stream);
    return nullptr;
  }

  static void deallocate(void* block, std::size_t bytes, rt::Stream /*stream*/) noexcept {
    munmap(block, bytes);
  }
};

/// One allowance of memory, for any number of contexts and threads to draw on.
class Budget {
 public:
  explicit Budget(std::size_t bytes = std::size_t{1} << 30) : left_(bytes) {}

  void* allocate(std::size_t bytes, rt::Stream stream) {
    std::size_t before = left_;
    do {
      if (bytes > before) return nullptr;
    } while (!left_.compare_exchange_weak(before, before - bytes));
    void* block = rt::HostBlocks::allocate(bytes, stream);
    if (block == nullptr) left_ += bytes;
    return block;
  }

  void deallocate(void* block, std::size_t bytes, rt::Stream stream) noexcept {
    rt::HostBlocks::deallocate(block, bytes, stream);
    left_ += bytes;
  }

  [[nodiscard]] std::size_t left() const { return left_; }

 private:
  std::atomic<std::size_t> left_;
};

static_assert(rt::Allocator<SecretPages> && rt::Allocator<Budget>);
