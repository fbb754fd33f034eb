#pragma once

#include <array>
#include <cstdio>
#include <functional>
#include <vector>

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

namespace rt::test {

/// Calls `body(0)` to `body(count - 1)` at once, each in a forked process that must pass its
/// checks.
inline void in_processes(int count, const std::function<void(int)>& body) {
  std::array<int, 2> gate{};
  ASSERT_EQ(pipe(gate.data()), 0);
  std::fflush(nullptr);
  const auto run = [&](int index) noexcept {
    close(gate[1]);
    char nothing = 0;
    EXPECT_EQ(read(gate[0], &nothing, 1), 0);  // Returns once all have been forked.
    body(index);
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  std::vector<pid_t> children;
  for (int index = 0; index < count; ++index) {
    children.push_back(fork());
    if (children.back() == 0) run(index);
  }
  for (const int end : gate) close(end);
  for (const pid_t child : children) {
    int status = -1;
    if (child > 0) waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace rt::test
