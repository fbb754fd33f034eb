#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <limits>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include <rt/by_name.hpp>

#include "support/checks.hpp"

/// Traces, the functions that they give, and registration.
namespace rt::test {
namespace {

using Tensors = std::vector<Tensor>;
using Body = std::function<Tensors(const Tensors&)>;

Function traced(AbstractContext& context, const std::vector<Spec>& specs, const Body& body) {
  Trace trace(context);
  Tensors parameters;
  parameters.reserve(specs.size());
  for (const Spec& spec : specs) parameters.push_back(trace.parameter(spec));
  return trace.finish(body(parameters));
}

/// Multiplies two floats by a tensor, a variable or a number.
template <class Factor>
Function times(AbstractContext& context, const Factor& factor) {
  Trace trace(context);
  return trace.finish({trace.parameter({float32, {2}}) * factor});
}

constexpr Composite identity_n{
    "identity_n",
    [](const Operation&, Inputs x, std::span<Tensor> y) {
      y[0] = *x[0];
      y[1] = *x[1];
    },
    [](const Backward& op, std::size_t input) { return op.output_gradients[input]; }, 2};

constexpr Composite scaled_sum{"scaled_sum",
                               [](const Operation& op, Inputs x, std::span<Tensor> y) {
                                 y[0] = astype(sum(*x[0] * *x[1], op.ints), op.dtype);
                               }};

class Tracing : public OnCpu {
 protected:
  Spec pair{float32, {2}};
  Tensor x = vec({1, 2});
};

TEST_F(Tracing, GivesAFunctionWithSpecsAndText) {
  Trace trace(ctx);
  EXPECT_EQ(x.context().kind(), AbstractContext::Kind::graph);
  const Tensor a = trace.parameter(pair);
  const Tensor total = sum(a);
  const Tensor count = trace.parameter({int32, {}});
  const Function f = trace.finish({total, count + 1, x});
  EXPECT_EQ(x.context().kind(), AbstractContext::Kind::eager);

  EXPECT_TRUE(std::ranges::equal(f.inputs(), std::vector<Spec>{pair, {int32, {}}}));
  EXPECT_TRUE(std::ranges::equal(f.outputs(), std::vector<Spec>{{float32, {}}, {int32, {}}, pair}));
  std::ostringstream text;
  text << f;
  EXPECT_TRUE(mentions(text.str(), {"%0 = parameter 0 : float32[2] on CPU:0", "sum[0](%0)"}));

  const Tensors y = f({vec({3, 4}), ctx.scalar(5)});
  EXPECT_TRUE(holds(y.at(0), {7}));
  EXPECT_TRUE(holds(y.at(1), {6}));
  EXPECT_TRUE(holds(y.at(2), {1, 2}));
}

TEST_F(Tracing, CopiesShareOneCompilation) {
  const Function f = times(ctx, 3);
  EXPECT_TRUE(holds(f({x})[0], {3, 6}));
  EXPECT_TRUE(holds(Function(f)({flip(x, 0)})[0], {6, 3}));
  EXPECT_EQ(f.stats().compilations, 1U);
  EXPECT_EQ(f.stats().calls, 2U);
}

TEST_F(Tracing, ACallIsInlinedInAGraph) {
  const Function f = times(ctx, 3);
  const Function twice = traced(ctx, {pair}, [&](const Tensors& in) { return f(f(in)); });
  EXPECT_TRUE(mentions(to_string(twice), {"multiply(%0, 3)", "multiply(%2, 3)"}));
  EXPECT_TRUE(holds(twice({x})[0], {9, 18}));
  EXPECT_EQ(f.stats().compilations, 0U);
}

TEST_F(Tracing, ACallChecksItsInputs) {
  const Function f = times(ctx, 3);
  const ContextPtr other = make_cpu();
  const auto check = [&] {
    EXPECT_TRUE(fails(Code::invalid_argument, {"count is 2", "(float32[2])"}, [&] { f({x, x}); }));
    EXPECT_TRUE(fails(Code::invalid_argument, {"input 0 is float32[1]"}, [&] { f({vec({1})}); }));
    EXPECT_TRUE(fails(Code::invalid_argument, {"int8[2]"}, [&] { f({astype(x, int8)}); }));
    EXPECT_TRUE(fails(Code::invalid_argument, {"another context"}, [&] { f({other->ones({2})}); }));
    EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { f({Tensor()}); }));
  };
  check();
  const Trace trace(ctx);
  check();
}

