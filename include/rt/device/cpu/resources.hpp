#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <rt/core/thread_state.hpp>
#include <rt/core/workers.hpp>
#include <rt/device/allocator.hpp>
#include <rt/device/cpu/backend.hpp>

namespace rt::cpu {

constexpr std::size_t whole_cache_lines(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

/// A CPU device's allocator, back end and threads, with their types erased.
class Resources {
 public:
  Resources(Workers& workers, std::string name) : workers_(workers), name_(std::move(name)) {}
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  virtual ~Resources() = default;

  void* allocate(std::size_t bytes, Stream /*stream*/) {
    if (detail::Solo* solo = detail::this_thread.solo) {
      const std::size_t offset = std::exchange(solo->used, solo->used + whole_cache_lines(bytes));
      solo->peak = std::max(solo->peak, solo->used);
      if (!solo->is_rehearsal) return solo->arena + offset;
    }
    return take(bytes);
  }

  /// In the reverse order of `allocate`.
  void deallocate(void* block, std::size_t bytes, Stream /*stream*/) noexcept {
    detail::Solo* solo = detail::this_thread.solo;
    if (solo != nullptr) solo->used -= whole_cache_lines(bytes);
    if (solo == nullptr || solo->is_rehearsal) give_back(block, bytes);
  }

  virtual void* take(std::size_t bytes) = 0;
  virtual void give_back(void* block, std::size_t bytes) noexcept = 0;
  virtual MemoryStats stats() = 0;
  virtual std::unique_ptr<Routine> make_routine(const Program&) = 0;
  virtual StripFunction strip_function(Tile) = 0;

  Workers& workers() { return detail::this_thread.solo != nullptr ? alone_ : workers_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  Workers& workers_;
  CallingThread alone_;
  std::string name_;
};

using Temporary = detail::Scratch<Resources>;

/// The scratch memory that a task takes from its thread's stack.
struct alignas(64) StackScratch {
  static constexpr std::size_t size = std::size_t{24} << 10;
  std::array<std::byte, size> bytes;
};

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// Takes the last digit off `index`.
constexpr std::int64_t next_digit(std::int64_t& index, std::int64_t base) {
  if (index < base) return std::exchange(index, 0);
  return base == 1 ? 0 : std::exchange(index, index / base) % base;
}

/// Calls `body(task, scratch)` for each task below `count`, with `bytes` of scratch memory to
/// itself; on the calling thread, unless `is_parallel`.
template <class Body>
void run_tasks(Resources& resources, std::int64_t count, bool is_parallel, std::size_t bytes,
               const Body& body) {
  CallingThread alone;
  Workers& workers = is_parallel && count > 1 ? resources.workers() : alone;
  const std::size_t share = bytes > StackScratch::size ? whole_cache_lines(bytes) : 0;
  const Temporary heap(resources, share * workers.size(), resources.name());
  workers.parallel_for(static_cast<std::size_t>(count), [&](std::size_t task, std::size_t worker) {
    StackScratch stack;  // NOLINT(*-member-init)
    body(static_cast<std::int64_t>(task),
         share > 0 ? heap.data() + worker * share : stack.bytes.data());
  });
}

}  // namespace rt::cpu
