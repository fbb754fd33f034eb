#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "support/checks.hpp"

namespace rt::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

/// The gradient of `sum(f(x))`, which must be the same inside `jit`.
Tensor slope(const Function& f, const Tensor& x) {
  const auto gradient = grad([&](const Tensor& argument) { return sum(f(argument)); });
  Tensor eager = gradient(x);
  EXPECT_TRUE(identical(jit(gradient)(x) + 0, eager + 0));
  return eager;
}

Tensor cube(const Tensor& x) { return x * x * x; }

using Kinks = OnCpu;

TEST_F(Kinks, ReluAndAbsAreFlatAtZero) {
  const Tensor x = vec({-2, -0.0F, 0, 3});
  EXPECT_TRUE(holds(slope(relu, x), {0, 0, 0, 1}));
  EXPECT_TRUE(holds(slope(abs, x), {-1, 0, 0, 1}));
}

TEST_F(Kinks, TiesOfMaximumAndMinimumSplitEvenly) {
  const Tensor x = vec({1, 2, 3});
  const Tensor twos = vec({2, 2, 2});
  EXPECT_TRUE(holds(slope([&](const Tensor& a) { return maximum(a, twos); }, x), {0, 0.5, 1}));
  EXPECT_TRUE(holds(slope([&](const Tensor& b) { return maximum(2, b); }, x), {0, 0.5, 1}));
  EXPECT_TRUE(holds(slope([&](const Tensor& a) { return minimum(a, 2); }, x), {1, 0.5, 0}));
  EXPECT_TRUE(holds(slope([&](const Tensor& b) { return minimum(twos, b); }, x), {1, 0.5, 0}));
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return maximum(a, a); }, x), {1, 1, 1}));
}

TEST_F(Kinks, TiesOfMaxAndMinSplitEvenly) {
  const Tensor x = ctx.tensor<float>({5, 1, 5, 2, 3, 3, 3, 3}, {2, 4});
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return max(a, 1); }, x),
                    {0.5, 0, 0.5, 0, 0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return min(a, 1); }, x),
                    {0, 1, 0, 0, 0.25, 0.25, 0.25, 0.25}));
}

TEST_F(Kinks, PowIsFiniteAtAZeroBase) {
  const Tensor bases = vec({0, 3});
  const Floats by_exponent =
      slope([&](const Tensor& b) { return pow(bases, b); }, vec({2, 2})).to_vector<float>();
  EXPECT_EQ(by_exponent[0], 0);
  EXPECT_FLOAT_EQ(by_exponent[1], 9 * std::log(3.0F));

  const Tensor exponents = vec({0, 1, 2, 2});
  EXPECT_TRUE(holds(slope([&](const Tensor& a) { return pow(a, exponents); }, vec({0, 0, 0, -3})),
                    {0, 1, 0, -6}));
}

TEST_F(Kinks, ProdHandlesZeros) {
  const Tensor x = ctx.tensor<float>({2, 3, 4, 2, 0, 4, 0, 3, 0}, {3, 3});
  EXPECT_TRUE(
      holds(slope([](const Tensor& a) { return prod(a, 1); }, x), {12, 8, 6, 0, 8, 0, 0, 0, 0}));
}

TEST_F(Kinks, SaturatedActivationsHaveNoNaN) {
  const Tensor x = vec({-1000, 1000});
  EXPECT_TRUE(holds(slope(sigmoid, x), {0, 0}));
  EXPECT_TRUE(holds(slope(tanh, x), {0, 0}));
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return log_softmax(a); }, x), {1, -1}));
  EXPECT_TRUE(holds(slope(sigmoid, vec({0})), {0.25}));
}

TEST_F(Kinks, NothingFlowsThroughStopGradientOrIntegers) {
  const Tensor x = vec({2, 3});
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return a * stop_gradient(a); }, x), {2, 3}));
  EXPECT_TRUE(holds(slope([](const Tensor& a) { return a * astype(a, int32); }, x), {2, 3}));
}

using Tapes = OnCpu;

TEST_F(Tapes, AGradientHasTheDTypeOfItsSource) {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const Tensor x = astype(ctx.tensor<float>({1, 2}, {1, 2}), dtype);
    const auto f = [&](const Tensor& a) { return matmul(a, matrix_transpose(a)) * vec({3}); };
    EXPECT_TRUE(identical(slope(f, x), x * 6)) << dtype;
  }
}

