#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/transforms.hpp>

#include "mpi/ranks.hpp"

namespace rt::test {
namespace {

using Collectives = OnWorld;
using Buckets = OnWorld;
using Order = OnWorld;

void expect_each_case(const Tensor& all, const Communicator& world,
                      const Unary& arrange = std::identity()) {
  const Tensor own = arrange(row_of(all, world.rank()));
  for (const Case& each : cases_for(all.dtype())) {
    SCOPED_TRACE(detail::join(each.name, " of ", own.spec()));
    const auto run = [&](const Tensor& x) { return each.run(x, world); };
    const Tensor expected = each.expect(all, world.rank());
    for (const Tensor& result : {run(own), jit(run)(own)}) {
      EXPECT_TRUE(identical(result, expected));
      EXPECT_EQ(home(result), home(own));
    }
  }
}

std::size_t count_of(std::string_view word, const PlanSummary& plan) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = plan.text.find(word, at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST_F(Collectives, TakeEveryDtypeOnEveryTarget) {
  on_each_world([](AbstractContext& context, const Communicator& ranks) {
    for (const DType dtype : every_dtype) {
      expect_each_case(inputs_of_all(context, {6, 12}, dtype), ranks);
    }
  });
}

TEST_F(Collectives, TakeLargeEmptyAndStridedTensors) {
  expect_each_case(inputs_of_all(ctx, {600, 300}, float32), world);
  expect_each_case(inputs_of_all(ctx, {0, 6}, float32), world);
  expect_each_case(inputs_of_all(ctx, {6, 0}, int8), world);
  expect_each_case(inputs_of_all(ctx, {6, 12}, float32), world, [](const Tensor& x) {
    return flip(matrix_transpose(Variable(matrix_transpose(flip(x, 0))).read()), 0);
  });
}

TEST_F(Collectives, TakeScalarsAndVariables) {
  const Variable own(ctx.scalar(rank));
  EXPECT_EQ(all_reduce(own, world).item<int>(), size * (size - 1) / 2);
  EXPECT_TRUE(identical(all_gather(own, world), ctx.arange(size, int32)));
  EXPECT_TRUE(identical(broadcast(own, world, 1), ctx.scalar(1)));
}

TEST_F(Collectives, NarrowSumsWrapOrRoundOnce) {
  const Tensor hundreds = all_reduce(ctx.full({300}, 100, int8), world);
  EXPECT_TRUE(identical(hundreds, astype(ctx.full({300}, 100 * size, int32), int8)));
  const Tensor large = ctx.full({3}, 60000, float16);
  EXPECT_TRUE(identical(all_reduce(large, world, Reduce::mean), large));
}

TEST_F(Collectives, ExtremesKeepNanAndInfinities) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  const Tensor x = rank == 0 ? ctx.tensor<double>({nan, 1, -nan, -inf, -2, inf}, {6})
                             : ctx.tensor<double>({1, nan, 1, -1, -0.5, 1}, {6});
  for (const DType dtype : {bfloat16, float32, float64}) {
    EXPECT_TRUE(
        holds(all_reduce(astype(x, dtype), world, Reduce::max), {nan, nan, nan, -1, -0.5, inf}));
    EXPECT_TRUE(
        holds(all_reduce(astype(x, dtype), world, Reduce::min), {nan, nan, nan, -inf, -2, 1}));
  }
}

TEST_F(Collectives, LeaveResultsWhereTheirInputsWereWithoutImplicitCopies) {
  const ContextPtr context = make_explicit();
  const Communicator ranks(*context, MPI_COMM_WORLD);
  const Tensor x = context->ones({2});
  const std::vector sums = all_reduce(std::vector{x, x.to("CPU"), x, x.to("CPU")}, ranks);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    EXPECT_EQ(home(sums[i]), i % 2 == 0 ? "SIM:0" : "CPU:0");
    EXPECT_EQ(sums[i].to_vector<float>(), Floats(2, static_cast<float>(size)));
  }
}

TEST_F(Collectives, RefuseBadInput) {
  constexpr Code bad = Code::invalid_argument;
  const Tensor x = ctx.ones({7, 6});
  EXPECT_TRUE(fails(bad, {"broadcast", "root is -1"}, [&] { broadcast(x, world, -1); }));
  EXPECT_TRUE(fails(bad, {"broadcast", "ranks are 0 to"}, [&] { broadcast(x, world, size); }));
  EXPECT_TRUE(fails(bad, {"all_gather", "axis 2"}, [&] { all_gather(x, world, 2); }));
  EXPECT_TRUE(fails(bad, {"[7, 6]", "evenly"}, [&] { reduce_scatter(x, world); }));
  EXPECT_TRUE(fails(bad, {"reduce_scatter", "axis"}, [&] { reduce_scatter(sum(x), world); }));
  EXPECT_TRUE(
      fails(bad, {"mean", "int32"}, [&] { all_reduce(ctx.scalar(1), world, Reduce::mean); }));
  EXPECT_TRUE(fails(bad, {"different contexts"}, [&] { all_reduce(make_cpu()->ones({}), world); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { all_reduce(Tensor(), world); }));

  const Tensor half = broadcast_to(ctx.ones({}, uint8), {std::int64_t{1} << 30});
  const Tensor whole = broadcast_to(ctx.ones({}), {std::int64_t{1} << 31});
  EXPECT_TRUE(fails(Code::unimplemented, {"2147483647"}, [&] { all_gather(half, world); }));
  EXPECT_TRUE(fails(Code::unimplemented, {"2147483648"}, [&] { all_reduce(whole, world); }));

  const ContextPtr hostless = make_without_cpu();
  const Communicator ranks(*hostless, MPI_COMM_WORLD);
  EXPECT_TRUE(fails(Code::not_found, {"Cpu<>"}, [&] { all_reduce(hostless->ones({}), ranks); }));
}

TEST_F(Collectives, RanksThatDisagreeAllThrowAndGoOn) {
  const auto disagree = [](Words words, const std::function<void()>& call) {
    return fails(Code::invalid_argument, words, call);
  };
  const bool is_last = rank == size - 1;
  const Tensor x = ctx.ones({6});
  EXPECT_TRUE(disagree({"rank 0 is at all_reduce of float32[6]", "float32[0]"},
                       [&] { all_reduce(is_last ? ctx.ones({0}) : x, world); }));
  EXPECT_TRUE(disagree({"int32[6]"}, [&] { all_gather(is_last ? astype(x, int32) : x, world); }));
  EXPECT_TRUE(disagree({"from rank 0", "from rank 1"}, [&] { broadcast(x, world, rank); }));
  EXPECT_TRUE(disagree({"all_gather", "reduce_scatter"},
                       [&] { is_last ? all_gather(x, world) : reduce_scatter(x, world); }));
  EXPECT_TRUE(identical(all_reduce(x, world), x * size));
}

TEST_F(Buckets, SmallTensorsTravelInOneForEachDtype) {
  const auto run = [&](const std::map<std::string, Tensor>& x) { return all_reduce(x, world); };
  const std::map<std::string, Tensor> all{{"a", inputs_of_all(ctx, {3, 4}, float32)},
                                          {"b", inputs_of_all(ctx, {5}, int64)},
                                          {"c", inputs_of_all(ctx, {}, float32)},
                                          {"d", inputs_of_all(ctx, {0, 2}, float32)},
                                          {"e", inputs_of_all(ctx, {2, 2}, int64)}};
  std::map<std::string, Tensor> own;
  for (const auto& [name, rows] : all) own[name] = row_of(rows, rank);
  EXPECT_EQ(count_of("kernel all_reduce", jit(run).plan(own)), 2U);
  for (const auto& sums : {run(own), jit(run)(own)}) {
    for (const auto& [name, rows] : all) EXPECT_TRUE(identical(sums.at(name), sum(rows, {0})));
  }
  const auto copies = broadcast(own, world, 1);
  for (const auto& [name, rows] : all) EXPECT_TRUE(identical(copies.at(name), row_of(rows, 1)));
  EXPECT_TRUE(all_reduce(std::vector<Tensor>(), world).empty());
}

TEST_F(Buckets, HoldNoMoreThanTheirBytes) {
  const Communicator ranks(ctx, MPI_COMM_WORLD, {.bucket_bytes = 32});
  const auto run = jit([&](const Tensor& small, const Tensor& large) {
    return all_reduce({small, large, small * 2, small * 3}, ranks, Reduce::mean);
  });
  const Tensor small = ctx.ones({4});
  const Tensor large = ctx.arange(9, float32);
  EXPECT_EQ(count_of("kernel all_reduce", run.plan(small, large)), 3U);
  const std::vector<Tensor> means = run(small, large);
  EXPECT_TRUE(identical(concat(means), concat({small, large, small * 2, small * 3})));
}

// effects_test.cpp covers the order itself. Here rank 0 runs each op at once, and the others do
// not.
TEST_F(Order, IsTheSameEagerlyCompiledAndQueued) {
  const Communicator second(ctx, MPI_COMM_WORLD);
  const auto program = [&](const Tensor& x) {
    const Tensor slow = all_reduce(sum(matmul(x, x)), world);
    all_gather(x, second);
    const Tensor twice = broadcast(x, world) + broadcast(x, world);
    const auto turn = [&](const Tensor& state) { return all_reduce(state, second, Reduce::mean); };
    cond(slow > 0, [&] { broadcast(slow, world, 1); }, [] {});
    return slow + sum(scan(turn, twice, 3));
  };
  const Tensor x = ctx.ones({64, 64});
  const auto expected = static_cast<float>(size * 64 * 64 * 64 + 2 * 64 * 64);
  for (const Compilation mode : {Compilation::strict, Compilation::background}) {
    const auto compiled = jit(program, {.mode = mode});
    for (int call = 0; call < 40; ++call) {
      const Scope queueing = ctx.with_async(rank != 0 && call % 4 == 3);
      EXPECT_EQ((rank == 0 ? program(x) : compiled(x)).item<float>(), expected);
    }
  }
}

TEST_F(Order, ALoopEndsOnAConditionThatTheRanksShare) {
  const auto doubled_until_all_are_large = [&](const Tensor& x) {
    return while_loop([&](const Tensor& a) { return all_reduce(a, world, Reduce::min) < 100; },
                      [](const Tensor& a) { return a * 2; }, x);
  };
  EXPECT_TRUE(gives(doubled_until_all_are_large, ctx.scalar(rank + 1), {128.0 * (rank + 1)}));
}

TEST_F(Order, VmapTakesTheRowsInTurn) {
  const Tensor all = inputs_of_all(ctx, {4, 3}, float32);
  const auto sums = vmap([&](const Tensor& row) { return all_reduce(row, world); });
  EXPECT_TRUE(agrees(sums, row_of(all, rank), sum(all, {0})));
}

}  // namespace
}  // namespace rt::test