TEST_F(Tracing, CapturedVariablesAreReadAndAssignedAtEachCall) {
  const Variable total(vec({0, 0}));
  const Function accumulate = traced(ctx, {pair}, [&](const Tensors& in) {
    total.assign(total + in[0]);
    return Tensors{};
  });
  EXPECT_TRUE(holds(total, {0, 0}));
  EXPECT_TRUE(accumulate({x}).empty());
  accumulate({total});
  EXPECT_TRUE(holds(total, {2, 4}));
}

TEST_F(Tracing, AVariableMadeInsideIsLocalToEachCall) {
  const Body body = [](const Tensors& in) {
    const Variable local(in[0]);
    local.assign(local + 1);
    return Tensors{local};
  };
  register_function(ctx, "f", traced(ctx, {pair}, body));
  register_function(ctx, "f", traced(ctx, {pair}, body));
  const OpCall call = OpCall(ctx, "f").input(x);
  EXPECT_TRUE(holds(call.execute()[0], {2, 3}));
  EXPECT_TRUE(holds(call.execute()[0], {2, 3}));

  Trace trace(ctx);
  const Variable kept(trace.parameter(pair));
  EXPECT_TRUE(fails(Code::failed_precondition, {"outlives"}, [&] { return trace.finish({kept}); }));
}

TEST_F(Tracing, EachCallDrawsTheNextKeys) {
  const Function draw = traced(ctx, {}, [&](const Tensors&) { return Tensors{ctx.uniform({4})}; });
  const Tensors drawn{draw({})[0], draw({})[0]};
  ctx.seed(0);
  for (const Tensor& each : drawn) EXPECT_TRUE(identical(each, ctx.uniform({4})));
}

TEST_F(Tracing, WorksUnderATapeAndInsideJit) {
  const Variable w(vec({3, 4}));
  Tape tape(ctx);
  EXPECT_TRUE(holds(tape.gradient(times(ctx, w)({x})[0], w), {1, 2}));
  EXPECT_TRUE(holds(jit([&](const Tensor& a) { return times(ctx, 3)({a})[0]; })(x), {3, 6}));
  EXPECT_TRUE(fails(Code::failed_precondition, {"traced"},
                    [&] { jit([&](const Tensor& a) { times(ctx, a); })(x); }));
}

TEST_F(Tracing, EndsWhenItIsDestroyed) {
  {
    const Trace trace(ctx);
    EXPECT_TRUE((x + 1).is_traced());
  }
  EXPECT_TRUE(holds(x + 1, {2, 3}));
}

TEST_F(Tracing, RefusesUseOutOfTurn) {
  Trace trace(ctx);
  in_threads(1, [&](int) {
    EXPECT_TRUE(holds(x + 1, {2, 3}));
    EXPECT_TRUE(fails(Code::failed_precondition, {"thread"}, [&] { trace.parameter(pair); }));
    EXPECT_TRUE(fails(Code::failed_precondition, {"thread"}, [&] { return trace.finish({}); }));
  });
  {
    const Trace later(ctx);
    EXPECT_TRUE(fails(Code::failed_precondition, {"later"}, [&] { return trace.finish({}); }));
  }
  EXPECT_TRUE(fails(Code::invalid_argument, {"negative"}, [&] { trace.parameter({int8, {-1}}); }));
  EXPECT_TRUE(trace.finish({}).inputs().empty());
  EXPECT_TRUE(fails(Code::failed_precondition, {"finished"}, [&] { return trace.finish({}); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"finished"}, [&] { trace.parameter(pair); }));
}

