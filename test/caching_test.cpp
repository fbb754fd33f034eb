#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/device/caching.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// What the source under a cache has handed out.
struct Ledger {
  std::size_t capacity = std::numeric_limits<std::size_t>::max();
  std::size_t in_use = 0;
  std::size_t requests = 0;
  std::map<void*, std::pair<std::size_t, Stream>> blocks{};
};

Ledger& ledger() {
  static Ledger only;
  return only;
}

/// Counts bytes, but gives blocks of one size, which nothing reads.
struct Recorded {
  static void* allocate(std::size_t bytes, Stream stream) {
    ++ledger().requests;
    if (bytes > ledger().capacity - ledger().in_use) return nullptr;
    void* block = HostBlocks::allocate(64, stream);
    ledger().in_use += bytes;
    ledger().blocks[block] = {bytes, stream};
    return block;
  }

  static void deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
    EXPECT_TRUE(ledger().blocks[block] == std::pair(bytes, stream));
    ledger().blocks.erase(block);
    ledger().in_use -= bytes;
    HostBlocks::deallocate(block, 64, stream);
  }
};

class CachingLaws : public testing::Test {
 protected:
  void SetUp() override { ledger() = {}; }

  /// Allocates a block, frees it, and returns where it was.
  void* cycle(std::size_t bytes, Stream stream = {}) {
    void* block = cache.allocate(bytes, stream);
    if (block != nullptr) cache.deallocate(block, bytes, stream);
    return block;
  }

  Caching<Recorded> cache;
};

TEST_F(CachingLaws, AFreedBlockIsReusedOnlyOnItsStream) {
  const Stream other{this};
  const void* block = cycle(1000);
  EXPECT_NE(cycle(1000, other), block);
  EXPECT_EQ(cycle(990), block);
  EXPECT_EQ(ledger().requests, 2U);
}

TEST_F(CachingLaws, ABlockHoldsItsRequestAndAtMostAnEighthMore) {
  for (std::size_t base = 2; base < std::size_t{1} << 61; base *= 2) {
    for (const std::size_t bytes : {base - 1, base, base + 1, base + base / 3}) {
      const std::size_t given = ledger().blocks.at(cycle(bytes)).first;
      ASSERT_GE(given, bytes);
      ASSERT_LE(given, bytes + std::max<std::size_t>(bytes / 8, 63));
    }
  }
}

TEST_F(CachingLaws, TheCacheIsGivenBackWhenTheSourceRunsOut) {
  ledger().capacity = 3 * mebibyte;
  EXPECT_NE(cycle(2 * mebibyte), nullptr);
  EXPECT_NE(cycle(3 * mebibyte), nullptr);
  EXPECT_EQ(cycle(4 * mebibyte), nullptr);
  EXPECT_EQ(cycle(std::numeric_limits<std::size_t>::max()), nullptr);
  EXPECT_NE(cycle(3 * mebibyte), nullptr);
}

TEST_F(CachingLaws, GrowingRequestsDoNotPileUp) {
  for (std::size_t bytes = 100 * mebibyte; bytes < 10'000 * mebibyte; bytes += bytes / 5) {
    cycle(bytes);
    ASSERT_LE(ledger().in_use, 3 * bytes);
  }
}

TEST_F(CachingLaws, SizesThatNeverRecurDoNotPileUpBesideLargeWeights) {
  void* weights = cache.allocate(1024 * mebibyte, {});
  for (std::size_t bytes = mebibyte; bytes < 20 * mebibyte; bytes += bytes / 50) {
    cycle(bytes);
    ASSERT_LE(ledger().in_use, (1024 + 50) * mebibyte);
  }
  cache.deallocate(weights, 1024 * mebibyte, {});
}

TEST_F(CachingLaws, ALoopSettlesOnItsBlocks) {
  void* weights = cache.allocate(1024 * mebibyte, {});
  const auto turn = [&] {
    const std::size_t before = ledger().requests;
    for (const std::size_t size : {30U, 60U, 90U, 120U, 150U}) cycle(size * mebibyte);
    return ledger().requests - before;
  };
  for (int warming = 0; warming < 3; ++warming) turn();
  EXPECT_EQ(turn(), 0U);
  cache.deallocate(weights, 1024 * mebibyte, {});
}

TEST_F(CachingLaws, TheDestructorReturnsEverything) {
  {
    Caching<Recorded> brief;
    brief.deallocate(brief.allocate(100, {}), 100, {});
    EXPECT_GT(ledger().in_use, 0U);
  }
  EXPECT_EQ(ledger().in_use, 0U);
}

TEST_F(CachingLaws, LiveBlocksAreAlignedAndDistinctAcrossThreads) {
  Caching<HostBlocks> shared;
  in_threads(4, [&](int thread) {
    for (std::size_t round = 0; round < 500; ++round) {
      const std::size_t count = 1 + round % 50;
      std::vector<int*> blocks(3);
      for (int*& block : blocks) {
        block = static_cast<int*>(shared.allocate(count * sizeof(int), {}));
        EXPECT_EQ(std::bit_cast<std::uintptr_t>(block) % 64, 0U);
        std::fill_n(block, count, thread);
      }
      EXPECT_TRUE(blocks[0] != blocks[1] && blocks[1] != blocks[2]);
      for (int* block : blocks) {
        EXPECT_EQ(std::vector(block, block + count), std::vector(count, thread));
        shared.deallocate(block, count * sizeof(int), {});
      }
    }
  });
}

}  // namespace
}  // namespace rt::test