TEST_F(Tapes, GradientEndsATapeUnlessItIsPersistent) {
  const Tensor x = ctx.scalar(2.0F);
  Tape lasting(ctx, persistent);
  Tape once(ctx);
  lasting.watch(x);
  once.watch(x);
  const Tensor y = cube(x);
  EXPECT_TRUE(holds(once.gradient(y, x), {12}));
  EXPECT_TRUE(fails(Code::failed_precondition, {"persistent"}, [&] { once.gradient(y, x); }));

  EXPECT_TRUE(holds(lasting.gradient(y, x), {12}));
  EXPECT_TRUE(holds(lasting.gradient(y, x), {12}));
  EXPECT_TRUE(holds(lasting.gradient(y * x, x), {32}));
}

TEST_F(Tapes, UnconnectedAndUnwatchedSourcesGetZeros) {
  const Tensor x = vec({1, 2});
  const Tensor unwatched = vec({3, 4});
  const Tensor unused = ctx.ones({2, 3}, float64);
  const Variable unread(ctx.ones({4}));
  Tape tape(ctx);
  tape.watch(x);
  tape.watch(unused);
  const std::vector<Tensor> found = tape.gradient(x * unwatched, {x, unwatched, unused, unread, x});
  ASSERT_EQ(found.size(), 5U);
  EXPECT_TRUE(holds(found[0], {3, 4}));
  EXPECT_TRUE(holds(found[1], {0, 0}));
  EXPECT_TRUE(identical(found[2], zeros_like(unused)));
  EXPECT_TRUE(identical(found[3], ctx.zeros({4})));
  EXPECT_TRUE(holds(found[4], {3, 4}));
}

TEST_F(Tapes, TheTargetAndIntermediateValuesCanBeSources) {
  const Tensor x = vec({3});
  Tape tape(ctx);
  tape.watch(x);
  const Tensor middle = x * 2;
  const Tensor y = square(middle);
  const std::vector<Tensor> found = tape.gradient(y, std::vector{y, middle, x});
  EXPECT_TRUE(holds(found.at(0), {1}));
  EXPECT_TRUE(holds(found.at(1), {12}));
  EXPECT_TRUE(holds(found.at(2), {24}));
}

TEST_F(Tapes, ReadsOfAVariableAreSnapshotsWhoseGradientsSum) {
  const auto step = [&](const Variable& v) {
    Tape tape(ctx);
    const Tensor before = square(v);
    v.assign(v * 10);
    return tape.gradient(before + square(v), v);
  };
  EXPECT_TRUE(holds(step(Variable(vec({3}))), {6 + 60}));
  EXPECT_TRUE(holds(jit(step)(Variable(vec({3}))), {6 + 60}));
}

TEST_F(Tapes, AssignIsNotRecorded) {
  const Variable v(vec({0}));
  const auto through_variable = [&](const Tensor& x) {
    v.assign(x);
    return v * x;
  };
  EXPECT_TRUE(holds(slope(through_variable, vec({5})), {5}));
  EXPECT_TRUE(holds(slope(jit(through_variable), vec({5})), {5}));
  const auto through_first_value = [](const Tensor& x) { return Variable(x) * x; };
  EXPECT_TRUE(holds(slope(through_first_value, vec({5})), {5}));
  EXPECT_TRUE(holds(slope(jit(through_first_value), vec({5})), {5}));
}

TEST_F(Tapes, TwoVariablesWithOneFirstValueAreToldApart) {
  const Tensor initial = vec({1});
  const Variable a(initial);
  const Variable b(initial);
  b.assign(a);
  Tape tape(ctx);
  const std::vector<Tensor> found = tape.gradient(a * 2 + b * 3 + initial, std::vector{a, b});
  EXPECT_TRUE(holds(found.at(0), {2}));
  EXPECT_TRUE(holds(found.at(1), {3}));
}

TEST_F(Tapes, Nest) {
  const Variable v(ctx.scalar(2.0F));
  Tape outer(ctx);
  Tape inner(ctx);
  const Tensor first = inner.gradient(cube(v), v);
  EXPECT_TRUE(holds(first, {12}));
  EXPECT_TRUE(holds(outer.gradient(first * v, v), {36}));
  EXPECT_TRUE(holds(grad(grad(grad(cube)))(v), {6}));
}

