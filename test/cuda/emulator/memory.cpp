// Device memory starts dirty, ends at a page that faults, and faults once it is freed.
#include <algorithm>
#include <cstring>
#include <vector>

#include <sys/mman.h>

#include "cuda/emulator/machine.hpp"

namespace emulator {
namespace {

constexpr std::size_t page = 4096;
constexpr std::size_t capacity = std::size_t{4} << 30;
constexpr std::size_t most_dirty = std::size_t{64} << 20;
/// CUDA gives 256, but rt asks no more than this of an allocator.
constexpr std::size_t alignment = 64;
constexpr int reserve_only = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::size_t& used() { return machine().contexts.at(static_cast<std::size_t>(current_gpu())).used; }

bool is_pinned(const void* start, std::size_t bytes) {
  return find(machine().pinned, start, bytes) != nullptr;
}

}  // namespace

const Allocation* find(const std::map<const std::byte*, Allocation>& blocks, const void* start,
                       std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return nullptr;
  --block;
  const auto offset = static_cast<std::size_t>(first - block->first);
  return offset + bytes <= block->second.bytes ? &block->second : nullptr;
}

bool is_on_gpu(const void* start, std::size_t bytes) {
  const Allocation* block = find(machine().allocations, start, bytes);
  return block != nullptr && block->gpu == current_gpu();
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  return call([&](Lock& lock) {
    wait_for_gpu(lock);
    if (bytes > capacity - used()) return refuse(cudaErrorMemoryAllocation);
    const std::size_t mapped = round_up(bytes, page);
    auto* pages = static_cast<std::byte*>(mmap(nullptr, mapped + page, 0, reserve_only, -1, 0));
    mprotect(pages, mapped, PROT_READ | PROT_WRITE);
    std::memset(pages, 0xff, std::min(mapped, most_dirty));
    const int key = machine().protection_key;
    if (key >= 0) pkey_mprotect(pages, mapped, PROT_READ | PROT_WRITE, key);
    std::byte* start = pages + mapped - round_up(bytes, alignment);
    machine().allocations[start] = {bytes, current_gpu()};
    used() += bytes;
    *block = start;
    return cudaSuccess;
  });
}

/// Does not wait for the work that uses the block.
cudaError_t cudaFree(void* block) {
  return succeed([&](Lock& lock) {
    auto* start = static_cast<std::byte*>(block);
    const auto found = machine().allocations.extract(start);
    require(!found.empty() && found.mapped().gpu == current_gpu(), "a block of this GPU");
    const std::size_t bytes = found.mapped().bytes;
    const std::size_t mapped = round_up(bytes, page);
    used() -= bytes;
    std::byte* pages = start + round_up(bytes, alignment) - mapped;
    require(mmap(pages, mapped, 0, reserve_only | MAP_FIXED, -1, 0) == pages, "pages to unmap");
    wait_for_gpu(lock);
  });
}

cudaError_t cudaHostRegister(void* block, std::size_t bytes, unsigned) {
  return succeed([&](Lock& lock) {
    require(!is_pinned(block, 1), "memory is pinned once");
    wait_for_gpu(lock);
    machine().pinned[static_cast<std::byte*>(block)] = {bytes};
  });
}

cudaError_t cudaHostUnregister(void* block) {
  return succeed([&](Lock& lock) {
    require(machine().pinned.erase(static_cast<std::byte*>(block)) == 1, "a pinned block");
    wait_for_gpu(lock);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return succeed([&](Lock&) {
    attributes->type = is_pinned(address, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    if (find(machine().allocations, address, 1) != nullptr) attributes->type = cudaMemoryTypeDevice;
  });
}

cudaError_t cudaMemsetAsync(void* block, int value, std::size_t bytes, cudaStream_t stream) {
  return succeed([&](Lock&) {
    require(is_on_gpu(block, bytes), "memory of this GPU");
    post(stream, [=] { std::memset(block, value, bytes); });
  });
}

/// With pageable memory it waits for the stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (static_cast<unsigned>(kind) > cudaMemcpyDefault) {
    return refuse(cudaErrorInvalidMemcpyDirection);
  }
  return succeed([&](Lock& lock) {
    if (bytes == 0) return;
    stream = resolve(stream);
    const bool writes_gpu = is_on_gpu(to, bytes);
    const bool reads_gpu = is_on_gpu(from, bytes);
    require(kind == cudaMemcpyDefault || (writes_gpu == (kind == cudaMemcpyHostToDevice) &&
                                          reads_gpu == (kind == cudaMemcpyDeviceToHost)),
            "the direction of the copy");
    if (!reads_gpu && !is_pinned(from, bytes)) {
      wait_for(lock, stream, stream->posted);
      const auto* first = static_cast<const std::byte*>(from);
      return post(stream, [to, staged = std::vector(first, first + bytes)] {
        std::memcpy(to, staged.data(), staged.size());
      });
    }
    post(stream, [=] { std::memcpy(to, from, bytes); });
    if (!writes_gpu && !is_pinned(to, bytes)) wait_for(lock, stream, stream->posted);
  });
}
