#include <atomic>
#include <cfenv>
#include <cstddef>
#include <latch>
#include <thread>
#include <vector>

#include <rt/exec/thread_pool.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

/// Whether a loop runs each task once, and never two at a time as the same worker.
bool runs_each_task_once(ThreadPool& pool, std::size_t count) {
  std::vector<int> runs(count);
  std::vector<std::atomic<int>> busy(pool.size());
  pool.parallel_for(count, [&](std::size_t task, std::size_t worker) {
    runs.at(task) += ++busy.at(worker);
    if (task % 16 == 0) std::this_thread::yield();
    --busy.at(worker);
  });
  return runs == std::vector(count, 1);
}

TEST(ThreadPools, RunEachTaskOnce) {
  for (const std::size_t threads : {1U, 2U, 5U}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.size(), threads);
    for (std::size_t count = 0; count < 40; ++count) EXPECT_TRUE(runs_each_task_once(pool, count));
  }
}

TEST(ThreadPools, TakeLoopsFromManyThreadsAndFromInsideALoop) {
  ThreadPool pool(3);
  in_threads(3, [&](int /*thread*/) {
    pool.parallel_for(20, [&](std::size_t task, std::size_t /*worker*/) {
      EXPECT_TRUE(runs_each_task_once(pool, task));
    });
  });
}

TEST(ThreadPools, OfOneUseOnlyTheCaller) {
  std::vector<std::thread::id> runners(50);
  ThreadPool(1).parallel_for(runners.size(), [&](std::size_t task, std::size_t /*worker*/) {
    runners[task] = std::this_thread::get_id();
  });
  EXPECT_EQ(runners, std::vector(runners.size(), std::this_thread::get_id()));
}

TEST(ThreadPools, EveryWorkerJoinsInWithTheCallersRoundingMode) {
  ThreadPool pool(3);
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::latch all(3);
    pool.parallel_for(3, [&](std::size_t /*task*/, std::size_t /*worker*/) {
      all.arrive_and_wait();
      const volatile float tiny = 0x1p-30F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
    });
  }
}

}  // namespace
}  // namespace rt::test
