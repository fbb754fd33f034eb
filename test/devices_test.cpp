#include <string>
#include <vector>

#include "support/checks.hpp"

namespace rt::test {
namespace {

/// A context with a simulated device first, and a tensor on each device.
template <ContextPtr (*Make)(Settings)>
class TwoDevices : public testing::Test {
 protected:
  ContextPtr owner = Make({});
  AbstractContext& ctx = *owner;
  Tensor on_sim = vector_of(ctx, {1, 2});
  Tensor on_cpu = vector_of(ctx, {10, 20}).to("CPU:0");
};

using ExplicitPlacement = TwoDevices<make_explicit>;
using SilentPlacement = TwoDevices<make_silent>;

TEST_F(ExplicitPlacement, DevicesAreListedByPriorityAndFoundByName) {
  ASSERT_EQ(ctx.devices().size(), 2U);
  const AbstractDevice& sim = *ctx.devices()[0];
  const AbstractDevice& cpu = *ctx.devices()[1];
  EXPECT_EQ(&ctx.device("SIM:0"), &sim);
  EXPECT_EQ(&ctx.device("CPU"), &cpu);
  EXPECT_EQ(sim.space(), MemorySpace::device);
  EXPECT_EQ(cpu.space(), MemorySpace::host);
  EXPECT_NE(cpu.description(), "");
  EXPECT_TRUE(fails(Code::not_found, {"TPU:0", "CPU:0"}, [&] { return on_sim.to("TPU:0"); }));
  EXPECT_TRUE(fails(Code::not_found, {"CPU:1"}, [&] { return on_sim.to("CPU:1"); }));
}

TEST_F(ExplicitPlacement, OpsFollowTheirInputs) {
  EXPECT_EQ(home(ctx.zeros({2})), "SIM:0");
  for (const Tensor& x : {on_sim, on_cpu}) {
    const Tensor indices = astype(x * 0, int32);
    for (const Tensor& y :
         {1 - x, softmax(x), argmax(x), zeros_like(x), sum(slice(x, 0, 0, 0)), matmul(x, x),
          one_hot(indices, 3), take(x, indices), jit(square)(x),
          grad([&](const Tensor& a) { return max(take(a, indices)) + prod(flip(a, 0)); })(x)}) {
      EXPECT_EQ(home(y), home(x)) << y;
    }
  }
}

TEST_F(ExplicitPlacement, NeverCopies) {
  const auto plus = [](const Tensor& a, const Tensor& b) { return a + b; };
  const Words cause{"add", "SIM:0", "CPU:0"};
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { plus(on_sim, on_cpu); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { jit(plus)(on_cpu, on_sim); }));
  const Scope scope = ctx.on("CPU:0");
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { plus(on_sim, on_sim); }));
  EXPECT_TRUE(holds(plus(on_sim.to("CPU:0"), on_cpu), {11, 22}));
}

