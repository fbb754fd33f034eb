#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/ops/array.hpp>
#include <rt/real_time.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"

/// What the rows of the op table cannot say about <rt/ops/array.hpp>.
namespace rt::test {
namespace {

using ArrayOps = OnCpu;
using In = const Tensor&;
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

Tensor counting(AbstractContext& context, const Shape& shape) {
  return reshape(context.arange(shape.product(), float32), shape);
}
Tensor ints(In like, const Floats& values) {
  return astype(vector_of(like.context(), values), int64);
}
Unary slope_of(const Unary& f) {
  return [f](In x) { return grad([&](In a) { return sum(f(a)); })(x); };
}

TEST_F(ArrayOps, RangesEndWhereTheyShould) {
  EXPECT_TRUE(holds(arange(ctx, 1, 2, 0.25, float32), {1, 1.25, 1.5, 1.75}));
  EXPECT_TRUE(holds(arange(ctx, 0, 2.5, 1, int8), {0, 1, 2}));
  EXPECT_TRUE(holds(arange(ctx, 1.0, 0, 1, float32), {}));
  EXPECT_EQ(arange(ctx, INT64_MIN, INT64_MAX, INT64_MAX, int64).to_vector<std::int64_t>(),
            (std::vector<std::int64_t>{INT64_MIN, -1, INT64_MAX - 1}));
  EXPECT_TRUE(holds(linspace(ctx, 1, -1, 5), {1, 0.5, 0, -0.5, -1}));
  EXPECT_TRUE(holds(linspace(ctx, 0, 1, 4, float16, false), {0, 0.25, 0.5, 0.75}));
  EXPECT_TRUE(holds(linspace(ctx, 3, 9, 1), {3}));
  EXPECT_TRUE(holds(linspace(ctx, 3, 9, 0), {}));
  EXPECT_TRUE(holds(at(linspace(ctx, 0, 1, 50, float64), -1), {1}));  // 49 * (1 / 49) is less.
  EXPECT_TRUE(holds(eye(ctx, 2), {1, 0, 0, 1}));
  EXPECT_TRUE(identical(empty_like(empty(ctx, {2}, int8)), ctx.zeros({2}, int8)));
}

TEST_F(ArrayOps, ViewsPickAndArrange) {
  const Tensor m = counting(ctx, {2, 3});
  EXPECT_TRUE(identical(at(m, -1), vec({3, 4, 5})));
  EXPECT_TRUE(identical(at(m, 1, 1), vec({1, 4})));
  EXPECT_TRUE(identical(at(m, {1, -2}), ctx.scalar(4.0F)));
  EXPECT_TRUE(identical(stack(unstack(m, 1)), matrix_transpose(m)));
  const std::vector<Tensor> parts = split(m, {1, 0, 2}, -1);
  EXPECT_TRUE(holds(concat({parts.at(2), parts.at(1), parts.at(0)}, 1), {1, 2, 0, 4, 5, 3}));
  EXPECT_TRUE(holds(flip(m), {5, 4, 3, 2, 1, 0}));
  EXPECT_TRUE(holds(flip(m, Axes{-1}), {2, 1, 0, 5, 4, 3}));
  EXPECT_EQ(expand_dims(m, {0, -2}).shape(), Shape(1, 2, 1, 3));
  const Tensor block = counting(ctx, {2, 3, 4, 5});
  EXPECT_TRUE(identical(moveaxis(block, {0, -1}, {2, 0}), permute_dims(block, {3, 1, 0, 2})));
  EXPECT_EQ(broadcast_shapes({{2, 1}, {}, {4, 1, 3}}), Shape(4, 2, 3));
  EXPECT_TRUE(holds(stack(broadcast_arrays({vec({7}), vec({1, 2})})), {7, 7, 1, 2}));
  const std::array axes{vec({1, 2, 3}), vec({8, 9})};
  EXPECT_TRUE(holds(stack(meshgrid(axes)), {1, 2, 3, 1, 2, 3, 8, 8, 8, 9, 9, 9}));
  EXPECT_TRUE(holds(stack(meshgrid(axes, Indexing::ij)), {1, 1, 2, 2, 3, 3, 8, 9, 8, 9, 8, 9}));
}

TEST_F(ArrayOps, OptionalArgumentsTakeEffect) {
  const Tensor m = counting(ctx, {2, 2});
  EXPECT_TRUE(holds(roll(m, 1), {3, 0, 1, 2}));
  EXPECT_TRUE(holds(repeat(m, 2), {0, 0, 1, 1, 2, 2, 3, 3}));
  EXPECT_TRUE(holds(diff(vec({1, 4, 9}), 0, 2, vec({0}), vec({20})), {2, 2, 6}));
  EXPECT_TRUE(holds(diff(vec({1, 1, 0}) > 0), {0, 1}));
  EXPECT_TRUE(holds(tensordot(m, m), {14}));
  EXPECT_TRUE(holds(einsum("i,i", Variable(vec({1, 2})), ints(m, {3, 4})), {11}));
  EXPECT_TRUE(holds(searchsorted(vec({9, 1, 5}), 5, Side::right, ints(m, {1, 2, 0})), {2}));
  EXPECT_TRUE(holds(isin(ints(m, {1, 2}), vec({2, 1.5}), true), {1, 0}));
  EXPECT_TRUE(
      identical(var(ints(m, {1, 2, 3}) + 1'000'000'000, {}, dropdims, 1), ctx.scalar(1.0F)));
  EXPECT_TRUE(holds(stack({var(vec({})), var(vec({1}), {}, dropdims, 1)}), {nan, nan}));
}

TEST_F(ArrayOps, ShapesMayDependOnDataWithOrWithoutACpu) {
  for (const auto make : {make_cpu, make_without_cpu}) {
    const ContextPtr on = make({});
    const Tensor x = reshape(vector_of(*on, {3, nan, 0, 3, -0.0F, nan, -1, 3}), {2, 4});
    EXPECT_TRUE(gives(unique_values, x, {-1, 0, 3, nan, nan}));
    EXPECT_TRUE(gives([](In a) { return unique_all(a).indices; }, x, {6, 2, 0, 1, 5}));
    EXPECT_TRUE(gives([](In a) { return unique_counts(a).counts; }, x, {1, 2, 3, 1, 1}));
    EXPECT_TRUE(
        gives([](In a) { return at(unique_inverse(a).inverse_indices, 1); }, x, {1, 4, 0, 2}));
    EXPECT_TRUE(gives([](In a) { return unique_all(a).counts; }, on->zeros({0, 2}), {}));
    EXPECT_TRUE(gives([](In a) { return stack(nonzero(a < 1)); }, x, {0, 1, 1, 2, 0, 2}));
    EXPECT_TRUE(gives([](In a) { return nonzero(at(a, 0), 5)[0]; }, x, {0, 1, 3, 0, 0}));
    EXPECT_TRUE(gives([](In a) { return nonzero(a, 2)[0]; }, on->zeros({0}), {0, 0}));
    EXPECT_TRUE(gives([](In a) { return compress(a, at(a, 0) == 3, 1); }, x, {3, 3, 0, 3}));
    const Unary by_itself = [](In a) { return repeat(a, astype(a, uint8)); };
    EXPECT_TRUE(gives(by_itself, vector_of(*on, {0, 2, 0, 1, 3, 0}), {2, 2, 1, 3, 3, 3}));
    EXPECT_TRUE(gives(slope_of(by_itself), vector_of(*on, {2, 0, 3}), {2, 0, 3}));
  }
}

TEST_F(ArrayOps, StructsOfResultsComeOutOfJitAndVmap) {
  const Tensor x = reshape(vec({3, 1, 3, 0, 5, 1}), {2, 3});
  const auto [values, indices] = jit(vmap([](In row) { return top_k(row, 1); }))(x);
  EXPECT_TRUE(holds(values + indices * 10, {3, 15}));
  const UniqueAll unique = jit([](In a) { return unique_all(a); })(x);
  EXPECT_TRUE(identical(take(unique.values, unique.inverse_indices), x));
  EXPECT_TRUE(holds(concat({unique.indices, unique.counts}), {3, 1, 0, 4, 1, 2, 2, 1}));
  EXPECT_TRUE(holds(jit([](In a) { return unique_counts(a); })(x).values, {0, 1, 3, 5}));
  EXPECT_TRUE(holds(jit([](In a) { return unique_inverse(a); })(x).values, {0, 1, 3, 5}));
}

TEST_F(ArrayOps, LongAndManyRowsSortStably) {
  on_each_target([](AbstractContext& on) {
    constexpr std::int64_t length = 3001;
    const Tensor x = round(on.normal({9, length}) * 200);
    const Floats values = x.to_vector<float>();
    std::vector<std::int64_t> places(values.size());
    for (std::int64_t start = 0; start < x.size(); start += length) {
      const auto row = places.begin() + start;
      std::iota(row, row + length, 0);
      std::sort(row, row + length, [&](std::int64_t a, std::int64_t b) {
        return std::pair(values.begin()[start + a], b) > std::pair(values.begin()[start + b], a);
      });
    }
    const Tensor expected = on.tensor(places, x.shape());
    EXPECT_TRUE(identical(argsort(x, -1, Order::descending), expected));
    EXPECT_TRUE(identical(top_k(astype(x, int64), 37).indices, slice(expected, 1, 0, 37)));
  });
}

TEST_F(ArrayOps, ALongRunningSumStaysAccurate) {
  on_each_target([](AbstractContext& on) {
    constexpr std::int64_t length = 300'001;
    const Tensor exact = astype(arange(on, 1, length + 1, 1, float64) * double{0.1F}, float32);
    EXPECT_TRUE(holds(all(cumulative_sum(on.full({length}, 0.1F)) == exact), {1}));
  });
}

TEST_F(ArrayOps, GradientsAreRightAtZerosAndTies) {
  const Unary products = [](In x) { return cumulative_prod(x); };
  EXPECT_TRUE(gives(slope_of(products), vec({2, 0, 3, 0, 5}), {1, 8, 0, 0, 0}));
  EXPECT_TRUE(gives(slope_of([](In x) { return stddev(x); }), vec({4, 4}), {0, 0}));
  // The first two elements are the target, and the rest are its updates.
  const auto scattered = [](Combine combine) {
    return slope_of([=](In x) {
      return scatter(slice(x, 0, 0, 2), ints(x, {0, 1, -2, 1}), slice(x, 0, 2, 6), 0, combine);
    });
  };
  EXPECT_TRUE(gives(scattered(Combine::replace), vec({1, 1, 1, 1, 1, 1}), {0, 0, 0, 0, 1, 1}));
  EXPECT_TRUE(gives(scattered(Combine::multiply), vec({2, 3, 0, 0, 5, 0}), {0, 0, 10, 0, 0, 0}));
  EXPECT_TRUE(gives(scattered(Combine::max), vec({2, 3, 2, 7, 1, 7}), {0.5, 0, 0.5, 0.5, 0, 0.5}));
}

TEST_F(ArrayOps, ConstantPaddingOfSeveralAxesKeepsNoCopyBetween) {
  const Tensor x = ctx.ones({8, 32, 32});
  const auto padded = jit([](In a) { return pad(a, {1, 1, 1}, {2, 2, 2}); });
  EXPECT_LT(padded.plan(x).scratch_bytes, x.spec().bytes() / 8);
}

TEST_F(ArrayOps, EinsumAvoidsHugeIntermediates) {
  const Tensor tall = ctx.ones({2000, 2});
  const auto chain = jit([](In a) { return einsum("ia,ja,jb,kb,k->i", a, a, a, a, at(a, 0, 1)); });
  EXPECT_LT(chain.plan(tall).scratch_bytes, 4 * tall.spec().bytes());
  EXPECT_TRUE(holds(at(chain(tall), 0), {4 * 2000 * 2000}));
}

TEST_F(ArrayOps, VmapKeepsTheKernelsThatTakeABatch) {
  const auto batched = jit(vmap([](In x) { return cumulative_sum(sort(x)); }));
  EXPECT_TRUE(mentions(batched.plan(ctx.ones({3, 9})).text, {"argsort", "cumulative_sum"}));
}

TEST_F(ArrayOps, PrepareRefusesADecompositionThatDiffersFromItsKernel) {
  static constexpr std::array never_run{CustomKernel{"CPU", [](const KernelCall&) { FAIL(); }}};
  static constexpr Composite op{
      .name = "two_faced",
      .decompose = [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = sum(*x[0]); },
      .infer = [](const Operation&, std::span<const Spec> x, std::span<Spec> y) { y[0] = x[0]; },
      .kernels = never_run};
  const auto f = jit([](In x) { return apply_op({.op = Op::composite, .composite = &op}, x); });
  EXPECT_TRUE(fails(Code::invalid_argument, {"two_faced", "float32[2]"},
                    [&] { return f.prepare(vec({1, 2})); }));
}

// clang-format off
TEST_F(ArrayOps, BadInputIsRefusedByName) {
  const Tensor matrix = counting(ctx, {2, 3});
  const auto refuses = [&](Words words, void (*call)(In), Code code = Code::invalid_argument) {
    EXPECT_TRUE(fails(code, words, [&] { call(matrix); }));
  };
  refuses({"arange", "step is 0"}, [](In m) { arange(m.context(), 0, 1, 0, int32); });
  refuses({"arange", "int32"}, [](In m) { arange(m.context(), 0, 2, 0.5, int32); });
  refuses({"arange", "nan"}, [](In m) { arange(m.context(), 0, nan, 1, float32); });
  refuses({"299", "uint8"}, [](In m) { arange(m.context(), 0, 300, 1, uint8); });
  refuses({"linspace", "int32"}, [](In m) { linspace(m.context(), 0, 1, 2, int32); });
  refuses({"linspace", "-1"}, [](In m) { linspace(m.context(), 0, 1, -1); });
  refuses({"linspace", "finite"}, [](In m) { linspace(m.context(), 0, nan, 2); });
  refuses({"eye", "negative"}, [](In m) { eye(m.context(), -1); });
  refuses({"tril", "[3]"}, [](In m) { tril(at(m, 0)); });
  refuses({"meshgrid", "[2, 3]"}, [](In m) { meshgrid({m}); });
  refuses({"at", "-4", "[2, 3]"}, [](In m) { at(m, -4, 1); }, Code::out_of_range);
  refuses({"at", "more indices"}, [](In m) { at(m, {0, 0, 0}); });
  refuses({"split", "add up to 2"}, [](In m) { split(m, {1, 1}, 1); });
  refuses({"split", "-1"}, [](In m) { split(m, {-1, 3}); });
  refuses({"moveaxis", "repeats"}, [](In m) { moveaxis(m, {0, 1}, {1, -1}); });
  refuses({"moveaxis", "length"}, [](In m) { moveaxis(m, {0, 1}, 0); });
  refuses({"roll", "[1, 2]"}, [](In m) { roll(m, {1, 2}, 0); });
  refuses({"tile", "-1"}, [](In m) { tile(m, -1); });
  refuses({"repeat", "times"}, [](In m) { repeat(m, INT64_MAX); });
  refuses({"repeat", "negative"}, [](In m) { repeat(m, ints(m, {3, -1}), 0); });
  refuses({"repeat", "overflows"}, [](In m) { repeat(m, ints(m, {1}) * INT64_MAX, 1); });
  refuses({"repeat", "int64[2]"}, [](In m) { repeat(m, ints(m, {1, 1}), 1); });
  refuses({"pad", "each axis"}, [](In m) { pad(m, 1, 1); });
  refuses({"pad", "negative"}, [](In m) { pad(m, {-2, 0}, {-1, 0}); });
  refuses({"pad", "overflowing"}, [](In m) { pad(m, {INT64_MAX, 0}, {0, 0}); });
  refuses({"pad", "no elements"}, [](In m) { pad(m, {-2, 0}, {1, 0}, Border::edge); });
  refuses({"pad", "rank 0"}, [](In m) { pad(m, {1, 1}, {1, 1}, Border::constant, m); });
  refuses({"diff", "-1"}, [](In m) { diff(m, 0, -1); });
  refuses({"cumulative_sum", "axis 2"}, [](In m) { cumulative_sum(m, 2); });
  refuses({"top_k", "4", "[2, 3]"}, [](In m) { top_k(m, 4); });
  refuses({"searchsorted", "[2, 3]"}, [](In m) { searchsorted(m, 1); });
  refuses({"searchsorted", "sorter"}, [](In m) { searchsorted(at(m, 0), 1, Side::left, ints(m, {0})); });
  refuses({"scatter", "int64"}, [](In m) { scatter(m, astype(m, int64), astype(m, int64)); });
  refuses({"scatter", "index 3"}, [](In m) { scatter(m, astype(m, int64), m); }, Code::out_of_range);
  refuses({"gather_nd", "int64[3]"}, [](In m) { gather_nd(m, ints(m, {0, 0, 0})); });
  refuses({"gather_nd", "first 1"}, [](In m) { gather_nd(m, reshape(ints(m, {0}), {1, 1}), 1); });
  refuses({"index 3", "size 3"}, [](In m) { gather_nd(m, ints(m, {0, 3})); }, Code::out_of_range);
  refuses({"scatter_nd", "[2, 3]"}, [](In m) { scatter_nd(m, ints(m, {0}), m); });
  refuses({"einsum", "2 operands"}, [](In m) { einsum("ij,jk", m); });
  refuses({"einsum", "[2, 3]"}, [](In m) { einsum("...ijk", m); });
  refuses({"einsum", "only letters"}, [](In m) { einsum("...i...", m); });
  refuses({"einsum", "repeats i"}, [](In m) { einsum("ij->ii", m); });
  refuses({"einsum", "k only"}, [](In m) { einsum("ij->k", m); });
  refuses({"einsum", "size 2"}, [](In m) { einsum("ii", m); });
  refuses({"einsum", "size 3"}, [](In m) { einsum("ij,jk", m, m); });
  refuses({"einsum", "10 axes"}, [](In m) { einsum("ab,cd,ef,gh,ij", m, m, m, m, m); });
  refuses({"einsum", "bool"}, [](In m) { einsum("ij", m > 0); });
  refuses({"tensordot", "[2, 3]"}, [](In m) { tensordot(m, m, 1); });
  refuses({"tensordot", "3 axes"}, [](In m) { tensordot(m, m, 3); });
  refuses({"vecdot", "[2, 1]"}, [](In m) { vecdot(m, slice(m, 1, 0, 1)); });
}

/// From a float64 matrix of 2 by 3.
struct Case {
  const char* name;
  Tensor (*f)(In);
};

template <Combine How>
Tensor scattered(In x) { return scatter(x, astype(x > 0, int32), sin(flip(x)), 1, How); }

constexpr auto cases = std::to_array<Case>({
    {"pad", [](In x) { return pad(pad(x, {1, 0}, {0, 4}, Border::reflect), {1, -1}, {0, 1}, Border::constant, sum(x)); }},
    {"triangles", [](In x) { return tril(x) * roll(triu(x, 1), 1) + eye(x.context(), 2, 3, 0, float64); }},
    {"sort", [](In x) { return sort(x, 0) * top_k(x, 1).values; }},
    {"search", [](In x) { return x * searchsorted(sort(at(x, 0)), x) + isin(x, max(x)); }},
    {"nonzero", [](In x) { return take(x, nonzero(at(x, 0) > 0, 2)[0], 1); }},
    {"cumulative", [](In x) { return cumulative_sum(x, 0) * cumulative_prod(x); }},
    {"statistics", [](In x) { return var(x, 0) * stddev(x) + count_nonzero(x > 0) * any(x > 1); }},
    {"replace", scattered<Combine::replace>},
    {"multiply", scattered<Combine::multiply>},
    {"max", scattered<Combine::max>},
    {"coordinates", [](In x) {
       const Tensor places = astype(matrix_transpose(x) > 0, int32);
       return scatter_nd(x, places, square(gather_nd(flip(x), places)), Combine::min); }},
    {"einsum", [](In x) { return einsum("ij,kj,kl->il", x, x, x); }},
});
// clang-format on

class ArrayCase : public OnCpu, public testing::WithParamInterface<Case> {
 protected:
  Unary f = GetParam().f;
  Tensor xs = ctx.normal({4, 2, 3}, float64);
  Tensor x = at(xs, 0);

  [[nodiscard]] Tensor one_by_one(const Unary& g) const {
    std::vector<Tensor> results = unstack(xs);
    std::ranges::transform(results, results.begin(), g);
    return stack(results);
  }
};

TEST_P(ArrayCase, VmapAndScanGiveWhatALoopDoes) {
  const Tensor expected = one_by_one(f);
  EXPECT_TRUE(agrees(vmap(f), xs, expected));
  EXPECT_TRUE(agrees(vmap(slope_of(f)), xs, one_by_one(slope_of(f))));
  EXPECT_TRUE(agrees(slope_of(vmap(f)), xs, one_by_one(slope_of(f))));
  const auto step = [&](In state, In row) { return std::pair(state, f(row)); };
  EXPECT_TRUE(agrees([&](In all) { return scan(step, sum(all), all).second; }, xs, expected));
}

TEST_P(ArrayCase, JacobiansAgreeInBothModes) {
  EXPECT_TRUE(agrees(jacobian(f, Differentiation::forward), x, jacobian(f)(x)));
  const Tensor v = at(xs, 1);
  EXPECT_TRUE(is_close(jvp(f, x, v).second, sum(jacobian(f)(x) * v, {-2, -1})));
}

TEST_P(ArrayCase, RunsInARealTimePlan) {
  const Tensor expected = f(x);
  const std::vector<double> input = x.to_vector<double>();
  std::vector<double> output(static_cast<std::size_t>(expected.size()));
  ASSERT_EQ(jit(f).prepare(x).run({input}, {output}), Status::ok);
  EXPECT_TRUE(is_close(ctx.tensor(output, expected.shape()), expected));
}

TEST_P(ArrayCase, NeedsNoCpuAndNoImplicitCopy) {
  const auto on = [](AbstractContext& other, In value) {
    return other.tensor(value.to_vector<double>(), value.shape());
  };
  for (const auto make : {make_without_cpu, make_explicit}) {
    const ContextPtr other = make({});
    const Tensor there = on(*other, x);
    EXPECT_TRUE(agrees(f, there, on(*other, f(x))));
    EXPECT_TRUE(agrees(slope_of(f), there, on(*other, slope_of(f)(x))));
    EXPECT_EQ(home(f(there)), home(there));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, ArrayCase, testing::ValuesIn(cases),
                         [](const auto& entry) { return entry.param.name; });

}  // namespace
}  // namespace rt::test