TEST_F(Tapes, AnInnerGradientTreatsACapturedArgumentAsConstant) {
  const auto f = [](const Tensor& x) {
    return x * grad([&](const Tensor& y) { return x + y; })(x);
  };
  EXPECT_TRUE(holds(slope(f, ctx.scalar(5.0F)), {1}));
}

TEST_F(Tapes, MayEndInAnyOrder) {
  const Variable v(ctx.scalar(2.0F));
  std::optional<Tape> outer(std::in_place, ctx);
  Tape inner(ctx);
  const Tensor y = square(v);
  outer.reset();
  EXPECT_TRUE(holds(inner.gradient(y * v, v), {12}));
}

TEST_F(Tapes, ReachWhatAJittedFunctionCaptures) {
  const Tensor captured = vec({2});
  const Variable v(vec({3}));
  const auto f = jit([&](const Tensor& x) { return x * captured * v; });
  for (const float value : {5.0F, 7.0F}) {
    const Tensor x = vec({value});
    Tape tape(ctx);
    tape.watch(x);
    tape.watch(captured);
    const std::vector<Tensor> found = tape.gradient(f(x), {x, captured, v});
    EXPECT_TRUE(holds(found.at(0), {6}));
    EXPECT_TRUE(holds(found.at(1), {3 * value}));
    EXPECT_TRUE(holds(found.at(2), {2 * value}));
  }
}

TEST_F(Tapes, DifferentiateTheDecompositionOfACompositeWithoutARule) {
  static constexpr Composite scaled_cube{
      "scaled_cube",
      [](const Operation& op, Inputs x, std::span<Tensor> y) { y[0] = cube(*x[0]) * op.ints[0]; }};
  const auto f = [](const Tensor& x) {
    return apply_op({.op = Op::composite, .composite = &scaled_cube, .ints = {5}}, x);
  };
  EXPECT_TRUE(holds(f(vec({1, 2})), {5, 40}));
  EXPECT_TRUE(holds(slope(f, vec({1, 2})), {15, 60}));
  EXPECT_TRUE(holds(grad(grad(f))(vec({2})), {60}));
}

TEST_F(Tapes, FollowEachOutputOfAComposite) {
  static constexpr Composite powers{"powers",
                                    [](const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
                                      y[0] = *x[0];
                                      y[1] = square(*x[0]);
                                      y[2] = cube(*x[0]);
                                    },
                                    nullptr, 3};
  const auto first_and_last = [&](const Tensor& x) {
    std::array<Tensor, 3> y;
    ctx.execute({.op = Op::composite, .composite = &powers}, std::array{&x}, y);
    return y[0] + y[2];
  };
  EXPECT_TRUE(holds(jit(first_and_last)(vec({1, 2})), {2, 10}));
  EXPECT_TRUE(holds(slope(first_and_last, vec({1, 2})), {4, 13}));
  EXPECT_TRUE(holds(slope(jit(first_and_last), vec({1, 2})), {4, 13}));
}

TEST_F(Tapes, ADeepChainNeedsNoDeepStack) {
  const Tensor x = ctx.scalar(1.0F);
  Tape tape(ctx);
  tape.watch(x);
  Tensor y = x;
  for (int i = 0; i < 200'000; ++i) y += 1;
  EXPECT_TRUE(holds(y, {200'001}));
  EXPECT_TRUE(holds(tape.gradient(y, x), {1}));
}

TEST_F(Tapes, RecordOnlyTheirOwnThread) {
  const Variable v(vec({3}));
  Tape tape(ctx);
  Tensor elsewhere;
  in_threads(1, [&](int /*index*/) { elsewhere = v * 2; });
  EXPECT_TRUE(holds(tape.gradient(elsewhere * v, v), {6}));
}

TEST_F(Tapes, RefuseWhatHasNoGradient) {
  EXPECT_TRUE(fails(Code::invalid_argument, {"int64"}, [&] { Tape(ctx).watch(ctx.arange(2)); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"grad", "[2]"}, [&] { grad(cube)(vec({1, 2})); }));
  EXPECT_TRUE(holds(grad(cube)(vec({2})), {12}));
}

}  // namespace
}  // namespace rt::test
