#include <cstddef>
#include <functional>
#include <latch>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <rt/exec/rendezvous.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

/// Lets a test see, and change, what is sent.
struct Watched final : Rendezvous {
  void send(const RendezvousKey& key, Tensor value) override {
    on_send(key, value);
    Rendezvous::send(key, std::move(value));
    after_send();
  }

  std::function<void(const RendezvousKey&, Tensor&)> on_send = [](const RendezvousKey&, Tensor&) {};
  std::function<void()> after_send = [] {};
};

class Transfers : public OnAccelerator {
 protected:
  void SetUp() override {
    start({.rendezvous = meeting});
    OnAccelerator::SetUp();
  }

  /// Doubles on the accelerator, and adds 1 on the CPU.
  auto there_and_back() {
    return jit([this](const Tensor& x) {
      const Tensor doubled = x.to(far) * 2;
      const Scope scope = ctx().on("CPU");
      return doubled + 1;
    });
  }

  std::shared_ptr<Watched> meeting = std::make_shared<Watched>();
};

TEST_F(Transfers, GoThroughTheCallersRendezvousInAFrameForEachCall) {
  std::vector<RendezvousKey> keys;
  meeting->on_send = [&](const RendezvousKey& key, Tensor& value) {
    EXPECT_EQ(key.source, home(value));
    keys.push_back(key);
  };
  const auto f = there_and_back();
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(f(vec({1, 2}, "CPU")), {3, 5}));
  ASSERT_EQ(keys.size(), 4U);
  EXPECT_EQ(keys[0].destination, far);
  EXPECT_EQ(keys[1].destination, "CPU:0");
  EXPECT_EQ(keys[0].frame, keys[1].frame);
  EXPECT_NE(keys[0].frame, keys[2].frame);
  EXPECT_EQ(meeting->size(), 0U);
}

TEST_F(Transfers, OfConcurrentCallsDoNotMix) {
  std::latch all(3);
  meeting->after_send = [&] {
    if (!all.try_wait()) all.arrive_and_wait();
  };
  const auto f = there_and_back();
  in_threads(3, [&](int thread) {
    for (int i = 20 * thread; i < 20 * (thread + 1); ++i) {
      EXPECT_TRUE(holds(f(vec({static_cast<float>(i)}, "CPU")), {2.0 * i + 1}));
    }
  });
}

TEST_F(Transfers, OfAFailedCallLeaveNothingBehind) {
  const auto f = there_and_back();
  {
    const Cancellation cancellation;
    meeting->after_send = [cancellation] { cancellation.cancel(); };
    const Scope scope = ctx().with_cancellation(cancellation);
    EXPECT_TRUE(fails(Code::cancelled, {}, [&] { f(vec({1}, "CPU")); }));
  }
  EXPECT_EQ(meeting->size(), 0U);
  EXPECT_TRUE(holds(f(vec({2}, "CPU")), {5}));
}

TEST_F(Transfers, FailWithTheErrorOfAnAbortedRendezvous) {
  const auto f = there_and_back();
  meeting->after_send = [&] { meeting->abort({Code::unavailable, "link down"}); };
  for (int call = 0; call < 2; ++call) {
    EXPECT_TRUE(fails(Code::unavailable, {"link down"}, [&] { f(vec({1}, "CPU")); }));
  }
}

TEST_F(Transfers, RefuseAValueThatWasSwappedForAnUnfitOne) {
  const auto f = there_and_back();
  for (const Tensor& unfit : {Tensor(), vec({1, 2}, "CPU"), make_cpu()->ones({1})}) {
    meeting->on_send = [&](const RendezvousKey& /*key*/, Tensor& value) { value = unfit; };
    EXPECT_TRUE(fails(Code::internal, {}, [&] { f(vec({1}, "CPU")); }));
  }
}

TEST_F(Transfers, CopyAValueOnceHoweverItIsAskedFor) {
  for (const bool is_explicit_first : {false, true}) {
    const auto f = jit([&](const Tensor& x) {
      const Tensor early = is_explicit_first ? x.to(far) : x;
      return exp(early * 0) + x * x + x.to(far) + x;
    });
    const Tensor x = vec(Floats(100, 2), "CPU");
    EXPECT_EQ(f.plan(x).transfers, 1U);
    const std::size_t before = ctx().counters().uploads;
    for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(sum(f(x)), {900}));
    EXPECT_EQ(ctx().counters().uploads - before, 1U);
  }
}

TEST_F(Transfers, DoNotKeepTheValuesOfLaterStepsAlive) {
  constexpr int turns = 24;
  constexpr std::size_t bytes = 1 << 18;
  for (const char* scaler : {"CPU", type.c_str()}) {
    start({});
    const auto f = jit([&](const Tensor& x) {
      Tensor total = x;
      for (int turn = 0; turn < turns; ++turn) {
        Scope scaling = ctx().on(scaler);
        const Tensor term = x * (turn + 2);
        scaling.end();
        const Tensor moved = total + term;
        const Scope on_cpu = ctx().on("CPU");
        total = moved - 1;
      }
      return total;
    });
    EXPECT_TRUE(holds(max(f(vec(Floats(bytes / 4, 1), "CPU"))), {301}));
    const AbstractDevice& cpu = ctx().device("CPU");
    EXPECT_LT(ctx().device(far).memory().peak, turns / 2 * bytes);
    EXPECT_LT(cpu.memory().peak + cpu.memory({.gpu_compatible = true}).peak, turns / 2 * bytes);
  }
}

}  // namespace
}  // namespace rt::test
