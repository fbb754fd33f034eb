#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

class Async : public OnAccelerator {
 protected:
  void SetUp() override {
    OnAccelerator::SetUp();
    start({.async = true});
  }

  /// A pending copy of `x`, which holds the queue up until the gate opens.
  Tensor hold(Gate& gate, const Tensor& x) {
    const Scope scope = ctx().on("CPU");
    return gate.pass(x);
  }

  /// Fails only when it runs.
  Tensor bad_take(std::int32_t index = 5) {
    return take(vec({1, 2, 3}, far), ctx().tensor<std::int32_t>({index}, {1}));
  }

  static testing::AssertionResult is_poisoned(const Tensor& x) {
    return fails(Code::out_of_range, {"take", "5", "3"}, [&] { return x.to_vector<float>(); });
  }
};

TEST_F(Async, PendingHandlesKnowTheirDTypeShapeAndDevice) {
  Gate gate;
  const Tensor m = reshape(hold(gate, vec({1, 2, 3, 4}, "CPU")), {2, 2});
  const Tensor product = matmul(m, matrix_transpose(matrix_transpose(m)));
  const Tensor best = argmax(matrix_transpose(m), 1);
  const Tensor compiled = jit([](const Tensor& x) { return sum(x, {0}).to("CPU"); })(product);
  const Tensor gradient = grad([](const Tensor& x) { return sum(x * x); })(m);
  EXPECT_EQ(product.spec(), (Spec{float32, {2, 2}}));
  EXPECT_EQ(best.spec(), (Spec{int64, {2}}));
  EXPECT_EQ(compiled.spec(), (Spec{float32, {2}}));
  EXPECT_EQ(home(product), far);
  EXPECT_EQ(home(compiled), "CPU:0");
  for (const Tensor& x : {m, product, best, compiled, gradient}) EXPECT_FALSE(x.is_ready());

  gate.open();
  EXPECT_TRUE(holds(product, {7, 10, 15, 22}));
  EXPECT_TRUE(holds(best, {1, 1}));
  EXPECT_TRUE(holds(compiled, {22, 32}));
  EXPECT_TRUE(holds(gradient, {2, 4, 6, 8}));
  EXPECT_TRUE(product.is_ready());
}

TEST_F(Async, ShapeAndPlacementErrorsAreThrownAtTheCall) {
  const Tensor m = ctx().ones({2, 2});
  EXPECT_TRUE(fails(Code::invalid_argument, {"matmul"}, [&] { matmul(m, ctx().ones({3, 2})); }));
  const Scope scope = ctx().with_placement(placement::Explicit{});
  EXPECT_TRUE(fails(Code::invalid_argument, {"add"}, [&] { add(m, m.to("CPU")); }));
  ctx().synchronize();
  EXPECT_TRUE(holds(matmul(m, m), {2, 2, 2, 2}));
}

TEST_F(Async, AnErrorPoisonsItsDependantsAndNothingElse) {
  Gate gate;
  const Tensor one = hold(gate, vec({1}, "CPU"));
  const Tensor bad = bad_take();
  const std::vector<Tensor> dependants{bad + one,           softmax(bad),     bad.to("CPU"),
                                       flip(bad, 0),        jit(square)(bad), stop_gradient(bad),
                                       Variable(bad).read()};
  const Tensor unrelated = one + one;
  gate.open();
  EXPECT_TRUE(holds(unrelated, {2}));
  for (const Tensor& x : dependants) EXPECT_TRUE(is_poisoned(x));
  ctx().synchronize();
  EXPECT_TRUE(is_poisoned(bad));
  EXPECT_TRUE(is_poisoned(bad * 2));
  EXPECT_TRUE(holds(ctx().scalar(1.0F) + 1, {2}));
}

TEST_F(Async, SynchronizeReportsAnUnreadErrorOnce) {
  const Tensor read = bad_take(7);
  const Tensor unread = bad_take();
  for (int i = 0; i < 100; ++i) bad_take(9);
  EXPECT_TRUE(fails(Code::out_of_range, {"7"}, [&] { return read.item<float>(); }));
  EXPECT_TRUE(
      fails(Code::out_of_range, {"take", "index 5", "100 more"}, [&] { ctx().synchronize(); }));
  ctx().synchronize();
  EXPECT_TRUE(is_poisoned(unread));
}

TEST_F(Async, AnErrorThatIsNeverReadGoesToTheLog) {
  const Lines log;
  start({.async = true, .log = {log.sink()}});
  bad_take();
  owner.reset();
  const std::vector<std::string> warnings = log.take(LogTopic::warning);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(mentions(warnings[0], {"take", "index 5"}));
}