TEST_F(Tracing, RefusesWhatIsForeign) {
  const ContextPtr other = make_cpu();
  const Tensor foreign = other->ones({2});
  const Tensor stale = Trace(ctx).parameter(pair);
  const auto finish = [&](const Tensor& output) { return Trace(ctx).finish({output}); };
  EXPECT_TRUE(fails(Code::failed_precondition, {"another trace"}, [&] { finish(stale); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"another context"}, [&] { finish(foreign); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { finish({}); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"another context"},
                    [&] { Trace(ctx).parameter(pair, foreign.device()); }));
}

TEST(TracingOnDevices, ParametersGoWhereNewTensorsDo) {
  const ContextPtr ctx = make_silent();
  Trace trace(*ctx);
  const Tensor a = trace.parameter({float32, {2}});
  const Tensor b = trace.parameter({float32, {2}}, "CPU:0");
  EXPECT_EQ(a.device().name(), "SIM:0");
  EXPECT_EQ(b.device().name(), "CPU:0");
  Scope scope = ctx->on("CPU:0");
  EXPECT_EQ(trace.parameter({}).device().name(), "CPU:0");
  const Function f = trace.finish({a + b});
  scope.end();
  const Tensor x = vector_of(*ctx, {1, 2});
  const Tensor y = f({x.to("CPU:0"), x, ctx->zeros({})})[0];
  EXPECT_EQ(y.device().name(), "CPU:0");
  EXPECT_TRUE(holds(y, {2, 4}));
}

TEST(TracingOnDevices, ExplicitCopiesNoArgument) {
  const ContextPtr ctx = make_explicit();
  const Tensor x = vector_of(*ctx, {1, 2});
  const Function f = times(*ctx, x);
  EXPECT_TRUE(holds(f({x})[0], {1, 4}));
  EXPECT_TRUE(fails(Code::invalid_argument, {"CPU:0", "SIM:0"}, [&] { f({x.to("CPU:0")}); }));
}

TEST(TracingOnDevices, OpsWithNoRequestFollowTheCall) {
  const ContextPtr ctx = simulated_context({.soft_placement = true});
  Trace trace(*ctx);
  const Tensor free = trace.parameter({int32, {}}) + 1;
  Scope scope = ctx->on("SIM:0");
  const Tensor fixed = free * 2;
  scope.end();
  register_function(*ctx, "f", trace.finish({free, fixed}));
  const Tensor x = ctx->scalar(1).to("CPU:0");
  for (const auto& [request, device] :
       {std::pair{"", "SIM:0"}, {"CPU:0", "CPU:0"}, {"CPU:9", "SIM:0"}}) {
    const Tensors y = OpCall(*ctx, "f").input(x).on(request).execute();
    EXPECT_EQ(home(y[0]), device);
    EXPECT_EQ(home(y[1]), "SIM:0");
    EXPECT_TRUE(holds(y[1], {4}));
    ctx->clear_caches();
  }
}

/// Runs a body eagerly, or as a traced function.
class EagerAndTraced : public Tracing, public testing::WithParamInterface<bool> {
 protected:
  Tensors run(const Tensors& inputs, const Body& body) {
    if (!GetParam()) return body(inputs);
    return traced(ctx, std::vector(inputs.size(), pair), body)(inputs);
  }

  void expect_gradient_of_second_output(const std::string& name) {
    const Tensors gradients = run({x, vec({3, 4})}, [&](const Tensors& in) {
      Tape tape(ctx);
      for (const Tensor& input : in) tape.watch(input);
      return tape.gradient(OpCall(ctx, name).inputs(in).execute().at(1), in);
    });
    EXPECT_TRUE(holds(gradients.at(0), {0, 0}));
    EXPECT_TRUE(holds(gradients.at(1), {1, 1}));
  }

  Tensor call(const std::string& name) {
    return run({x}, [&](const Tensors& in) { return OpCall(ctx, name).inputs(in).execute(); })[0];
  }
};

INSTANTIATE_TEST_SUITE_P(Functions, EagerAndTraced, testing::Bool(),
                         [](const auto& test) { return test.param ? "traced" : "eager"; });

TEST_P(EagerAndTraced, AnIdentityFunctionHasGradientOnlyAtTheOutputUsed) {
  register_function(ctx, "both", traced(ctx, {pair, pair}, [](const Tensors& in) { return in; }));
  expect_gradient_of_second_output("both");
}

TEST_P(EagerAndTraced, AnIdentityOpHasGradientOnlyAtTheOutputUsed) {
  register_op(ctx, identity_n, 2);
  expect_gradient_of_second_output("identity_n");
}

TEST_P(EagerAndTraced, RegisteringTwiceNeedsTwoRemovals) {
  register_function(ctx, "f", times(ctx, 3));
  register_function(ctx, "f", times(ctx, 3));
  remove_function(ctx, "f");
  EXPECT_TRUE(has_function(ctx, "f"));
  EXPECT_TRUE(holds(call("f"), {3, 6}));
  remove_function(ctx, "f");
  EXPECT_FALSE(has_function(ctx, "f"));
  EXPECT_TRUE(fails(Code::not_found, {"\"f\""}, [&] { call("f"); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"\"f\""}, [&] { remove_function(ctx, "f"); }));
}

TEST_P(EagerAndTraced, AChangedConstantIsRefused) {
  register_function(ctx, "f", times(ctx, 3));
  EXPECT_TRUE(fails(Code::invalid_argument, {"\"f\"", "different"},
                    [&] { register_function(ctx, "f", times(ctx, 4)); }));
  EXPECT_TRUE(holds(call("f"), {3, 6}));
  remove_function(ctx, "f");
  register_function(ctx, "f", times(ctx, 4));
  EXPECT_TRUE(holds(call("f"), {4, 8}));
}

using Registry = Tracing;

TEST_F(Registry, ComparesCapturesByBitsAndVariablesByHandle) {
  const auto differs = [&](const std::string& name, const Function& f) {
    return fails(Code::invalid_argument, {"different"}, [&] { register_function(ctx, name, f); });
  };
  const float nan = std::numeric_limits<float>::quiet_NaN();
  register_function(ctx, "tensor", times(ctx, vec({0, nan})));
  register_function(ctx, "tensor", times(ctx, flip(vec({nan, 0}), 0)));
  EXPECT_TRUE(differs("tensor", times(ctx, vec({-0.0F, nan}))));
  const Variable w(x);
  register_function(ctx, "variable", times(ctx, w));
  register_function(ctx, "variable", times(ctx, w));
  EXPECT_TRUE(differs("variable", times(ctx, Variable(x))));
  register_op(ctx, identity_n, 2);
  EXPECT_TRUE(differs("identity_n", times(ctx, 3)));
}

TEST_F(Registry, RefusesBadNamesAndForeignFunctions) {
  const Function f = times(ctx, 3);
  const ContextPtr other = make_cpu();
  static constexpr Composite hollow{"hollow"};
  EXPECT_TRUE(fails(Code::invalid_argument, {"empty"}, [&] { register_function(ctx, "", f); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"an op"}, [&] { register_function(ctx, "add", f); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"add"}, [&] { remove_function(ctx, "add"); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"another context"},
                    [&] { register_function(*other, "f", f); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"decomposition"}, [&] { register_op(ctx, hollow, 1); }));
  EXPECT_FALSE(has_function(ctx, "add"));
}

TEST_F(Registry, ChangesUnderATapeButNotInATrace) {
  const Function f = times(ctx, 3);
  const Tape outer(ctx);
  register_function(ctx, "f", f);
  const Trace trace(ctx);
  const Tape inner(ctx);
  EXPECT_TRUE(fails(Code::unimplemented, {"trace"}, [&] { register_function(ctx, "g", f); }));
  EXPECT_TRUE(fails(Code::unimplemented, {"trace"}, [&] { register_op(ctx, identity_n, 2); }));
  EXPECT_TRUE(fails(Code::unimplemented, {"trace"}, [&] { remove_function(ctx, "f"); }));
  EXPECT_TRUE(has_function(ctx, "f"));
}

TEST_F(Registry, KeepsManyNamesApart) {
  const std::size_t builtins = op_names(ctx).size();
  const auto name = [](int i) { return "f" + std::to_string(i); };
  for (int i = 0; i < 20; ++i) register_function(ctx, name(i * 7 % 20), times(ctx, i * 7 % 20));
  for (int i = 0; i < 20; i += 2) remove_function(ctx, name(i));
  for (int i = 1; i < 20; i += 2) {
    EXPECT_TRUE(identical(OpCall(ctx, name(i)).input(x).execute()[0], x * i));
  }
  const std::vector<std::string> names = op_names(ctx);
  EXPECT_EQ(names.size(), builtins + 10);
  EXPECT_TRUE(std::ranges::is_sorted(names) && std::ranges::binary_search(names, "f19"));
}

TEST_F(Registry, AFunctionTakesNumbersAndNoAttributes) {
  register_function(ctx, "scale", traced(ctx, {pair, {int8, {}}}, [](const Tensors& in) {
                      return Tensors{in[0] * in[1]};
                    }));
  const auto scale = [&] { return OpCall(ctx, "scale").input(Variable(x)); };
  EXPECT_TRUE(holds(scale().input(3).execute()[0], {3, 6}));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"scale", "(float32[2], int8[])"}, [&] { scale().execute(); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"scale: input 1"}, [&] { scale().input(x).execute(); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"scale", "no attributes"},
                    [&] { scale().attribute("axis", 0); }));
}

