#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include <rt/core/platform.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/thread_state.hpp>

namespace rt::detail {

/// Recycles the blocks behind tensors, and keeps their runtime alive while any is out.
///
/// Threads take from different shelves, and a shelf holds one count of the runtime for all of its
/// blocks. A tensor therefore costs one uncontended atomic instruction to make, and one to destroy.
class HandlePool {
 public:
  explicit HandlePool(Runtime& runtime) : runtime_(runtime) {}
  HandlePool(const HandlePool&) = delete;
  HandlePool& operator=(const HandlePool&) = delete;
  ~HandlePool() {
    for (Shelf& shelf : shelves_) {
      while (shelf.spare != nullptr) delete std::exchange(shelf.spare, shelf.spare->base);
    }
  }

  /// A block with one count. Only `runtime` and `shelf` are filled in.
  TensorState& take() {
    if (this_thread.shelf == 0) {
      this_thread.shelf = static_cast<std::uint8_t>(1 + threads_seen_++ % shelves_.size());
    }
    const auto index = static_cast<std::uint8_t>(this_thread.shelf - 1);
    Shelf& shelf = shelves_.data()[index];
    const std::scoped_lock lock(shelf);
    if (shelf.spare == nullptr) restock(shelf, index);
    TensorState& state = *std::exchange(shelf.spare, shelf.spare->base);
    --shelf.spares;
    if (shelf.lent++ == 0) runtime_.retain();
    state.references.store(1, std::memory_order_relaxed);
    return state;
  }

  /// May destroy the runtime, and this pool with it.
  void give_back(TensorState& state) noexcept {
    Shelf& shelf = shelves_.data()[state.shelf];
    shelf.lock();
    const bool is_kept = shelf.spares < most_spares;
    if (is_kept) {
      state.base = std::exchange(shelf.spare, &state);
      ++shelf.spares;
    }
    const bool was_last = --shelf.lent == 0;
    Runtime& runtime = runtime_;
    shelf.unlock();
    if (!is_kept) delete &state;
    if (was_last) runtime.release();
  }

 private:
  static constexpr std::size_t most_spares = 4096;

  struct alignas(64) Shelf {
    std::atomic<bool> is_locked = false;
    TensorState* spare = nullptr;  ///< A list, linked through `base`.
    std::size_t spares = 0;
    std::size_t lent = 0;

    void lock() noexcept {
      for (std::size_t turn = 0; is_locked.exchange(true, std::memory_order_acquire); ++turn)
        relax(turn);
    }
    void unlock() noexcept { is_locked.store(false, std::memory_order_release); }
  };

  [[gnu::noinline]] void restock(Shelf& shelf, std::uint8_t index) {
    shelf.spare = new TensorState{};
    shelf.spare->runtime = &runtime_;
    shelf.spare->shelf = index;
    ++shelf.spares;
  }

  std::array<Shelf, 16> shelves_;
  Runtime& runtime_;
  std::atomic<std::size_t> threads_seen_ = 0;
};

}  // namespace rt::detail
