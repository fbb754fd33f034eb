#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <new>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/device/pool.hpp>

namespace rt::test {
namespace {

constexpr std::size_t kibibyte = std::size_t{1} << 10;
constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t gibibyte = std::size_t{1} << 30;

using Sizes = std::vector<std::size_t>;

std::uintptr_t address(void* block) { return std::bit_cast<std::uintptr_t>(block); }

/// Hands out addresses with no memory behind them, each region right after the last.
struct AddressSpace {
  void* allocate(std::size_t bytes, Stream stream) {
    requests.push_back(bytes);
    if (throws) throw std::bad_alloc();
    if (bytes > capacity - in_use) return nullptr;
    in_use += bytes;
    regions[next] = {bytes, stream};
    return std::bit_cast<void*>(std::exchange(next, next + bytes));
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    EXPECT_TRUE(regions[address(block)] == std::pair(bytes, stream));
    regions.erase(address(block));
    in_use -= bytes;
  }

  std::size_t capacity = std::size_t{1} << 50;
  bool throws = false;
  std::size_t in_use = 0;
  std::uintptr_t next = std::uintptr_t{1} << 60;
  Sizes requests;
  std::map<std::uintptr_t, std::pair<std::size_t, Stream>> regions;
};

class PoolTest : public testing::Test {
 protected:
  void SetUp() override { restart(no_limit); }

  void TearDown() override {
    pool.reset();
    EXPECT_EQ(source->in_use, 0U) << "the destructor gives back every region, in use or not";
  }

  void restart(std::size_t limit, bool grows = true) {
    pool = std::make_unique<Pool<HostBlocks>>(MemoryOptions{limit, grows, source});
    source->requests.clear();
  }

  void* take(std::size_t bytes, Stream stream = {}) { return pool->allocate(bytes, stream); }
  void drop(void* block, std::size_t bytes, Stream stream = {}) {
    pool->deallocate(block, bytes, stream);
  }

  /// Allocates a block, frees it, and returns where it was.
  void* cycle(std::size_t bytes, Stream stream = {}) {
    void* block = take(bytes, stream);
    drop(block, bytes, stream);
    return block;
  }

  /// The size of the chunk that a request takes from a region.
  std::size_t chunk_for(std::size_t request, std::size_t region) {
    restart(region, false);
    take(request);
    return pool->stats().in_use;
  }

