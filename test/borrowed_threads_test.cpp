#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <latch>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/exec/borrowed_threads.hpp>

namespace rt::test {
namespace {

using Job = std::function<void()>;

/// An application's pool. Its destructor finishes the queue.
class JobQueue {
 public:
  explicit JobQueue(std::size_t threads) : threads_(threads) {
    for (std::jthread& thread : threads_) thread = std::jthread([this] { serve(); });
  }
  JobQueue(const JobQueue&) = delete;
  JobQueue& operator=(const JobQueue&) = delete;
  ~JobQueue() { submit({}); }

  /// An empty job stops every thread.
  void submit(Job job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    wakeup_.notify_all();
  }

  std::shared_ptr<Workers> lend(std::size_t threads) {
    return borrow_threads(threads, [this](Job job) { submit(std::move(job)); });
  }

 private:
  void serve() {
    while (const Job job = next()) job();
  }

  Job next() {
    std::unique_lock lock(mutex_);
    wakeup_.wait(lock, [&] { return !jobs_.empty(); });
    Job job = std::exchange(jobs_.front(), {});
    if (job) jobs_.pop_front();
    return job;
  }

  std::mutex mutex_;
  std::condition_variable wakeup_;
  std::deque<Job> jobs_;
  std::vector<std::jthread> threads_;
};

/// Runs a loop whose tasks call `inside`, and checks the contract of `Workers`.
void check_loop(Workers& workers, std::size_t count, const Job& inside = std::this_thread::yield) {
  std::vector<int> calls(count);
  std::vector<std::atomic<bool>> is_busy(workers.size());
  workers.parallel_for(count, [&](std::size_t task, std::size_t worker) {
    ASSERT_LT(worker, workers.size());
    EXPECT_FALSE(is_busy[worker].exchange(true, std::memory_order_relaxed));
    inside();
    ++calls[task];
    is_busy[worker].store(false, std::memory_order_relaxed);
  });
  EXPECT_EQ(calls, std::vector(count, 1));
}

/// Ends only if `threads` threads are in the loop at once.
void meet(Workers& workers, std::size_t threads) {
  std::latch all(static_cast<std::ptrdiff_t>(threads));
  check_loop(workers, threads, [&] { all.arrive_and_wait(); });
}

TEST(BorrowedThreads, EachTaskRunsOnceWhateverThePoolsSize) {
  for (const std::size_t pool_threads : {0U, 1U, 6U}) {
    JobQueue pool(pool_threads);
    for (const std::size_t threads : {1U, 2U, 4U}) {
      const auto workers = pool.lend(threads);
      EXPECT_EQ(workers->size(), threads);
      for (std::size_t count = 0; count < 30; ++count) check_loop(*workers, count);
    }
  }
}

TEST(BorrowedThreads, EveryThreadJoinsEveryLoop) {
  JobQueue pool(3);
  const auto workers = pool.lend(4);
  for (std::size_t round = 0; round < 100; ++round) {
    check_loop(*workers, 3, [] {});
    meet(*workers, 4);
  }
}

TEST(BorrowedThreads, ALoopMayStartOnThePoolsOnlyThread) {
  JobQueue pool(1);
  std::latch done(1);
  pool.submit([&] {
    check_loop(*pool.lend(4), 20);
    done.count_down();
  });
  done.wait();
}

TEST(BorrowedThreads, LoopsMayOverlapAndNest) {
  JobQueue pool(4);
  const auto workers = pool.lend(3);
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (std::size_t round = 0; round < 20; ++round) {
        check_loop(*workers, 5, [&] { check_loop(*workers, 4); });
      }
    });
  }
}

TEST(BorrowedThreads, AJobRunInlineDoesNotStartOneTaskInsideAnother) {
  const auto workers = borrow_threads(8, [](const Job& job) { job(); });
  int depth = 0;
  check_loop(*workers, 10, [&] {
    EXPECT_EQ(++depth, 1);
    check_loop(*workers, 10);
    --depth;
  });
}

TEST(BorrowedThreads, HelpReturnsAfterJobsWereDroppedOrRefused) {
  JobQueue pool(2);
  std::function<void(Job)> submit;
  const auto workers = borrow_threads(3, [&](Job job) { submit(std::move(job)); });
  submit = [](const Job&) {};
  check_loop(*workers, 10);
  submit = [](const Job&) { throw 1; };
  for (std::size_t round = 0; round < 3; ++round) check_loop(*workers, 10);
  submit = [&](Job job) { pool.submit(std::move(job)); };
  meet(*workers, 3);
}

TEST(BorrowedThreads, JobsDoNotPileUpAndMayRunLate) {
  std::vector<Job> stalled;
  auto workers = borrow_threads(4, [&](Job job) { stalled.push_back(std::move(job)); });
  for (std::size_t round = 0; round < 100; ++round) check_loop(*workers, 10, [] {});
  ASSERT_EQ(stalled.size(), 3U);
  stalled.front()();
  stalled.front()();
  check_loop(*workers, 10);
  EXPECT_EQ(stalled.size(), 4U);
  workers.reset();
  for (const Job& job : stalled) job();
}

TEST(BorrowedThreads, AJobAdoptsTheCallersRoundingAndRestoresItsOwn) {
  std::jthread helper;
  const auto workers = borrow_threads(2, [&](Job job) {
    helper = std::jthread([job = std::move(job)] {
      std::fesetround(FE_DOWNWARD);
      job();
      EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
    });
  });
  std::latch both(2);
  std::fesetround(FE_UPWARD);
  check_loop(*workers, 2, [&] {
    both.arrive_and_wait();
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  });
  std::fesetround(FE_TONEAREST);
}

TEST(BorrowedThreads, BadArgumentsThrow) {
  JobQueue pool(0);
  EXPECT_THROW(pool.lend(0), Error);
  EXPECT_THROW(pool.lend(SIZE_MAX), Error);
  EXPECT_THROW(borrow_threads(2, nullptr), Error);
}

}  // namespace
}  // namespace rt::test
