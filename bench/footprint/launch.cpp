// Runs a program and prints its microseconds from start to exit and its peak memory in KiB.
// Linux counts the parent's memory into a child's peak, so the parent must be smaller than Python.
#include <chrono>
#include <cstdio>

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTBEGIN(*-use-std-print): its memory would count
int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: launch PROGRAM [ARGUMENT...]\n", stderr);
    return 2;
  }
  pid_t child = 0;
  int status = 0;
  rusage usage{};
  const auto start = std::chrono::steady_clock::now();
  if (posix_spawn(&child, argv[1], nullptr, nullptr, argv + 1, environ) != 0 ||
      wait4(child, &status, 0, &usage) != child || status != 0) {
    std::fprintf(stderr, "launch: %s did not run to a clean exit\n", argv[1]);
    return 1;
  }
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  std::printf("%f %ld\n", elapsed.count(), usage.ru_maxrss);
}
// NOLINTEND(*-use-std-print)
