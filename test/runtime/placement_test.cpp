#include <cstdint>
#include <string>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

class Placement : public OnAccelerator {
 protected:
  Tensor matrix(std::string_view device) { return reshape(vec({1, 2, 3, 4}, device), {2, 2}); }
  Tensor on_cpu(std::int64_t size, DType dtype) {
    const Scope scope = ctx().on("CPU");
    return ctx().ones({size}, dtype);
  }
};

TEST_F(Placement, AnAbsentDeviceIsAnErrorUnlessPlacementIsSoft) {
  const std::string absent = type + ":99";
  EXPECT_TRUE(
      fails(Code::invalid_argument, {absent, far, "CPU:0"}, [&] { return ctx().on(absent); }));
  EXPECT_TRUE(fails(Code::not_found, {"TPU"}, [&] { return ctx().on("TPU"); }));

  start({.soft_placement = true});
  const Scope outer = ctx().on("CPU");
  for (const std::string& name : {absent, std::string("TPU:0")}) {
    const Scope scope = ctx().on(name);
    EXPECT_EQ(home(matmul(matrix("CPU"), matrix("CPU"))), far);
  }
  EXPECT_TRUE(fails(Code::invalid_argument, {"worker"}, [&] { return ctx().on("/job:worker"); }));
}

TEST_F(Placement, ANameWithoutADeviceLiftsTheScopeAroundIt) {
  const Scope outer = ctx().on("/job:localhost/cpu:0");
  EXPECT_EQ(home(ctx().ones({1})), "CPU:0");
  for (const char* name : {"", "/job:localhost/task:0"}) {
    const Scope inner = ctx().on(name);
    EXPECT_EQ(home(ctx().ones({1})), far);
  }
}

TEST_F(Placement, AThreadOverridesThePolicyForItselfAlone) {
  const Tensor near = matrix("CPU");
  const Tensor there = matrix(far);
  const Scope strict = ctx().with_placement(placement::Explicit{});
  const Words cause{"matmul", "input 1", far, "CPU:0"};
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { matmul(there, near); }));
  in_threads(1, [&](int /*index*/) { EXPECT_TRUE(holds(matmul(there, near), {7, 10, 15, 22})); });
  {
    const Scope silent = ctx().with_placement(placement::Silent{});
    EXPECT_TRUE(holds(matmul(there, near), {7, 10, 15, 22}));
  }
  // By now `near` has a mirror there, which changes nothing.
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { matmul(there, near); }));
}

TEST_F(Placement, WarnCopiesAndSaysSo) {
  const Lines log;
  start({.log = {log.sink()}});
  const Tensor near = vec({1, 2}, "CPU");
  const Tensor there = vec({10, 20}, far);
  const auto compiled = jit([](const Tensor& a, const Tensor& b) { return a + b; });
  compiled(there, near);
  EXPECT_TRUE(log.take(LogTopic::warning).empty());

  const Scope scope = ctx().with_placement(placement::Warn{});
  EXPECT_TRUE(holds(there + near + there, {21, 42}));
  EXPECT_TRUE(holds(compiled(there, near), {11, 22}));
  const std::vector<std::string> warnings = log.take(LogTopic::warning);
  ASSERT_EQ(warnings.size(), 2U);
  for (const std::string& line : warnings) {
    EXPECT_TRUE(mentions(line, {"add", "input 1", "CPU:0", far}));
  }
}

TEST_F(Placement, SilentForInt32CopiesNothingElse) {
  const Tensor there = vec({5, 6}, far);
  const Scope scope = ctx().with_placement(placement::SilentForInt32{});
  EXPECT_TRUE(holds(take(there, on_cpu(1, int32)), {6}));
  const Words cause{"input 1", "CPU:0", far};
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { take(there, on_cpu(1, int64)); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { add(there, on_cpu(2, float32)); }));
}

struct ProductsOnly : placement::Silent {
  static const AbstractDevice& choose(const PlacementRequest& request) {
    const bool is_heavy = request.op == "matmul" && request.inputs[0]->size() > 2;
    return is_heavy ? *request.devices.front() : *request.devices.back();
  }
};

TEST_F(Placement, TheUsersOwnPolicySeesTheOpAndItsInputs) {
  const Tensor m = matrix(far);
  const Scope scope = ctx().with_placement(ProductsOnly{});
  const auto f = [](const Tensor& x) {
    return std::vector{matmul(x, x), x + 1, matmul(slice(x, 0, 0, 1), x)};
  };
  for (const std::vector<Tensor>& results : {f(m), jit(f)(m)}) {
    EXPECT_EQ(home(results[0]), far);
    EXPECT_EQ(home(results[1]), "CPU:0");
    EXPECT_EQ(home(results[2]), "CPU:0");
    EXPECT_TRUE(holds(results[2], {7, 10}));
  }
}

