#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>

namespace rt::detail {

/// A map for keys from a small, finite set. A hit takes no lock and writes nothing.
template <class Key, class Value, std::size_t Buckets>
class AppendOnlyMap {
 public:
  AppendOnlyMap() = default;
  AppendOnlyMap(const AppendOnlyMap&) = delete;
  AppendOnlyMap& operator=(const AppendOnlyMap&) = delete;
  ~AppendOnlyMap() {
    for (Link* link : buckets_) {
      while (link != nullptr) delete std::exchange(link, link->next);
    }
  }

  /// The value for `key`, from `make()` if it is the first call with that key.
  template <class Make>
  Value& get(const Key& key, std::size_t hash, const Make& make) {
    std::atomic<Link*>& bucket = buckets_.data()[hash % Buckets];
    Link* link = find(bucket, key);
    return (link != nullptr ? *link : insert(bucket, key, make)).value;
  }

 private:
  struct Link {
    Key key;
    Value value;
    Link* next;
  };

  static Link* find(const std::atomic<Link*>& bucket, const Key& key) {
    Link* link = bucket.load(std::memory_order_acquire);
    while (link != nullptr && !(link->key == key)) link = link->next;
    return link;
  }

  template <class Make>
  [[gnu::noinline]] Link& insert(std::atomic<Link*>& bucket, const Key& key, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (Link* raced = find(bucket, key)) return *raced;
    Link* link = new Link{key, make(), bucket.load()};
    bucket.store(link, std::memory_order_release);
    return *link;
  }

  std::array<std::atomic<Link*>, Buckets> buckets_{};
  std::mutex mutex_;
};

}  // namespace rt::detail
