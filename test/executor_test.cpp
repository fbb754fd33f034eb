#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/dataflow.hpp"

namespace rt::test {
namespace {

TEST(Executors, DoubleOneTenTimes) {
  NumberGraph graph(1);
  std::size_t value = 0;
  for (int i = 0; i < 10; ++i) value = add_sum(graph, {.inputs = {value, value}}).value;
  EXPECT_EQ(results_of({std::move(graph), {value}}, {1}), Ints{1024});
}

TEST(Executors, SumARandomTreeOfOnesOnManyThreadsAtOnce) {
  std::mt19937 random(1);
  NumberGraph graph(1);
  std::vector<std::size_t> terms(4096, 0);
  const auto draw = [&] {
    std::swap(terms[random() % terms.size()], terms.back());
    const std::size_t term = terms.back();
    terms.pop_back();
    return term;
  };
  while (terms.size() > 1) {
    terms.push_back(
        add_sum(graph, {.inputs = {draw(), draw()}, .is_costly = random() % 2 == 0}).value);
  }
  const NumberExecutor executor(std::move(graph), terms);
  ThreadPool pool(3);
  in_threads(3, [&](int thread) {
    for (int run = 0; run < 4; ++run)
      EXPECT_EQ(results_of(executor, {thread}, pool), Ints{4096 * thread});
  });
}

TEST(Executors, GiveEachReaderItsValue) {
  NumberGraph graph(2);
  const std::size_t many = add_sum(graph, {.inputs = {0, 0}, .outputs = 6}).value;
  const std::size_t ten = graph.add_constant(10).value;
  const std::size_t last = add_sum(graph, {.inputs = {many + 5, ten, 1, many}}).value;
  EXPECT_EQ(results_of({std::move(graph), {last, 0, many, many, ten}}, {1, 100}),
            (Ints{114, 1, 2, 2, 10}));
}

TEST(Executors, RunALongChainAndLetGoOfEachValueAfterItsLastReader) {
  using Token = BasicEntry<std::shared_ptr<int>>;
  constexpr std::size_t length = 100'000;
  std::weak_ptr<int> previous;
  Dataflow<Token> graph(1);
  for (std::size_t i = 0; i < length; ++i) {
    graph.add({.inputs = {i}}, [&](const NodeCall<Token>& call) {
      const std::shared_ptr<int>& input = call.inputs[0].get();
      const bool is_tidy = previous.expired() && input.use_count() == 1;
      previous = input;
      call.outputs[0] = Token(std::make_shared<int>(*input + (is_tidy ? 1 : 0)));
    });
  }
  Token start(std::make_shared<int>(0));
  CallingThread caller;
  const Executor<Token, CallingThread> chain(std::move(graph), {length});
  EXPECT_EQ(*chain.run({&start, 1}, caller)[0].get(), int{length});
}

TEST(Executors, RunALongChainOfAsyncNodesThatFinishAtOnce) {
  constexpr std::size_t length = 100'000;
  NumberGraph graph(1);
  for (std::size_t i = 0; i < length; ++i) {
    graph.add_async({.inputs = {i}},
                    [](AsyncCall<Number>& call) { call.deliver(call.inputs[0].get() + 1); });
  }
  EXPECT_EQ(results_of({std::move(graph), {length}}, {0}), Ints{length});
}

TEST(Executors, ControlEdgesOrderNodesThatShareNoValue) {
  std::string order;
  NumberGraph graph;
  const std::size_t slow = add_sum(graph, {.is_costly = true}, [&] { order += 'a'; }).node;
  const std::size_t next =
      add_sum(graph, {.outputs = 0, .after = {slow}}, [&] { order += 'b'; }).node;
  add_sum(graph, {.after = {slow, next, next}}, [&] { order += 'c'; });
  results_of({std::move(graph), {}});
  EXPECT_EQ(order, "abc");
}

TEST(Executors, CopyAReferenceWhenItsReaderRuns) {
  int variable = 1;
  std::mutex mutex;
  NumberGraph graph(1);
  const std::size_t before = add_sum(graph, {.inputs = {0}}).node;
  const std::size_t write =
      graph
          .add({.inputs = {0}, .outputs = 0, .after = {before}, .references = {0}},
               [](const NodeCall<Number>& call) {
                 const auto [value, guard] = call.inputs[0].as_reference();
                 const std::scoped_lock lock(*guard);
                 *value = 7;
               })
          .node;
  const std::size_t later = add_sum(graph, {.inputs = {0}, .after = {write}}).value;
  const NumberExecutor executor(std::move(graph), {1, later});
  CallingThread caller;
  Number argument = Number::reference(variable, mutex);
  NumberExecutor::Entries results = executor.run({&argument, 1}, caller);
  EXPECT_EQ(results[0].get(), 1);
  EXPECT_EQ(results[1].get(), 7);
  for (Number other : {Number(1), Number::constant(variable)}) {
    EXPECT_TRUE(fails(Code::invalid_argument, {"input 0", "reference"},
                      [&] { executor.run({&other, 1}, caller); }));
  }
}

TEST(Executors, GiveAnUninitialisedReferenceOnlyToANodeThatInitialises) {
  const auto run = [](const NodeSpec& spec) {
    Dataflow<Entry> graph(1);
    graph.add(spec, [](const NodeCall<Entry>&) {});
    Tensor variable;
    std::mutex mutex;
    Entry argument = Entry::reference(variable, mutex);
    CallingThread caller;
    Executor<Entry, Workers>(std::move(graph), {}).run({&argument, 1}, caller);
  };
  NodeSpec spec{.name = "assign", .inputs = {0}, .outputs = 0};
  EXPECT_TRUE(fails(Code::failed_precondition, {"assign", "uninitialised"}, [&] { run(spec); }));
  spec.references.push_back(0);
  EXPECT_TRUE(fails(Code::failed_precondition, {"assign", "uninitialised"}, [&] { run(spec); }));
  spec.initialises = true;
  run(spec);
}

TEST(Executors, ReportAMissingOutput) {
  NumberGraph graph;
  add_sum(graph, {.outputs = 2});
  graph.add({.name = "lazy", .outputs = 2},
            [](const NodeCall<Number>& call) { call.outputs[0] = Number(1); });
  add_sum(graph, {.inputs = {2}}, [] { ADD_FAILURE(); });
  EXPECT_TRUE(
      fails(Code::internal, {"lazy", "output 1"}, [&] { results_of({std::move(graph), {}}); }));
}

TEST(Executors, RefuseMalformedGraphsAndCalls) {
  NumberGraph graph(1);
  EXPECT_TRUE(fails(Code::invalid_argument, {"value 1"}, [&] { add_sum(graph, {.inputs = {1}}); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"node 0"}, [&] { add_sum(graph, {.after = {0}}); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"input 0"}, [&] { add_sum(graph, {.references = {0}}); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"value 1"}, [] { NumberExecutor(NumberGraph(1), {1}); }));
  const std::size_t value = add_sum(graph, {.inputs = {0, 0}}).value;
  const NumberExecutor executor(std::move(graph), {value});
  EXPECT_EQ(results_of(executor, {2}), Ints{4});
  EXPECT_TRUE(fails(Code::invalid_argument, {"arguments"}, [&] { results_of(executor, {1, 2}); }));
  Number empty;
  CallingThread caller;
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"no value"}, [&] { executor.run({&empty, 1}, caller); }));
}

TEST(Executors, StopBetweenNodesOnceCancelled) {
  const Cancellation cancellation;
  NumberGraph graph;
  const std::size_t first = add_sum(graph, {}, [&] { cancellation.cancel(); }).value;
  add_sum(graph, {.inputs = {first}}, [] { ADD_FAILURE(); });
  const NumberExecutor executor(std::move(graph), {});
  EXPECT_TRUE(fails(Code::cancelled, {}, [&] { results_of(executor, {}, {&cancellation}); }));
  const Cancellation late = Cancellation::after(std::chrono::seconds(0));
  EXPECT_TRUE(fails(Code::deadline_exceeded, {}, [&] { results_of(executor, {}, {&late}); }));
}

}  // namespace
}  // namespace rt::test
