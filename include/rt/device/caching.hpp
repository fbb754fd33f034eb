#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <mutex>
#include <new>

#include <rt/core/inline_vector.hpp>
#include <rt/device/upstream.hpp>

namespace rt {

/// Keeps freed blocks for reuse. A block is reused only on the stream that freed it, where the new
/// work is ordered after the old, so neither call ever waits for the device.
///
/// Sizes round up by at most an eighth. The cache goes back to `Source` when that runs out, or when
/// it has outgrown its allowance and still cannot serve a request. The allowance grows by each
/// block that was given back and then wanted again, so a loop settles, and sizes that never recur
/// do not pile up. It stays within the most that was ever in use (or 64 MiB, if that is more).
template <Allocator Source>
class Caching {
 public:
  explicit Caching(const MemoryOptions& options = {}) : upstream_(options) {}
  Caching(const Caching&) = delete;
  Caching& operator=(const Caching&) = delete;
  ~Caching() { release_cache(); }

  void* allocate(std::size_t bytes, Stream stream) {
    if (bytes > largest_request) return nullptr;
    const SizeClass size = classify(bytes);
    const std::scoped_lock lock(mutex_);
    void* block = reuse(size, stream);
    if (block == nullptr) {
      make_room_for(size);
      block = upstream_.take(size.bytes, stream);
    }
    if (block == nullptr && cached() > 0) {
      release_cache();
      block = upstream_.take(size.bytes, stream);
    }
    if (block != nullptr) upstream_.stats.count_allocation(size.bytes);
    return block;
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    const SizeClass size = classify(bytes);
    const std::scoped_lock lock(mutex_);
    upstream_.stats.in_use -= size.bytes;
    try {
      free_.at(size.index).push_back({block, size.bytes, stream});
    } catch (const std::bad_alloc&) {
      upstream_.give_back(block, size.bytes, stream);
    }
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    return upstream_.stats;
  }

  void trim() noexcept {
    const std::scoped_lock lock(mutex_);
    release_cache();
  }

 private:
  static constexpr std::size_t largest_request = std::size_t{1} << 62;
  static constexpr std::size_t mebibyte = std::size_t{1} << 20;
  static constexpr std::size_t classes_per_doubling = 8;
  static constexpr std::size_t classes = 55 * classes_per_doubling;

  struct SizeClass {
    std::size_t index;
    std::size_t bytes;
  };

  struct FreeBlock {
    void* block = nullptr;
    std::size_t bytes = 0;
    Stream stream;
  };

  static SizeClass classify(std::size_t bytes) {
    const auto width = static_cast<std::size_t>(std::bit_width(bytes - 1));
    const std::size_t step_bits = std::max<std::size_t>(width, 10) - 4;
    const std::size_t steps = ((bytes - 1) >> step_bits) + 1;
    return {(step_bits - 6) * classes_per_doubling + steps, steps << step_bits};
  }

  [[nodiscard]] std::size_t cached() const {
    return upstream_.stats.reserved - upstream_.stats.in_use;
  }

  void* reuse(SizeClass size, Stream stream) {
    detail::List<FreeBlock>& blocks = free_.at(size.index);
    for (std::size_t i = blocks.size(); i-- > 0;) {
      if (blocks[i].stream != stream) continue;
      void* block = blocks[i].block;
      blocks[i] = blocks.back();
      blocks.pop_back();
      return block;
    }
    return nullptr;
  }

  void make_room_for(SizeClass size) {
    if (std::uint32_t& count = given_back_.at(size.index); count > 0) {
      --count;
      allowance_ = std::min(allowance_ + size.bytes, std::max(upstream_.stats.peak, 64 * mebibyte));
    }
    if (cached() <= allowance_) return;
    for (std::size_t index = 0; index < classes; ++index) {
      given_back_.at(index) += static_cast<std::uint32_t>(free_.at(index).size());
    }
    release_cache();
  }

  void release_cache() noexcept {
    for (detail::List<FreeBlock>& blocks : free_) {
      for (const FreeBlock& free : blocks) upstream_.give_back(free.block, free.bytes, free.stream);
      blocks = {};
    }
  }

  std::mutex mutex_;
  detail::Upstream<Source> upstream_;
  std::array<detail::List<FreeBlock>, classes> free_;
  std::array<std::uint32_t, classes> given_back_{};
  std::size_t allowance_ = 16 * mebibyte;
};

}  // namespace rt
