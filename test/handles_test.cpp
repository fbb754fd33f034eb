#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/checks.hpp"

/// Tapes tell tensors apart by their handles, and `jit` runs functions on stand-ins. Neither may
/// change a result.
namespace rt::test {
namespace {

using Handles = OnCpu;

TEST_F(Handles, EqualResultsOfJitAreSeparateSources) {
  const auto [a, b] = jit(ctx, [&] { return std::pair{ctx.zeros({1}), ctx.zeros({1})}; })();
  const Tensor x = vec({3});
  const Tensor constant = jit(stop_gradient)(x);
  Tape tape(ctx);
  for (const Tensor& source : {a, b, x}) tape.watch(source);
  const std::vector<Tensor> slopes = tape.gradient(a * 3 + b * 5 + x * constant, {a, b, x});
  EXPECT_TRUE(holds(slopes[0], {3}));
  EXPECT_TRUE(holds(slopes[1], {5}));
  EXPECT_TRUE(holds(slopes[2], {3}));
}

TEST_F(Handles, EqualGradientsAreSeparateSources) {
  const Variable a(vec({1}));
  const Variable b(vec({1}));
  Tape first(ctx);
  const std::vector<Tensor> ones = first.gradient(a + b, {a, b});
  Tape second(ctx);
  second.watch(ones[0]);
  EXPECT_TRUE(holds(second.gradient(ones[0] * 2 + ones[1] * 7, ones[0]), {2}));
}

TEST_F(Handles, AViewThatChangesNothingIsASourceOfItsOwn) {
  const Tensor x = vec({1});
  for (const Tensor& view : {broadcast_to(x, {1}), reshape(x, {1})}) {
    Tape tape(ctx);
    tape.watch(view);
    EXPECT_TRUE(holds(tape.gradient(view + x * 10, view), {1}));
  }
}

TEST_F(Handles, AVariableSourceMayAlsoBeAnArgument) {
  const Variable w(vec({3}));
  const auto slope = jit([&](const Variable& u) {
    Tape tape(ctx);
    return tape.gradient(u * u, w);
  });
  EXPECT_TRUE(holds(slope(w), {6}));
  EXPECT_TRUE(holds(slope(Variable(vec({3}))), {0}));
}

TEST_F(Handles, AWatchedTensorMayAlsoBeAnArgumentOrACapture) {
  const Tensor x = vec({3});
  const Tensor y = vec({4});
  const auto by_capture = [&](const Tensor& a) {
    Tape tape(ctx);
    tape.watch(x);
    return tape.gradient(a * a, x);
  };
  const auto by_first = [&](const Tensor& a, const Tensor& b) {
    Tape tape(ctx);
    tape.watch(a);
    return tape.gradient(a * b, a);
  };
  const auto compiled_by_capture = jit(by_capture);
  const auto compiled_by_first = jit(by_first);
  for (const Tensor& other : {x, y, x}) {
    EXPECT_TRUE(identical(compiled_by_capture(other), by_capture(other)));
    EXPECT_TRUE(identical(compiled_by_first(x, other), by_first(x, other)));
  }
  EXPECT_TRUE(holds(compiled_by_first(y, y), {8}));
  EXPECT_EQ(compiled_by_first.stats().compilations, 2U);
}

TEST_F(Handles, AVariableThatOutlivesItsTraceIsRefused) {
  std::optional<Variable> total;
  const auto add_up = jit([&](const Tensor& x) {
    const Variable& slot = total ? *total : total.emplace(zeros_like(x));
    slot.assign(slot + x);
  });
  EXPECT_TRUE(
      fails(Code::failed_precondition, {"outlives", "before the call"}, [&] { add_up(vec({1})); }));
}

TEST_F(Handles, AChangeToAReferenceArgumentIsRefused) {
  const auto descend = jit([](std::vector<Tensor>& tensors) { tensors[0] -= 1; });
  const auto count = jit([](const Tensor& /*x*/, int& calls) { ++calls; });
  EXPECT_TRUE(fails(Code::invalid_argument, {"changed an argument"},
                    [&] { descend(std::vector{vec({1})}); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"changed an argument"}, [&] { count(vec({1}), 0); }));
  EXPECT_TRUE(holds(jit([](Tensor x) { return x += 1; })(vec({1})), {2}));
}

struct Numbers {
  char letter;
  double rate;
};

struct Named {
  std::string_view name;
};

// What a pointer leads to can change while the bytes in the signature stay the same.
static_assert(detail::PlainValue<Numbers> && detail::PlainValue<DType>);
static_assert(detail::PlainValue<Tensor (*)(const Tensor&)>);
static_assert(!detail::PlainValue<Named> && !detail::PlainValue<const float*>);
static_assert(!detail::PlainValue<std::reference_wrapper<const Tensor>>);
static_assert(!std::is_convertible_v<bool, Over> && !std::is_move_constructible_v<Tape>);

TEST_F(Handles, ATensorsContextOutlivesTheTapeItWasAskedUnder) {
  const Tensor x = vec({1});
  AbstractContext* kept = nullptr;
  {
    const Tape tape(ctx);
    kept = &x.context();
  }
  EXPECT_EQ(kept->kind(), AbstractContext::Kind::eager);
  EXPECT_TRUE(holds(kept->ones({1}), {1}));
}

TEST_F(Handles, AnOpMayReplaceItsOwnInput) {
  const Tensor x = vec({3});
  Tape tape(ctx);
  tape.watch(x);
  Tensor y = x * 2;
  ctx.execute({.op = Op::negative}, std::array{&std::as_const(y)}, {&y, 1});
  EXPECT_TRUE(holds(tape.gradient(y, x), {-2}));
}

TEST_F(Handles, TheShapeOfATemporaryIsACopy) {
  const Tensor x = ctx.ones({2, 3});
  const Shape& shape = (x + 1).shape();
  const Tensor in_the_same_block = ctx.ones({7, 7});
  EXPECT_EQ(shape, Shape(2, 3));
  EXPECT_EQ(shape[-1], 3);
  EXPECT_TRUE(
      fails(Code::out_of_range, {"[2, 3]", "axis 2"}, [&] { static_cast<void>(shape[2]); }));
}

TEST_F(Handles, ATapeRefusesAnotherThread) {
  const Tensor x = vec({3});
  Tape tape(ctx);
  in_threads(1, [&](int /*thread*/) {
    EXPECT_TRUE(fails(Code::failed_precondition, {"thread"}, [&] { tape.watch(x); }));
  });
}

TEST_F(Handles, AStoppedTapeKeepsWhatItHasRecorded) {
  const Tensor x = vec({3});
  Tape tape(ctx, persistent);
  tape.watch(x);
  const Tensor recorded = x * x;
  tape.stop();
  EXPECT_TRUE(holds(tape.gradient(x * x, x), {0}));
  EXPECT_TRUE(holds(tape.gradient(recorded, x), {6}));
}

TEST_F(Handles, ACompositeNeedsAPlaceForEachOutput) {
  static constexpr Composite twins{.name = "twins",
                                   .decompose = [](const Operation& /*op*/, Inputs x,
                                                   std::span<Tensor> y) { y[0] = y[1] = *x[0]; },
                                   .outputs = 2};
  EXPECT_TRUE(fails(Code::invalid_argument, {"twins", "2 outputs"},
                    [&] { apply_op({.op = Op::composite, .composite = &twins}, vec({1})); }));
}

TEST(HandlesOnATape, ACalledFunctionLetsGoOfWhatIsNotRecorded) {
  const ContextPtr ctx = make_capped();
  const Scope on_cpu = ctx->on("CPU");
  const auto count_up = jit([](Tensor x) {
    for (int i = 0; i < 100; ++i) x += 1;
    return max(x);
  });
  const Tape tape(*ctx);
  EXPECT_TRUE(holds(count_up(ctx->zeros({memory_cap / 32})), {100}));
}

}  // namespace
}  // namespace rt::test
