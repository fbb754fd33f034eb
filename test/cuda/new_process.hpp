#pragma once

#include <cstdlib>

#include <gtest/gtest.h>

namespace rt::test {

/// Runs `body` in a new process, which must pass its checks and then exit normally. The process
/// starts from `main`, because CUDA does not survive a fork.
inline void expect_clean_exit(void (*body)()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    body();
    std::exit(testing::Test::HasFailure() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

}  // namespace rt::test
