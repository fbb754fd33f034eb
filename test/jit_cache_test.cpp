#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <rt/structs.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using CompilationModes = OnCpu;

TEST_F(CompilationModes, LazyCompilesTheFirstCallAndOtherSignaturesAtTheirSecond) {
  const Variable total(ctx.zeros({}));
  const auto f = jit([&](const Tensor& x) { total.assign(total + sum(relu(x))); },
                     {.mode = Compilation::lazy});
  for (const auto& [size, compilations] : {std::pair{1, 1U}, {2, 1U}, {3, 1U}, {2, 2U}, {2, 2U}}) {
    f(ctx.ones({size}));
    EXPECT_EQ(f.stats().compilations, compilations);
  }
  EXPECT_EQ(f.stats().traces, 3U);
  EXPECT_EQ(f.stats().uncompiled_calls, 2U);
  EXPECT_TRUE(holds(total, {10}));
}

TEST_F(CompilationModes, AnUncompiledCallThatFailsLeavesVariablesAsTheyWere) {
  const Variable v(ctx.zeros({2}));
  const auto f = jit([&](const Tensor& index) { return v.assign(v + 1), take(v, index); },
                     {.mode = Compilation::lazy});
  f(ctx.scalar(0));
  EXPECT_TRUE(fails(Code::out_of_range, {"2"}, [&] { f(ctx.scalar<std::int64_t>(2)); }));
  EXPECT_TRUE(holds(v, {1, 1}));
}

TEST_F(CompilationModes, AMegamorphicFunctionCompilesOnlyWhatBecomesHot) {
  for (const Compilation mode : {Compilation::lazy, Compilation::strict}) {
    const auto f = jit([](const Tensor& x) { return sum(x + 1); }, {.mode = mode});
    for (int size = 1; size <= 12; ++size) {
      for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(f(ctx.ones({size})), {2.0 * size}));
    }
    EXPECT_EQ(f.stats().compilations, mode == Compilation::lazy ? 11U : 12U);
    for (int call = 0; call < 48; ++call) f(ctx.ones({12}));
    EXPECT_EQ(f.stats().compilations, 12U);
  }
}

TEST_F(CompilationModes, InTheBackgroundACallRunsAtOnceAndALaterOneIsCompiled) {
  const Variable calls(ctx.zeros({}));
  const auto f = jit([&](const Tensor& x) { return calls.assign(calls + 1), x * x + 1; },
                     {.mode = Compilation::background});
  EXPECT_TRUE(holds(f(vec({3})), {10}));
  EXPECT_EQ(f.stats().uncompiled_calls, 1U);
  await([&] { return f.stats().compilations == 1; }, "it was never compiled");
  EXPECT_TRUE(holds(f(vec({4})), {17}));
  EXPECT_EQ(f.stats().uncompiled_calls, 1U);
  EXPECT_TRUE(holds(calls, {2}));
}

TEST_F(CompilationModes, AFunctionAndItsContextMayEndWhileItCompiles) {
  in_threads(3, [&](int index) {
    const auto f = jit(square, {.mode = Compilation::background});
    for (int size = 1; size < 30; ++size)
      EXPECT_TRUE(holds(sum(f(ctx.full({size}, index))), {1.0 * size * index * index}));
  });
  owner.reset();
}

TEST_F(CompilationModes, ThreadsCompileEqualSignaturesOnceAndOthersAtTheSameTime) {
  std::atomic<int> tracing = 0;
  const auto f = jit([&](const Tensor& x) {
    ++tracing;
    await([&] { return tracing == 2; }, "the other signature had to wait");
    return x + 1;
  });
  in_threads(6, [&](int index) {
    EXPECT_TRUE(holds(sum(f(ctx.ones({1 + index % 2}))), {2.0 + 2 * (index % 2)}));
  });
  EXPECT_EQ(f.stats().compilations, 2U);
  EXPECT_EQ(f.stats().traces, 2U);
}

using JitCaches = OnCpu;

TEST_F(JitCaches, EmptyTensorsAndSwappedRolesMakeDifferentSignatures) {
  const auto f = jit(ctx, [](const auto& a, const auto& b) { return a + b; });
  for (const Tensor& x : {ctx.zeros({4, 0}, int32), ctx.zeros({4, 0}), ctx.zeros({0, 4})}) f(x, 1);
  f(1, ctx.zeros({0, 4}));
  f(1, ctx.zeros({0, 4}));
  EXPECT_EQ(f.stats().compilations, 4U);
}

TEST_F(JitCaches, EvictTheSignatureUsedLeastRecentlyWithWhatItHolds) {
  const auto f =
      jit([&](const Tensor& x) { return sum(x) + sum(vec(Floats(1000, 1))); }, {.cache_size = 16});
  const Tensor one = ctx.ones({1});
  for (int size = 2; size < 500; ++size) {
    EXPECT_TRUE(holds(f(broadcast_to(one, {size})), {1000.0 + size}));
    f(one);
  }
  EXPECT_EQ(f.stats().cached, 16U);
  EXPECT_EQ(f.stats().compilations, 499U);
  EXPECT_LE(ctx.device("CPU").memory().in_use, 16U * 4096);
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"cache_size"}, [] { jit(square, {.cache_size = 0}); }));
}

