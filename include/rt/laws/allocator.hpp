#pragma once

// GoogleTest laws for any `rt::Allocator` that is default-constructible or managed. In any
// namespace, write:
//
//   INSTANTIATE_TYPED_TEST_SUITE_P(My, AllocatorLaws, testing::Types<Mine>);
//
// They use the null stream and under 64 MiB, and never touch a block. Some ask for impossible
// sizes, so a sanitizer needs its option `allocator_may_return_null=1`.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include <rt/device/counted.hpp>

namespace rt::laws {

constexpr std::array<std::size_t, 12> block_sizes{1,   3,   63,   64,   65,     255,
                                                  256, 257, 1000, 4097, 70'000, 3'000'001};
constexpr std::array<std::size_t, 5> impossible_sizes{SIZE_MAX, SIZE_MAX - 63, SIZE_MAX - 4096,
                                                      SIZE_MAX / 2 + 1, SIZE_MAX / 16};

template <Allocator A>
A make_allocator() {
  if constexpr (ManagedAllocator<A>) {
    return A(MemoryOptions{});
  } else {
    return A();
  }
}

/// Live blocks, which it frees in the end.
template <Allocator A>
class Blocks {
 public:
  explicit Blocks(A& allocator) : allocator_(allocator) {}
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  ~Blocks() { free_every(1); }

  /// False if there is no room.
  bool add(std::size_t bytes) {
    void* block = allocator_.allocate(bytes, Stream{});
    if (block != nullptr) live_.emplace(block, bytes);
    return block != nullptr;
  }

  void add_each_size(std::size_t largest = SIZE_MAX) {
    for (const std::size_t bytes : block_sizes) {
      EXPECT_TRUE(bytes > largest || add(bytes)) << "no room for " << bytes << " bytes";
    }
  }

  /// Adds blocks until there is no room or over `most` bytes are held. Returns the bytes held.
  std::size_t fill(std::size_t bytes, std::size_t most) {
    while (total() <= most && add(bytes)) {
    }
    return total();
  }

  void free_every(std::size_t step) {
    std::size_t index = 0;
    for (auto block = live_.begin(); block != live_.end();) {
      if (index++ % step == 0) {
        allocator_.deallocate(block->first, block->second, Stream{});
        block = live_.erase(block);
      } else {
        ++block;
      }
    }
  }

  void take_over(Blocks& other) { live_.merge(other.live_); }

  [[nodiscard]] std::size_t total() const {
    std::size_t sum = 0;
    for (const auto& [block, bytes] : live_) sum += bytes;
    return sum;
  }

  [[nodiscard]] bool are_aligned() const {
    std::uintptr_t bits = 0;
    for (const auto& [block, bytes] : live_) bits |= std::bit_cast<std::uintptr_t>(block);
    return bits % 64 == 0;
  }

  [[nodiscard]] bool are_disjoint() const {
    std::uintptr_t end = 0;
    for (const auto& [block, bytes] : live_) {
      if (std::bit_cast<std::uintptr_t>(block) < end) return false;
      end = std::bit_cast<std::uintptr_t>(block) + bytes;
    }
    return true;
  }

 private:
  A& allocator_;
  std::multimap<void*, std::size_t> live_;
};

/// Allocates and frees on several threads at once, and hands what they keep to `kept`.
template <Allocator A>
void churn_in_threads(A& allocator, Blocks<A>& kept) {
  std::array<Blocks<A>, 4> shares{Blocks(allocator), Blocks(allocator), Blocks(allocator),
                                  Blocks(allocator)};
  std::vector<std::thread> threads;
  threads.reserve(shares.size());
  for (Blocks<A>& share : shares) {
    threads.emplace_back([&share] {
      for (std::size_t round = 0; round < 300; ++round) {
        share.free_every(2);
        share.add_each_size(100'000);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (Blocks<A>& share : shares) kept.take_over(share);
}

}  // namespace rt::laws

/// The laws of `rt::ManagedAllocator` run on `rt::Managed<A>`, which is what a device would use.
/// The suite is global because GoogleTest's macros look up its name, and others, unqualified.
template <class A>
class AllocatorLaws : public testing::Test {
  static_assert(rt::Allocator<A>);
};

TYPED_TEST_SUITE_P(AllocatorLaws);

TYPED_TEST_P(AllocatorLaws, BlocksAreAlignedTo64Bytes) {
  auto allocator = rt::laws::make_allocator<TypeParam>();
  rt::laws::Blocks blocks(allocator);
  for (std::size_t round = 0; round < 4; ++round) {
    blocks.add_each_size();
    EXPECT_TRUE(blocks.are_aligned());
    blocks.free_every(2);
  }
}

TYPED_TEST_P(AllocatorLaws, LiveBlocksAreDisjoint) {
  auto allocator = rt::laws::make_allocator<TypeParam>();
  rt::laws::Blocks blocks(allocator);
  for (std::size_t round = 0; round < 8; ++round) {
    blocks.add_each_size();
    EXPECT_TRUE(blocks.are_disjoint());
    blocks.free_every(2 + round % 2);
  }
}

TYPED_TEST_P(AllocatorLaws, AnImpossibleRequestGivesNullAndLeavesItUsable) {
  auto allocator = rt::laws::make_allocator<TypeParam>();
  rt::laws::Blocks blocks(allocator);
  for (const std::size_t bytes : rt::laws::impossible_sizes) {
    EXPECT_FALSE(blocks.add(bytes)) << "it gave a block of " << bytes << " bytes";
    blocks.add_each_size();
  }
  EXPECT_TRUE(blocks.are_disjoint());
}

TYPED_TEST_P(AllocatorLaws, ThreadsMayShareIt) {
  auto allocator = rt::laws::make_allocator<TypeParam>();
  rt::laws::Blocks blocks(allocator);
  rt::laws::churn_in_threads(allocator, blocks);
  EXPECT_TRUE(blocks.are_aligned());
  EXPECT_TRUE(blocks.are_disjoint());
}

TYPED_TEST_P(AllocatorLaws, StatisticsFollowTheBlocks) {
  rt::Managed<TypeParam> allocator(rt::MemoryOptions{});
  rt::laws::Blocks blocks(allocator);
  blocks.add_each_size();
  const rt::MemoryStats full = allocator.stats();
  EXPECT_EQ(full.allocations, rt::laws::block_sizes.size());
  EXPECT_GE(full.in_use, blocks.total());
  EXPECT_EQ(full.peak, full.in_use);
  EXPECT_GE(full.largest, rt::laws::block_sizes.back());
  EXPECT_LT(full.largest, full.in_use);
  EXPECT_GE(full.reserved, full.in_use);

  blocks.free_every(1);
  const rt::MemoryStats empty = allocator.stats();
  EXPECT_EQ(empty.allocations, full.allocations);
  EXPECT_EQ(empty.in_use, 0U);
  EXPECT_EQ(empty.peak, full.peak);
  EXPECT_EQ(empty.largest, full.largest);
}

TYPED_TEST_P(AllocatorLaws, StatisticsBalanceAcrossThreads) {
  rt::Managed<TypeParam> allocator(rt::MemoryOptions{});
  rt::laws::Blocks blocks(allocator);
  rt::laws::churn_in_threads(allocator, blocks);
  EXPECT_GE(allocator.stats().in_use, blocks.total());
  blocks.free_every(1);
  EXPECT_EQ(allocator.stats().in_use, 0U);
}

TYPED_TEST_P(AllocatorLaws, TheLimitHoldsAndFreedRoomServesOtherSizes) {
  constexpr std::size_t limit = std::size_t{8} << 20;
  for (const bool grows : {true, false}) {
    rt::Managed<TypeParam> allocator(rt::MemoryOptions{.limit = limit, .grows = grows});
    EXPECT_EQ(allocator.stats().limit, limit);
    for (const std::size_t bytes : {limit / 100, limit / 7, limit / 2}) {
      rt::laws::Blocks blocks(allocator);
      const std::size_t held = blocks.fill(bytes, limit);
      EXPECT_LE(held, limit);
      EXPECT_GE(held, limit / 2);
      EXPECT_LE(allocator.stats().reserved, limit);
    }
  }
}

TYPED_TEST_P(AllocatorLaws, FailureLeavesUsageUnchanged) {
  constexpr std::size_t limit = std::size_t{16} << 20;
  rt::Managed<TypeParam> allocator(rt::MemoryOptions{.limit = limit});
  rt::laws::Blocks blocks(allocator);
  blocks.add_each_size();
  const rt::MemoryStats before = allocator.stats();
  for (const std::size_t bytes : {limit, limit + 1, SIZE_MAX}) EXPECT_FALSE(blocks.add(bytes));
  const rt::MemoryStats after = allocator.stats();
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.in_use, before.in_use);
  EXPECT_EQ(after.peak, before.peak);
  EXPECT_EQ(after.largest, before.largest);
  EXPECT_LE(after.reserved, before.reserved);
}

TYPED_TEST_P(AllocatorLaws, TrimGivesBackOnlyWhatIsUnused) {
  rt::Managed<TypeParam> allocator(rt::MemoryOptions{});
  rt::laws::Blocks blocks(allocator);
  blocks.add_each_size();
  blocks.free_every(2);
  const std::size_t in_use = allocator.stats().in_use;
  allocator.trim();
  EXPECT_EQ(allocator.stats().in_use, in_use);
  EXPECT_GE(allocator.stats().reserved, in_use);
  blocks.add_each_size();
  EXPECT_TRUE(blocks.are_disjoint());

  blocks.free_every(1);
  allocator.trim();
  EXPECT_EQ(allocator.stats().reserved, 0U);
}

TYPED_TEST_P(AllocatorLaws, TheApplicationsSourceGivesEverythingAndGetsItBack) {
  const auto source = std::make_shared<rt::Counted<rt::HostBlocks>>();
  {
    rt::Managed<TypeParam> allocator(rt::MemoryOptions{.source = source});
    rt::laws::Blocks blocks(allocator);
    blocks.add_each_size();
    EXPECT_GE(source->stats().in_use, blocks.total());
    blocks.free_every(2);
    allocator.trim();
    EXPECT_EQ(source->stats().in_use, allocator.stats().reserved);
  }
  EXPECT_EQ(source->stats().in_use, 0U);
}

REGISTER_TYPED_TEST_SUITE_P(AllocatorLaws, BlocksAreAlignedTo64Bytes, LiveBlocksAreDisjoint,
                            AnImpossibleRequestGivesNullAndLeavesItUsable, ThreadsMayShareIt,
                            StatisticsFollowTheBlocks, StatisticsBalanceAcrossThreads,
                            TheLimitHoldsAndFreedRoomServesOtherSizes, FailureLeavesUsageUnchanged,
                            TrimGivesBackOnlyWhatIsUnused,
                            TheApplicationsSourceGivesEverythingAndGetsItBack);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(AllocatorLaws);
