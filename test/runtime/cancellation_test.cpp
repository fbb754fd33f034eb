#include <chrono>
#include <cstddef>
#include <memory>
#include <thread>

#include <rt/core/monitor.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using namespace std::chrono_literals;

TEST(CancellationHandles, ShareOneStateAndKeepTheirFirstCause) {
  const Cancellation original = Cancellation::after(24h);
  Cancellation copy;
  copy = original;
  EXPECT_FALSE(copy.is_cancelled());
  original.cancel();
  EXPECT_TRUE(fails(Code::cancelled, {"cancelled"}, [&] { copy.check(); }));

  const Cancellation late = Cancellation::at(std::chrono::system_clock::now() - 1s);
  late.cancel();
  EXPECT_TRUE(fails(Code::deadline_exceeded, {"deadline"}, [&] { late.check(); }));
  EXPECT_FALSE(Cancellation::after(std::chrono::hours::max()).is_cancelled());
  EXPECT_FALSE(Cancellation::at(std::chrono::steady_clock::time_point::max()).is_cancelled());
  EXPECT_TRUE(Cancellation::at(std::chrono::steady_clock::time_point::min()).is_cancelled());
}

using Cancelling = OnAccelerator;

TEST_F(Cancelling, HoldsForTheJittedCallsOfOneThreadInOneScope) {
  const Tensor x = vec({1}, far);
  const auto f = jit([](const Tensor& y) { return y + 1; });
  {
    const Scope scope = ctx().with_cancellation(Cancellation::after(0s));
    EXPECT_TRUE(fails(Code::deadline_exceeded, {}, [&] { f(x); }));
    EXPECT_TRUE(fails(Code::deadline_exceeded, {}, [&] { ctx().runtime().check_cancelled(); }));
    EXPECT_TRUE(holds(softmax(x), {1}));
    in_threads(1, [&](int /*thread*/) { EXPECT_TRUE(holds(f(x), {2})); });
    const Scope inner = ctx().with_cancellation(Cancellation());
    EXPECT_TRUE(holds(f(x), {2}));
  }
  ctx().runtime().check_cancelled();
  EXPECT_TRUE(holds(f(x), {2}));
}

TEST_F(Cancelling, StopsACallBetweenItsPartsAndLeavesVariablesAsTheyWere) {
  for (const bool is_async : {false, true}) {
    Gate gate;
    Variable total(vec({1}, far));
    const auto step = jit([&](const Tensor& x) {
      total.assign(total + 1);
      const Scope on_cpu = ctx().on("CPU");
      return gate.pass(x).to(far);
    });
    const Cancellation cancellation;
    const std::jthread canceller([&] {
      gate.await_arrival();
      cancellation.cancel();
      gate.open();
    });
    const Tensor x = vec({5}, "CPU");
    const Scope mode = ctx().with_async(is_async);
    const Scope scope = ctx().with_cancellation(cancellation);
    EXPECT_TRUE(fails(Code::cancelled, {}, [&] { return step(x).item<float>(); }));
    EXPECT_TRUE(holds(total, {1}));
  }
}

TEST_F(Cancelling, StopsACallBetweenTheStepsOfAClusterAndBetweenOpsOnATape) {
  const Cancellation* current = nullptr;
  int products = 0;
  /// Cancels at the first product.
  struct Trigger final : detail::Observer {
    Trigger(const Cancellation*& cancellation, int& count) : target(cancellation), seen(count) {}
    std::size_t begin(const detail::Activity& activity, std::size_t /*outer*/) override {
      if (activity.name == "matmul" && ++seen == 1) target->cancel();
      return none;
    }
    void end(std::size_t /*number*/) noexcept override {}
    const Cancellation*& target;
    int& seen;
  };
  ctx().runtime().monitor().replace_observer(nullptr, std::make_shared<Trigger>(current, products));
  Variable total(vec({1}, far));
  const auto f = jit([&](const Tensor& x) {
    total.assign(total + 1);
    return matmul(matmul(matmul(x, x), x), x);
  });
  const Tensor x = ctx().ones({64, 64});  // Too large for a GPU to run as one kernel.
  const auto is_stopped = [&] {
    const Cancellation cancellation;
    current = &cancellation;
    products = 0;
    const Scope scope = ctx().with_cancellation(cancellation);
    EXPECT_TRUE(fails(Code::cancelled, {}, [&] { f(x); }));
    EXPECT_TRUE(holds(total, {1}));
    return products < 3;
  };
  EXPECT_TRUE(is_stopped());
  const Tape tape(ctx());
  EXPECT_TRUE(is_stopped());
}

TEST_F(Cancelling, ReachesAQueuedCallAfterItsScopeHasEndedAndNoOtherWork) {
  Variable total(vec({1}, far));
  const auto add = jit([&](const Tensor& x) {
    total.assign(total + x);
    return x * 2;
  });
  const Tensor x = vec({10}, far);
  const Scope async = ctx().with_async();
  Gate gate;
  {
    const Scope on_cpu = ctx().on("CPU");
    gate.pass(vec({0}, "CPU"));
  }
  Tensor dropped;
  {
    const Cancellation cancellation;
    const Scope scope = ctx().with_cancellation(cancellation);
    dropped = add(x);
    cancellation.cancel();
  }
  const Tensor kept = add(x);
  gate.open();
  EXPECT_TRUE(fails(Code::cancelled, {}, [&] { return dropped.item<float>(); }));
  EXPECT_TRUE(holds(kept, {20}));
  EXPECT_TRUE(holds(total, {11}));
}

}  // namespace
}  // namespace rt::test