TEST_F(Placement, AVariableIsReadAndAssignedWhereItLivesWhateverTheScope) {
  const Variable v(vec({1, 2}, "CPU"));
  const Scope scope = ctx().on(far);
  EXPECT_EQ(home(v.read()), "CPU:0");
  const Tensor doubled = v * 2;
  EXPECT_EQ(home(doubled), far);
  v.assign(doubled);
  EXPECT_EQ(home(v.read()), "CPU:0");
  EXPECT_TRUE(holds(v, {2, 4}));
}

TEST_F(Placement, WithNoScopeAnOpOnAVariableRunsWhereItLives) {
  const Variable table(matrix("CPU"));
  const Tensor row = astype(vec({1}, far), int32);
  const auto f = [&] {
    return std::vector{take(table, row), table + 1, matrix_transpose(table) * 2, table.read() + 1};
  };
  for (const std::vector<Tensor>& results : {f(), jit(ctx(), f)()}) {
    for (const Tensor& y : std::span(results).first(3)) EXPECT_EQ(home(y), "CPU:0");
    EXPECT_EQ(home(results[3]), far);
    EXPECT_EQ(home(results[1] + 1), far);
    EXPECT_TRUE(holds(results[0], {3, 4}));
  }
}

TEST_F(Placement, SmallIntegerOpsStayOnTheCpu) {
  const Tensor small = on_cpu(64, int64);
  EXPECT_EQ(home(small + 1), "CPU:0");
  EXPECT_EQ(home(sum(on_cpu(1, int32))), "CPU:0");
  EXPECT_EQ(home(small * on_cpu(1, int32)), "CPU:0");
  EXPECT_EQ(ctx().counters().uploads, 0U);

  EXPECT_EQ(home(on_cpu(65, int64) + 1), far);
  EXPECT_EQ(home(on_cpu(1, float32) + 1), far);
  EXPECT_EQ(home(on_cpu(1, int16) + 1), far);
  EXPECT_EQ(home(small + small.to(far)), far);
  EXPECT_EQ(home(ctx().arange(3)), far);
  EXPECT_EQ(home(ctx().uniform({1})), far);
  EXPECT_EQ(home(jit([](const Tensor& x) { return x + 1; })(small)), far);
  const Scope scope = ctx().on(far);
  EXPECT_EQ(home(small + 1), far);
}

TEST_F(Placement, PinningCanBeTurnedOff) {
  start({.pins_small_ops = false});
  EXPECT_EQ(home(on_cpu(1, int64) + 1), far);
}

TEST_F(Placement, TheLogGivesTheReasonForEachChoice) {
  const Lines log;
  start({.soft_placement = true, .log = {.sink = log.sink(), .placement = true}});
  const Tensor near = vec({1}, "CPU");
  const Tensor count = on_cpu(1, int32);
  const Variable v(near);
  const auto logged = [&](const std::function<void()>& op) {
    static_cast<void>(log.take(LogTopic::placement));
    op();
    std::string text;
    for (const std::string& line : log.take(LogTopic::placement)) text += line + ';';
    return text;
  };
  const std::string by_priority = "the policy chose the first device by priority;";
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(logged([&] { softmax(near); }), "softmax runs on " + far + ": " + by_priority);
  }
  EXPECT_EQ(logged([&] { add(count, 1); }),
            "add runs on CPU:0: its inputs are small integers that are there;");
  EXPECT_EQ(logged([&] { exp(v); }), "exp runs on CPU:0: its variable lives there;");
  EXPECT_EQ(logged([&] { zeros_like(near); }), "copy runs on CPU:0: the op names it;");
  {
    const Scope scope = ctx().with_placement(placement::Explicit{});
    EXPECT_EQ(logged([&] { exp(near); }),
              "exp runs on CPU:0: the policy followed the first input;");
  }
  const Scope scope = ctx().on("CPU");
  EXPECT_EQ(logged([&] { exp(near); }), "exp runs on CPU:0: a scope asks for it;");
  const Scope absent = ctx().on("TPU");
  EXPECT_EQ(logged([&] { exp(near); }),
            "exp runs on " + far + ": soft placement set the request aside, and " + by_priority);
}

}  // namespace
}  // namespace rt::test
