#include <atomic>
#include <cfenv>
#include <cstddef>
#include <functional>
#include <latch>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <rt/cache/compilation_cache.hpp>
#include <rt/exec/entry.hpp>
#include <rt/exec/executor.hpp>
#include <rt/exec/thread_pool.hpp>

#include "support/checks.hpp"

/// The templates that can be used alone, here with no tensor or context. Where two things must run
/// at once, they wait for each other at a latch.
namespace rt::test {
namespace {

using TextEntry = BasicEntry<std::string>;

TEST(Entries, TakeMovesAnOwnedValueOut) {
  using Shared = BasicEntry<std::shared_ptr<int>>;
  Shared entry(std::make_shared<int>(4));
  EXPECT_EQ(entry.state(), Shared::State::owned);
  EXPECT_EQ(*entry.get(), 4);
  const std::shared_ptr<int> taken = entry.take();
  EXPECT_EQ(taken.use_count(), 1);
  EXPECT_EQ(entry.state(), Shared::State::empty);
  EXPECT_TRUE(fails(Code::internal, {"no value"}, [&] { entry.get(); }));
}

TEST(Entries, AConstantIsBorrowedAndNeverMovedFrom) {
  const std::string text = "kept";
  TextEntry entry = TextEntry::constant(text);
  EXPECT_EQ(entry.state(), TextEntry::State::constant);
  EXPECT_EQ(&entry.get(), &text);
  EXPECT_EQ(entry.take(), text);
}

TEST(Entries, AReferenceIsASnapshotFromItsFirstRead) {
  std::string text = "first";
  std::mutex mutex;
  TextEntry entry = TextEntry::reference(text, mutex);
  EXPECT_EQ(entry.state(), TextEntry::State::reference);
  text = "second";
  EXPECT_EQ(entry.get(), "second");
  text = "third";
  EXPECT_EQ(entry.take(), "second");
}

using Dataflow = Executor<TextEntry, ThreadPool>;
using Texts = std::vector<std::string>;

/// A node whose outputs spell out how they were made.
Dataflow::Node spelling(const std::string& name, const std::vector<std::size_t>& inputs,
                        std::size_t outputs = 1) {
  return {inputs, outputs, [name](std::span<TextEntry> in, std::span<TextEntry> out) {
            std::string call = name + '(';
            for (TextEntry& input : in) call += input.take();
            for (TextEntry& output : out) output = TextEntry(call += ')');
          }};
}

Dataflow::Node costly(const std::function<void()>& action) {
  return {{}, 0, [action](std::span<TextEntry>, std::span<TextEntry>) { action(); }, true};
}

Texts results_of(const Dataflow& graph, const Texts& arguments, ThreadPool& pool) {
  std::vector<TextEntry> entries(arguments.begin(), arguments.end());
  Texts results;
  for (TextEntry& result : graph.run(entries, pool)) results.push_back(result.take());
  return results;
}

TEST(Executors, GiveEachReaderItsValueOnEveryThread) {
  ThreadPool pool(1);
  const Dataflow graph(
      2, {spelling("f", {0, 0}, 2), spelling("c", {}), spelling("g", {3, 4, 1, 2})}, {5, 0, 2, 2});
  in_threads(3, [&](int thread) {
    const std::string y = std::to_string(thread);
    EXPECT_EQ(results_of(graph, {"x", y}, pool),
              (Texts{"g(f(xx))c()" + y + "f(xx))", "x", "f(xx)", "f(xx)"}));
  });
}

TEST(Executors, RunALongChainAndLetGoOfEachValueAfterItsLastReader) {
  using Token = BasicEntry<std::shared_ptr<int>>;
  using Chain = Executor<Token, CallingThread>;
  constexpr int length = 100'000;
  std::weak_ptr<int> previous;
  const auto next = [&](std::span<Token> in, std::span<Token> out) {
    const bool is_tidy = previous.expired() && in[0].get().use_count() == 1;
    previous = in[0].get();
    out[0] = Token(std::make_shared<int>(*in[0].get() + (is_tidy ? 1 : 0)));
  };
  std::vector<Chain::Node> nodes(length, {{}, 1, next});
  for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i].inputs = {i};
  Token start(std::make_shared<int>(0));
  CallingThread caller;
  EXPECT_EQ(*Chain(1, nodes, {length}).run({&start, 1}, caller)[0].get(), length);
}

TEST(Executors, RunCostlyNodesTogetherAndPassOnTheirErrors) {
  ThreadPool pool(2);
  std::latch both(2);
  const auto meet = [&] {
    both.arrive_and_wait();
    throw std::logic_error("from a node");
  };
  EXPECT_THROW(results_of(Dataflow(0, {costly(meet), costly(meet)}, {}), {}, pool),
               std::logic_error);
  std::atomic<int> runs = 0;
  results_of(Dataflow(0, std::vector(5, costly([&] { ++runs; })), {}), {}, pool);
  EXPECT_EQ(runs, 5);
}

TEST(Executors, RefuseMalformedGraphsAndCalls) {
  ThreadPool pool(1);
  EXPECT_TRUE(fails(Code::invalid_argument, {"value 1"},
                    [] { return Dataflow(1, {spelling("f", {1})}, {1}); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"arguments"},
                    [&] { results_of(Dataflow(1, {}, {0}), {"x", "y"}, pool); }));
}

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