TEST_F(Async, AVariableKeepsItsLastGoodValue) {
  const Variable v(vec({1}, far));
  const Variable count(vec({0}, "CPU"));
  const auto step = jit([&](const Tensor& index) {
    count.assign(count + 1);
    v.assign(v * take(vec({1, 2, 3}, far), index));
    return v.read();
  });
  Gate gate;
  v.assign(hold(gate, v + 1));
  v.assign(v + bad_take());
  const Tensor between = v.read();
  step(ctx().tensor<std::int32_t>({2}, {1}));
  const Tensor failed = step(ctx().tensor<std::int32_t>({5}, {1}));
  v.assign(v + 1);
  gate.open();
  EXPECT_TRUE(holds(between, {2}));
  EXPECT_TRUE(is_poisoned(failed));
  EXPECT_TRUE(holds(v, {7}));
  EXPECT_TRUE(holds(count, {1}));
  EXPECT_TRUE(fails(Code::out_of_range, {"take"}, [&] { ctx().synchronize(); }));
}

TEST_F(Async, AFullQueueHoldsItsCallerUp) {
  start({.async = true, .queue_length = 8});
  const Tensor x = vec({1}, "CPU");
  Gate gate;
  hold(gate, x);
  std::atomic<int> submitted = 0;
  std::thread caller([&] {
    Tensor total = x;
    for (; submitted < 100; ++submitted) total += 1;
    EXPECT_TRUE(holds(total, {101}));
  });
  await([&] { return submitted >= 7; }, "the queue had no room");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(submitted, 7);
  gate.open();
  caller.join();
}

TEST_F(Async, AThreadChoosesItsOwnMode) {
  start({});
  Gate gate;
  Scope scope = ctx().with_async();
  const Tensor pending = hold(gate, vec({1}, "CPU"));
  const Tensor bad = bad_take();
  in_threads(1, [&](int /*index*/) {
    EXPECT_FALSE(ctx().is_async());
    EXPECT_TRUE(holds(vec({1}, far) + 1, {2}));
    EXPECT_TRUE(fails(Code::out_of_range, {"take"}, [&] { bad_take(); }));
  });
  {
    const Scope inner = ctx().with_async(false);
    EXPECT_TRUE(ctx().ones({1}).is_ready());
  }
  EXPECT_FALSE(ctx().ones({1}).is_ready());
  scope.end();
  gate.open();
  EXPECT_TRUE(holds(pending + 1, {2}));
  EXPECT_TRUE(fails(Code::out_of_range, {"take"}, [&] { exp(bad); }));
  ctx().synchronize();
}

TEST_F(Async, TrainingGivesTheSameBitsAsInSyncMode) {
  const auto train = [&](bool is_async) {
    start({.seed = 3, .async = is_async, .queue_length = 16});
    const Variable w(matrix_transpose(ctx().normal({5, 7})));
    const Tensor scale = matrix_transpose(ctx().uniform({5, 7}));
    const auto step = [&](const Tensor& x) {
      Tape tape(ctx());
      const Tensor loss = mean(log_softmax(matrix_transpose(matmul(x, w * scale))));
      w.assign(w - tape.gradient(loss, w) + 0.01 * ctx().normal({7, 5}));
    };
    const auto compiled = jit(step);
    for (int i = 0; i < 10; ++i) {
      step(ctx().normal({9, 7}));
      compiled(matrix_transpose(ctx().normal({7, 9})));
    }
    return w.read().to_vector<float>();
  };
  EXPECT_EQ(train(true), train(false));
}

TEST_F(Async, AnOpRoundsAsItsCallerDoes) {
  const Scope scope = ctx().on("CPU");
  const Tensor one = vec({1}, "CPU");
  const Tensor tiny = vec({1e-10F}, "CPU");
  const Tensor nearest = one + tiny;
  std::fesetround(FE_UPWARD);  // NOLINT(concurrency-mt-unsafe)
  const Tensor upward = one + tiny;
  std::fesetround(FE_TONEAREST);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(nearest.item<float>(), 1);
  EXPECT_GT(upward.item<float>(), 1);
}

TEST_F(Async, TheEndOfAContextFinishesItsWorkAndItsHandlesGoOn) {
  Tensor total = ctx().zeros({1000});
  for (int i = 0; i < 200; ++i) total += 1;
  owner.reset();
  EXPECT_TRUE(total.is_ready());
  EXPECT_TRUE(holds(max(total + 1), {201}));
}

TEST_F(Async, ALongChainNeedsNoDeepStack) {
  const Scope scope = ctx().on("CPU");
  const Variable v(vec({0}, "CPU"));
  const Tensor bad = bad_take();
  Tensor y = v;
  for (int i = 0; i < 100'000; ++i) {
    y += 1;
    v.assign(bad);
  }
  EXPECT_TRUE(holds(y, {100'000}));
  EXPECT_TRUE(holds(v, {0}));
  EXPECT_TRUE(is_poisoned(bad));
}

}  // namespace
}  // namespace rt::test