TEST_F(ExplicitPlacement, TransfersKeepAnyLayout) {
  const Tensor m = reshape(ctx.arange(6, int16), {2, 3});
  const Tensor there = matrix_transpose(m).to("CPU:0");
  EXPECT_TRUE(holds(there, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(holds(flip(there, 0).to("SIM:0"), {2, 5, 1, 4, 0, 3}));
  EXPECT_TRUE(holds(slice(m, 0, 1, 2).to("CPU:0"), {3, 4, 5}));
  EXPECT_TRUE(holds(broadcast_to(on_cpu, {2, 2}).to("SIM:0"), {10, 20, 10, 20}));
  EXPECT_EQ(ctx.zeros({0, 2}).to("CPU:0").shape(), Shape(0, 2));
}

TEST_F(ExplicitPlacement, GradientsAndJitCrossDevices) {
  const auto loss = [&](const Tensor& x) { return sum(square(x).to("CPU:0") * on_cpu); };
  const auto compiled = jit(loss);
  EXPECT_TRUE(holds(compiled(on_sim), {90}));
  EXPECT_EQ(home(compiled(on_sim)), "CPU:0");
  EXPECT_EQ(compiled.plan(on_sim).transfers, 1U);
  for (const Tensor& gradient :
       {grad(loss)(on_sim), jit(grad(loss))(on_sim), grad(compiled)(on_sim)}) {
    EXPECT_TRUE(holds(gradient, {20, 80}));
    EXPECT_EQ(home(gradient), "SIM:0");
  }
}

TEST_F(SilentPlacement, OpsRunOnTheFirstDeviceAndCopyTheirInputs) {
  const auto f = [](const Tensor& a, const Tensor& b) { return (a + b) * b; };
  for (const Tensor& y : {f(on_sim, on_cpu), jit(f)(on_sim, on_cpu)}) {
    EXPECT_TRUE(holds(y, {110, 440}));
    EXPECT_EQ(home(y), "SIM:0");
  }
  EXPECT_EQ(home(on_cpu + 1), "SIM:0");
  EXPECT_EQ(jit(f).plan(on_sim, on_cpu).transfers, 1U);
  EXPECT_EQ(jit(f).plan(on_sim, on_sim).transfers, 0U);
  EXPECT_TRUE(holds(grad([&](const Tensor& b) { return sum(f(on_sim, b)); })(on_cpu), {21, 42}));
}

TEST_F(SilentPlacement, ScopesNestEndInAnyOrderAndHoldOnOneThread) {
  Scope outer = ctx.on("CPU:0");
  EXPECT_EQ(home(on_sim + 1), "CPU:0");
  EXPECT_EQ(home(vector_of(ctx, {1})), "CPU:0");
  in_threads(1, [&](int /*index*/) { EXPECT_EQ(home(ctx.zeros({1})), "SIM:0"); });
  {
    const Scope inner = ctx.on("SIM:0");
    EXPECT_EQ(home(on_cpu + 1), "SIM:0");
  }
  Scope later = ctx.on("CPU:0");
  outer.end();
  EXPECT_EQ(home(ctx.normal({1})), "CPU:0");
  later.end();
  EXPECT_EQ(home(ctx.normal({1})), "SIM:0");
}

TEST_F(SilentPlacement, AJittedFunctionFollowsTheScopeOfEachCall) {
  const auto f = jit(square);
  EXPECT_EQ(home(f(on_sim)), "SIM:0");
  {
    const Scope scope = ctx.on("CPU:0");
    EXPECT_EQ(home(f(on_sim)), "CPU:0");
  }
  EXPECT_EQ(home(f(on_sim)), "SIM:0");
  EXPECT_EQ(f.stats().compilations, 2U);
}

TEST_F(SilentPlacement, AScopeInsideJitPlacesPartOfTheFunction) {
  const auto f = jit([&](const Tensor& x) {
    const Tensor first = x + 1;
    Scope scope = ctx.on("CPU:0");
    const Tensor second = first * 2;
    scope.end();
    return std::vector{second, second - first};
  });
  const std::vector<Tensor> results = f(on_sim);
  EXPECT_EQ(home(results[0]), "CPU:0");
  EXPECT_EQ(home(results[1]), "SIM:0");
  EXPECT_TRUE(holds(results[0], {4, 6}));
  EXPECT_TRUE(holds(results[1], {2, 3}));
  EXPECT_EQ(f.plan(on_sim).transfers, 2U);
}

TEST_F(SilentPlacement, AVariableStaysOnItsDevice) {
  const Variable v(on_cpu);
  v.assign(on_sim);
  EXPECT_EQ(home(v), "CPU:0");
  jit([&](const Tensor& x) { v.assign(v + x); })(on_sim);
  EXPECT_EQ(home(v), "CPU:0");
  EXPECT_TRUE(holds(v, {2, 4}));
}

TEST_F(SilentPlacement, QueuedWorkKeepsItsOrderWhileMemoryIsReused) {
  Tensor total = ctx.zeros({1000}, int32);
  for (int i = 1; i <= 300; ++i) total += ctx.tensor(std::vector(1000, i), {1000});
  ctx.synchronize();
  EXPECT_TRUE(identical(total, ctx.full({1000}, 45'150, int32)));
}

TEST(Contexts, HandlesOutliveTheirContext) {
  for (const Target& target : targets()) {
    ContextPtr ctx = target.make({});
    const Tensor view = slice(ctx->arange(1000, float32), 0, 1, 3);
    const Variable v(ctx->ones({2}));
    const auto scaled = jit(*ctx, [&](const Tensor& x) { return x * v; });
    Tape tape(*ctx);
    ctx.reset();
    EXPECT_TRUE(holds(tape.gradient(scaled(view + 1), v), {2, 3})) << target.name;
  }
}

TEST(Contexts, TheLastHandleMayEndOnAnotherThread) {
  for (const Target& target : targets()) {
    Tensor x = target.make({})->ones({100'000});
    in_threads(1, [&](int /*index*/) {
      EXPECT_TRUE(holds(sum(x), {100'000})) << target.name;
      x = Tensor();
    });
  }
}

TEST(Contexts, RefuseEachOthersTensors) {
  const ContextPtr first = make_cpu();
  const ContextPtr second = make_cpu();
  const Tensor mine = first->ones({1});
  const Tensor theirs = second->ones({1});
  const auto f = jit(*first, square);
  const auto captures = jit([&](const Tensor& x) { return x + theirs; });
  const Words cause{"context"};
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { add(mine, theirs); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { f(theirs); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { captures(mine); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { Variable(mine).assign(theirs); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { Tape(*first).watch(theirs); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { return mine.to(theirs.device()); }));
  EXPECT_TRUE(holds(f(mine + 1), {4}));
}

TEST(Contexts, ATraceOfOneLeavesAnotherEager) {
  const ContextPtr traced = make_cpu();
  const ContextPtr other = make_cpu();
  const auto f = jit([&](const Tensor& x) { return x * sum(other->ones({3})).item<float>(); });
  EXPECT_TRUE(holds(f(traced->scalar(2.0F)), {6}));
}

}  // namespace
}  // namespace rt::test
