#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/core/inline_vector.hpp>
#include <rt/exec/rendezvous_key.hpp>

namespace rt::detail {

/// A queue of items for each key; a key with no item takes no memory. Not thread-safe.
template <class Item>
class ChannelTable {
 public:
  ChannelTable() = default;
  ChannelTable(const ChannelTable&) = delete;
  ChannelTable& operator=(const ChannelTable&) = delete;
  ~ChannelTable() {
    for (std::size_t bucket = 0; size_ > 0; ++bucket) {
      while (buckets_[bucket] != nullptr) remove(&buckets_[bucket], &buckets_[bucket]->first);
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  void swap(ChannelTable& other) noexcept {
    other.buckets_ = std::exchange(buckets_, std::move(other.buckets_));
    other.size_ = std::exchange(size_, other.size_);
  }

  /// The oldest item of a key, or null.
  Item* front(const RendezvousKey& key) {
    Channel* channel = *find(key);
    return channel != nullptr ? &channel->first->item : nullptr;
  }

  void push(const RendezvousKey& key, Item item) {
    if (size_ >= 2 * buckets_.size()) grow();
    Channel*& channel = *find(key);
    auto* link = new Link{std::move(item)};
    try {
      if (channel == nullptr) channel = new Channel{key};
    } catch (...) {
      delete link;
      throw;
    }
    *channel->end = link;
    channel->end = &link->next;
    ++size_;
  }

  /// The key has an item.
  Item pop(const RendezvousKey& key) {
    Channel** place = find(key);
    return remove(place, &(*place)->first);
  }

  /// Removes the oldest item of a key that `matches`, and says whether there was one.
  template <class Matches>
  bool erase(const RendezvousKey& key, const Matches& matches) {
    Channel** place = find(key);
    if (*place == nullptr) return false;
    Link** link = &(*place)->first;
    while (*link != nullptr && !matches((*link)->item)) link = &(*link)->next;
    if (*link == nullptr) return false;
    remove(place, link);
    return true;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Channel* channel : buckets_) {
      for (; channel != nullptr; channel = channel->next) {
        for (const Link* link = channel->first; link != nullptr; link = link->next)
          visit(link->item);
      }
    }
  }

 private:
  struct Link {
    Item item;
    Link* next = nullptr;
  };

  struct Channel {
    RendezvousKey key;
    Link* first = nullptr;
    Link** end = &first;
    Channel* next = nullptr;  ///< In its bucket.
  };

  /// Where the key's channel is, or would be.
  Channel** find(const RendezvousKey& key) {
    Channel** place = &buckets_[buckets_.size() == 1 ? 0 : key.hash() % buckets_.size()];
    while (*place != nullptr && (*place)->key != key) place = &(*place)->next;
    return place;
  }

  Item remove(Channel** place, Link** link) {
    Channel* channel = *place;
    Link* removed = *link;
    Item item = std::move(removed->item);
    *link = removed->next;
    if (*link == nullptr) channel->end = link;
    delete removed;
    --size_;
    if (channel->first != nullptr) return item;
    *place = channel->next;
    delete channel;
    return item;
  }

  [[gnu::cold]] void grow() {
    for (Channel* channel : std::exchange(buckets_, List<Channel*>(4 * size_ + 1))) {
      while (channel != nullptr) {
        Channel* next = channel->next;
        channel->next = nullptr;
        *find(channel->key) = channel;
        channel = next;
      }
    }
  }

  List<Channel*> buckets_ = List<Channel*>(1);
  std::size_t size_ = 0;
};

}  // namespace rt::detail