TEST_F(Registry, AnOpTakesIntsAndADType) {
  register_op(ctx, scaled_sum, 2);
  register_op(ctx, scaled_sum, 2);
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"different"}, [&] { register_op(ctx, scaled_sum, 3); }));
  OpCall call = OpCall(ctx, "scaled_sum").input(x);
  EXPECT_TRUE(fails(Code::invalid_argument, {"scaled_sum", "2 inputs"}, [&] { call.execute(); }));
  EXPECT_TRUE(identical(call.input(3).execute()[0], x * 3));
  call.attribute("ints", {0}).attribute("dtype", int32);
  EXPECT_TRUE(identical(call.execute()[0], ctx.scalar(9)));

  remove_function(ctx, "scaled_sum");
  remove_function(ctx, "scaled_sum");
  EXPECT_TRUE(fails(Code::not_found, {"scaled_sum"}, [&] { call.execute(); }));
  register_function(ctx, "scaled_sum",
                    traced(ctx, {pair, {}}, [](const Tensors& in) { return in; }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"no attribute \"ints\""}, [&] { call.execute(); }));
}

// A definition and its compiled code each hold a handle to the variables that they use.

TEST_F(Registry, TheLastRemovalDropsTheDefinitionAndItsCode) {
  const Variable w(x);
  register_function(ctx, "f", times(ctx, w));
  const OpCall call = OpCall(ctx, "f").input(x);
  call.execute();
  EXPECT_TRUE(w.is_shared());
  remove_function(ctx, "f");
  EXPECT_FALSE(w.is_shared());
}

