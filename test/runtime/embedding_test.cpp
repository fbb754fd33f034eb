#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include <rt/exec/borrowed_threads.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using Embedding = OnAccelerator;
using EmbeddingDeathTest = OnAccelerator;

/// The threads of the process, at one moment.
class Threads {
 public:
  Threads() {
    std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first.
    ids_ = list();
  }

  [[nodiscard]] bool none_is_new() const { return std::ranges::includes(ids_, list()); }

 private:
  static std::set<std::filesystem::path> list() {
    return {std::filesystem::directory_iterator("/proc/self/task"), {}};
  }

  std::set<std::filesystem::path> ids_;
};

/// Changes whenever another thread of the process runs, and is empty while one is running.
std::string activity_of_other_threads() {
  std::string text;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::ifstream status(task.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State:\tR")) return {};
      if (line.contains("ctxt_switches")) text += line;
    }
  }
  return text + '.';
}

/// Whether `body` returns true in a forked child, and the child then ends.
bool holds_in_a_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST_F(Embedding, WorkRunsOnTheApplicationsStream) {
  const std::shared_ptr<Stream> stream = accelerator::make_stream();
  start({.devices = {{.name = far, .stream = *stream}}});
  const auto work = [&] { return (ctx().ones({2}) + 1).to("CPU"); };
  EXPECT_TRUE(holds(work(), {2, 2}));
  Gate gate;
  gate.block(*stream);
  Tensor result = work();
  gate.await_arrival();
  EXPECT_FALSE(result.is_ready());
  gate.open();
  EXPECT_TRUE(holds(result, {2, 2}));

  result = {};
  owner.reset();
  gate.block(*stream);  // The stream is still the application's to use.
}

TEST_F(Embedding, LoopsRunOnTheApplicationsThreads) {
  std::atomic<int> jobs = 0;
  const auto submit = [&](const std::function<void()>& job) {
    ++jobs;
    std::thread(job).join();
  };
  start({.workers = borrow_threads(3, submit)});
  const Scope scope = ctx().on("CPU");
  const Threads threads;
  EXPECT_TRUE(holds(sum(ctx().ones({1 << 20})), {1 << 20}));
  EXPECT_GT(jobs, 0);
  await([&] { return threads.none_is_new(); }, "rt started a thread of its own");
  EXPECT_TRUE(mentions(ctx().device("CPU").description(), {"3 threads"}));
}

TEST_F(Embedding, ALogSinkThatThrowsFailsNothing) {
  const auto sink = [](LogTopic, std::string_view) { throw std::runtime_error("full"); };
  start({.log = {sink, true, true}});
  EXPECT_TRUE(holds(sum(ctx().ones({100}).to("CPU")), {100}));
}

TEST_F(Embedding, WithNoSinkTheLogGoesToStandardError) {
  start({.log = {.placement = true}});
  testing::internal::CaptureStderr();
  ctx().arange(3);
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"rt: iota runs on " + far}));
}

TEST(Idle, AContextWithOneThreadStartsNone) {
  const Threads threads;
  const ContextPtr context = make_cpu({.threads = 1});
  EXPECT_TRUE(holds(sum(context->ones({1 << 20})), {1 << 20}));
  EXPECT_TRUE(threads.none_is_new());
}

TEST(Idle, EveryThreadOfAContextGoesToSleepAndStaysSo) {
  const ContextPtr context = simulated_context({.threads = 3, .async = true});
  const Tensor total = sum(vector_of(*context, Floats(1 << 20, 1))).to("CPU");
  const Scope scope = context->on("CPU");
  EXPECT_TRUE(holds(sum(context->ones({1 << 20})) - total, {0}));
  await(
      [] {
        const std::string before = activity_of_other_threads();
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        return !before.empty() && before == activity_of_other_threads();
      },
      "a thread kept running");
}

TEST(Fork, AChildGetsTheSameOnesFromAContextWhosePoolHasStarted) {
  ContextPtr context = make_cpu({.threads = 3});
  const auto casts_ones = [&] {
    return astype(context->ones({100'000}, int32), float32).to_vector<float>() ==
           Floats(100'000, 1);
  };
  ASSERT_TRUE(casts_ones());
  EXPECT_TRUE(holds_in_a_child([&] {
    const bool is_same = casts_ones();
    context.reset();
    return is_same;
  }));
  EXPECT_TRUE(casts_ones());
}

TEST(Fork, AChildGetsAPromptErrorFromAContextWhoseQueuesHaveStarted) {
  for (const char* device : {"CPU", "SIM"}) {
    for (const int pause : {0, 5}) {
      ContextPtr context = simulated_context({.threads = 1, .async = device[0] == 'C'});
      const Scope scope = context->on(device);
      Tensor ones = context->ones({100'000});
      ASSERT_TRUE(holds(sum(ones), {100'000}));
      context->synchronize();
      std::this_thread::sleep_for(std::chrono::milliseconds(pause));
      EXPECT_TRUE(holds_in_a_child([&] {
        const bool is_refused = fails(Code::failed_precondition, {"forked", "new context"},
                                      [&] { return sum(ones).item<float>(); });
        ones = {};
        context.reset();
        return is_refused && holds(make_cpu({.threads = 1})->ones({1}), {1});
      })) << device;
      EXPECT_TRUE(holds(sum(ones), {100'000}));
    }
  }
}

TEST_F(EmbeddingDeathTest, StaticHandlesAndContextsMayOutliveMain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_work_queued = [](bool is_async) {
    static Tensor kept;
    static const ContextPtr context = accelerator::make({.async = is_async});
    static const Variable v(context->ones({1000}));
    static const auto step = jit(*context, [] { v.assign(v + 1); });
    for (int i = 0; i < 100; ++i) step();
    kept = vector_of(*context, {1}) + v.read().to("CPU");
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(exit_with_work_queued(false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(exit_with_work_queued(true), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rt::test
