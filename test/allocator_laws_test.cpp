#include <type_traits>

#include <gtest/gtest.h>

#include <rt/device/caching.hpp>
#include <rt/device/counted.hpp>
#include <rt/device/pool.hpp>
#include <rt/laws/allocator.hpp>

#include "custom_allocator.hpp"

// Outside `rt`, as a user's tests are.
namespace application {
namespace {

using Counted = rt::Counted<rt::HostBlocks>;
using Caching = rt::Caching<rt::HostBlocks>;
using Pool = rt::Pool<rt::HostBlocks>;

static_assert(std::is_same_v<rt::Managed<rt::HostBlocks>, Counted>);
static_assert(rt::ManagedAllocator<Counted>);
static_assert(rt::ManagedAllocator<Caching>);
static_assert(rt::ManagedAllocator<Pool>);

INSTANTIATE_TYPED_TEST_SUITE_P(HostBlocks, AllocatorLaws, testing::Types<rt::HostBlocks>);
INSTANTIATE_TYPED_TEST_SUITE_P(Counted, AllocatorLaws, testing::Types<Counted>);
INSTANTIATE_TYPED_TEST_SUITE_P(Caching, AllocatorLaws, testing::Types<Caching>);
INSTANTIATE_TYPED_TEST_SUITE_P(Pool, AllocatorLaws, testing::Types<Pool>);
INSTANTIATE_TYPED_TEST_SUITE_P(SecretPages, AllocatorLaws, testing::Types<SecretPages>);
INSTANTIATE_TYPED_TEST_SUITE_P(Budget, AllocatorLaws, testing::Types<Budget>);

TEST(CountedAllocator, CountsExactSizesAndKeepsNothing) {
  Counted counted({.limit = 1001});
  void* block = counted.allocate(1001, {});
  EXPECT_EQ(counted.stats().in_use, 1001U);
  EXPECT_EQ(counted.allocate(1, {}), nullptr);
  counted.deallocate(block, 1001, {});
  EXPECT_EQ(counted.stats().reserved, 0U);
}

TEST(CachingAllocator, CountsRoundedSizesAndItsCacheAsReserved) {
  Caching caching;
  void* block = caching.allocate(1001, {});
  EXPECT_EQ(caching.stats().in_use, 1024U);
  caching.deallocate(block, 1001, {});
  EXPECT_EQ(caching.stats().reserved, 1024U);
}

}  // namespace
}  // namespace application
