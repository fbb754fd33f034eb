#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include <rt/exec/exchange.hpp>
#include <rt/exec/rendezvous.hpp>

#include "support/checks.hpp"
#include "support/dataflow.hpp"

namespace rt::test {
namespace {

using Meeting = BasicRendezvous<int>;

RendezvousKey key(const std::string& name) { return {"CPU:0", 1, "GPU:0", name}; }

void await_size(const Meeting& meeting, std::size_t size) {
  while (meeting.size() != size) std::this_thread::yield();
}

struct Listener final : Receiver<int> {
  void deliver(int given) noexcept override { value = given; }
  void refuse(const Error& error) noexcept override { code = error.code(); }

  std::optional<int> value;
  std::optional<Code> code;
};

TEST(RendezvousKeys, GoToTextAndBack) {
  const RendezvousKey original{"/job:a/device:CPU:0", 7890, "GPU:0", "x", 3, 4};
  EXPECT_EQ(to_string(original), "/job:a/device:CPU:0;0000000000001ed2;GPU:0;x;3:4");
  EXPECT_EQ(RendezvousKey::parse(to_string(original)), original);
  for (const char* text : {"", "a;1;b", "a;1;b;x", "a;1;b;x;0", "a;g;b;x;0:0", "a;1;b;;0:0",
                           "a;1;b;x;0:0;y", "a;1;b;x;0:", "a;11112222333344445;b;x;0:0"}) {
    EXPECT_TRUE(fails(Code::invalid_argument, {text}, [&] { RendezvousKey::parse(text); }));
  }
}

TEST(Rendezvous, DeliversInEitherOrder) {
  Meeting meeting;
  meeting.send(key("x"), 1);
  EXPECT_EQ(meeting.receive(key("x")), 1);
  const std::jthread sender([&] {
    await_size(meeting, 1);
    meeting.send(key("x"), 2);
  });
  EXPECT_EQ(meeting.receive(key("x")), 2);
  EXPECT_EQ(meeting.size(), 0U);
}

TEST(Rendezvous, KeepsAQueueForEachKey) {
  Meeting meeting;
  for (int i = 0; i < 900; ++i) meeting.send(key(std::to_string(i % 300)), i);
  meeting.discard(key("0"));
  for (int i = 0; i < 900; ++i) {
    EXPECT_TRUE(i % 300 == 0 || meeting.receive(key(std::to_string(i % 300))) == i);
  }
  EXPECT_EQ(meeting.size(), 0U);
}

TEST(Rendezvous, CancellingAffectsOnlyItsOwnReceivers) {
  Meeting meeting;
  const Cancellation cancellation;
  std::array<Listener, 4> waiters;
  waiters[0].cancellation = waiters[2].cancellation = &cancellation;
  for (Listener& waiter : waiters) meeting.receive_async(key("x"), waiter);
  cancellation.cancel();
  meeting.send(key("x"), 1);
  meeting.send(key("x"), 2);
  EXPECT_EQ(waiters[0].code, Code::cancelled);
  EXPECT_EQ(waiters[1].value, 1);
  EXPECT_EQ(waiters[2].code, Code::cancelled);
  EXPECT_EQ(waiters[3].value, 2);
}

TEST(Rendezvous, AWaitEndsWithItsCancellationOrDeadline) {
  Meeting meeting;
  EXPECT_TRUE(fails(Code::deadline_exceeded, {}, [&] {
    meeting.receive(key("x"), Cancellation::after(std::chrono::milliseconds(2)));
  }));
  const Cancellation cancellation;
  const std::jthread canceller([&] {
    await_size(meeting, 1);
    cancellation.cancel();
  });
  EXPECT_TRUE(fails(Code::cancelled, {}, [&] { meeting.receive(key("x"), cancellation); }));
  EXPECT_EQ(meeting.size(), 0U);
}

TEST(Rendezvous, PassesOverAReceiverThatWasWithdrawn) {
  Meeting meeting;
  std::array<Listener, 3> waiters;
  meeting.receive_async(key("x"), waiters[0]);
  meeting.receive_async(key("x"), waiters[1]);
  EXPECT_TRUE(meeting.withdraw(key("x"), waiters[1]));
  meeting.receive_async(key("x"), waiters[2]);
  meeting.send(key("x"), 1);
  meeting.send(key("x"), 2);
  EXPECT_FALSE(meeting.withdraw(key("x"), waiters[0]));
  EXPECT_FALSE(waiters[1].value || waiters[1].code);
  EXPECT_EQ(waiters[2].value, 2);
}

TEST(Rendezvous, AnAbortIsForGoodAndTheFirstErrorWins) {
  Meeting meeting;
  Listener waiter;
  meeting.receive_async(key("x"), waiter);
  meeting.send(key("y"), 1);
  meeting.abort({Code::aborted, "first"});
  meeting.abort({Code::internal, "second"});
  EXPECT_EQ(waiter.code, Code::aborted);
  EXPECT_EQ(meeting.size(), 0U);
  EXPECT_TRUE(fails(Code::aborted, {"first"}, [&] { meeting.send(key("x"), 1); }));
  EXPECT_TRUE(fails(Code::aborted, {"first"}, [&] { meeting.receive(key("y")); }));
}

TEST(Rendezvous, CallsAReceiverOutsideItsLockAndRefusesThoseLeftAtItsEnd) {
  struct Relay final : Receiver<int> {
    // NOLINTNEXTLINE(*-exception-escape): nothing aborts this rendezvous
    void deliver(int value) noexcept override { meeting->send(key("y"), value + 1); }
    void refuse(const Error& /*error*/) noexcept override {}
    Meeting* meeting = nullptr;
  } relay;
  Listener left;
  {
    Meeting meeting;
    relay.meeting = &meeting;
    meeting.receive_async(key("x"), relay);
    meeting.send(key("x"), 1);
    EXPECT_EQ(meeting.receive(key("y")), 2);
    meeting.receive_async(key("z"), left);
  }
  EXPECT_EQ(left.code, Code::aborted);
}

/// Twenty times, sends its value and adds the other side's to it.
NumberExecutor player(const std::string& own, const std::string& other) {
  NumberGraph graph(1);
  std::size_t value = 0;
  for (int turn = 0; turn < 20; ++turn) {
    const std::size_t received = add_receive(graph, key(other + std::to_string(turn))).value;
    add_send(graph, key(own + std::to_string(turn)), value);
    value = add_sum(graph, {.inputs = {value, received}, .is_costly = true}).value;
  }
  return {std::move(graph), {value}};
}

TEST(Exchanges, ExecutorsWithOneThreadEachTradeValuesFrameByFrame) {
  const std::array players{player("a", "b"), player("b", "a")};
  Meeting meeting;
  in_threads(4, [&](int thread) {
    const int pair = thread / 2;
    const RunOptions<Number> options{.rendezvous = &meeting,
                                     .frame = static_cast<std::uint64_t>(pair)};
    EXPECT_EQ(results_of(players.at(static_cast<std::size_t>(thread % 2)), {pair + 1}, options),
              Ints{(pair + 1) << 20});
  });
  EXPECT_EQ(meeting.size(), 0U);
}

TEST(Exchanges, AnAbortEndsARunThatMissesAnInput) {
  Meeting meeting;
  const std::jthread aborter([&] {
    await_size(meeting, 21);
    meeting.abort({Code::aborted, "enough"});
  });
  EXPECT_TRUE(fails(Code::aborted, {"enough"},
                    [&] { results_of(player("a", "b"), {1}, {.rendezvous = &meeting}); }));
}

TEST(Exchanges, AFailureEndsTheRunThatWaitsForIt) {
  Meeting meeting;
  const std::jthread failing([&] {
    NumberGraph graph;
    add_send(graph, key("b0"), add_sum(graph, {}, [] { throw std::domain_error("broken"); }).value);
    EXPECT_THROW(results_of({std::move(graph), {}}, {}, {.rendezvous = &meeting}),
                 std::domain_error);
  });
  EXPECT_TRUE(fails(Code::aborted, {"broken"},
                    [&] { results_of(player("a", "b"), {1}, {.rendezvous = &meeting}); }));
}

TEST(Exchanges, ACancelledRunWithdrawsItsReceives) {
  Meeting meeting;
  const Cancellation cancellation;
  const std::jthread canceller([&] {
    await_size(meeting, 21);
    cancellation.cancel();
  });
  EXPECT_TRUE(fails(Code::cancelled, {}, [&] {
    results_of(player("a", "b"), {5},
               {.cancellation = &cancellation, .rendezvous = &meeting, .aborts_rendezvous = false});
  }));
  EXPECT_EQ(meeting.receive(key("a0")), 5);
  EXPECT_EQ(meeting.size(), 0U);
}

TEST(Exchanges, NeedARendezvous) {
  EXPECT_TRUE(
      fails(Code::failed_precondition, {"rendezvous"}, [] { results_of(player("a", "b"), {1}); }));
}

TEST(Exchanges, RefuseADoubleSentToAFloatReceive) {
  const ContextPtr ctx = make_cpu();
  Dataflow<Entry> graph;
  graph.require_dtype(add_receive(graph, key("x")).value, float32);
  const Executor<Entry, Workers> executor(std::move(graph), {0});
  rt::Rendezvous meeting;
  CallingThread caller;
  meeting.send(key("x"), ctx->scalar(1.0F));
  meeting.send(key("x"), ctx->scalar(1.0));
  EXPECT_TRUE(holds(executor.run({}, caller, {.rendezvous = &meeting})[0].get(), {1}));
  EXPECT_TRUE(fails(Code::internal, {"receive of x", "float64", "float32"},
                    [&] { executor.run({}, caller, {.rendezvous = &meeting}); }));
}

}  // namespace
}  // namespace rt::test
