#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/by_name.hpp>
#include <rt/ops/array.hpp>
#include <rt/ops/network.hpp>
#include <rt/ops/spatial.hpp>
#include <rt/real_time.hpp>
#include <rt/saved_function.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"
#include "support/user_ops.hpp"

namespace rt::test {
namespace {

using Bytes = std::vector<std::byte>;
using Saving = OnCpu;

Bytes saved(const Unary& f, const Tensor& x) { return save_to_bytes(jit(f), x); }
Unary as_unary(const Function& f) {
  return [f](const Tensor& x) { return f({x})[0]; };
}
Unary slope_of(const Unary& f) {
  return grad([f](const Tensor& x) { return sum(f(x)); });
}

/// Saves `f` from each kind of context, and loads it into each.
void expect_round_trips(const Unary& f, bool is_differentiable = true) {
  const Floats input{0.5F, -1, 0, 2};
  const auto elsewhere = [](AbstractContext& context, const Tensor& x) {
    return context.tensor(x.to_vector<float>(), x.shape());
  };
  for (const auto make_source : {make_cpu, make_silent}) {
    const ContextPtr source = make_source({});
    const Tensor x = vector_of(*source, input);
    const Bytes bytes = saved(f, x);
    source->seed(5);
    const Tensor y = f(x);
    source->seed(5);
    const Tensor slope = is_differentiable ? slope_of(f)(x) : y;
    for (const auto make_target : {make_cpu, make_explicit, make_without_cpu}) {
      const ContextPtr target = make_target({});
      SCOPED_TRACE(source->devices()[0]->name() + " to " + target->devices().back()->name());
      const Function loaded = load_from_bytes(*target, bytes);
      const Unary again = as_unary(load_from_bytes(*target, save_to_bytes(loaded)));
      const Tensor there = vector_of(*target, input);
      const auto expect = [&](const Unary& g, const Tensor& expected) {
        target->seed(5);
        const Tensor actual = g(there);
        EXPECT_TRUE(is_close(actual, elsewhere(*target, expected)));
        EXPECT_EQ(home(actual), home(there));
      };
      expect(as_unary(loaded), y);
      expect(jit(again), y);
      if (!is_differentiable) continue;
      expect(slope_of(as_unary(loaded)), slope);
      expect(jit(slope_of(again)), slope);
    }
  }
}

TEST(RoundTrip, PrimitivesAndBuiltinComposites) {
  expect_round_trips([](const Tensor& x) {
    AbstractContext& ctx = x.context();
    const Tensor m = reshape(x, {2, 2});
    const Tensor w = matrix_transpose(ctx.tensor({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2}));
    const Tensor whole = astype(matmul(astype(m, int32), astype(w, int32)), float32);
    const Tensor mixed = softmax(matmul(m, w)) + log_softmax(m, 0) * sigmoid(m) + relu(m) + whole;
    const Tensor picked = take(x, reshape(argmax(x) - argmin(x), {1}));
    return concat({reshape(mixed, {4}), picked, flip(x, 0) * ctx.arange(4, float32)});
  });
}

TEST(RoundTrip, ConvolutionsAndPoolsWithTheirGradients) {
  expect_round_trips([](const Tensor& x) {
    const Tensor image = reshape(x, {1, 2, 2});
    const Tensor weight = reshape(x, {2, 1, 2});
    const Tensor wide = conv_transpose(image, weight, {.stride = {2}, .padding = {-1}});
    const Tensor pooled = avg_pool(max_pool(wide, {2}, {.stride = {1}}), {2}, {.ceil_mode = true});
    return conv(resize(pooled, {1, 1, 5}), weight, {.stride = {2}});
  });
}

TEST(RoundTrip, MappedActivationsWithTheirGradients) {
  const auto one = [](const Tensor& row) { return softmax(relu(row)) * log_softmax(sigmoid(row)); };
  expect_round_trips([&](const Tensor& x) { return vmap(one)(reshape(x, {2, 2})); });
}

TEST(RoundTrip, NetworkOpsWithTheirGradients) {
  expect_round_trips([](const Tensor& x) {
    const Tensor rows = reshape(layer_norm(x, x, {}) + rms_norm(x, {}, 1e-6), {2, 2});
    const Tensor mixed = attention(rows, rows, rows, {.is_causal = true, .dropout = 0.25});
    return reshape(mixed, {4}) + huber_loss(x, square(x));
  });
}

TEST(RoundTrip, RandomDrawsFollowTheSeedOfTheLoadingContext) {
  expect_round_trips([](const Tensor& x) {
    const Tensor noisy = x * x.context().uniform({4});
    return scan([](const Tensor& s) { return s + s.context().normal({4}); }, noisy, 3);
  });
}

TEST(RoundTrip, NonzeroNeedsNoCpu) {
  for (const std::int64_t size : {0, 2, 3, 6}) {
    expect_round_trips(
        [size](const Tensor& x) { return concat({x, astype(nonzero(x, size)[0], float32)}); });
  }
}

TEST(RoundTrip, ArrayOpsKeepTheirKernelsAndCombiners) {
  expect_round_trips([](const Tensor& x) {
    const Tensor sorted = sort(x);
    const Tensor places = searchsorted(sorted, x * x) - 1;
    return pad(scatter(cumulative_sum(sorted), places, cumulative_prod(x), 0, Combine::max), 1, 2,
               Border::wrap);
  });
}

Tensor with_control_flow(const Tensor& x) {
  const Tensor chosen = cond(sum(x) > 0, [&] { return tanh(x); }, [&] { return -x; });
  const auto [last, rows] = scan(
      [&](const Tensor& state, const Tensor& row) {
        const Tensor next = cond(row > 0, [&] { return state * row; }, [&] { return state + x; });
        return std::pair(next, sum(state));
      },
      chosen, x, Direction::backwards);
  const Tensor grown = while_loop([](const Tensor& s) { return sum(s * s) < 50; },
                                  [&](const Tensor& s) { return s * 2 + x; }, last, 8);
  return checkpoint([&](const Tensor& a) { return sin(a) * rows; })(grown);
}

TEST(RoundTrip, ControlFlowWithItsGradients) { expect_round_trips(with_control_flow); }
TEST(RoundTrip, AGradientThroughControlFlow) {
  expect_round_trips(slope_of(with_control_flow), false);
}

TEST(RoundTrip, ALoopWithNoBound) {
  expect_round_trips(
      [](const Tensor& x) {
        return while_loop([](const Tensor& s) { return sum(s) < 99; },
                          [](const Tensor& s) { return s * 3; }, x);
      },
      false);
}

TEST(RoundTrip, CompositesWithNoRuleOfTheirOwn) {
  expect_round_trips([](const Tensor& x) {
    const auto [total, product] = apply_sum_and_product(x, 3);
    return apply_own(either_cube, total) * product;
  });
}

TEST_F(Saving, AFunctionMayDoNothing) {
  const Function nothing = Trace(ctx).finish({});
  EXPECT_TRUE(load_from_bytes(ctx, save_to_bytes(nothing))({}).empty());
}

TEST_F(Saving, KeepsTheBitsOfEachDtype) {
  const Tensor values = ctx.tensor({0.0, -0.0, 1.0, 100.5, 3e-9}, {5});
  std::vector<Tensor> weights{ctx.zeros({0, 3}), broadcast_to(values, {2, 5}), flip(values, 0)};
  for (int i = 0; i <= static_cast<int>(float64); ++i) {
    weights.push_back(astype(values, static_cast<DType>(i)));
  }
  const Bytes bytes = save_to_bytes(jit(ctx, [&] { return weights; }));
  on_each_target([&](AbstractContext& target) {
    const Function loaded = load_from_bytes(target, bytes);
    const std::vector<Tensor> results = load_from_bytes(ctx, save_to_bytes(loaded))({});
    ASSERT_EQ(results.size(), weights.size());
    for (std::size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(identical(results[i], weights[i]));
  });
}

TEST_F(Saving, VariablesAreCopiesThatCanBeAssignedAndTuned) {
  const Variable unused(vec({9}));
  const Variable w(vec({2, 3}));
  const Variable calls(ctx.scalar(0));
  const auto model = jit([&](const Variable&, const Variable& scale, const Tensor& x, int power) {
    return scan(
        [&](const Tensor& y) {
          calls.assign(calls + 1);
          return y * scale;
        },
        x, power);
  });
  const Bytes bytes = save_to_bytes(model, unused, w, vec({0, 0}), 2);
  on_each_target([&](AbstractContext& target) {
    const Function f = load_from_bytes(target, bytes);
    const std::vector<Variable> own = f.variables();
    ASSERT_EQ(own.size(), 3U);
    const Tensor x = vector_of(target, {1, 1});
    EXPECT_TRUE(holds(f({x})[0], {4, 9}));
    const auto tune = jit([&](const Tensor& input) {
      Tape tape(target);
      own[1].assign(own[1] - 0.25 * tape.gradient(f({input})[0], own[1]));
    });
    tune(x);
    const Function tuned = load_from_bytes(ctx, save_to_bytes(f));
    EXPECT_TRUE(holds(tuned.variables()[0], {9}));
    EXPECT_TRUE(holds(tuned.variables()[2], {4}));
    EXPECT_TRUE(holds(tuned({vec({1, 1})})[0], {1, 2.25}));
  });
  EXPECT_TRUE(holds(calls, {0}));
}

TEST_F(Saving, OneExampleInTwoPlacesGivesTwoInputs) {
  const auto f = jit([&](const Tensor& a, const Tensor& b) {
    Tape tape(ctx);
    tape.watch(a);
    return tape.gradient(a * b, a);
  });
  const Tensor x = vec({1});
  EXPECT_TRUE(holds(load_from_bytes(ctx, save_to_bytes(f, x, x))({x, vec({5})})[0], {5}));
}

TEST_F(Saving, ALoadedFunctionSavesToTheSameBytesEachTime) {
  const Bytes first =
      save_to_bytes(load_from_bytes(ctx, saved(slope_of(with_control_flow), vec({1}))));
  EXPECT_EQ(save_to_bytes(load_from_bytes(ctx, first)), first);
}

TEST_F(Saving, ALoadedFunctionRunsInRealTimeAndUnderTransforms) {
  const ContextPtr target = make_silent();
  const Variable w(vec({2, 3}));
  const Unary f = as_unary(
      load_from_bytes(*target, saved([&](const Tensor& x) { return x * w; }, vec({0, 0}))));
  const Tensor x = vector_of(*target, {1, 2});
  RealTimePlan plan = jit(f).prepare(x);
  const std::array in{5.0F, 7.0F};
  std::array<float, 2> out{};
  ASSERT_EQ(plan.run({in}, {out}), Status::ok);
  EXPECT_EQ(out, (std::array{10.0F, 21.0F}));
  EXPECT_TRUE(holds(vmap(f)(stack({x, -x})), {2, 6, -2, -6}));
  EXPECT_TRUE(holds(jvp(f, x, x).second, {2, 6}));
}

TEST_F(Saving, LoadsOntoTheDeviceOfTheScope) {
  const Variable w(vec({2}));
  const Bytes bytes = saved([&](const Tensor& x) { return x * w + ones_like(x); }, vec({0}));
  const ContextPtr target = make_silent();
  const Function on_first = load_from_bytes(*target, bytes);
  Scope scope = target->on("CPU");
  const Function on_cpu = load_from_bytes(*target, bytes);
  scope.end();
  const Tensor x = vector_of(*target, {3});
  EXPECT_EQ(on_first.variables()[0].device().name(), "SIM:0");
  EXPECT_EQ(jit(as_unary(on_first)).plan(x).transfers, 0U);
  EXPECT_EQ(on_cpu.variables()[0].device().name(), "CPU:0");
  EXPECT_EQ(home(on_cpu({x})[0]), "CPU:0");
}

TEST_F(Saving, WhatWasSentToAnotherDeviceStaysThereIfItCan) {
  const ContextPtr source = make_silent();
  const Variable table(vector_of(*source, {1, 2}).to("CPU"));
  const Bytes bytes =
      saved([&](const Tensor& x) { return -(x * table); }, vector_of(*source, {0, 0}));
  for (const auto make : {make_explicit, make_without_cpu, make_cpu}) {
    const ContextPtr target = make({});
    const Function f = load_from_bytes(*target, bytes);
    const Tensor x = vector_of(*target, {3, 4});
    EXPECT_EQ(f.variables()[0].device(), *target->devices().back());
    EXPECT_TRUE(holds(f({x})[0], {-3, -8}));
    EXPECT_EQ(home(f({x})[0]), home(x));
  }
}

TEST_F(Saving, LoadsInsideATrace) {
  const Variable w(vec({2}));
  const Bytes bytes = saved([&](const Tensor& x) { return x * w; }, vec({0}));
  const auto f = jit([&](const Tensor& x) { return load_from_bytes(ctx, bytes)({x})[0]; });
  EXPECT_TRUE(holds(f(vec({4})), {8}));
}

void expect_no_gradient(const Unary& f, const Tensor& x, std::string_view op) {
  const auto refuses = [&](const std::function<void()>& call) {
    return fails(Code::failed_precondition, {op, "gradient rule", "not saved"}, call);
  };
  EXPECT_TRUE(refuses([&] { slope_of(f)(x); }));
  EXPECT_TRUE(refuses([&] { jit(slope_of(f))(x); }));
  EXPECT_TRUE(refuses([&] { jvp(f, x, x); }));
  EXPECT_TRUE(refuses([&] { slope_of(vmap(f))(stack({x, x})); }));
}

TEST_F(Saving, AnOpKeepsItsRuleOnlyIfItIsRegistered) {
  const Tensor x = vec({2});
  const Unary plain = [](const Tensor& a) { return apply_own(ruled_cube, a); };
  for (const Unary& f : {plain, Unary(checkpoint(plain))}) {
    const Bytes bytes = saved(f, x);
    const Function bare = load_from_bytes(ctx, bytes);
    EXPECT_TRUE(holds(bare({x})[0], {8}));
    expect_no_gradient(as_unary(bare), x, "ruled_cube");
    expect_no_gradient(as_unary(load_from_bytes(ctx, save_to_bytes(bare))), x, "ruled_cube");

    static constexpr Composite without_rule{"ruled_cube", cube_parts};
    register_op(ctx, without_rule, 1);
    expect_no_gradient(as_unary(load_from_bytes(ctx, bytes)), x, "ruled_cube");
    remove_function(ctx, "ruled_cube");

    register_op(ctx, ruled_cube, 1);
    EXPECT_TRUE(holds(slope_of(as_unary(load_from_bytes(ctx, bytes)))(x), {7}));
    remove_function(ctx, "ruled_cube");
  }
}

TEST_F(Saving, ARegisteredOpDoesNotReplaceANamesakeOfRtsOwn) {
  const Tensor x = ctx.full({2, 2}, 2);
  const Bytes bytes = saved([](const Tensor& a) { return tril(a); }, x);
  static constexpr Composite namesake{"tril", cube_parts};
  register_op(ctx, namesake, 2);
  EXPECT_TRUE(holds(load_from_bytes(ctx, bytes)({x})[0], {2, 0, 2, 2}));
}

TEST_F(Saving, ACustomGradientIsRefusedOnlyWhereItsRuleIsNeeded) {
  const Variable w(vec({3}));
  const Tensor x = vec({2});
  const Unary f = custom_gradient([&](const Tensor& a) { return a * w; },
                                  [](const Tensor&, const Tensor&, const Tensor& g) { return -g; });
  const Function loaded = load_from_bytes(ctx, saved(f, x));
  expect_no_gradient(as_unary(loaded), x, "custom_gradient");
  EXPECT_TRUE(holds(load_from_bytes(ctx, saved(slope_of(f), x))({x})[0], {-1}));
  Tape tape(ctx);
  EXPECT_TRUE(holds(tape.gradient(loaded({x})[0], loaded.variables())[0], {2}));
}

TEST_F(Saving, AnOpWithOnlyKernelsMustBeRegistered) {
  const Bytes bytes = saved([](const Tensor& x) { return apply_own(kernel_cube, x); }, vec({0}));
  const ContextPtr target = make_explicit();
  const auto load_it = [&] { return load_from_bytes(*target, bytes); };
  EXPECT_TRUE(fails(Code::not_found, {"kernel_cube", "register_op"}, load_it));
  register_op(*target, kernel_cube, 2);
  EXPECT_TRUE(fails(Code::failed_precondition, {"kernel_cube", "other inputs"}, load_it));
  remove_function(*target, "kernel_cube");
  register_op(*target, kernel_cube, 1);
  EXPECT_TRUE(holds(load_it()({vector_of(*target, {2})})[0], {8}));

  const ContextPtr lone = make_without_cpu();
  register_op(*lone, kernel_cube, 1);
  EXPECT_TRUE(fails(Code::not_found, {"kernel_cube", "no kernel"},
                    [&] { return load_from_bytes(*lone, bytes); }));
}

// NOLINTNEXTLINE(*-no-recursion)
Tensor nested(const Tensor& x, int depth) {
  if (depth == 0) return -x;
  return checkpoint(Unary([depth](const Tensor& a) { return nested(a, depth - 1); }))(x);
}

TEST_F(Saving, RefusesAnEffectThatIsNotRegistered) {
  static constexpr Composite noisy{
      .name = "noisy", .infer = like_first, .kernels = cube_kernels, .has_effect = true};
  const auto save_it = [&] {
    saved([](const Tensor& x) { return apply_own(noisy, x); }, vec({0}));
  };
  EXPECT_TRUE(fails(Code::unimplemented, {"noisy", "effect"}, save_it));
}

TEST_F(Saving, RefusesWhatNoFileCanDescribe) {
  const Tensor x = vec({1});
  const auto refuses = [&](Code code, Words words, const Unary& f) {
    return fails(code, words, [&] { saved(f, x); });
  };
  EXPECT_TRUE(refuses(Code::failed_precondition, {"save", "depends on data"},
                      [](const Tensor& a) { return nonzero(a)[0]; }));
  const Variable empty(ctx);
  EXPECT_TRUE(refuses(Code::failed_precondition, {"save", "no value"}, [&](const Tensor& a) {
    empty.assign(a);
    return a;
  }));
  EXPECT_TRUE(
      refuses(Code::invalid_argument, {"32 deep"}, [](const Tensor& a) { return nested(a, 33); }));
  const Function deepest =
      load_from_bytes(ctx, saved([](const Tensor& a) { return nested(a, 32); }, x));
  EXPECT_TRUE(holds(deepest({x})[0], {-1}));
  const Trace trace(ctx);
  EXPECT_TRUE(
      fails(Code::failed_precondition, {"tracing"}, [&] { return save_to_bytes(deepest); }));
}

}  // namespace
}  // namespace rt::test
