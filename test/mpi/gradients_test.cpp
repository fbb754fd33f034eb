// Each gradient is compared with that of one process, which computes the targets of all ranks.
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/transforms.hpp>

#include "mpi/ranks.hpp"

namespace rt::test {
namespace {

using Gradients = OnWorld;

Tensor target_of(const Tensor& y, int rank) {
  const Tensor places = reshape(y.context().arange(y.size(), y.dtype()), y.shape());
  return sum(sin(y * (rank + 1) + places));
}

Unary own_target(const Case& each, const Communicator& world) {
  return [&](const Tensor& x) { return target_of(each.run(x, world), world.rank()); };
}

Unary total_target(const Case& each) {
  return [&](const Tensor& all) {
    Tensor total = target_of(each.expect(all, 0), 0);
    for (int rank = 1; rank < world_size(); ++rank)
      total += target_of(each.expect(all, rank), rank);
    return total;
  };
}

testing::AssertionResult has_gradient(const Case& each, const Communicator& world,
                                      const Tensor& all) {
  return agrees(grad(own_target(each, world)), row_of(all, world.rank()),
                row_of(grad(total_target(each))(all), world.rank()))
         << " for " << each.name;
}

TEST_F(Gradients, OfEachCollectiveOnEveryTarget) {
  on_each_world([](AbstractContext& context, const Communicator& ranks) {
    for (const Case& each : cases_for(float64)) {
      EXPECT_TRUE(has_gradient(each, ranks, inputs_of_all(context, {6, 6}, float64)));
    }
  });
}

TEST_F(Gradients, OfSecondOrderAndInForwardMode) {
  const Tensor all = inputs_of_all(ctx, {6, 6}, float64);
  const Tensor own = row_of(all, rank);
  const auto slope_of = [](const Unary& f) {
    return grad([f](const Tensor& x) { return sum(square(grad(f)(x))); });
  };
  for (const Case& each : cases_for(float64)) {
    SCOPED_TRACE(each.name);
    EXPECT_TRUE(agrees(slope_of(own_target(each, world)), own,
                       row_of(slope_of(total_target(each))(all), rank)));
    const auto tangent = [](const Unary& f, const Tensor& x) { return jvp(f, x, cos(x)).second; };
    EXPECT_TRUE(is_close(tangent([&](const Tensor& x) { return each.run(x, world); }, own),
                         tangent([&](const Tensor& x) { return each.expect(x, rank); }, all)));
  }
}

TEST_F(Gradients, KeepANarrowDtype) {
  const auto gathered = grad([&](const Tensor& x) { return sum(all_gather(x, world)); });
  EXPECT_TRUE(identical(gathered(ctx.ones({2}, bfloat16)), ctx.full({2}, size, bfloat16)));
}

TEST_F(Gradients, PassThroughBuckets) {
  const Case bucket{"a bucket",
                    [](const Tensor& x, const Communicator& ranks) {
                      return concat(all_reduce({x, square(x)}, ranks));
                    },
                    [](const Tensor& all, int /*rank*/) {
                      return concat({sum(all, {0}), sum(square(all), {0})});
                    }};
  EXPECT_TRUE(has_gradient(bucket, world, inputs_of_all(ctx, {5}, float64)));
}

TEST_F(Gradients, PassThroughLoopsBranchesAndCheckpoints) {
  // Three turns of x = tanh(x + the mean over the ranks).
  const auto expect = [](Tensor all, int of_rank) {
    for (int i = 0; i < 3; ++i) all = tanh(all + mean(all, {0}));
    return row_of(all, of_rank);
  };
  const Unary turn = [&](const Tensor& x) { return tanh(x + all_reduce(x, world, Reduce::mean)); };
  const auto looped = [&](const Tensor& x, const Communicator&) { return scan(turn, x, 3); };
  const auto nested = [&](const Tensor& x, const Communicator&) {
    const auto branch = [&](const Tensor& a) {
      return cond(max(a) < 100, [&] { return turn(a); }, [&] { return a; });
    };
    return checkpoint(turn)(scan(branch, x, 2));
  };
  const Tensor all = inputs_of_all(ctx, {5}, float64) / 4;
  EXPECT_TRUE(has_gradient({"scan", looped, expect}, world, all));
  EXPECT_TRUE(has_gradient({"nested", nested, expect}, world, all));
}

}  // namespace
}  // namespace rt::test