TEST(JitStatistics, SayWhyAFunctionWasTracedAgainAndWarnOnceOfAChangingNumber) {
  const Lines log;
  const ContextPtr ctx = simulated_context({.log = {log.sink()}});
  const auto f = jit([](const Tensor& x, int n) { return x * n; }, {.name = "scale"});
  const auto reason = [&](const Tensor& x, int n) { return f(x, n), f.stats().last_retrace; };
  EXPECT_EQ(reason(ctx->ones({2}), 0), "");
  EXPECT_EQ(reason(ctx->ones({3}), 0),
            "tensor 0 changed from float32[2] on SIM:0 to float32[3] on SIM:0");
  EXPECT_TRUE(mentions(reason(ctx->ones({3}, int8), 0), {"int8[3]"}));
  const Tensor near = ctx->ones({3}, int8).to("CPU");
  EXPECT_TRUE(mentions(reason(near, 0), {"CPU:0"}));
  const Scope scope = ctx->on("CPU");
  EXPECT_TRUE(mentions(reason(near, 0), {"scope"}));
  EXPECT_TRUE(log.take(LogTopic::warning).empty());
  for (int n = 1; n <= 20; ++n) EXPECT_EQ(reason(near, n), "a constant argument changed");

  const auto [shape, dtype, device, constant, other] = f.stats().retraces;
  EXPECT_EQ((std::vector{shape, dtype, device, constant, other}),
            (std::vector<std::size_t>{1, 1, 2, 20, 0}));
  const std::vector<std::string> warnings = log.take(LogTopic::warning);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(mentions(warnings[0], {"scale", "constant", "ctx.scalar"}));
}

TEST_F(JitCaches, CheckingReportsACapturedValueThatHasChanged) {
  float gain = 2;
  Tensor offset = vec({1});
  Variable v(vec({0}));
  const auto f =
      jit([&](const Tensor& x) { return x * gain + offset + v + vec({0}); }, {.checks = true});
  const Tensor x = vec({1});
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(f(x), {3}));
  const auto reports = [&](Words words) {
    return fails(Code::failed_precondition, words, [&] { f(x); });
  };
  gain = 2.0000002F;
  EXPECT_TRUE(reports({"multiply(%0, 2)", "multiply(%0, 2.0000002", "argument"}));
  gain = 2;
  offset = vec({5});
  EXPECT_TRUE(reports({"capture 0", "other elements"}));
  offset = vec({1});
  v.assign(x);
  EXPECT_TRUE(holds(f(x), {4}));
  v = Variable(x);
  EXPECT_TRUE(reports({"variable 0"}));

  const auto returns = jit([&](const Tensor& a) { return std::pair(a, gain); }, {.checks = true});
  EXPECT_EQ(returns(x).second, 2);
  gain = 3;
  EXPECT_TRUE(fails(Code::failed_precondition, {"another constant"}, [&] { returns(x); }));
}

using UninitializedVariables = OnCpu;

TEST_F(UninitializedVariables, TakeTheSpecOfTheirFirstValue) {
  const Variable v(ctx);
  EXPECT_FALSE(v.is_initialized());
  EXPECT_TRUE(fails(Code::failed_precondition, {"no value"}, [&] { add(v, 1); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"no value"},
                    [&] { jit([](const Variable& a) { return a + 1; })(v); }));
  v.assign(ctx.arange(2));
  EXPECT_EQ(v.dtype(), int64);
  EXPECT_TRUE(holds(v, {0, 1}));
  EXPECT_TRUE(fails(Code::invalid_argument, {"int64[2]"}, [&] { v.assign(vec({1, 2})); }));
}

TEST_F(UninitializedVariables, MayBeFirstAssignedInsideJit) {
  on_each_target([](AbstractContext& on) {
    const auto accumulate = [](const Tensor& x, const Variable& total) {
      if (!total.is_initialized()) total.assign(zeros_like(x));
      total.assign(total + x);
      return total * total.shape()[0];
    };
    const Tensor x = vector_of(on, {1, 2});
    const Variable captured(on);
    const Variable passed(on);
    const auto captures = jit([&](const Tensor& a) { return accumulate(a, captured); });
    const auto takes = jit(accumulate);
    for (const double n : {1, 2, 3}) {
      EXPECT_TRUE(holds(captures(x), {2 * n, 4 * n}));
      EXPECT_TRUE(holds(takes(x, passed), {2 * n, 4 * n}));
    }
    EXPECT_TRUE(holds(takes(x, Variable(on)), {2, 4}));
    EXPECT_EQ(captures.stats().traces, 2U);
    EXPECT_EQ(takes.stats().traces, 2U);
  });
}

