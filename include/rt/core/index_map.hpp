#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/core/hash.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// A hash table from words or addresses to small numbers, which allocates nothing for each entry.
class IndexMap {
 public:
  static constexpr std::uint32_t absent = UINT32_MAX;

  [[nodiscard]] std::uint32_t find(std::uint64_t key) const {
    return entries_.empty() ? absent : entries_[place_of(key)].value;
  }
  [[nodiscard]] std::uint32_t find(const void* key) const {
    return find(std::bit_cast<std::uintptr_t>(key));
  }

  /// `value` is not `absent`.
  void set(std::uint64_t key, std::uint32_t value) {
    if (2 * count_ >= entries_.size()) grow();
    Entry& entry = entries_[place_of(key)];
    count_ += entry.value == absent ? 1 : 0;
    entry = {key, value};
  }
  void set(const void* key, std::uint32_t value) { set(std::bit_cast<std::uintptr_t>(key), value); }

  /// For things that are numbered elsewhere, by their hashes: the number of the one that `matches`,
  /// or else `next`, which is then noted under `hash`.
  template <class Matches>
  std::uint32_t intern(std::uint64_t hash, std::size_t next, const Matches& matches) {
    for (; find(hash) != absent; ++hash) {
      if (matches(find(hash))) return find(hash);
    }
    set(hash, static_cast<std::uint32_t>(next));
    return static_cast<std::uint32_t>(next);
  }

 private:
  struct Entry {
    std::uint64_t key = 0;
    std::uint32_t value = absent;
  };

  [[nodiscard]] std::size_t place_of(std::uint64_t key) const {
    const std::size_t mask = entries_.size() - 1;
    std::size_t place = hash_step(0, key) & mask;
    while (entries_[place].value != absent && entries_[place].key != key)
      place = (place + 1) & mask;
    return place;
  }

  [[gnu::noinline]] void grow() {
    const List<Entry> old =
        std::exchange(entries_, List<Entry>(entries_.empty() ? 16 : 4 * count_));
    for (const Entry& entry : old) {
      if (entry.value != absent) entries_[place_of(entry.key)] = entry;
    }
  }

  List<Entry> entries_;
  std::size_t count_ = 0;
};

}  // namespace rt::detail
