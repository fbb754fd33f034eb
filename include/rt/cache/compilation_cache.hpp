#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace rt {

/// A bounded, thread-safe cache of things that are slow to make. Equal keys compile once however
/// many threads ask, and different keys compile at the same time. When it is full, the entry used
/// least recently goes; whoever holds its executable keeps it.
template <class Key, class Executable, class Hash = std::hash<Key>>
class CompilationCache {
 public:
  explicit CompilationCache(std::size_t capacity = 1024) : capacity_(capacity) {}

  /// `compile()` returns a `std::shared_ptr<Executable>`. If it throws, nothing is kept.
  template <class Compile>
  std::shared_ptr<Executable> get(const Key& key, const Compile& compile) {
    std::shared_ptr<Slot> slot;
    if (std::shared_ptr<Executable> hit = find(key, slot)) return hit;
    const std::scoped_lock compiling(slot->compiling);
    if (slot->executable) return slot->executable;
    try {
      const std::shared_ptr<Executable> executable = compile();
      publish(*slot, executable);
      return executable;
    } catch (...) {
      forget(key, *slot);
      throw;
    }
  }

  [[nodiscard]] std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

  /// How many calls of `compile` have succeeded.
  [[nodiscard]] std::size_t compilations() const {
    const std::scoped_lock lock(mutex_);
    return compilations_;
  }

  /// How many calls of `get` have found their key.
  [[nodiscard]] std::size_t hits() const {
    const std::scoped_lock lock(mutex_);
    return hits_;
  }

  /// If it holds more, it stops growing.
  void set_capacity(std::size_t capacity) {
    const std::scoped_lock lock(mutex_);
    capacity_ = capacity;
  }

  /// Compilations that are under way still reach their callers.
  void clear() {
    std::unordered_map<Key, Entry, Hash> evicted;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    evicted.swap(entries_);
    latest_ = nullptr;
    by_recency_.clear();
  }

 private:
  struct Slot {
    std::mutex compiling;
    std::shared_ptr<Executable> executable;  ///< Written under both locks.
  };

  struct Entry {
    std::shared_ptr<Slot> slot;
    typename std::list<const Key*>::iterator recency;
  };

  /// The executable if it is ready; otherwise sets `pending` to the place for it.
  std::shared_ptr<Executable> find(const Key& key, std::shared_ptr<Slot>& pending) {
    const std::scoped_lock lock(mutex_);
    // A caller mostly repeats its last key, which then needs no hashing.
    if (latest_ == nullptr || !(*by_recency_.front() == key)) {
      const auto found = entries_.find(key);
      latest_ = nullptr;
      if (found == entries_.end()) {
        pending = insert(key);
        return nullptr;
      }
      latest_ = &found->second;
      by_recency_.splice(by_recency_.begin(), by_recency_, latest_->recency);
    }
    const Entry& entry = *latest_;
    if (!entry.slot->executable) pending = entry.slot;
    ++hits_;
    return entry.slot->executable;
  }

  [[gnu::noinline]] std::shared_ptr<Slot> insert(const Key& key) {
    std::list<const Key*> link(1);
    const auto slot = std::make_shared<Slot>();
    link.front() = &entries_.emplace(key, Entry{slot, link.begin()}).first->first;
    by_recency_.splice(by_recency_.begin(), link);
    return slot;
  }

  void publish(Slot& slot, const std::shared_ptr<Executable>& executable) {
    std::shared_ptr<Slot> evicted;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    slot.executable = executable;
    ++compilations_;
    if (entries_.size() <= capacity_) return;
    const auto oldest = entries_.find(*by_recency_.back());
    evicted = oldest->second.slot;
    latest_ = nullptr;
    by_recency_.pop_back();
    entries_.erase(oldest);
  }

  void forget(const Key& key, const Slot& slot) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second.slot.get() != &slot) return;
    latest_ = nullptr;
    by_recency_.erase(found->second.recency);
    entries_.erase(found);
  }

  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::unordered_map<Key, Entry, Hash> entries_;
  std::list<const Key*> by_recency_;
  const Entry* latest_ = nullptr;  ///< Null, or the entry of the first of those.
  std::size_t compilations_ = 0;
  std::size_t hits_ = 0;
};

}  // namespace rt
