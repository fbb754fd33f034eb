#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using Mirrors = OnAccelerator;

TEST_F(Mirrors, ATensorAndItsViewsCrossOnce) {
  const Tensor m = reshape(vec({1, 2, 3, 4}, "CPU"), {2, 2});
  EXPECT_TRUE(holds(matmul(m, m), {7, 10, 15, 22}));
  EXPECT_TRUE(holds(matrix_transpose(m) + 0, {1, 3, 2, 4}));
  EXPECT_TRUE(holds(flip(slice(m, 0, 1, 2), 1) * 2, {8, 6}));
  EXPECT_TRUE(holds(jit(square)(m), {1, 4, 9, 16}));
  EXPECT_TRUE(holds(matrix_transpose(m).to(far), {1, 3, 2, 4}));
  EXPECT_TRUE(holds(grad([](const Tensor& x) { return sum(x * x); })(m), {2, 4, 6, 8}));
  EXPECT_EQ(ctx().counters().uploads, 1U);
  EXPECT_GE(ctx().counters().mirror_hits, 6U);
}

TEST_F(Mirrors, ASmallViewCrossesWithoutItsBuffer) {
  const Tensor part = slice(vec(Floats(100'000, 1), "CPU"), 0, 10, 20, 5);
  const Tensor total = part + part;
  EXPECT_EQ(ctx().counters().copied_bytes, 8U);
  EXPECT_TRUE(holds(total, {2, 2}));
}

TEST_F(Mirrors, ThreadsThatRaceShareOneCopy) {
  const Tensor x = vec(Floats(10'000, 1), "CPU");
  in_threads(4, [&](int /*index*/) { EXPECT_TRUE(holds(sum(x), {10'000})); });
  EXPECT_EQ(ctx().counters().uploads, 1U);
}

TEST_F(Mirrors, EachValueOfAVariableCrossesOnce) {
  const Variable v(vec({1, 2}, "CPU"));
  const Scope scope = ctx().on(far);
  const auto doubled = jit(ctx(), [&] { return v * 2; });
  for (const float value : {3.0F, 5.0F}) {
    v.assign(vec({value, 0}, "CPU"));
    EXPECT_TRUE(holds(v * 2, {2 * value, 0}));
    EXPECT_TRUE(holds(doubled(), {2 * value, 0}));
  }
  EXPECT_EQ(ctx().counters().uploads, 2U);
}

TEST_F(Mirrors, GoWithTheirTensorAndAnExplicitCopyLeavesNone) {
  Tensor x = vec(Floats(10'000, 1), "CPU");
  const auto in_use = [&] {
    ctx().synchronize();
    return ctx().device(far).memory().in_use;
  };
  static_cast<void>(x.to(far));
  jit([&](const Tensor& a) { return a.to(far) + 1; })(x);
  EXPECT_EQ(in_use(), 0U);
  exp(x);
  EXPECT_GE(in_use(), 40'000U);
  x = {};
  EXPECT_EQ(in_use(), 0U);
}

TEST_F(Mirrors, ServeRepeatedReadsOfASmallTensor) {
  const Tensor small = ctx().ones({3});
  const Tensor large = ctx().ones({1 << 20});
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(small.to_vector<float>(), Floats(3, 1));
    EXPECT_EQ(large.to_vector<float>(), Floats(1 << 20, 1));
  }
  EXPECT_TRUE(holds(small.to("CPU"), {1, 1, 1}));
  EXPECT_EQ(ctx().counters().downloads, 3U);
}

TEST_F(Mirrors, GiveWayWhenMemoryRunsOut) {
  start({.devices = {{type, {.limit = 2 << 20}}}});
  std::vector<Tensor> batches;
  for (int i = 0; i < 30; ++i) batches.push_back(vec(Floats(50'000, static_cast<float>(i)), "CPU"));
  const auto compiled = jit([](const Tensor& x) { return max(x); });
  for (int i = 0; i < 60; ++i) {
    const Tensor& batch = batches[static_cast<std::size_t>(i % 30)];
    EXPECT_TRUE(holds(i < 30 ? max(batch) : compiled(batch), {static_cast<double>(i % 30)}));
  }
}

class Copies : public OnAccelerator {
 protected:
  /// A GPU may wait for all of its work while it loads a kernel or takes memory. So `test` runs
  /// first with an open gate, and then with a closed one.
  void behind_a_gate(const std::function<void(Gate&, bool is_closed)>& test) {
    for (const bool is_closed : {false, true}) {
      Gate gate;
      if (!is_closed) gate.open();
      test(gate, is_closed);
      gate.open();
      ctx().synchronize();
    }
  }

  Tensor pinned(const Floats& values) {
    return ctx().tensor(values, {values.size()}, {.on_host = true, .gpu_compatible = true});
  }
};

TEST_F(Copies, NeitherAnUploadNorADownloadHoldsUpTheHost) {
  behind_a_gate([&](Gate& gate, bool is_closed) {
    const Tensor held = gate.pass(ctx().ones({3}));
    Floats values{1, 2, 3};
    const Tensor uploaded = ctx().tensor(values, {3});
    values = {9, 9, 9};
    const Tensor downloaded = (held + uploaded).to("CPU");
    EXPECT_EQ(downloaded.shape(), Shape{3});
    EXPECT_FALSE(is_closed && (uploaded.is_ready() || downloaded.is_ready()));
    gate.open();
    EXPECT_TRUE(holds(downloaded, {2, 3, 4}));
    EXPECT_TRUE(downloaded.is_ready());
  });
}

TEST_F(Copies, FinishWhileLaterKernelsAreStillRunning) {
  const Floats values(1 << 20, 1);
  behind_a_gate([&](Gate& gate, bool /*is_closed*/) {
    const Tensor one = ctx().ones({1});
    const Tensor downloaded = ctx().full({1 << 20}, 1).to("CPU");
    const Tensor uploaded = ctx().tensor(values, {values.size()});
    gate.pass(one);
    EXPECT_EQ(downloaded.to_vector<float>(), values);
    await([&] { return uploaded.is_ready(); }, "the upload waited for a later kernel");
  });
}

TEST_F(Copies, AViewThatIsBeingDownloadedKeepsItsBuffer) {
  behind_a_gate([&](Gate& gate, bool is_closed) {
    Tensor whole = gate.pass(astype(ctx().arange(4) + 1, float32));
    const void* address = whole.state().data;
    const Tensor part = slice(whole, 0, 2, 4).to("CPU");
    whole = {};
    std::vector<Tensor> nines;
    for (int i = 0; i < 8; ++i) nines.push_back(ctx().full({4}, 9));
    for (const Tensor& each : nines) EXPECT_FALSE(is_closed && each.state().data == address);
    gate.open();
    EXPECT_TRUE(holds(sum(part), {7}));
  });
}

TEST_F(Copies, AViewThatIsBeingUploadedKeepsItsBuffer) {
  behind_a_gate([&](Gate& gate, bool /*is_closed*/) {
    gate.pass(ctx().ones({1}));
    const Tensor total = sum(slice(pinned({1, 2, 3, 4}), 0, 2, 4).to(far));
    const Tensor nines = pinned({9, 9, 9, 9});
    gate.open();
    EXPECT_TRUE(holds(total, {7}));
    EXPECT_TRUE(holds(nines, {9, 9, 9, 9}));
  });
}

TEST_F(Copies, OneThatNobodyWantsSpoilsNoLaterTensor) {
  behind_a_gate([&](Gate& gate, bool /*is_closed*/) {
    const Tensor held = gate.pass(ctx().ones({4}));
    static_cast<void>(held.to("CPU"));
    static_cast<void>(pinned({1, 2, 3, 4}).to(far));
    const Tensor near = pinned({9, 9, 9, 9});
    const Tensor there = ctx().full({4}, 9);
    gate.open();
    ctx().synchronize();
    for (const Tensor& nines : {near, there}) EXPECT_TRUE(holds(nines, {9, 9, 9, 9}));
  });
}

TEST_F(Copies, ADelayedReceiverGetsWhatWasSent) {
  if (!has_two()) GTEST_SKIP() << "needs two";
  start({.device_count = {{type, 2}}});
  behind_a_gate([&](Gate& gate, bool /*is_closed*/) {
    Tensor whole = vec({1, 2, 3, 4}, far);
    Scope scope = ctx().on(type + ":1");
    gate.pass(ctx().ones({1}));
    const Tensor total = sum(slice(whole, 0, 2, 4));
    scope.end();
    whole = {};
    EXPECT_TRUE(holds(vec({9, 9, 9, 9}, far), {9, 9, 9, 9}));
    gate.open();
    EXPECT_TRUE(holds(total, {7}));
  });
}

TEST_F(Copies, LargeOnesAreWholeWithAnyAmountOfPinnedMemory) {
  std::vector<std::int32_t> values(5'000'001);
  std::ranges::iota(values, 0);
  for (const std::size_t limit : {no_limit, std::size_t{9} << 20, std::size_t{0}}) {
    start({.pinned_memory = {.limit = limit}});
    const Tensor x = ctx().tensor(values, {values.size()});
    const Tensor back = x.to("CPU");
    EXPECT_EQ(back.is_pinned(), limit == no_limit);
    EXPECT_TRUE(back.to_vector<std::int32_t>() == values) << limit;
    EXPECT_TRUE(holds(max(back.to(far) - ctx().arange(x.size(), int32)), {0}));
  }
}

TEST_F(Copies, EmptyOnesWork) {
  const Tensor empty = ctx().tensor(Floats{}, {0, 3});
  EXPECT_EQ((empty.to("CPU") + 1).to("CPU").shape(), Shape(0, 3));
  EXPECT_TRUE(empty.to_vector<float>().empty());
}

}  // namespace
}  // namespace rt::test
