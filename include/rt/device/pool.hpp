#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include <rt/device/upstream.hpp>

namespace rt {

/// Cuts blocks out of large regions, by best fit with coalescing. It never touches the memory.
///
/// Sizes round up to 256 bytes. A request takes the smallest free chunk that fits, the lowest of
/// equals, and splits it if half of it or 128 MiB would be wasted. Statistics count whole chunks.
///
/// Regions double from 2 MiB to 256 MiB as use grows; a request for over 128 MiB gets one of its
/// own size. Wholly free regions go back to `Source` when that runs out, or when the pool would
/// grow while more is idle than was ever in use (or 256 MiB, if that is more).
///
/// A region serves only the stream that asked for it, so neither call ever waits for the device.
/// A pool that does not grow has one region, and so serves one stream at a time.
template <Allocator Source>
class Pool {
 public:
  explicit Pool(const MemoryOptions& options = {})
      : upstream_(options), grows_(options.grows || options.limit == no_limit) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    give_back_regions_starting_in(free_);
    give_back_regions_starting_in(used_);
  }

  /// Gives null for 0 bytes.
  void* allocate(std::size_t bytes, Stream stream) {
    const std::scoped_lock lock(mutex_);
    if (bytes == 0 || bytes > round_down(upstream_.stats.limit)) return nullptr;
    const std::size_t request = round_down(bytes + (granule - 1));
    auto fit = free_.lower_bound({number(stream.handle), request, 0});
    if (fit == free_.end() || fit->second.stream != stream) fit = grow(request, stream);
    if (fit == free_.end()) return nullptr;

    const std::size_t excess = fit->second.bytes - request;
    const bool splits = excess >= std::min(request, most_waste);
    if (splits) prepare_spare();
    Node node = free_.extract(fit);
    node.mapped().is_free = false;
    Chunk& chunk = insert(std::move(node))->second;
    if (splits) split(chunk, request);
    upstream_.stats.count_allocation(chunk.bytes);
    return chunk.start;
  }

  /// The block returns to the stream that allocated it, whichever is named here. Work on any other
  /// stream must have finished with it, or be ordered before what the first stream does next.
  void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept {
    const std::scoped_lock lock(mutex_);
    Node node = used_.extract({0, 0, number(block)});
    if (!node) return;
    Chunk& chunk = node.mapped();
    upstream_.stats.in_use -= chunk.bytes;
    chunk.is_free = true;
    if (chunk.next != nullptr && chunk.next->is_free) {
      const Chunk next = remove(*chunk.next);
      chunk.bytes += next.bytes;
      chunk.next = next.next;
    }
    if (chunk.previous != nullptr && chunk.previous->is_free) {
      const Chunk previous = remove(*chunk.previous);
      chunk.start = previous.start;
      chunk.bytes += previous.bytes;
      chunk.previous = previous.previous;
    }
    insert(std::move(node));
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    return upstream_.stats;
  }

  /// Gives back the regions that are wholly free.
  void trim() noexcept {
    const std::scoped_lock lock(mutex_);
    give_back_free_regions();
  }

 private:
  static constexpr std::size_t granule = 256;
  static constexpr std::size_t most_waste = std::size_t{128} << 20;
  static constexpr std::size_t smallest_region = std::size_t{2} << 20;
  static constexpr std::size_t largest_shared_region = std::size_t{256} << 20;

  /// A piece of a region, linked to its neighbours in that region.
  struct Chunk {
    std::byte* start = nullptr;
    std::size_t bytes = 0;
    Stream stream{};
    Chunk* previous = nullptr;
    Chunk* next = nullptr;
    bool is_free = true;
  };

  /// Free chunks sort by all three fields; chunks in use set only the address.
  struct Key {
    std::uintptr_t stream = 0;
    std::size_t bytes = 0;
    std::uintptr_t address = 0;

    bool operator<(const Key& other) const {
      if (stream != other.stream) return stream < other.stream;
      return bytes != other.bytes ? bytes < other.bytes : address < other.address;
    }
  };

