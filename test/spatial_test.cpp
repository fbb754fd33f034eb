#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/ops/spatial.hpp>
#include <rt/real_time.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"

/// What the rows of the op table cannot say about convolution, pooling and resampling.
namespace rt::test {
namespace {

using Spatial = OnCpu;

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

Tensor line(const Tensor& x) { return reshape(x, {1, 1, -1}); }
Unary slope_of(const Unary& f) {
  return grad([f](const Tensor& x) { return sum(f(x)); });
}

/// Small whole numbers, whose sums and products are exact in any order.
Tensor whole_numbers(AbstractContext& ctx, const Shape& shape) {
  return floor(ctx.uniform(shape) * 5) - 2;
}

TEST_F(Spatial, MaxPoolGivesItsGradientToTheFirstMaximum) {
  const Unary pool = [](const Tensor& x) { return max_pool(x, {2}, {.stride = {1}}); };
  const Tensor x = ctx.tensor<float>({0, 7, 7, 7, 1, 7}, {1, 1, 2, 3});
  EXPECT_TRUE(gives(slope_of(pool), x, {0, 2, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(jvp(pool, x, reshape(ctx.arange(6, float32), x.shape())).second, {1, 1}));
}

TEST_F(Spatial, MaxPoolPassesNanOnAndNeverPicksPadding) {
  const Tensor x = line(vec({-inf, 1, nan, nan, nan, 5, -inf}));
  const PoolOptions options{.padding = {1}, .padding_after = {2}};
  const Unary pool = [&](const Tensor& t) { return max_pool(t, {2}, options); };
  EXPECT_TRUE(gives(pool, x, {-inf, nan, nan, 5, -inf}));
  EXPECT_TRUE(holds(max_pool_indices(x, {2}, options), {0, 2, 3, 5, -1}));
  EXPECT_TRUE(gives(slope_of(pool), x, {1, 0, 1, 1, 0, 1, 0}));
}

TEST_F(Spatial, InfinitiesReachOnlyTheResultsThatReadThem) {
  const Tensor x = line(vec({1, inf, 3}));
  EXPECT_TRUE(holds(conv(x, line(vec({2})), {.stride = {2}}), {2, 6}));
  EXPECT_TRUE(
      holds(conv_transpose(x, line(vec({1, 2})), {.stride = {3}}), {1, 2, 0, inf, inf, 0, 3, 6}));
  EXPECT_TRUE(holds(resize(x, {1, 1, 5}, {.coordinates = Coordinates::align_corners}),
                    {1, inf, inf, inf, 3}));
}

TEST_F(Spatial, GridsMayHoldAnyNumber) {
  const Tensor x = line(vec({1, 2, 3}));
  const Tensor grid = reshape(vec({-inf, -1e30F, 1e30F, inf, nan}), {1, 5, 1});
  EXPECT_TRUE(holds(grid_sample(x, grid), {0, 0, 0, 0, nan}));
  EXPECT_TRUE(holds(grid_sample(x, grid, {.outside = Outside::border}), {1, 1, 3, 3, nan}));
  EXPECT_TRUE(
      holds(grid_sample(x > 1, grid, {Interpolation::nearest, Outside::border}), {0, 0, 1, 1, 0}));
}

TEST_F(Spatial, IntegersRoundAndSaturateWhenBlended) {
  const Tensor x = ctx.tensor<std::uint8_t>({0, 0, 255, 255}, {1, 1, 4});
  const ResizeOptions cubic{Interpolation::cubic, Coordinates::align_corners};
  EXPECT_TRUE(identical(resize(x, {1, 1, 7}, cubic),
                        ctx.tensor<std::uint8_t>({0, 0, 0, 128, 255, 255, 255}, {1, 1, 7})));
  EXPECT_TRUE(holds(grid_sample(x, ctx.zeros({1, 1, 1})), {128}));
}

/// The values are those of ONNX's case for `tf_crop_and_resize` with an extrapolation value.
TEST_F(Spatial, ACropMayLeaveTheInput) {
  const Unary crop = [](const Tensor& x) {
    return resize(
        x, {3, 3},
        {.coordinates = Coordinates::crop, .outside_value = 10, .crop = {0.4, 0.6, 1.2, 1.7}});
  };
  EXPECT_TRUE(agrees(crop, reshape(ctx.arange(16, float32) + 1, {4, 4}),
                     ctx.tensor<float>({7.6F, 10, 10, 12.4F, 10, 10, 10, 10, 10}, {3, 3})));
}

/// The result, and the gradients of a weighted sum of it.
template <class F>
std::vector<Tensor> with_gradients(const F& f, const Tensor& x, const Tensor& w, const Tensor& g) {
  Tape tape(x.context());
  tape.watch(x);
  tape.watch(w);
  const Tensor y = f(x, w);
  std::vector<Tensor> all = tape.gradient(sum(y * g), {x, w});
  all.push_back(y);
  return all;
}

TEST_F(Spatial, LargeConvolutionsRunInPiecesWithTheSameResult) {
  const ContextPtr simulated = make_without_cpu();  // The CPU needs no pieces.
  constexpr std::int64_t taps = 256;
  const ConvOptions options{.stride = {2}, .groups = 2};
  const auto pieces = jit([&](const Tensor& x, const Tensor& w) { return conv(x, w, options); });
  const auto whole = [&](const Tensor& x, const Tensor& w) {
    const Tensor windows = sliding_window(reshape(x, {x.size(0), 2, 4, -1}), -1, taps, 2);
    return sum(matmul(windows, reshape(w, {2, 4, taps, 1})), {2, 4});
  };
  const Tensor w = whole_numbers(*simulated, {2, 4, taps});
  for (const Shape& shape : {Shape{1, 8, 9001}, Shape{2, 8, 4500}, Shape{7, 8, 1500}}) {
    const Tensor x = whole_numbers(*simulated, shape);
    const Tensor g = whole_numbers(*simulated, pieces(x, w).shape());
    const std::vector<Tensor> expected = with_gradients(whole, x, w, g);
    const std::vector<Tensor> actual = with_gradients(pieces, x, w, g);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(holds(max(abs(actual[i] - expected[i])), {0})) << shape << i;
    const auto column_bytes = static_cast<std::size_t>(g.size() * 4 * taps) * sizeof(float);
    EXPECT_LT(pieces.plan(x, w).scratch_bytes, column_bytes / 2) << shape;
  }
}

TEST_F(Spatial, PlansAreSmall) {
  const Tensor x = ctx.ones({2, 8, 16, 16});
  const auto plan = [&](const Unary& f) { return jit(f).plan(x); };
  const Tensor pointwise = ctx.ones({8, 8, 1, 1});
  const Unary twice = [&](const Tensor& t) { return conv(conv(t, pointwise), pointwise); };
  EXPECT_EQ(plan(twice).kernels, 3U);  // The last one brings the channels back to the front.
  const Tensor depthwise = ctx.ones({8, 1, 3, 3});
  EXPECT_EQ(plan([&](const Tensor& t) { return relu(conv(t, depthwise, {.groups = 8})); }).kernels,
            2U);  // The first one rearranges the filters.
  EXPECT_EQ(plan([](const Tensor& t) { return avg_pool(t, {3}, {.stride = {1}}); }).kernels, 2U);
  EXPECT_EQ(plan([](const Tensor& t) { return max_pool(t, {12}, {.stride = {1}}); }).kernels, 2U);
}

TEST_F(Spatial, TheGradientOfWindowsCostsAboutTheirSize) {
  const Tensor x = ctx.ones({16000});
  for (const Dims& window :
       {Dims{3, 1, 1}, Dims{400, 160, 1}, Dims{400, 1, 1}, Dims{3, 1, 512}, Dims{15990, 1, 1}}) {
    const Unary windows = [&](const Tensor& t) {
      return sliding_window(t, 0, window[0], window[1], window[2]);
    };
    const PlanSummary plan =
        jit(slope_of([&](const Tensor& t) { return square(windows(t)); })).plan(x);
    EXPECT_LE(plan.kernels, 10U) << window << plan;
    EXPECT_LE(plan.scratch_bytes, 4 * windows(x).spec().bytes()) << window << plan;
  }
}

/// One use of each op, on a volume [1, 2, 3, 4, 4], which takes the most axes.
std::vector<Unary> every_op() {
  const auto filters = [](const Tensor& x) { return reshape(slice(x, 3, 0, 2), {2, 2, 2, 2, 3}); };
  return {
      [=](const Tensor& x) { return conv(x, filters(x), {.stride = {2}, .padding = {1}}); },
      [=](const Tensor& x) { return conv(x, slice(filters(x), 1, 0, 1), {.groups = 2}); },
      [=](const Tensor& x) { return conv_transpose(x, filters(x), {.stride = {2}}); },
      [](const Tensor& x) { return fold(unfold(x, {2}), {3, 4, 4}, {2}); },
      [](const Tensor& x) { return max_pool(x, {2}, {.padding = {1}}); },
      [](const Tensor& x) { return avg_pool(x, {2}, {.ceil_mode = true}); },
      [](const Tensor& x) { return adaptive_avg_pool(x, {1, 3, 2}); },
      [](const Tensor& x) { return resize(x, {1, 2, 2, 4, 7}); },
      [](const Tensor& x) { return grid_sample(x, sin(reshape(x, {1, 2, 4, 4, 3}))); },
  };
}

TEST(SpatialOps, WorkUnderEveryTransform) {
  const ContextPtr ctx = make_without_cpu();
  const Tensor batch = ctx->normal({2, 1, 2, 3, 4, 4}, float64);
  const Tensor x = squeeze(slice(batch, 0, 0, 1), 0);
  const Tensor other = squeeze(slice(batch, 0, 1, 2), 0);
  for (int index = 0; const Unary& f : every_op()) {
    SCOPED_TRACE(index++);
    const Unary slope = slope_of([&](const Tensor& t) { return square(f(t)); });
    for (const Unary& g : {f, slope}) {
      const Tensor expected = stack({g(x), g(other)});
      EXPECT_TRUE(is_close(vmap(g)(batch), expected));
      const auto turn = [&](const Tensor& state, const Tensor& row) {
        return std::pair(state, g(row));
      };
      EXPECT_TRUE(is_close(scan(turn, x, batch).second, expected));
    }
    const Unary loss_of_batch = [&](const Tensor& t) { return square(vmap(f)(t)); };
    EXPECT_TRUE(is_close(slope_of(loss_of_batch)(batch), stack({slope(x), slope(other)})));
    const auto [y, dy] = jvp(f, x, other);
    EXPECT_TRUE(is_close(sum(2 * y * dy), sum(slope(x) * other)));
  }
}

TEST(SpatialOps, StayOnTheDeviceThatIsAskedFor) {
  const ContextPtr ctx = make_explicit();
  const Scope scope = ctx->on("CPU");
  const Tensor x = ctx->normal({1, 2, 3, 4, 4});
  for (const Unary& f : every_op()) {
    EXPECT_EQ(home(f(x)), home(x));
    EXPECT_EQ(jit(slope_of(f)).plan(x).transfers, 0U);
  }
}

TEST_F(Spatial, OpsCanBePrepared) {
  const Tensor x = ctx.normal({1, 2, 3, 4, 4});
  const Floats input = x.to_vector<float>();
  for (const Unary& f : every_op()) {
    const Tensor expected = f(x);
    Floats output(static_cast<std::size_t>(expected.size()));
    RealTimePlan plan = jit(f).prepare(x);
    EXPECT_EQ(plan.run({input}, {output}), Status::ok);
    EXPECT_TRUE(is_close(ctx.tensor(output, expected.shape()), expected));
  }
}

TEST_F(Spatial, BadConvolutionsAreRefused) {
  constexpr Code bad = Code::invalid_argument;
  const Tensor x = ctx.ones({1, 4, 5, 5});
  const Tensor w = ctx.ones({2, 4, 3, 3});
  EXPECT_TRUE(fails(bad, {"sliding_window", "[3, 1, 3]"}, [&] { sliding_window(x, 2, 3, 1, 3); }));
  EXPECT_TRUE(fails(bad, {"sliding_window", "positive"}, [&] { sliding_window(x, 2, 3, 0); }));
  EXPECT_TRUE(fails(bad, {"conv", "[5, 5]", "expand_dims"}, [&] { conv(ctx.ones({5, 5}), w); }));
  EXPECT_TRUE(fails(bad, {"conv", "[2, 4, 3, 3]", "2 groups"}, [&] { conv(x, w, {.groups = 2}); }));
  EXPECT_TRUE(fails(bad, {"conv", "0 groups"}, [&] { conv(x, w, {.groups = 0}); }));
  EXPECT_TRUE(fails(bad, {"stride [0, 0]"}, [&] { conv(x, w, {.stride = {0}}); }));
  EXPECT_TRUE(
      fails(bad, {"padding [1, 1, 1]", "2 spatial"}, [&] { conv(x, w, {.padding = {1, 1, 1}}); }));
  EXPECT_TRUE(fails(bad, {"dilation", "between"}, [&] { conv(x, w, {.dilation = {INT64_MAX}}); }));
  EXPECT_TRUE(fails(bad, {"7 elements", "add padding"}, [&] { conv(x, w, {.dilation = {3}}); }));
  EXPECT_TRUE(fails(bad, {"output_padding"}, [&] { conv(x, w, {.output_padding = {1}}); }));
  EXPECT_TRUE(fails(bad, {"bias [3]"}, [&] { conv(x, w, ctx.ones({3})); }));
  EXPECT_TRUE(fails(bad, {"conv", "bool"}, [&] { conv(x > 0, w > 0); }));
  EXPECT_TRUE(fails(bad, {"conv_transpose", "[inputs,"}, [&] { conv_transpose(x, w); }));
  EXPECT_TRUE(fails(bad, {"conv_transpose", "[-1, -1]"},
                    [&] { conv_transpose(x, ctx.ones({4, 1, 3, 3}), {.padding = {4}}); }));
  EXPECT_TRUE(fails(bad, {"unfold", "groups"}, [&] { unfold(x, {2}, {.groups = 2}); }));
  EXPECT_TRUE(fails(bad, {"fold", "* 4, 16]"}, [&] { fold(ctx.ones({1, 8, 9}), {5, 5}, {2}); }));
}

TEST_F(Spatial, BadPoolsAndResamplingsAreRefused) {
  constexpr Code bad = Code::invalid_argument;
  const Tensor x = ctx.ones({1, 4, 5});
  EXPECT_TRUE(fails(bad, {"max_pool", "window"}, [&] { max_pool(x, {}); }));
  EXPECT_TRUE(fails(bad, {"max_pool", "bool"}, [&] { max_pool(x > 0, {2}); }));
  EXPECT_TRUE(fails(bad, {"avg_pool", "does not fit"}, [&] { avg_pool(x, {6}); }));
  EXPECT_TRUE(
      fails(bad, {"sum_pool", "padding [-1]"}, [&] { sum_pool(x, {2}, {.padding = {-1}}); }));
  EXPECT_TRUE(fails(bad, {"adaptive_avg_pool", "size [0]"}, [&] { adaptive_avg_pool(x, {0}); }));
  EXPECT_TRUE(fails(bad, {"resize", "every axis"}, [&] { resize(x, {10}); }));
  EXPECT_TRUE(fails(bad, {"resize", "[0]"}, [&] { resize(ctx.ones({0}), {1}); }));
  EXPECT_TRUE(
      fails(bad, {"resize", "positive"}, [&] { resize(x, x.shape(), {.scales = {1, 1, 0}}); }));
  EXPECT_TRUE(fails(bad, {"resize", "6 finite"}, [&] { resize(x, x.shape(), {.crop = {0, 1}}); }));
  EXPECT_TRUE(fails(bad, {"resize", "nearest"}, [&] { resize(x > 0, {1, 4, 9}); }));
  EXPECT_TRUE(fails(bad, {"resize", "antialias"}, [&] {
    resize(x, x.shape(), {.mode = Interpolation::nearest, .antialias = true});
  }));
  EXPECT_TRUE(
      fails(bad, {"grid_sample", "[1, 3, 2]"}, [&] { grid_sample(x, ctx.ones({1, 3, 2})); }));
  EXPECT_TRUE(
      fails(bad, {"grid_sample", "floating"}, [&] { grid_sample(x, ctx.ones({1, 3, 1}, int32)); }));
}

}  // namespace
}  // namespace rt::test
