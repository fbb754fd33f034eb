#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/interop.hpp>
#include <rt/real_time.hpp>

#include "support/checks.hpp"

/// Work that is done once and kept: packed weights, what a loop repeats, and the plans of calls.
namespace rt::test {
namespace {

using In = const Tensor&;
using Unary = std::function<Tensor(In)>;

class Reuse : public OnCpu {
 protected:
  static constexpr std::size_t weight_bytes = std::size_t{512} * 500 * sizeof(float);

  /// Every sum of their products is exact.
  [[nodiscard]] Tensor whole_numbers(const Shape& shape) const {
    return floor(ctx.uniform(shape) * 7) - 3;
  }
  [[nodiscard]] std::size_t in_use() const { return ctx.device("CPU").memory().in_use; }

  /// Gives the same weight each time, in memory of its own.
  [[nodiscard]] Tensor weight() const { return ctx.tensor(elements, {500, 512}); }
  static Tensor layer(In x, In w) { return matmul(x, matrix_transpose(w)); }

  const Floats elements = whole_numbers({500, 512}).to_vector<float>();
  const Tensor x = whole_numbers({3, 512});
  const Tensor expected = layer(x, weight());
};

TEST_F(Reuse, FunctionsAndSignaturesShareOnePackedForm) {
  const Tensor w = weight();
  const auto first = jit([&](In rows) { return layer(rows, w); });
  const auto second = jit([&](In rows) { return layer(rows, w) * 2; });
  EXPECT_TRUE(identical(first(x), expected));
  EXPECT_TRUE(mentions(first.plan(x).text, {"packed"}));
  const std::size_t before = in_use();
  EXPECT_TRUE(identical(first(slice(x, 0, 0, 1)), slice(expected, 0, 0, 1)));
  EXPECT_TRUE(identical(second(x), expected * 2));
  EXPECT_EQ(in_use(), before);
}

TEST_F(Reuse, APackedFormGoesWithItsTensorAndCanBeDeclined) {
  const std::size_t before = in_use();
  for (const bool packs : {true, false}) {
    const Tensor w = weight();
    EXPECT_TRUE(identical(jit([&](In rows) { return layer(rows, w); }, {.packs_weights = packs})(x),
                          expected));
    EXPECT_EQ((in_use() - before) / weight_bytes, packs ? 2U : 1U);
  }
  EXPECT_EQ(in_use(), before);
}

TEST_F(Reuse, APackedFormReplacesAVariablesValueUntilThatIsNeeded) {
  const std::vector<std::function<Tensor(const Variable&)>> readers{
      [](const Variable& w) { return w.read(); },
      [](const Variable& w) { return jit([](const Variable& v) { return v * 1; })(w); },
      [&](const Variable& w) {
        const Scope mode = ctx.with_async();
        const Tensor poisoned = take(weight(), ctx.full({500}, 500, int64), 0);
        w.assign(poisoned);
        EXPECT_TRUE(fails(Code::out_of_range, {"500"}, [&] { ctx.synchronize(); }));
        return w.read();
      }};
  for (const auto& read : readers) {
    const std::size_t before = in_use();
    const Variable w(weight());
    const auto f = jit([&](In rows) { return layer(rows, w); });
    for (int call = 0; call < 2; ++call) EXPECT_TRUE(identical(f(x), expected));
    EXPECT_TRUE(identical(f(slice(x, 0, 0, 1)), slice(expected, 0, 0, 1)));
    EXPECT_EQ((in_use() - before) / weight_bytes, 1U);
    EXPECT_TRUE(identical(read(w), weight()));
    EXPECT_TRUE(identical(f(x), expected));
  }
}

TEST_F(Reuse, AnAssignmentIsSeenInEveryMode) {
  for (const Compilation mode : {Compilation::strict, Compilation::lazy, Compilation::background}) {
    for (const bool is_async : {false, true}) {
      const Variable w(weight());
      const auto f = jit([&](In rows) { return layer(rows, w); }, {.mode = mode});
      const Scope scope = ctx.with_async(is_async);
      for (std::int64_t round = 1; round < 8; ++round) {
        const std::int64_t rows = round % 3 + 1;
        EXPECT_TRUE(identical(f(slice(x, 0, 0, rows)), slice(expected, 0, 0, rows) * round));
        w.assign(weight() * (round + 1));
      }
    }
  }
}

TEST_F(Reuse, AWeightThatTheApplicationWritesIsPackedAgain) {
  const Variable w(weight());
  const Tensor value = w.read();
  const auto f = jit([&](In rows) { return layer(rows, w); });
  EXPECT_TRUE(identical(f(x), expected));
  const Loan loan = lend(value);
  for (int round = 0; round < 2; ++round) {
    static_cast<float*>(loan.data)[round] += 1;
    EXPECT_TRUE(identical(f(x), layer(x, w)));
  }
}

TEST_F(Reuse, ThreadsCallAndReadWhileAWeightIsPacked) {
  const Variable w(weight());
  const auto f = jit([&](In rows) { return layer(rows, w); });
  in_threads(4, [&](int thread) {
    for (int round = 0; round < 10; ++round) {
      if (thread == 0) w.assign(weight());
      EXPECT_TRUE(identical(thread == 1 && round > 5 ? layer(x, w) : f(x), expected));
    }
  });
}

TEST_F(Reuse, RunningOutOfMemoryDropsPackedForms) {
  const ContextPtr context =
      simulated_context({.devices = {{"CPU", {.limit = 5 * weight_bytes / 2}}}});
  const Scope scope = context->on("CPU");
  const Tensor w = context->ones({500, 512});
  EXPECT_TRUE(
      holds(max(jit([&](In rows) { return layer(rows, w); })(context->ones({1, 512}))), {512}));
  EXPECT_TRUE(holds(max(w + w), {2}));
}

TEST_F(Reuse, PackingAndRestoringMakeRoomForThemselves) {
  const ContextPtr context =
      simulated_context({.devices = {{"CPU", {.limit = 9 * weight_bytes / 2}}}});
  const Scope scope = context->on("CPU");
  const Tensor row = context->ones({1, 512});
  const Tensor captured = context->ones({500, 512});
  const Variable w(context->ones({500, 512}));
  const auto with_capture = jit([&](In rows) { return layer(rows, captured); });
  with_capture(row);
  {
    const Tensor ballast = context->ones({500, 512});
    EXPECT_TRUE(holds(max(jit([&](In rows) { return layer(rows, w); })(row)), {512}));
  }
  with_capture(row);
  EXPECT_TRUE(holds(max(w.read()), {1}));
}

TEST_F(Reuse, APlanPacksAgainWhenItLoads) {
  const Variable w(weight());
  RealTimePlan plan = jit([&](In rows) { return layer(rows, w * 2); }).prepare(x);
  const Floats input = x.to_vector<float>();
  Floats output(static_cast<std::size_t>(expected.size()));
  for (const int factor : {2, -2}) {
    for (int run = 0; run < 2; ++run) {
      EXPECT_EQ(plan.run({input}, {output}), Status::ok);
      EXPECT_EQ(output, (expected * factor).to_vector<float>());
    }
    w.assign(-w.read());
    plan.load();
  }
}

TEST_F(Reuse, ALoopDoesWhatIsTheSameInEachTurnOnce) {
  const Tensor w = whole_numbers({24, 24});
  const Tensor places = ctx.tensor<std::int64_t>({0, 3, 3}, {3});
  const auto turn = [&](In state, In row) {
    const Tensor counts = scatter_add(sum(w, 0), places, slice(row, 0, 0, 3));
    const Tensor next = clip(matmul(state, matrix_transpose(matmul(w, w))) + counts + row, -9, 9);
    return std::pair(next, sum(next));
  };
  for (const Direction direction : {Direction::forwards, Direction::backwards}) {
    const Unary f = [&](In rows) {
      const auto [last, sums] = scan(turn, ctx.ones({24}), rows, direction);
      return concat({last, sums});
    };
    for (const std::int64_t length : {3, 8, 21}) {
      const Tensor rows = whole_numbers({length, 24});
      EXPECT_TRUE(identical(jit(f)(rows), f(rows)));
    }
    EXPECT_TRUE(mentions(jit(f).plan(ctx.ones({8, 24})).text, {"once: matmul[24, 24][24, 24]"}));
  }
}

TEST_F(Reuse, ALoopOfOneKernelMovesThroughItsRows) {
  on_each_target([](AbstractContext& context) {
    const auto turn = [](In state, In row) { return std::pair(row - state, state * row); };
    for (const Direction direction : {Direction::forwards, Direction::backwards}) {
      const Unary f = [&](In rows) {
        return scan(turn, context.ones({5}), rows, direction).second;
      };
      for (const std::int64_t length : {8, 9, 40}) {
        const Tensor rows = astype(reshape(context.arange(length * 5), {length, 5}), float32);
        EXPECT_TRUE(identical(jit(f)(rows), f(rows)));
      }
    }
  });
}

TEST_F(Reuse, AnEagerOpThatRecursKeepsItsResultAndItsErrors) {
  const Tensor square = ctx.normal({9, 9});
  const Tensor row = ctx.normal({9});
  const std::vector<Unary> ops{
      [&](In a) { return a + row; },           [&](In a) { return a * 2 - row * 3; },
      [](In a) { return sum(a, 0); },          [](In a) { return sum(a, 1); },
      [&](In a) { return matmul(a, square); }, [](In a) { return concat({a, a}, 1); },
      [](In a) { return softmax(a); }};
  for (const Unary& op : ops) {
    const std::vector inputs{square, matrix_transpose(square), flip(square, 1),
                             astype(square, float64)};
    std::vector<Tensor> first;
    for (const Tensor& input : inputs) first.push_back(op(input));
    for (std::size_t call = 0; call < 400; ++call) {
      ASSERT_TRUE(identical(op(inputs[call % 4]), first[call % 4])) << call;
    }
  }
  const auto pick = [&](std::int64_t index) {
    return take(square, ctx.full({2}, index, int64), 0);
  };
  for (int call = 0; call < 200; ++call) ASSERT_TRUE(identical(pick(-1), pick(8)));
  EXPECT_TRUE(fails(Code::out_of_range, {"9"}, [&] { pick(9); }));
}

TEST_F(Reuse, AFunctionWithOneSignatureNoticesEveryChange) {
  const Tensor one = vec({1});
  const auto make = [&] {
    auto f = jit([](In a, int factor) { return a * factor; });
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(f(one, 2), {2}));
    return f;
  };
  EXPECT_TRUE(holds(make()(one, 3), {3}));
  EXPECT_TRUE(holds(make()(vec({1, 2}), 2), {2, 4}));
  EXPECT_EQ(make()(astype(one, float64), 2).dtype(), float64);
  const auto f = make();
  EXPECT_TRUE(holds(grad([&](In a) { return sum(f(a, 2)); })(one), {2}));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"another context"}, [&] { f(make_cpu()->ones({1}), 2); }));
  EXPECT_EQ(f.stats().calls, 5U);
}

TEST_F(Reuse, ALargeFunctionKeepsFewerSignatures) {
  const auto chain = [](Tensor y) {
    for (int link = 0; link < 99; ++link) y = -y;
    return y;
  };
  const auto f = jit(chain, {.cache_ops = 2500});
  for (std::int64_t size = 1; size < 50; ++size) f(ctx.ones({size}));
  EXPECT_EQ(f.stats().cached, 24U);
}

}  // namespace
}  // namespace rt::test