  // A chunk's node moves between two maps of one type, so freeing needs no memory.
  using Chunks = std::map<Key, Chunk>;
  using Node = typename Chunks::node_type;
  using Position = typename Chunks::iterator;

  static std::size_t round_down(std::size_t bytes) { return bytes - bytes % granule; }
  static std::uintptr_t number(void* pointer) { return std::bit_cast<std::uintptr_t>(pointer); }

  static Key key_of(const Chunk& chunk) {
    if (!chunk.is_free) return {0, 0, number(chunk.start)};
    return {number(chunk.stream.handle), chunk.bytes, number(chunk.start)};
  }

  /// The only bookkeeping that can throw, so it comes before each change.
  void prepare_spare() {
    if (spare_) return;
    Chunks maker;
    spare_ = maker.extract(maker.try_emplace({}).first);
  }

  /// Files a chunk, and points its neighbours at it.
  Position insert(Node node) noexcept {
    node.key() = key_of(node.mapped());
    Chunks& chunks = node.mapped().is_free ? free_ : used_;
    const auto position = chunks.insert(std::move(node)).position;
    Chunk& chunk = position->second;
    if (chunk.previous != nullptr) chunk.previous->next = &chunk;
    if (chunk.next != nullptr) chunk.next->previous = &chunk;
    return position;
  }

  Position insert_spare(const Chunk& chunk) noexcept {
    spare_.mapped() = chunk;
    return insert(std::exchange(spare_, {}));
  }

  Chunk remove(const Chunk& free) noexcept {
    spare_ = free_.extract(key_of(free));
    return spare_.mapped();
  }

  void split(Chunk& used, std::size_t kept) noexcept {
    insert_spare({used.start + kept, used.bytes - kept, used.stream, &used, used.next});
    used.bytes = kept;
  }

  /// The chunk of a new region, or the end of `free_`.
  Position grow(std::size_t request, Stream stream) {
    const MemoryStats& stats = upstream_.stats;
    if (stats.reserved - stats.in_use > std::max(stats.peak, largest_shared_region)) {
      give_back_free_regions();
    }
    const auto region = take_region(request, stream);
    if (region != free_.end() || !give_back_free_regions()) return region;
    return take_region(request, stream);
  }

  [[nodiscard]] std::size_t preferred_region(std::size_t request) const {
    if (!grows_) return no_limit;
    if (request > largest_shared_region / 2) return request;
    // Sized by use and not by the last region, so that each new stream does not double it again.
    return std::bit_ceil(
        std::clamp(upstream_.stats.in_use + request, smallest_region, largest_shared_region));
  }

  Position take_region(std::size_t request, Stream stream) {
    std::size_t bytes = round_down(std::min(preferred_region(request), upstream_.room()));
    if (bytes < request) return free_.end();
    prepare_spare();
    while (true) {
      void* start = upstream_.take(bytes, stream);
      if (start != nullptr) return insert_spare({static_cast<std::byte*>(start), bytes, stream});
      if (bytes == request) return free_.end();
      bytes = std::max(request, round_down(bytes - bytes / 10));
    }
  }

  /// Whether there were any.
  bool give_back_free_regions() noexcept {
    const std::size_t before = free_.size();
    for (auto position = free_.begin(); position != free_.end();) {
      const Chunk& chunk = position->second;
      if (chunk.previous == nullptr && chunk.next == nullptr) {
        upstream_.give_back(chunk.start, chunk.bytes, chunk.stream);
        position = free_.erase(position);
      } else {
        ++position;
      }
    }
    return free_.size() != before;
  }

  void give_back_regions_starting_in(const Chunks& chunks) noexcept {
    for (const auto& [key, first] : chunks) {
      if (first.previous != nullptr) continue;
      std::size_t bytes = 0;
      for (const Chunk* chunk = &first; chunk != nullptr; chunk = chunk->next) {
        bytes += chunk->bytes;
      }
      upstream_.give_back(first.start, bytes, first.stream);
    }
  }

  std::mutex mutex_;
  detail::Upstream<Source> upstream_;
  bool grows_;
  Chunks free_;
  Chunks used_;
  Node spare_;
};

}  // namespace rt
