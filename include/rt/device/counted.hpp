#pragma once

#include <cstddef>
#include <mutex>
#include <type_traits>

#include <rt/device/upstream.hpp>

namespace rt {

/// Adds a limit and statistics to `Source`, and keeps nothing for reuse.
template <Allocator Source>
class Counted {
 public:
  explicit Counted(const MemoryOptions& options = {}) : upstream_(options) {}

  void* allocate(std::size_t bytes, Stream stream) {
    const std::scoped_lock lock(mutex_);
    void* block = upstream_.take(bytes, stream);
    if (block != nullptr) upstream_.stats.count_allocation(bytes);
    return block;
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    const std::scoped_lock lock(mutex_);
    upstream_.stats.in_use -= bytes;
    upstream_.give_back(block, bytes, stream);
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    return upstream_.stats;
  }

  static void trim() noexcept {}

 private:
  std::mutex mutex_;
  detail::Upstream<Source> upstream_;
};

/// `A` itself if it is a `ManagedAllocator`, and otherwise `Counted<A>`.
template <Allocator A>
using Managed = std::conditional_t<ManagedAllocator<A>, A, Counted<A>>;

}  // namespace rt
