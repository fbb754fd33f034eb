// The threads of a block, as fibers.
#include "cuda/emulator/blocks.hpp"

#include <algorithm>
#include <span>

#include <sys/mman.h>

#include "cuda/emulator/machine.hpp"

extern "C" {

/// What device.h calls threadIdx.x, blockIdx.x, blockDim.x and gridDim.x.
unsigned emulated_thread, emulated_block, emulated_threads, emulated_blocks;

/// Unlike swapcontext, it makes no system call.
void switch_stacks(void** from, void* to);
}

asm(R"(
  .pushsection .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {
namespace {

constexpr unsigned warp_size = 32;
constexpr std::size_t most_threads = 1024;
/// Not a power of two, or the tops of all stacks would share a set of the cache.
constexpr std::size_t stack_words = 16384 + 40;

enum class Stop : std::uint8_t { shuffle, barrier, end };

struct Fiber {
  void* stack = nullptr;
  Stop stop = Stop::end;
  const void* place = nullptr;  ///< Of the barrier.
  unsigned mask = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

struct Grid {
  void (*entry)(const void*) = nullptr;
  const void* argument = nullptr;
  bool is_backwards = false;
  void* scheduler = nullptr;
  std::array<Fiber, most_threads> fibers;
};

Grid grid;

Fiber& this_fiber() { return grid.fibers.at(emulated_thread); }

void yield(Stop stop, const void* place = nullptr) {
  this_fiber().stop = stop;
  this_fiber().place = place;
  switch_stacks(&this_fiber().stack, grid.scheduler);
}

void start_thread() {
  grid.entry(grid.argument);
  yield(Stop::end);
}

unsigned nth(unsigned i, unsigned count) { return grid.is_backwards ? count - 1 - i : i; }

bool are_together(std::span<const Fiber> fibers) {
  return std::ranges::all_of(fibers, [&](const Fiber& fiber) {
    return fiber.stop == fibers[0].stop && fiber.place == fibers[0].place;
  });
}

/// Until its next barrier.
void run_warp(unsigned first) {
  const std::span warp = std::span(grid.fibers).subspan(first, warp_size);
  while (true) {
    for (unsigned i = 0; i < warp_size; ++i) {
      emulated_thread = first + nth(i, warp_size);
      switch_stacks(&grid.scheduler, this_fiber().stack);
    }
    require(are_together(warp), "a whole warp meets each shuffle and barrier");
    if (warp[0].stop != Stop::shuffle) return;
    for (unsigned i = 0; i < warp_size; ++i) warp[i].received = warp[i ^ warp[i].mask].sent;
  }
}

void run_block(unsigned threads) {
  static auto* const stacks =
      static_cast<void**>(mmap(nullptr, most_threads * stack_words * sizeof(void*),
                               PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (unsigned thread = 0; thread < threads; ++thread) {
    void** top = stacks + (thread + 1) * stack_words;
    top[-2] = reinterpret_cast<void*>(start_thread);
    grid.fibers.at(thread).stack = static_cast<void*>(top - 8);
  }
  const unsigned warps = threads / warp_size;
  do {
    for (unsigned warp = 0; warp < warps; ++warp) run_warp(warp_size * nth(warp, warps));
    require(are_together(std::span(grid.fibers).first(threads)), "a whole block meets a barrier");
  } while (grid.fibers[0].stop != Stop::end);
}

}  // namespace

void run_grid(void (*entry)(const void*), const void* argument, unsigned blocks, unsigned threads) {
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  grid.entry = entry;
  grid.argument = argument;
  grid.is_backwards = !grid.is_backwards;
  emulated_blocks = blocks;
  emulated_threads = threads;
  for (unsigned block = 0; block < blocks; ++block) {
    emulated_block = nth(block, blocks);
    run_block(threads);
  }
}

extern "C" void emulated_barrier() { yield(Stop::barrier, __builtin_return_address(0)); }

extern "C" std::uint64_t emulated_shuffle(std::uint64_t value, unsigned mask) {
  require(mask < warp_size, "a shuffle stays in its warp");
  this_fiber().sent = value;
  this_fiber().mask = mask;
  yield(Stop::shuffle);
  return this_fiber().received;
}

}  // namespace emulator
