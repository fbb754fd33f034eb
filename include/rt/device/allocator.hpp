#pragma once

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <string_view>

#include <sys/mman.h>

#include <rt/core/error.hpp>

namespace rt {

/// Names a queue of device work, such as a `cudaStream_t`. Host memory uses the null stream.
struct Stream {
  void* handle = nullptr;

  friend bool operator==(Stream, Stream) = default;
};

/// A thread-safe source of memory blocks, aligned to at least 64 bytes.
///
/// `allocate` gives a block that work on the stream may use from now on, or null if there is no
/// room. `deallocate` takes the size that was asked for; work already queued on the stream may
/// still use the block. No size is 0.
template <class A>
concept Allocator =
    std::default_initializable<A> && requires(A allocator, void* block, std::size_t bytes) {
      { allocator.allocate(bytes, Stream{}) } -> std::same_as<void*>;
      { allocator.deallocate(block, bytes, Stream{}) } noexcept;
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

[[noreturn]] inline void fail_allocation(std::string_view device, std::size_t bytes) {
  fail(Code::resource_exhausted, "out of memory on ", device, ": no room for ", bytes,
       " more bytes; release tensors, or work in smaller pieces");
}

/// A block that lasts for one scope.
template <class A>
class Scratch {
 public:
  /// Takes no memory for 0 bytes; throws, naming `device`, if there is no room.
  Scratch(A& allocator, std::size_t bytes, std::string_view device, Stream stream = {})
      : allocator_(allocator), bytes_(bytes), stream_(stream) {
    if (bytes == 0) return;
    data_ = static_cast<std::byte*>(allocator.allocate(bytes, stream));
    if (data_ == nullptr) fail_allocation(device, bytes);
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
