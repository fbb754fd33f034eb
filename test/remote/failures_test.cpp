#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/remote.hpp>

#include "remote/workers.hpp"
#include "support/checks.hpp"

namespace rt::test {
namespace {

class RemoteFailures : public testing::Test {
 protected:
  /// In place of the one before.
  void start(const std::vector<std::string>& arguments) {
    worker.reset();
    worker = std::make_unique<WorkerProcess>(arguments);
  }
  RemoteFailures() { start({"--memory-mib", "64"}); }

  void connect(double deadline_seconds = 10, double lease_seconds = 60) {
    RemoteOptions options = options_for({worker->address});
    options.deadline_seconds = deadline_seconds;
    options.lease_seconds = lease_seconds;
    ctx = make_remote({.remote = options});
  }

  [[nodiscard]] Tensor bad_take() const {
    return take(vector_of(*ctx, {1, 2}), ctx->tensor<std::int32_t>({0, 5}, {2}), 0);
  }

  /// Keeps the worker computing until it is cancelled.
  [[nodiscard]] Tensor endless() const {
    const auto spin = jit([](const Tensor& first) {
      return while_loop([](const Tensor& x) { return x >= 0; },
                        [](const Tensor& x) { return abs(x); }, first);
    });
    return spin(ctx->scalar(1.0F));
  }

  /// As another client sees it.
  [[nodiscard]] bool has_freed_everything() const {
    const ContextPtr observer = make_remote({.remote = options_for({worker->address})});
    return eventually([&] { return observer->device(task0).memory().in_use == 0; });
  }

  void expect_loss(const std::function<void()>& call) const {
    EXPECT_TRUE(fails(Code::unavailable, {"/job:worker/task:0", worker->address}, call));
  }

  void expect_local_work() const {
    const Scope here = ctx->on("CPU");
    EXPECT_TRUE(holds(ctx->ones({2}) + 1, {2, 2}));
    ctx->synchronize();
  }

