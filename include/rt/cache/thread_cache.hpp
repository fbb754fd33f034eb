#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/hash.hpp>
#include <rt/core/thread_state.hpp>

namespace rt::detail {

/// Small tables in front of a shared cache. A thread claims one that no other is using, so a hit
/// writes nothing that another thread reads, and what it finds stays alive while it holds the
/// claim.
class ThreadCache {
  static constexpr std::size_t table_size = 256;

  struct Slot {
    const void* owner = nullptr;
    std::uint64_t key = 0;
    std::shared_ptr<void> value;
  };

  struct alignas(64) Stripe {
    std::atomic<bool> is_claimed = false;
    std::atomic<bool> is_stale = false;
    std::atomic<std::size_t> hits = 0;
    std::atomic<std::size_t> tallies = 0;
    std::size_t count = 0;
    Box<std::array<Slot, table_size>> slots;

    bool try_claim() { return !is_claimed.exchange(true, std::memory_order_acquire); }
    void release() { is_claimed.store(false, std::memory_order_release); }

    [[gnu::cold, gnu::noinline]] void empty() {
      is_stale = false;
      count = 0;
      slots = nullptr;
    }
  };

 public:
  /// No table holds more than `capacity` values.
  explicit ThreadCache(std::size_t capacity) : capacity_(std::min(capacity, table_size / 2)) {}

  class Claim {
   public:
    explicit Claim(ThreadCache& cache) : cache_(cache), stripe_(&cache.own_stripe()) {
      if (!stripe_->try_claim()) stripe_ = cache.claim_another();
      if (stripe_ != nullptr && stripe_->is_stale.load(std::memory_order_relaxed)) stripe_->empty();
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      if (stripe_ != nullptr) stripe_->release();
    }

    /// The value that was added with this owner and key, and that `matches`; or null.
    template <class Value, class Matches>
    Value* find(const void* owner, std::uint64_t key, const Matches& matches) {
      if (stripe_ == nullptr || stripe_->count == 0) return nullptr;
      for (std::size_t place = hash_step(0, key);; ++place) {
        const Slot& slot = slot_at(place);
        auto* value = static_cast<Value*>(slot.value.get());
        if (value == nullptr) return nullptr;
        if (slot.key != key || slot.owner != owner || !matches(*value)) continue;
        increment(stripe_->hits);
        return value;
      }
    }

    /// Counts something for the owner of the cache.
    void tally() {
      if (stripe_ != nullptr) return increment(stripe_->tallies);
      ++cache_.homeless_tallies_;
    }

    /// Keeps the value at least until the claim ends or adds another.
    [[gnu::noinline]] void add(const void* owner, std::uint64_t key, std::shared_ptr<void> value) {
      if (stripe_ == nullptr) {
        homeless_ = std::move(value);
        return;
      }
      if (stripe_->count == cache_.capacity_) stripe_->empty();
      if (!stripe_->slots) stripe_->slots = Box(new std::array<Slot, table_size>());
      std::size_t place = hash_step(0, key);
      while (slot_at(place).value) ++place;
      slot_at(place) = {owner, key, std::move(value)};
      ++stripe_->count;
    }

   private:
    /// Only the claim's thread writes it.
    static void increment(std::atomic<std::size_t>& count) {
      count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }

    Slot& slot_at(std::size_t place) { return stripe_->slots->data()[place % table_size]; }

    ThreadCache& cache_;
    Stripe* stripe_;  ///< Null if all were claimed.
    std::shared_ptr<void> homeless_;
  };

  /// Never waits: a table that is in use is emptied by its next claim.
  [[gnu::cold]] void clear() {
    for (Stripe& stripe : stripes_) {
      stripe.is_stale = true;
      if (!stripe.try_claim()) continue;
      stripe.empty();
      stripe.release();
    }
  }

  [[nodiscard]] std::size_t hits() const {
    std::size_t total = 0;
    for (const Stripe& stripe : stripes_) total += stripe.hits;
    return total;
  }

  [[nodiscard]] std::size_t tallies() const {
    std::size_t total = homeless_tallies_;
    for (const Stripe& stripe : stripes_) total += stripe.tallies;
    return total;
  }

 private:
  Stripe& own_stripe() { return stripes_.data()[this_thread.stripe % stripes_.size()]; }

  [[gnu::noinline]] Stripe* claim_another() {
    for (std::size_t tries = 1; tries < stripes_.size(); ++tries) {
      ++this_thread.stripe;
      if (own_stripe().try_claim()) return &own_stripe();
    }
    return nullptr;
  }

  std::array<Stripe, 128> stripes_;
  std::size_t capacity_;
  std::atomic<std::size_t> homeless_tallies_ = 0;
};

}  // namespace rt::detail