TEST_F(Registry, DestroyingTheContextDropsEverything) {
  const Variable w(x);
  register_function(ctx, "f", times(ctx, w));
  OpCall(ctx, "f").input(x).execute();
  const Function kept = times(ctx, 3);
  owner.reset();
  EXPECT_FALSE(w.is_shared());
  EXPECT_FALSE(has_function(x.context(), "f"));
  EXPECT_TRUE(holds(kept({x})[0], {3, 6}));
  EXPECT_TRUE(fails(Code::failed_precondition, {"destroyed"},
                    [&] { register_function(x.context(), "g", kept); }));
}

TEST_F(Registry, ThreadsRegisterCallAndRemoveAtOnce) {
  const auto is_right = [&] { return holds(OpCall(ctx, "f").input(x).execute()[0], {3, 8}); };
  const auto register_and_call = [&] {
    register_function(ctx, "f", times(ctx, vec({3, 4})));
    EXPECT_TRUE(is_right());
    remove_function(ctx, "f");
  };
  const auto call_if_there = [&] {
    try {
      EXPECT_TRUE(is_right());
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Code::not_found);
    }
  };
  std::atomic<int> registrars = 3;
  in_threads(5, [&](int thread) {
    if (thread >= 3) {
      while (registrars > 0) call_if_there();
      return;
    }
    for (int turn = 0; turn < 200; ++turn) register_and_call();
    --registrars;
  });
  EXPECT_FALSE(has_function(ctx, "f"));
}

}  // namespace
}  // namespace rt::test