TEST_F(UninitializedVariables, StaySoIfTheCallFails) {
  for (const bool is_async : {false, true}) {
    const Scope mode = ctx.with_async(is_async);
    const Variable v(ctx);
    const auto f = jit([&](const Tensor& index) {
      v.assign(vec({7}));
      return take(v, index);
    });
    EXPECT_TRUE(fails(Code::out_of_range, {"1"}, [&] { f(ctx.scalar(1)); }));
    EXPECT_TRUE(fails(Code::out_of_range, {"1"}, [&] { v.assign(take(vec({7}), ctx.scalar(1))); }));
    {
      const Tape tape(ctx);
      EXPECT_TRUE(fails(Code::out_of_range, {"1"}, [&] { f(ctx.scalar(1)); }));
    }
    EXPECT_FALSE(v.is_initialized());
    f(ctx.scalar(0));
    EXPECT_TRUE(holds(v, {7}));
  }
}

TEST_F(UninitializedVariables, HaveAGradientInTheCallThatFirstAssignsThem) {
  const Variable w(ctx);
  const auto f = jit([&](const Tensor& x) {
    if (!w.is_initialized()) w.assign(ones_like(x));
    Tape tape(ctx);
    return tape.gradient(sum(x * w), w);
  });
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(holds(f(vec({2, 3})), {2, 3}));
}

struct Layer {
  BOOST_HANA_DEFINE_STRUCT(Layer, (Tensor, weight), (std::optional<Tensor>, bias), (int, power));
};

struct Model {
  std::vector<Layer> layers;
  Variable calls;
};

}  // namespace
}  // namespace rt::test

BOOST_HANA_ADAPT_STRUCT(rt::test::Model, layers, calls);

namespace rt::test {
namespace {

using Trees = OnCpu;

TEST_F(Trees, StructsGoInAndComeOut) {
  const auto loss = [](const std::vector<Layer>& layers, Tensor y) {
    for (const Layer& layer : layers)
      y = pow(y * layer.weight, layer.power) + (layer.bias ? *layer.bias : y);
    return y;
  };
  const auto step = jit([&](const Model& model, const Tensor& x) {
    model.calls.assign(model.calls + 1);
    return Model{grad(loss)(model.layers, x), model.calls};
  });
  const Model model{{{vec({2}), vec({1}), 1}, {vec({1}), {}, 2}}, Variable(ctx.zeros({}))};
  const Model gradient = step(model, vec({1}));
  EXPECT_TRUE(holds(gradient.layers[0].weight, {7}));
  EXPECT_TRUE(holds(gradient.layers[0].bias.value_or(Tensor()), {7}));
  EXPECT_TRUE(holds(gradient.layers[1].weight, {18}));
  EXPECT_EQ(gradient.layers[1].power, 2);
  EXPECT_EQ(&gradient.calls.state(), &model.calls.state());
  EXPECT_TRUE(holds(model.calls, {1}));
}

TEST_F(Trees, AReturnedVariableIsTheCallersOwn) {
  const Variable captured(vec({0}));
  const auto f =
      jit([&](const Variable& a, const Variable& b) { return std::tuple(b, captured, a); });
  const auto nested =
      jit([&](const Variable& a, const Variable& b) { return std::get<0>(f(b, a)); });
  for (int call = 0; call < 2; ++call) {
    const Variable first(vec({1}));
    const Variable second(vec({2}));
    const auto [b, same, a] = f(first, second);
    EXPECT_EQ(&a.state(), &first.state());
    EXPECT_EQ(&b.state(), &second.state());
    EXPECT_EQ(&same.state(), &captured.state());
    EXPECT_EQ(&nested(first, second).state(), &first.state());
  }
}

TEST_F(Trees, AVariableThatIsMadeAndReturnedIsANewOneAtEachCall) {
  const auto f = jit([](const Tensor& x) {
    const Variable v(x * 2);
    return std::tuple(v, x + 1, v);
  });
  const auto [first, y, same] = f(vec({1}));
  const Variable second = std::get<0>(f(vec({5})));
  same.assign(same + y);
  EXPECT_TRUE(holds(first, {4}));
  EXPECT_TRUE(holds(second, {10}));
}

TEST_F(Trees, TheKeysOfAMapArePartOfTheSignature) {
  using Map = std::unordered_map<std::string, Tensor>;
  const auto f = jit([](const Map& map) {
    std::map<std::string, std::tuple<Tensor>> results;
    for (const auto& [key, value] : map) results[key + "!"] = {value * key.size()};
    return results;
  });
  EXPECT_TRUE(holds(std::get<0>(f(Map{{"a", vec({1})}, {"bb", vec({5})}}).at("bb!")), {10}));
  EXPECT_TRUE(holds(std::get<0>(f(Map{{"ccc", vec({1})}, {"bb", vec({5})}}).at("ccc!")), {3}));
}

}  // namespace
}  // namespace rt::test
