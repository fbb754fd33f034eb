#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/checks.hpp"

/// What a jitted function means. plan_test.cpp covers what it compiles to.
namespace rt::test {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

using Signature = OnCpu;

TEST_F(Signature, HasDTypesAndShapesButNotValues) {
  int traces = 0;
  const auto twice = jit([&](const Tensor& x) {
    ++traces;
    return x + x;
  });
  EXPECT_TRUE(holds(twice(vec({1, 2})), {2, 4}));
  EXPECT_TRUE(holds(twice(vec({3, 4})), {6, 8}));
  EXPECT_EQ(traces, 1);
  EXPECT_TRUE(holds(twice(vec({1, 2, 3})), {2, 4, 6}));
  EXPECT_EQ(twice(ctx.ones({1, 2})).shape(), Shape(1, 2));
  EXPECT_EQ(twice(ctx.ones({2}, int32)).dtype(), int32);
  EXPECT_TRUE(holds(twice(vec({5, 6})), {10, 12}));
  EXPECT_EQ(traces, 4);
  EXPECT_EQ(twice.stats().compilations, 4U);
  EXPECT_EQ(twice.stats().calls, 6U);
}

TEST_F(Signature, AnyLayoutOfAnArgumentGivesItsValue) {
  const auto f = jit([](const Tensor& x) { return reshape(x, {4}) + 1; });
  const Tensor m = ctx.tensor<float>({1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(holds(f(m), {2, 3, 4, 5}));
  EXPECT_TRUE(holds(f(matrix_transpose(m)), {2, 4, 3, 5}));
  EXPECT_TRUE(holds(f(flip(m, 0)), {4, 5, 2, 3}));
  EXPECT_TRUE(holds(f(broadcast_to(slice(m, 0, 1, 2), {2, 2})), {4, 5, 4, 5}));
}

TEST_F(Signature, HasTheValuesOfConstants) {
  const auto bounded = jit([](const Tensor& x, int bound) { return minimum(x, bound); });
  for (const int bound : {1, 2, 3, 1}) {
    EXPECT_TRUE(holds(bounded(vec({5}), bound), {static_cast<double>(bound)}));
  }
  EXPECT_EQ(bounded.stats().compilations, 3U);
}

TEST_F(Signature, ComparesConstantsByTheirBits) {
  const auto over = jit([](const Tensor& x, double divisor) { return x / divisor; });
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(holds(over(vec({1}), 0.0), {inf}));
  EXPECT_TRUE(holds(over(vec({1}), -0.0), {-inf}));
  EXPECT_TRUE(holds(over(vec({1}), nan), {nan}));
  EXPECT_TRUE(holds(over(vec({1}), nan), {nan}));
  EXPECT_EQ(over.stats().compilations, 3U);
}

TEST_F(Signature, HasTheTypesOfConstants) {
  const auto plus = jit([](const Tensor& x, auto number) { return x + number; });
  EXPECT_EQ(plus(ctx.arange(1), 0).dtype(), int64);
  EXPECT_EQ(plus(ctx.arange(1), 0.0F).dtype(), float32);
}

TEST_F(Signature, HasTheContentsOfStrings) {
  const auto f = jit([](const Tensor& x, const std::string& a, const std::string& b) {
    return x * (a.back() - '0') + b.size();
  });
  std::string text = "a long prefix 2";
  EXPECT_TRUE(holds(f(vec({10}), text, std::string("a")), {21}));
  text.back() = '3';
  EXPECT_TRUE(holds(f(vec({10}), text, std::string("a")), {31}));
  EXPECT_TRUE(holds(f(vec({10}), std::string(text), std::string("a")), {31}));
  EXPECT_EQ(f.stats().compilations, 2U);
  EXPECT_TRUE(holds(f(vec({10}), std::string("12"), std::string("3")), {21}));
  EXPECT_TRUE(holds(f(vec({10}), std::string("1"), std::string("23")), {12}));
}

TEST_F(Signature, TakesVariablesAtAnyPosition) {
  const auto f =
      jit([](const auto& a, const auto& b, const auto& c) { return a * 100 + b * 10 + c; });
  const Variable one(vec({1}));
  const Variable two(vec({2}));
  const Tensor three = vec({3});
  EXPECT_TRUE(holds(f(one, three, three), {133}));
  EXPECT_TRUE(holds(f(three, one, two), {312}));
  EXPECT_TRUE(holds(f(three, two, one), {321}));
  EXPECT_TRUE(holds(f(two, three, one), {231}));
  EXPECT_EQ(f.stats().compilations, 3U);
  EXPECT_TRUE(holds(f(Variable(vec({4, 5})), three, one), {431, 531}));
}

TEST_F(Signature, OneTensorTwiceIsNotAssumedLater) {
  const auto f = jit([](const Tensor& a, const Tensor& b) { return a - b; });
  const Tensor x = vec({5});
  EXPECT_TRUE(holds(f(x, x), {0}));
  EXPECT_TRUE(holds(f(x, vec({2})), {3}));
}

TEST_F(Signature, OneVariableTwiceKeepsProgramOrder) {
  const auto f = jit([](const Variable& a, const Variable& b) {
    a.assign(a * 3);
    return a + b;
  });
  const auto fresh = [&] { return Variable(vec({1, 1})); };
  EXPECT_TRUE(holds(f(fresh(), fresh()), {4, 4}));
  const Variable shared = fresh();
  EXPECT_TRUE(holds(f(shared, shared), {6, 6}));
  EXPECT_TRUE(holds(f(fresh(), fresh()), {4, 4}));
}

TEST_F(Signature, AVariableMayBeBothCapturedAndPassed) {
  const Variable captured(vec({0}));
  const Variable other(vec({0}));
  // Whichever case is traced first must not be taken for the other.
  for (const auto& order : {std::array{captured, other}, std::array{other, captured}}) {
    const auto f = jit([&](const Variable& passed) {
      passed.assign(passed + 1);
      return captured * 10 + passed;
    });
    for (const Variable& passed : {order[0], order[1], order[0]}) {
      captured.assign(vec({1}));
      other.assign(vec({5}));
      EXPECT_TRUE(holds(f(passed), {&passed.state() == &captured.state() ? 22.0 : 16.0}));
    }
  }
}

TEST_F(Signature, ContainersGoInAndComeOut) {
  using Named = std::map<std::string, Tensor>;
  const auto f = jit([](const std::vector<Tensor>& list, const Named& named,
                        const std::optional<Variable>& scale) {
    Tensor total = named.at("bias");
    for (const Tensor& item : list) total += item;
    if (scale) total *= *scale;
    return std::tuple(Named{{"total", total}}, list.size(), std::vector{list.back(), -total});
  });
  const Named named{{"bias", vec({100})}};
  const std::optional<Variable> none;
  const auto [sums, count, rest] = f(std::vector{vec({1}), vec({2})}, named, none);
  EXPECT_TRUE(holds(sums.at("total"), {103}));
  EXPECT_EQ(count, 2U);
  EXPECT_TRUE(holds(rest.at(0), {2}));
  EXPECT_TRUE(holds(rest.at(1), {-103}));

  const auto scaled = f(std::vector{vec({1})}, named, std::optional(Variable(vec({2}))));
  EXPECT_TRUE(holds(std::get<0>(scaled).at("total"), {202}));
  EXPECT_EQ(std::get<1>(scaled), 1U);
}

TEST_F(Signature, CopiesShareOneCache) {
  const auto f = jit(square);
  const std::vector copies(2, f);
  for (const auto& copy : copies) EXPECT_TRUE(holds(copy(vec({3})), {9}));
  EXPECT_EQ(f.stats().compilations, 1U);
}

using Effects = OnCpu;

TEST_F(Effects, CapturedVariablesAreReadAtEachCallAndTensorsAreFrozen) {
  const Variable v(vec({1}));
  Tensor t = vec({10});
  const auto f = jit(ctx, [&] { return v + t; });
  EXPECT_TRUE(holds(f(), {11}));
  v.assign(vec({2}));
  t = vec({20});
  EXPECT_TRUE(holds(f(), {12}));
  EXPECT_EQ(f.stats().compilations, 1U);
}

TEST_F(Effects, KeepProgramOrder) {
  const Variable a(vec({1, 2}));
  const Variable b(vec({10, 20}));
  const auto f = jit(ctx, [&] {
    const Tensor first = a;
    a.assign(b);
    b.assign(flip(first, 0));
    const Tensor second = a;
    a.assign(a + 1);
    return std::pair(first, second);
  });
  const auto [first, second] = f();
  EXPECT_TRUE(holds(a, {11, 21}));
  EXPECT_TRUE(holds(b, {2, 1}));
  f();
  EXPECT_TRUE(holds(a, {3, 2}));
  EXPECT_TRUE(holds(b, {21, 11}));
  EXPECT_TRUE(holds(first, {1, 2}));
  EXPECT_TRUE(holds(second, {10, 20}));
}

TEST_F(Effects, AnUpdateLeavesEarlierSnapshotsAlone) {
  const Variable v(ctx.arange(1000, float32));
  const auto reverse = jit(ctx, [&] { v.assign(flip(v, 0) + 1); });
  const Tensor view = slice(v, 0, 0, 2);
  reverse();
  reverse();
  reverse();
  EXPECT_TRUE(holds(view, {0, 1}));
  EXPECT_TRUE(identical(v, 1002 - ctx.arange(1000, float32)));
}

TEST_F(Effects, AVariableMadeInsideStartsAfreshAtEachCall) {
  const auto f = jit([](const Tensor& x) {
    const Variable total(x);
    total.assign(total + 1);
    return total;
  });
  EXPECT_TRUE(holds(f(vec({1})), {2}));
  EXPECT_TRUE(holds(f(vec({5})), {6}));
}

TEST_F(Effects, ACallThatFailsLeavesVariablesAsTheyWere) {
  on_each_target([](AbstractContext& on) {
    const Variable v(on.zeros({100}));
    const auto f = jit([&](const Tensor& index) {
      v.assign(v + 1);
      return take(v, index);
    });
    EXPECT_TRUE(
        fails(Code::out_of_range, {"100"}, [&] { return f(on.scalar(100)).item<float>(); }));
    {
      const Tape tape(on);
      EXPECT_TRUE(fails(Code::out_of_range, {"100"}, [&] { f(on.scalar(100)); }));
    }
    EXPECT_TRUE(holds(sum(v), {0}));
    EXPECT_TRUE(holds(f(on.scalar(99)), {1}));
  });
}

TEST_F(Effects, ATraceThatThrowsLeavesNothingBehind) {
  const Variable v(vec({0}));
  bool throws = true;
  const auto f = jit(ctx, [&] {
    v.assign(v + 1);
    if (throws) throw std::logic_error("from the function");
  });
  EXPECT_THROW(f(), std::logic_error);
  EXPECT_TRUE(holds(v + 0, {0}));
  throws = false;
  f();
  EXPECT_TRUE(holds(v, {1}));
}

TEST_F(Effects, EachCallHasResultsOfItsOwn) {
  const auto total = jit([](const Tensor& x) { return sum(x); });
  const std::array results{total(vec({1, 2})), total(vec({3, 4})), total(vec({5, 6}))};
  EXPECT_TRUE(holds(results[0], {3}));
  EXPECT_TRUE(holds(results[1], {7}));
  EXPECT_TRUE(holds(results[2], {11}));
}

using Tracing = OnCpu;

TEST_F(Tracing, Nests) {
  const Variable calls(vec({0}));
  const auto inner = jit([&](const Tensor& x) {
    calls.assign(calls + 1);
    return x * 2;
  });
  const auto outer = jit([&](const Tensor& x) {
    const auto add_argument = jit([&](const Tensor& y) { return x + y; });
    return add_argument(inner(inner(x)));
  });
  EXPECT_TRUE(holds(outer(vec({1})), {5}));
  EXPECT_TRUE(holds(outer(vec({2})), {10}));
  EXPECT_TRUE(holds(inner(vec({2})), {4}));
  EXPECT_TRUE(holds(calls, {5}));
}

TEST_F(Tracing, ALongChainNeedsNoDeepStack) {
  const auto f = jit([](Tensor x) {
    for (int i = 0; i < 20'000; ++i) x += 1;
    return x;
  });
  EXPECT_TRUE(holds(f(vec({1})), {20'001}));
}

TEST_F(Tracing, ATracedTensorCannotBeRead) {
  const auto f = jit([](const Tensor& x) { return x * x.item<float>(); });
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { f(vec({2})); }));
  EXPECT_TRUE(holds(vec({2}) + 1, {3}));
}

TEST_F(Tracing, ATensorThatEscapesIsRefused) {
  Tensor leaked;
  jit([&](const Tensor& x) { leaked = x + 1; })(vec({1}));
  const Variable v(vec({0}));
  const auto captures = jit([&](const Tensor& x) { return x + leaked; });
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { square(leaked); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { flip(leaked, 0); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { v.assign(leaked); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { jit(square)(leaked); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"trace"}, [&] { captures(vec({1})); }));
  EXPECT_TRUE(holds(v, {0}));
}

TEST_F(Tracing, RefusesWhatWouldActOnlyOnce) {
  const auto reseeds = jit(ctx, [&] { ctx.seed(1); });
  EXPECT_TRUE(fails(Code::failed_precondition, {"seed", "jit"}, reseeds));
  Tape outside(ctx);
  const auto watches = jit([&](const Tensor& x) { outside.watch(x); });
  EXPECT_TRUE(fails(Code::failed_precondition, {"tape", "inside"}, [&] { watches(vec({1})); }));
}

TEST_F(Tracing, AFunctionWithoutTensorsMustNameItsContext) {
  const auto ones = [&](int size) { return ctx.ones({size}); };
  EXPECT_TRUE(fails(Code::invalid_argument, {"jit(ctx"}, [&] { jit(ones)(2); }));
  EXPECT_TRUE(holds(jit(ctx, ones)(2), {1, 1}));
}

TEST_F(Tracing, OneThreadTracesWhileAnotherDifferentiates) {
  const Tensor x = ctx.scalar(3.0F);
  in_threads(2, [&](int thread) {
    for (int i = 0; i < 200; ++i) {
      if (thread == 0) {
        EXPECT_TRUE(holds(jit([](const Tensor& a) { return a * a + 1; })(x), {10}));
      } else {
        EXPECT_TRUE(holds(grad(square)(x), {6}));
      }
    }
  });
}

TEST_F(Tracing, ThreadsShareOneFunction) {
  on_each_target([](AbstractContext& on) {
    const auto f = jit([](const Tensor& x) { return sum(matmul(x + 1, x)); });
    in_threads(4, [&](int thread) {
      const Tensor x = on.full({32, 32}, thread);
      for (int i = 0; i < 50; ++i) EXPECT_TRUE(holds(f(x), {32768.0 * thread * (thread + 1)}));
    });
    EXPECT_EQ(f.stats().calls, 200U);
  });
}

}  // namespace
}  // namespace rt::test
