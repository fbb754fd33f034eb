#pragma once

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <sys/mman.h>

#include <rt/core/error.hpp>
#include <rt/core/memory.hpp>

namespace rt {

/// A thread-safe source of memory blocks, aligned to at least 64 bytes.
///
/// `allocate` gives a block that work on the stream may use from now on, or null if there is no
/// room. `deallocate` takes the size that was asked for; work already queued on the stream may
/// still use the block. No size is 0.
template <class A>
concept Allocator = requires(A allocator, void* block, std::size_t bytes) {
  { allocator.allocate(bytes, Stream{}) } -> std::same_as<void*>;
  { allocator.deallocate(block, bytes, Stream{}) } noexcept;
};

/// A share in an allocator of any type, or in none.
class AnyAllocator {
 public:
  AnyAllocator() = default;

  template <Allocator A>
  AnyAllocator(std::shared_ptr<A> allocator)  // NOLINT(*-explicit-*)
      : allocator_(std::move(allocator)),
        allocate_([](void* erased, std::size_t bytes, Stream stream) {
          return static_cast<A*>(erased)->allocate(bytes, stream);
        }),
        deallocate_([](void* erased, void* block, std::size_t bytes, Stream stream) noexcept {
          static_cast<A*>(erased)->deallocate(block, bytes, stream);
        }) {}

  explicit operator bool() const { return allocator_ != nullptr; }

  [[nodiscard]] void* allocate(std::size_t bytes, Stream stream) const {
    return allocate_(allocator_.get(), bytes, stream);
  }
  void deallocate(void* block, std::size_t bytes, Stream stream) const noexcept {
    deallocate_(allocator_.get(), block, bytes, stream);
  }

 private:
  std::shared_ptr<void> allocator_;
  void* (*allocate_)(void*, std::size_t, Stream) = nullptr;
  void (*deallocate_)(void*, void*, std::size_t, Stream) noexcept = nullptr;
};

struct MemoryOptions {
  /// The most bytes that are taken from the source, in use or kept for reuse.
  std::size_t limit = no_limit;
  /// If false, a `Pool` takes its whole limit with the first request.
  bool grows = true;
  /// The application's own allocator, in place of the source that the type names.
  AnyAllocator source{};
};

/// An allocator that honours `MemoryOptions` and keeps statistics. `trim` gives unused memory back
/// to its source. A device puts `Counted` in front of any other.
template <class A>
concept ManagedAllocator =
    Allocator<A> && std::constructible_from<A, const MemoryOptions&> && requires(A allocator) {
      { allocator.stats() } -> std::same_as<MemoryStats>;
      { allocator.trim() } noexcept;
    };

/// Blocks from the C library. Large ones ask for huge pages, which fault in far fewer times.
struct HostBlocks {
  static void* allocate(std::size_t bytes, Stream /*stream*/) {
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    const bool is_large = bytes >= 2 * huge_page;
    void* block = nullptr;
    if (posix_memalign(&block, is_large ? huge_page : 64, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
    if (is_large) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
  }

  static void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept {
    std::free(block);  // NOLINT(*-no-malloc)
  }
};

namespace detail {

[[noreturn]] inline void fail_allocation(std::string_view device, std::size_t bytes,
                                         const MemoryStats& stats) {
  fail(Code::resource_exhausted, "out of memory on ", device, ": no room for ", bytes,
       " more bytes, with ", stats.in_use, " in use, ", stats.reserved, " reserved and ",
       stats.limit == no_limit ? std::string("no limit") : join("a limit of ", stats.limit),
       "; release tensors, or work in smaller pieces");
}

/// A block that lasts for one scope. `A` is an allocator that also has `stats`.
template <class A>
class Scratch {
 public:
  /// Takes no memory for 0 bytes; throws, naming `device`, if there is no room.
  Scratch(A& allocator, std::size_t bytes, std::string_view device, Stream stream = {})
      : allocator_(allocator), bytes_(bytes), stream_(stream) {
    if (bytes == 0) return;
    data_ = static_cast<std::byte*>(allocator.allocate(bytes, stream));
    if (data_ == nullptr) fail_allocation(device, bytes, allocator.stats());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) allocator_.deallocate(data_, bytes_, stream_);
  }

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  A& allocator_;
  std::size_t bytes_;
  Stream stream_;
  std::byte* data_ = nullptr;
};

}  // namespace detail
}  // namespace rt
