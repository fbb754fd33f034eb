#include <latch>
#include <memory>
#include <stdexcept>

#include <rt/cache/compilation_cache.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

using Cache = CompilationCache<int, const int>;

std::shared_ptr<const int> negated(Cache& cache, int key) {
  return cache.get(key, [&] { return std::make_shared<int>(-key); });
}

TEST(CompilationCaches, DropTheEntryUsedLeastRecently) {
  Cache cache(2);
  const std::shared_ptr<const int> one = negated(cache, 1);
  const std::shared_ptr<const int> two = negated(cache, 2);
  EXPECT_EQ(negated(cache, 1), one);
  EXPECT_EQ(*negated(cache, 3), -3);
  EXPECT_EQ(negated(cache, 1), one);
  EXPECT_NE(negated(cache, 2), two);
  EXPECT_EQ(*two, -2);
  EXPECT_EQ(cache.size(), 2U);
  EXPECT_EQ(cache.compilations(), 4U);
}

TEST(CompilationCaches, KeepNothingOfAFailure) {
  Cache cache;
  const auto broken = []() -> std::shared_ptr<int> { throw std::logic_error("from the compiler"); };
  EXPECT_THROW(cache.get(1, broken), std::logic_error);
  EXPECT_EQ(cache.size(), 0U);
  EXPECT_EQ(*negated(cache, 1), -1);
  EXPECT_EQ(cache.compilations(), 1U);
}

TEST(CompilationCaches, CompileEqualKeysOnceAndDifferentKeysAtTheSameTime) {
  Cache cache;
  std::latch both_keys(2);
  in_threads(6, [&](int thread) {
    const auto compile = [&] {
      both_keys.arrive_and_wait();
      return std::make_shared<int>(thread % 2);
    };
    EXPECT_EQ(*cache.get(thread % 2, compile), thread % 2);
  });
  EXPECT_EQ(cache.compilations(), 2U);
}

}  // namespace
}  // namespace rt::test