  std::shared_ptr<AddressSpace> source = std::make_shared<AddressSpace>();
  std::unique_ptr<Pool<HostBlocks>> pool;
  Stream other{this};
};

TEST_F(PoolTest, SmallBlocksAreDisjointAndCountedAsChunks) {
  std::map<void*, std::size_t> blocks;
  for (std::size_t bytes = 1; bytes < 1024; ++bytes) blocks[take(bytes)] = bytes;
  ASSERT_EQ(blocks.size(), 1023U);
  EXPECT_EQ(pool->stats().in_use, 654'336U);

  std::uintptr_t end = 1;
  for (const auto& [block, bytes] : blocks) {
    EXPECT_GE(address(block), end);
    end = address(block) + bytes;
    drop(block, bytes);
  }
  const MemoryStats stats = pool->stats();
  EXPECT_EQ(stats.allocations, 1023U);
  EXPECT_EQ(stats.in_use, 0U);
  EXPECT_EQ(stats.peak, 654'336U);
  EXPECT_EQ(stats.largest, 1024U);
}

TEST_F(PoolTest, ZeroBytesGiveNull) {
  EXPECT_EQ(cycle(0), nullptr);
  EXPECT_EQ(pool->stats().allocations, 0U);
  EXPECT_EQ(source->requests, Sizes{});
}

TEST_F(PoolTest, FourBytesTake256) { EXPECT_EQ(chunk_for(4, gibibyte), 256U); }

TEST_F(PoolTest, AChunkIsSplitIfHalfOr128MebibytesWouldBeWasted) {
  EXPECT_EQ(chunk_for(1024, 2048), 1024U);
  EXPECT_EQ(chunk_for(1024, 2048 - 256), 2048U - 256);
  EXPECT_EQ(chunk_for(896 * mebibyte, gibibyte), 896 * mebibyte);
  EXPECT_EQ(chunk_for(896 * mebibyte + 1, gibibyte), gibibyte);
}

TEST_F(PoolTest, TheFirstAddressReturnsAfterMixedCycles) {
  restart(gibibyte, false);
  const void* first = cycle(4096);
  for (std::size_t round = 0; round < 1024; ++round) {
    void* a = take(4096);
    void* b = take(4 * mebibyte);
    void* c = take(8192);
    void* d = take(40 * mebibyte);
    drop(b, 4 * mebibyte);
    drop(d, 40 * mebibyte);
    drop(a, 4096);
    drop(c, 8192);
  }
  EXPECT_EQ(cycle(4096), first);
  EXPECT_EQ(cycle(gibibyte), first);
}

TEST_F(PoolTest, ExceedingTheLimitGivesNullAndLeavesItUsable) {
  restart(2 * mebibyte + 100);
  EXPECT_EQ(take(2 * mebibyte + 1), nullptr);
  EXPECT_NE(take(mebibyte), nullptr);
  EXPECT_EQ(take(mebibyte + 1), nullptr);
  EXPECT_EQ(pool->stats().in_use, mebibyte);
  EXPECT_NE(take(mebibyte), nullptr);
}

TEST_F(PoolTest, RequestsNearTheLargestSizeDoNotWrapAround) {
  for (const std::size_t limit : {no_limit, no_limit - 1}) {
    restart(limit, false);
    for (std::size_t less = 0; less < 600; ++less) ASSERT_EQ(take(SIZE_MAX - less), nullptr);
    EXPECT_NE(take(1), nullptr);
    EXPECT_EQ(take(SIZE_MAX - 255), nullptr);
  }
}

TEST_F(PoolTest, RegionsDoubleUpToACap) {
  for (std::size_t count = 0; count < 1000; ++count) take(mebibyte);
  take(129 * mebibyte);
  for (std::size_t& bytes : source->requests) bytes /= mebibyte;
  EXPECT_EQ(source->requests, (Sizes{2, 4, 8, 16, 32, 64, 128, 256, 256, 256, 129}));
}

TEST_F(PoolTest, TheLastRegionStopsAtTheLimit) {
  restart(7 * mebibyte);
  for (std::size_t count = 0; count < 7; ++count) EXPECT_NE(take(mebibyte), nullptr);
  EXPECT_EQ(take(1), nullptr);
  EXPECT_EQ(source->requests, (Sizes{2 * mebibyte, 4 * mebibyte, mebibyte}));
}

TEST_F(PoolTest, ARefusedRegionShrinksByTenthsDownToTheRequest) {
  source->capacity = 1'600'000;
  EXPECT_NE(take(1'600'000), nullptr);
  EXPECT_EQ(source->requests, (Sizes{2 * mebibyte, 1'887'232, 1'698'304, 1'600'000}));
}

TEST_F(PoolTest, WithoutGrowthTheFirstRequestTakesTheLimitIfThereIsOne) {
  restart(gibibyte, false);
  EXPECT_EQ(pool->stats().reserved, 0U);
  take(1);
  EXPECT_EQ(source->requests, Sizes{gibibyte});
  restart(no_limit, false);
  take(1);
  EXPECT_EQ(source->requests, Sizes{2 * mebibyte});
}

TEST_F(PoolTest, AdjacentRegionsAreNotMergedButAreGivenBackToMakeRoom) {
  source->capacity = 6 * mebibyte;
  void* first = take(2 * mebibyte);
  void* second = take(4 * mebibyte);
  ASSERT_EQ(address(second), address(first) + 2 * mebibyte);
  drop(first, 2 * mebibyte);
  drop(second, 4 * mebibyte);
  EXPECT_EQ(address(take(6 * mebibyte)), address(first) + 6 * mebibyte);
}

TEST_F(PoolTest, GrowingRequestsDoNotPileUp) {
  for (std::size_t bytes = 200 * mebibyte; bytes < 100 * gibibyte; bytes += bytes / 5) {
    cycle(bytes);
    ASSERT_LE(source->in_use, 3 * bytes);
  }
}

TEST_F(PoolTest, TrimKeepsRegionsThatArePartlyInUse) {
  void* small = take(1);
  cycle(3 * mebibyte);
  pool->trim();
  EXPECT_EQ(source->in_use, 2 * mebibyte);
  drop(small, 1);
  pool->trim();
  EXPECT_EQ(source->in_use, 0U);
}

TEST_F(PoolTest, AChunkIsReusedOnlyOnItsStream) {
  const void* block = cycle(1000);
  EXPECT_NE(cycle(1000, other), block);
  EXPECT_EQ(cycle(1000), block);
  EXPECT_EQ(source->requests, (Sizes{2 * mebibyte, 2 * mebibyte}));
}

TEST_F(PoolTest, ABlockFreedOnAnotherStreamReturnsToItsOwn) {
  void* block = take(1000);
  drop(block, 1000, other);
  EXPECT_NE(take(1000, other), block);
  EXPECT_EQ(take(1000), block);
}

TEST_F(PoolTest, AnotherStreamGetsARegionsRoomOnceItIsWhollyFree) {
  restart(mebibyte, false);
  void* block = take(1, other);
  EXPECT_EQ(take(1), nullptr);
  drop(block, 1, other);
  EXPECT_NE(take(1), nullptr);
}

TEST_F(PoolTest, AnExceptionFromTheSourceChangesNothing) {
  void* block = take(mebibyte);
  source->throws = true;
  EXPECT_THROW(take(2 * mebibyte), std::bad_alloc);
  source->throws = false;
  EXPECT_EQ(pool->stats().in_use, mebibyte);
  EXPECT_EQ(pool->stats().reserved, 2 * mebibyte);
  drop(block, mebibyte);
  EXPECT_EQ(take(2 * mebibyte), block);
  EXPECT_NE(take(2 * mebibyte), nullptr);
}

/// Best fit in one region, which finds the gaps between its blocks afresh each time.
struct Model {
  /// The address, or 0.
  std::uintptr_t allocate(std::size_t bytes) {
    const std::size_t request = (bytes + 255) / 256 * 256;
    std::uintptr_t best = 0;
    std::size_t best_gap = SIZE_MAX;
    std::uintptr_t from = start;
    const auto consider_up_to = [&](std::uintptr_t to) {
      if (to - from < request || to - from >= best_gap) return;
      best = from;
      best_gap = to - from;
    };
    for (const auto& [block, size] : chunks) {
      consider_up_to(block);
      from = block + size;
    }
    consider_up_to(end);
    if (best != 0) in_use += chunks[best] = best_gap >= 2 * request ? request : best_gap;
    return best;
  }

  void deallocate(std::uintptr_t block) { in_use -= chunks.extract(block).mapped(); }

  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  std::size_t in_use = 0;
  std::map<std::uintptr_t, std::size_t> chunks{};
};

TEST_F(PoolTest, RandomRequestsAgreeWithAModel) {
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    restart(256 * kibibyte, false);
    Model model{source->next, source->next + 256 * kibibyte};
    std::mt19937 random(seed);
    std::vector<std::pair<void*, std::size_t>> live;
    for (std::size_t step = 0; step < 2000; ++step) {
      if (live.empty() || random() % 100 < 55) {
        const std::size_t most = std::size_t{256} << random() % 8;
        const std::size_t bytes = 1 + random() % most;
        void* block = take(bytes);
        ASSERT_EQ(address(block), model.allocate(bytes)) << "seed " << seed << ", step " << step;
        if (block != nullptr) live.emplace_back(block, bytes);
      } else {
        std::swap(live[random() % live.size()], live.back());
        drop(live.back().first, live.back().second);
        model.deallocate(address(live.back().first));
        live.pop_back();
      }
      ASSERT_EQ(pool->stats().in_use, model.in_use) << "seed " << seed << ", step " << step;
    }
  }
}

void fill_and_check_blocks(Pool<HostBlocks>& pool, int mark, Stream stream) {
  for (std::size_t round = 0; round < 500; ++round) {
    const std::size_t count = 1 + round * 37 % 500;
    std::vector<int*> blocks(3);
    for (int*& block : blocks) {
      block = static_cast<int*>(pool.allocate(count * sizeof(int), stream));
      std::fill_n(block, count, mark);
    }
    if (round % 50 == 0) pool.trim();
    for (int* block : blocks) {
      EXPECT_EQ(std::vector(block, block + count), std::vector(count, mark));
      pool.deallocate(block, count * sizeof(int), stream);
    }
  }
}

TEST_F(PoolTest, ThreadsOnTwoStreamsKeepWhatTheyWrite) {
  Pool<HostBlocks> shared;
  {
    std::vector<std::jthread> threads(8);
    int mark = 0;
    for (std::jthread& thread : threads) {
      ++mark;
      thread = std::jthread(
          [&, mark] { fill_and_check_blocks(shared, mark, mark % 2 == 0 ? other : Stream{}); });
    }
  }
  shared.trim();
  EXPECT_EQ(shared.stats().reserved, 0U);
}

}  // namespace
}  // namespace rt::test
