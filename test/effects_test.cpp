// Ops whose kernels have an effect run once for each use, in program order.
#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <span>
#include <thread>
#include <utility>

#include <rt/control_flow.hpp>
#include <rt/real_time.hpp>
#include <rt/staging.hpp>

#include "support/checks.hpp"
#include "support/user_ops.hpp"

namespace rt::test {
namespace {

Floats journal;
std::thread::id latest_thread;

/// Copies its input, and writes down the first element, or -1 if there is none. It takes long
/// enough for the executor to share it out.
void note_on_cpu(const KernelCall& call) {
  const std::span x = call.input<float>(0);
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  std::ranges::copy(x, call.output<float>(0).begin());
  journal.push_back(x.empty() ? -1 : x[0]);
  latest_thread = std::this_thread::get_id();
}
constexpr std::array note_kernels{CustomKernel{"CPU", note_on_cpu}};
constexpr Composite note_op{
    .name = "note", .infer = like_first, .kernels = note_kernels, .has_effect = true};

Tensor note(const Tensor& x) {
  const Scope scope = x.context().on("CPU");
  return apply_own(note_op, x);
}

Floats take_journal(AbstractContext& ctx) {
  ctx.synchronize();
  return std::exchange(journal, {});
}

/// `program(1)` leaves these notes on every target: eagerly, and at each call in each mode of
/// `jit`.
void expect_notes(const std::function<void(const Tensor&)>& program, const Floats& notes) {
  on_each_target([&](AbstractContext& ctx) {
    const Tensor one = ctx.ones({1});
    program(one);
    EXPECT_EQ(take_journal(ctx), notes) << "eagerly";
    for (const Compilation mode : {Compilation::strict, Compilation::background}) {
      const auto compiled = jit(program, {.mode = mode});
      for (int call = 0; call < 8; ++call) {
        compiled(one);
        EXPECT_EQ(take_journal(ctx), notes) << "call " << call;
        EXPECT_TRUE(ctx.is_async() || latest_thread == std::this_thread::get_id());
      }
    }
  });
}

using Effects = OnCpu;

TEST_F(Effects, AreNeitherMergedNorDroppedNorReordered) {
  const auto program = [](const Tensor& x) {
    note(apply_own(kernel_cube, note(x * 2)));
    note(x);
    note(x);
    note(slice(x, 0, 0, 0));
    note(x * 3);
  };
  expect_notes(program, {2, 8, 1, 1, -1, 3});
}

TEST_F(Effects, RunInBranchesAndLoopsWhoseResultsAreUnused) {
  const auto program = [](const Tensor& x) {
    const auto turn = [](const std::pair<Tensor, Tensor>& state) {
      cond(state.second > 15, [&] { note(state.second); }, [] {});
      return std::pair(state.first, state.second + 10);
    };
    note(note(x * 5) + 1);
    scan(turn, std::pair(x, x * 10), 3);
    while_loop([](const Tensor& a) { return note(a) < 3; },
               [](const Tensor& a) { return note(a * 100) / 100 + 1; }, x);
    cond(x > 0, [&] { return slice(note(x * 7), 0, 0, 0); }, [&] { return slice(x, 0, 0, 0); });
    note(x);
  };
  expect_notes(program, {5, 6, 20, 30, 1, 100, 2, 200, 3, 7, 1});
}

TEST_F(Effects, RunAtEachTurnThoughTheirInputsStayTheSame) {
  const auto program = [](const Tensor& x) {
    const auto turn = [&](const Tensor& state) {
      return state + cond(x > 0, [&] { return note(x); }, [&] { return x; });
    };
    scan(turn, x, 10);
  };
  expect_notes(program, Floats(10, 1));
}

TEST_F(Effects, RunInsideACompositeAndOnBothSidesOfASizeThatDependsOnData) {
  static constexpr Composite wrapped{"wrapped",
                                     [](const Operation&, Inputs x, std::span<Tensor> y) {
                                       note(*x[0] * 4);
                                       y[0] = *x[0] + 1;
                                     }};
  const auto program = [](const Tensor& x) {
    cond(x > 0, [&] { apply_own(wrapped, x); }, [] {});
    note(x * concrete_value(astype(sum(x * 2), int64)));
  };
  expect_notes(program, {4, 2});
}

TEST_F(Effects, SurviveThePackingOfWeights) {
  const Tensor weight = ctx.ones({128, 128});
  const auto product = jit([&](const Tensor& x) {
    note(x * 3);
    return matmul(x, weight);
  });
  product(ctx.ones({4, 128}));
  EXPECT_EQ(take_journal(ctx), Floats{3});
}

TEST_F(Effects, WaitForThoseThatAreQueued) {
  const Tensor one = ctx.ones({1});
  const Tensor two = one * 2;
  {
    const Scope mode = ctx.with_async();
    for (int i = 0; i < 20; ++i) note(one);
  }
  note(two);
  Floats expected(20, 1);
  expected.push_back(2);
  EXPECT_EQ(take_journal(ctx), expected);
}

TEST_F(Effects, AreNotRepeatedWhenMemoryRunsOut) {
  static constexpr std::array kernels{CustomKernel{"CPU", [](const KernelCall&) {
                                                     journal.push_back(0);
                                                     fail(Code::resource_exhausted, "no room");
                                                   }}};
  static constexpr Composite greedy{.name = "greedy", .infer = like_first, .kernels = kernels};
  const ContextPtr context = make_silent();
  const auto program =
      jit([](const Tensor& x, bool notes) { return apply_own(greedy, notes ? note(x) : x); });
  const auto journal_of = [&](bool notes) {
    // The mirror that this leaves is memory that can be freed for a second try.
    const Tensor on_host = context->ones({1000}).to("CPU");
    const Tensor x = on_host + 1;
    EXPECT_TRUE(fails(Code::resource_exhausted, {"no room"}, [&] { program(x, notes); }));
    return take_journal(*context);
  };
  EXPECT_EQ(journal_of(false), (Floats{0, 0}));
  EXPECT_EQ(journal_of(true), (Floats{2, 0}));
}

TEST_F(Effects, AreRefusedInARealTimePlan) {
  const auto loop = jit([](const Tensor& x) { return scan(note, x, 2); });
  EXPECT_TRUE(fails(Code::unimplemented, {"prepare", "effect"},
                    [&] { static_cast<void>(loop.prepare(ctx.ones({1}))); }));
}

}  // namespace
}  // namespace rt::test
