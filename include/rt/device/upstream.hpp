#pragma once

#include <cstddef>

#include <rt/device/allocator.hpp>

namespace rt::detail {

/// The source behind an adaptor, held to its limit, with the adaptor's statistics. The adaptor
/// locks around it, and counts what it hands out.
template <Allocator Source>
class Upstream {
 public:
  explicit Upstream(const MemoryOptions& options) : replacement_(options.source) {
    stats.limit = options.limit;
  }

  /// How much more the limit allows.
  [[nodiscard]] std::size_t room() const { return stats.limit - stats.reserved; }

  void* take(std::size_t bytes, Stream stream) {
    if (bytes > room()) return nullptr;
    void* block =
        replacement_ ? replacement_.allocate(bytes, stream) : source_.allocate(bytes, stream);
    if (block != nullptr) stats.reserved += bytes;
    return block;
  }

  void give_back(void* block, std::size_t bytes, Stream stream) noexcept {
    stats.reserved -= bytes;
    if (replacement_) return replacement_.deallocate(block, bytes, stream);
    source_.deallocate(block, bytes, stream);
  }

  MemoryStats stats;

 private:
  Source source_;
  AnyAllocator replacement_;
};

}  // namespace rt::detail
