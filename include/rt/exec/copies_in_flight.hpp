#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include <rt/compile/target.hpp>
#include <rt/core/box.hpp>

namespace rt::detail {

/// Memory that a tensor shares with the copies that use it, and that outlasts them all.
struct SharedBlock {
  SharedBlock(const Heap& owner, std::byte* first, std::size_t size)
      : heap(owner), data(first), bytes(size) {}
  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  ~SharedBlock() { heap.deallocate(data, bytes); }

  const Heap& heap;
  std::byte* data;
  std::size_t bytes;
};

/// Keeps the memory at both ends of each copy from being reused until the copy is done. No thread
/// polls: finished copies are let go of whenever the context copies, waits or runs out of memory.
class CopiesInFlight {
 public:
  struct Copy {
    std::array<std::shared_ptr<SharedBlock>, 2> ends;
    std::size_t bytes = 0;
    std::shared_ptr<Event> done{};
    std::shared_ptr<const void> keeper{};  ///< In place of `ends`; see `keep_for_kernels`.
    Copy* next = nullptr;
  };

  CopiesInFlight() = default;
  CopiesInFlight(const CopiesInFlight&) = delete;
  CopiesInFlight& operator=(const CopiesInFlight&) = delete;
  ~CopiesInFlight() { finish_all(); }

  void add(Box<Copy> copy) noexcept {
    const std::scoped_lock lock(mutex_);
    ++count_;
    bytes_ += copy->bytes;
    *end_ = copy.release();
    end_ = &(*end_)->next;
  }

  /// Keeps borrowed memory in the same way, for the kernels that are queued on its device.
  [[gnu::cold]] void keep_for_kernels(const Target& device, std::shared_ptr<const void> keeper,
                                      std::size_t bytes) noexcept {
    try {
      if (device.lanes() == nullptr) return device.synchronize();
      std::shared_ptr<Event> done = device.lanes()->record(Lane::compute, false);
      add(Box(new Copy{{}, bytes, std::move(done), std::move(keeper)}));
      finish(is_closed_ ? 0 : most_copies);
    } catch (...) {  // NOLINT(*-empty-catch): a failed device reads no more
    }
  }

  /// The end of the Context, after which nothing is sure to come and release a keeper.
  void close() noexcept {
    is_closed_ = true;
    finish_all();
  }

  /// Lets go of the finished copies, and waits only if too many are left.
  void tidy() noexcept { finish(most_copies); }
  void finish_all() noexcept { finish(0); }

 private:
  static constexpr std::size_t most_copies = 1024;
  static constexpr std::size_t most_bytes = std::size_t{256} << 20;

  [[gnu::noinline]] void finish(std::size_t allowed) noexcept {
    std::unique_lock lock(mutex_);
    // Copies that other threads add meanwhile are theirs to wait for.
    for (std::size_t left = count_; left > 0 && first_ != nullptr; --left) {
      const std::shared_ptr<Event> done = first_->done;
      if (!done->has_passed()) {
        if (count_ <= allowed && (bytes_ <= most_bytes || count_ <= 2)) return;
        lock.unlock();
        try {
          done->wait();
        } catch (...) {  // NOLINT(*-empty-catch): a failed device copies no more
        }
        lock.lock();
        if (first_ == nullptr || first_->done != done) continue;
      }
      --count_;
      bytes_ -= first_->bytes;
      std::shared_ptr<const void> keeper = std::move(first_->keeper);
      delete std::exchange(first_, first_->next);
      if (first_ == nullptr) end_ = &first_;
      if (!keeper) continue;
      // The application's deleter may destroy tensors, and so come back here and add more.
      lock.unlock();
      keeper = nullptr;
      lock.lock();
      left = count_ + 1;
    }
  }

  std::mutex mutex_;
  Copy* first_ = nullptr;
  Copy** end_ = &first_;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace rt::detail