  std::unique_ptr<WorkerProcess> worker;
  ContextPtr ctx;
};

TEST_F(RemoteFailures, SpoilOnlyTheTensorsThatDependOnThem) {
  connect();
  const Tensor spoilt = bad_take() + 1;
  EXPECT_TRUE(holds(vector_of(*ctx, {1, 2}) + 1, {2, 3}));
  for (int read = 0; read < 2; ++read) {
    EXPECT_TRUE(fails(Code::out_of_range, {"task:0", "index 5"},
                      [&] { static_cast<void>(spoilt.to_vector<float>()); }));
  }
  ctx->synchronize();
}

TEST_F(RemoteFailures, ThatNobodyReadAreReportedOnce) {
  connect();
  static_cast<void>(bad_take());
  EXPECT_TRUE(fails(Code::out_of_range, {"index 5"}, [&] { ctx->synchronize(); }));
  ctx->synchronize();
}

TEST_F(RemoteFailures, LeaveVariablesAsTheyWere) {
  connect();
  const Variable count(ctx->scalar(0.0F));
  const Variable v(vector_of(*ctx, {3, 4}));
  const Tensor indices = ctx->tensor<std::int32_t>({0, 5}, {2});
  const auto step = jit(*ctx, [&] {
    count.assign(count + 1);
    v.assign(take(v, indices, 0));
  });
  for (const bool is_async : {false, true}) {
    const Scope mode = ctx->with_async(is_async);
    EXPECT_TRUE(
        fails(Code::out_of_range, {"index 5"}, [&] { v.assign(bad_take()), ctx->synchronize(); }));
    EXPECT_TRUE(fails(Code::out_of_range, {"index 5"}, [&] { step(), ctx->synchronize(); }));
    EXPECT_TRUE(holds(v, {3, 4}));
    EXPECT_TRUE(holds(count, {0}));
  }
}

TEST_F(RemoteFailures, OfAResultLeaveLocalVariablesAsTheyWere) {
  connect();
  const Variable count(ctx->scalar(0.0F).to("CPU"));
  const auto step = jit(*ctx, [&] {
    count.assign(count + 1);
    return bad_take();
  });
  EXPECT_TRUE(fails(Code::out_of_range, {"index 5"}, [&] { step(); }));
  EXPECT_TRUE(holds(count, {0}));
}

TEST_F(RemoteFailures, OfOneWorkerHoldUpNoOther) {
  const WorkerProcess other;
  ctx = make_remote({.remote = options_for({worker->address, other.address})});
  const Tensor never = endless();
  const std::jthread waiter([&] { expect_loss([&] { static_cast<void>(never.item<float>()); }); });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const Scope there = ctx->on(task1);
  EXPECT_TRUE(holds(ctx->ones({1}) + 1, {2}));
  worker->signal(SIGKILL);
}

TEST_F(RemoteFailures, OfAKernelThatNeverEndsYieldToASecondSignal) {
  connect();
  const Tensor total = sum(broadcast_to(ctx->scalar(1.0F), {std::int64_t{1} << 20, 1 << 24}));
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  worker->signal(SIGTERM);
  worker->signal(SIGINT);
  EXPECT_EQ(worker->wait(), 1);
}

TEST_F(RemoteFailures, OfMemoryPassOnceThereIsRoom) {
  connect();
  constexpr std::int64_t size = 10 << 20;
  const Tensor local = [&] {
    const Scope here = ctx->on("CPU");
    return ctx->ones({size});
  }();
  Tensor hog = ctx->ones({size});
  EXPECT_TRUE(fails(Code::resource_exhausted, {"task:0", "memory_limit"},
                    [&] { static_cast<void>(max(local).item<float>()); }));
  static_cast<void>(max(local));
  EXPECT_TRUE(fails(Code::resource_exhausted, {"memory_limit"}, [&] { ctx->synchronize(); }));
  hog = {};
  EXPECT_TRUE(holds(max(local), {1}));
}

TEST_F(RemoteFailures, OfAKilledWorkerNameItAndLeaveLocalWorkAlone) {
  connect();
  const Tensor x = vector_of(*ctx, {1, 2});
  worker->signal(SIGKILL);
  worker->wait();
  expect_loss([&] { static_cast<void>(x.to_vector<float>()); });
  expect_loss([&] { static_cast<void>(x + 1); });
  expect_local_work();
  expect_loss([&] { reconnect(*ctx); });
  expect_loss([&] { connect(); });
}

TEST_F(RemoteFailures, OfAFrozenWorkerEndEveryWait) {
  const std::vector<float> large(8 << 20);
  for (const bool is_reading : {true, false}) {
    connect(1);
    const Tensor x = vector_of(*ctx, {1, 2});
    worker->signal(SIGSTOP);
    expect_loss([&] {
      if (is_reading) static_cast<void>(x.to_vector<float>());
      while (true) static_cast<void>(ctx->tensor(large, {large.size()}));
    });
    expect_local_work();
    worker->signal(SIGCONT);
    EXPECT_TRUE(has_freed_everything());
    reconnect(*ctx);
    EXPECT_TRUE(holds(ctx->ones({1}) + 1, {2}));
  }
}

TEST_F(RemoteFailures, OfARestartedWorkerEndWithReconnect) {
  connect();
  const Tensor local = vector_of(*ctx, {1, 2}).to("CPU");
  const auto twice = jit([](const Tensor& x) { return x + x; });
  const Tensor old = twice(local);
  const Variable v(old);
  reconnect(*ctx);
  EXPECT_TRUE(holds(old + 0, {2, 4}));

  const std::string address = worker->address;
  start({"--listen", address});
  ASSERT_EQ(worker->address, address) << worker->greeting;
  expect_loss([&] { static_cast<void>((old + 1).to_vector<float>()); });
  reconnect(*ctx);
  EXPECT_TRUE(holds(twice(local), {2, 4}));
  EXPECT_TRUE(holds(softmax(local * 0, 0), {0.5, 0.5}));
  EXPECT_TRUE(fails(Code::unavailable, {"was lost"}, [&] { static_cast<void>(v + 1); }));
  v.assign(local);
  EXPECT_TRUE(holds(v + 1, {2, 3}));
}

TEST_F(RemoteFailures, AreNotMistakenForABusyWorkerOrAnIdleClient) {
  using namespace std::chrono_literals;
  connect(1, 1);
  const Tensor x = vector_of(*ctx, {1, 2});
  const Tensor never = endless();
  std::jthread stopper([&] {
    std::this_thread::sleep_for(2500ms);
    worker->signal(SIGTERM);
  });
  const auto begun = std::chrono::steady_clock::now();
  expect_loss([&] { static_cast<void>(never.item<float>()); });
  EXPECT_GE(std::chrono::steady_clock::now() - begun, 2s);
  stopper.join();
  EXPECT_EQ(worker->wait(), 0);
}

TEST_F(RemoteFailures, OfAClientThatLeavesWithWorkQueuedFreeAllThatItHeld) {
  connect();
  {
    const Tensor large = ctx->ones({1 << 20});
    ctx->synchronize();
    const Tensor never = endless();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (int i = 0; i < 100; ++i) static_cast<void>(large + 1);
    ctx.reset();
  }
  EXPECT_TRUE(has_freed_everything());
}

TEST_F(RemoteFailures, OfAPeerAreThrownByTheCopy) {
  const WorkerProcess puller({"--peer", worker->address, "--memory-mib", "1"});
  ctx = make_remote({.remote = options_for({worker->address, puller.address})});
  EXPECT_TRUE(fails(Code::out_of_range, {"task:0", "index 5"},
                    [&] { static_cast<void>(bad_take().to(task1)); }));
  EXPECT_TRUE(fails(Code::resource_exhausted, {"task:1", "memory_limit"},
                    [&] { static_cast<void>(ctx->ones({1 << 20}).to(task1)); }));
  EXPECT_EQ(ctx->device(task0).memory().in_use, 0U);
  EXPECT_TRUE(holds(vector_of(*ctx, {1, 2}).to(task1), {1, 2}));
}

}  // namespace
}  // namespace rt::test
