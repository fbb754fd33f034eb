#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <latch>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/dataflow.hpp"

/// Where two things must run at once, they wait for each other at a latch.
namespace rt::test {
namespace {

NodeSpec costly(std::vector<std::size_t> inputs = {}) {
  return {.inputs = std::move(inputs), .is_costly = true};
}

/// Needs both threads of a pool of two.
void fill_pool(Workers& pool) {
  std::latch both(2);
  pool.parallel_for(2,
                    [&](std::size_t /*task*/, std::size_t /*worker*/) { both.arrive_and_wait(); });
}

TEST(ParallelExecutors, RunOneBranchOnWhileAnotherIsStillInItsFirstNode) {
  std::latch end_of_chain(1);
  NumberGraph graph(1);
  const std::size_t slow = add_sum(graph, costly({0}), [&] { end_of_chain.wait(); }).value;
  std::size_t value = 0;
  for (int i = 0; i < 6; ++i)
    value = add_sum(graph, {.inputs = {value, value}, .is_costly = i % 2 == 0}).value;
  value = add_sum(graph, costly({value}), [&] { end_of_chain.count_down(); }).value;
  value = add_sum(graph, {.inputs = {slow, value}}).value;
  ThreadPool pool(2);
  EXPECT_EQ(results_of({std::move(graph), {value}}, {1}, pool), Ints{65});
}

TEST(ParallelExecutors, WakeAnIdleThreadWhenABranchForks) {
  std::latch first(2);
  std::latch forks(3);
  NumberGraph graph;
  add_sum(graph, costly(), [&] {
    first.arrive_and_wait();
    forks.arrive_and_wait();
  });
  const std::size_t stem = add_sum(graph, costly(), [&] { first.arrive_and_wait(); }).value;
  for (int i = 0; i < 2; ++i) add_sum(graph, costly({stem}), [&] { forks.arrive_and_wait(); });
  ThreadPool pool(3);
  results_of({std::move(graph), {}}, {}, pool);
}

TEST(ParallelExecutors, LeaveALoneCostlyNodeToTheCallerWithThePoolFree) {
  ThreadPool pool(2);
  const auto alone = [&, caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    fill_pool(pool);
  };
  std::latch both(2);
  NumberGraph graph;
  const std::size_t stem = add_sum(graph, costly(), alone).value;
  const std::size_t left = add_sum(graph, costly({stem}), [&] { both.arrive_and_wait(); }).value;
  const std::size_t right = add_sum(graph, costly({stem}), [&] { both.arrive_and_wait(); }).value;
  add_sum(graph, costly({left, right}), alone);
  results_of({std::move(graph), {}}, {}, pool);
}

TEST(CostEstimates, FollowAMovingAverage) {
  const detail::CostEstimate cost;
  cost.add(3'000'000);
  EXPECT_EQ(cost.nanoseconds(), 30'000'000U);
  for (int i = 0; i < 100; ++i) cost.add(100);
  EXPECT_LT(cost.nanoseconds(), detail::CostEstimate::cheap);
  cost.add(1'000'000'000'000);
  EXPECT_EQ(cost.nanoseconds(), UINT32_MAX);
}

TEST(ParallelExecutors, StopUsingThePoolForNodesThatTurnOutCheap) {
  struct CountingPool final : Workers {
    [[nodiscard]] std::size_t size() const override { return 2; }
    void run(const Loop& loop) override {
      ++loops;
      for (std::size_t task = 0; task < loop.count; ++task) loop.call(loop.body, task, 0);
    }
    int loops = 0;
  } pool;
  NumberGraph graph;
  add_sum(graph, costly());
  add_sum(graph, costly());
  const NumberExecutor executor(std::move(graph), {}, 10'000'000);
  int runs = 0;
  for (; pool.loops == runs && runs < 10'000; ++runs) results_of(executor, {}, pool);
  EXPECT_GT(pool.loops, 10);
  EXPECT_LT(pool.loops, runs);
}

TEST(ParallelExecutors, ThrowTheFirstErrorOnceOutstandingNodesHaveFinished) {
  /// Tells when the run has failed.
  struct Alarm final : BasicRendezvous<int> {
    void abort(const Error& /*error*/) override { raised.count_down(); }
    std::latch raised{1};
  } alarm;
  std::latch all(3);
  std::atomic<int> finished = 0;
  const auto outlast = [&] {
    all.arrive_and_wait();
    alarm.raised.wait();
    ++finished;
  };
  NumberGraph graph;
  add_sum(graph, costly(), [&] {
    outlast();
    throw std::range_error("second");
  });
  add_sum(graph, costly(), outlast);
  const auto [node, value] = add_sum(graph, costly(), [&] {
    all.arrive_and_wait();
    throw std::domain_error("first");
  });
  add_sum(graph, {.inputs = {value}}, [] { ADD_FAILURE(); });
  add_sum(graph, {.after = {node}}, [] { ADD_FAILURE(); });
  ThreadPool pool(3);
  EXPECT_THROW(results_of({std::move(graph), {}}, {}, pool, {.rendezvous = &alarm}),
               std::domain_error);
  EXPECT_EQ(finished, 2);
}

TEST(ParallelExecutors, WaitForAnAsyncNodeEvenAfterAnError) {
  std::latch failing(1);
  bool has_finished = false;
  std::jthread other;
  NumberGraph graph;
  graph.add_async({}, [&](AsyncCall<Number>& call) {
    other = std::jthread([&] {
      failing.wait();
      has_finished = true;
      call.deliver(1);
    });
  });
  add_sum(graph, {}, [&] {
    failing.count_down();
    throw std::domain_error("from a node");
  });
  EXPECT_THROW(results_of({std::move(graph), {}}), std::domain_error);
  EXPECT_TRUE(has_finished);
}

TEST(ParallelExecutors, PassOnTheErrorsOfAsyncNodes) {
  for (const bool throws : {false, true}) {
    NumberGraph graph;
    graph.add_async({}, [&](AsyncCall<Number>& call) {
      if (throws) throw std::domain_error("at the start");
      call.finish(std::make_exception_ptr(std::domain_error("at the end")));
    });
    EXPECT_THROW(results_of({std::move(graph), {}}), std::domain_error);
  }
}

TEST(ParallelExecutors, ShowTheCancellationToEveryThreadAndOnlyDuringTheRun) {
  const Cancellation cancellation;
  std::latch both(2);
  NumberGraph graph;
  for (int i = 0; i < 2; ++i) {
    add_sum(graph, costly(), [&] {
      both.arrive_and_wait();
      cancellation.cancel();
      EXPECT_TRUE(fails(Code::cancelled, {}, detail::check_cancelled));
    });
  }
  ThreadPool pool(2);
  EXPECT_TRUE(fails(Code::cancelled, {},
                    [&] { results_of({std::move(graph), {}}, {}, pool, {&cancellation}); }));
  std::latch again(2);
  pool.parallel_for(2, [&](std::size_t /*task*/, std::size_t /*worker*/) {
    again.arrive_and_wait();
    EXPECT_NO_THROW(detail::check_cancelled());
  });
}

}  // namespace
}  // namespace rt::test
