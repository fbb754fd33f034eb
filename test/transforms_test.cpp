#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <rt/transforms.hpp>

#include "support/each_way.hpp"

namespace rt::test {
namespace {

using Pair = std::pair<Tensor, Tensor>;

Tensor row(const Tensor& x, std::int64_t i) { return squeeze(slice(x, 0, i, i + 1), 0); }

/// What `vmap(f)` must give.
Tensor one_by_one(const Unary& f, const Tensor& xs) {
  std::vector<Tensor> rows;
  for (std::int64_t i = 0; i < xs.size(0); ++i) rows.push_back(f(row(xs, i)));
  return stack(rows);
}

/// The Jacobian, from one eager gradient for each element of the result.
Tensor by_gradients(const Unary& f, const Tensor& x) {
  const Tensor y = f(x);
  std::vector<Tensor> rows;
  for (std::int64_t i = 0; i < y.size(); ++i) {
    rows.push_back(grad([&](const Tensor& a) { return row(reshape(f(a), {-1}), i); })(x));
  }
  return reshape(stack(rows), detail::joined(y.shape(), x.shape()));
}

const auto clipped_gradient = custom_gradient(
    [](const Tensor& x) { return x * x; },
    [](const Tensor& x, const Tensor& /*y*/, const Tensor& g) { return g * clip(2 * x, -1, 1); });

constexpr Composite cube_op{
    "cube", [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = *x[0] * square(*x[0]); }};

constexpr std::array doubling{CustomKernel{"CPU", [](const KernelCall& call) {
                                             std::ranges::transform(call.input<double>(0),
                                                                    call.output<double>(0).begin(),
                                                                    [](double x) { return 2 * x; });
                                           }}};
constexpr Composite double_op{
    .name = "double",
    .gradient = [](const Backward& op, std::size_t) { return 2 * op.output_gradients[0]; },
    .infer = [](const Operation&, std::span<const Spec> in,
                std::span<Spec> out) { out[0] = in[0]; },
    .kernels = doubling};

/// From a float64 matrix of 2 by 3.
struct Case {
  const char* name;
  Tensor (*f)(const Tensor&);
};

Tensor indices(const Tensor& x) { return astype(x > 0, int32); }
Tensor fixed(const Tensor& x) { return reshape(x.context().arange(6, float64), {2, 3}) / 4; }

// clang-format off
constexpr auto cases = std::to_array<Case>({
  {"elementwise", [](const Tensor& x) { return exp(x) * sin(x) / (2 + cos(x)) - pow(abs(x) + 1, tanh(x)) + sqrt(log(2 + x * x)); }},
  {"broadcasts", [](const Tensor& x) { return maximum(sum(x), fixed(x)) + minimum(row(x, 0), 0.1) + broadcast_to(mean(x), {4, 1, 1}); }},
  {"choices", [](const Tensor& x) { return where(x > 0, x * x, fixed(x)) + where(fixed(x) > 1, 2, sum(x)) + floor(x) + stop_gradient(x) * x; }},
  {"reductions", [](const Tensor& x) { return prod(x, {0}) + max(x, {0}) * min(x) + sum(x, {1}, keepdims); }},
  {"views", [](const Tensor& x) { return reshape(matrix_transpose(flip(x, 1)), {6}) * slice(reshape(x, {6}), 0, 1, 2); }},
  {"joins", [](const Tensor& x) { return concat({x, fixed(x), update_slice(fixed(x), slice(x, 1, 0, 1), 1, 2), update_slice(x * x, slice(fixed(x), 0, 0, 1), 0, 1)}, 1); }},
  {"gathers", [](const Tensor& x) { return take_along_axis(x, indices(x)) * take_along_axis(fixed(x), indices(x), 0) + take(x, x.context().scalar(1)); }},
  {"scatters", [](const Tensor& x) { return scatter_add(x, indices(x), fixed(x)) * scatter_add(fixed(x), indices(fixed(x)), row(x, 1)); }},
  {"products", [](const Tensor& x) { return matmul(x, matrix_transpose(x)) + matmul(fixed(x), row(x, 0)) + matmul(row(x, 1), matrix_transpose(fixed(x))); }},
  {"composites", [](const Tensor& x) { return softmax(x) * relu(x) + log_softmax(x, 0) * sigmoid(x) + astype(argmax(x), float64); }},
  {"own_ops", [](const Tensor& x) { return apply_op({.op = Op::composite, .composite = &cube_op}, apply_op({.op = Op::composite, .composite = &double_op}, x)); }},
  {"custom_gradient", [](const Tensor& x) { return clipped_gradient(x) * x; }},
  {"checkpoint", [](const Tensor& x) { return checkpoint([&](const Tensor& a) { return sin(a) * x; })(x * x); }},
  {"nested_jit", [](const Tensor& x) { return jit([](const Tensor& a) { return a * sum(a); })(x); }},
  {"gradient", [](const Tensor& x) { return grad([](const Tensor& a) { return sum(softmax(a) * a * a); })(x); }},
  {"cond", [](const Tensor& x) { return cond(sum(x) > 0, [&] { return x * sqrt(sum(x)); }, [&] { return cond(max(fixed(x)) > 1, [&] { return x * log(-sum(x)); }, [&] { return x; }); }); }},
  {"scan", [](const Tensor& x) {
     const auto [last, ys] = scan([&](const Tensor& h, const Pair& rows) { return Pair(tanh(h * rows.first + rows.second), h * max(x)); }, row(fixed(x), 1), Pair(x, fixed(x)), Direction::backwards);
     return ys + last; }},
  {"while_loop", [](const Tensor& x) {
     const Tensor table = reshape(x, {6});
     return while_loop([&](const Pair& s) { return s.first < sum(indices(x)); },
                       [&](const Pair& s) { return Pair(s.first + 1, sin(s.second) * take(table, s.first + 6 - sum(indices(x)))); },
                       Pair(sum(indices(x)) * 0, x), 6).second; }},
});
// clang-format on

class Transformed : public OnCpu, public testing::WithParamInterface<Case> {
 protected:
  Unary f = GetParam().f;
  Tensor xs = ctx.normal({4, 2, 3}, float64);
  Tensor x = row(xs, 0);
};

TEST_P(Transformed, VmapGivesWhatALoopDoes) {
  EXPECT_TRUE(agrees(vmap(f), xs, one_by_one(f, xs)));
  const Tensor expected = one_by_one(f, xs);
  const Tensor twice = vmap(vmap(f))(stack({xs, xs}));
  EXPECT_TRUE(is_close(row(twice, 1), expected));
}

TEST_P(Transformed, JacobiansAgreeInBothModes) {
  const Tensor expected = by_gradients(f, x);
  EXPECT_TRUE(agrees(jacobian(f), x, expected));
  EXPECT_TRUE(agrees(jacobian(f, Differentiation::forward), x, expected));
  const Tensor v = row(xs, 1);
  EXPECT_TRUE(
      agrees([&](const Tensor& a) { return jvp(f, a, v).second; }, x, sum(expected * v, {-2, -1})));
}

TEST_P(Transformed, GradAndVmapCommute) {
  const Unary total = [&](const Tensor& a) { return sum(square(f(a))); };
  const Tensor expected = one_by_one(grad(total), xs);
  EXPECT_TRUE(agrees(vmap(grad(total)), xs, expected));
  EXPECT_TRUE(agrees(grad([&](const Tensor& all) { return sum(vmap(total)(all)); }), xs, expected));
}

TEST_P(Transformed, SecondDerivativesAgreeInEveryOrder) {
  const Unary total = [&](const Tensor& a) { return sum(square(f(a))); };
  const Tensor expected = by_gradients(grad(total), x);
  EXPECT_TRUE(agrees(hessian(total), x, expected));
  EXPECT_TRUE(agrees(hessian(total, Differentiation::forward), x, expected));
  for (const Differentiation outer : {Differentiation::reverse, Differentiation::forward}) {
    EXPECT_TRUE(
        is_close(jit(jacobian(jacobian(total, Differentiation::forward), outer))(x), expected));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Transformed, testing::ValuesIn(cases),
                         [](const auto& entry) { return entry.param.name; });

using Transforms = OnCpu;

TEST_F(Transforms, TakeAndGiveTrees) {
  using Tree = std::map<std::string, Tensor>;
  const Tree p{{"a", vec({2})}, {"b", vec({5})}};
  const auto f = [](const Tree& t, int power) { return sum(pow(t.at("a"), power) * t.at("b")); };
  const auto [value, gradient] = jit(value_and_grad(f))(p, 2);
  EXPECT_TRUE(holds(value, {20}));
  EXPECT_TRUE(holds(gradient.at("a"), {20}));
  EXPECT_TRUE(holds(gradient.at("b"), {4}));

  const auto two = [](const Tree& t) {
    return std::pair(t.at("a") * t.at("b"), argmax(t.at("a")));
  };
  const auto [y, pull_back] = vjp(two, p);
  for (const float seed : {1.0F, 3.0F})
    EXPECT_TRUE(holds(pull_back({vec({seed}), y.second}).at("a"), {5 * seed}));
  const auto [same, tangent] = jvp(two, p, {{"a", vec({1})}, {"b", vec({10})}});
  EXPECT_TRUE(holds(same.first, {10}));
  EXPECT_TRUE(holds(tangent.first, {25}));
  EXPECT_TRUE(holds(tangent.second, {0}));
}

TEST_F(Transforms, NestedDerivativesKeepTheirOwnDirections) {
  const Tensor one = ctx.scalar(1.0F);
  const auto f = [&](const Tensor& x) {
    return x * jvp([&](const Tensor& y) { return x + y; }, one, one).second;
  };
  EXPECT_TRUE(gives([&](const Tensor& x) { return jvp(f, x, one).second; }, one, {1}));
  EXPECT_TRUE(gives(grad(f), one, {1}));
}

TEST_F(Transforms, ForwardModeFollowsARuleThatLeavesAnInputOut) {
  static constexpr Composite scaled_op{
      "scaled", [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = *x[0] * *x[1]; },
      [](const Backward& op, std::size_t input) {
        return input == 0 ? op.output_gradients[0] * op.inputs[1] : Tensor();
      }};
  const auto scaled = [](const Tensor& x, const Tensor& factor) {
    return apply_op({.op = Op::composite, .composite = &scaled_op}, x, factor);
  };
  const auto slope = [](const Unary& f) {
    return [f](const Tensor& x) { return jvp(f, x, ones_like(x)).second; };
  };
  const Tensor three = vec({3});
  EXPECT_TRUE(gives(slope([&](const Tensor& x) { return scaled(x, three); }), vec({2}), {3}));
  EXPECT_TRUE(gives(slope([&](const Tensor& x) { return scaled(three, x); }), vec({2}), {0}));
  EXPECT_TRUE(gives(slope([&](const Tensor& x) { return scaled(x, x); }), vec({2}), {2}));
}

TEST_F(Transforms, ForwardModeGoesThroughALoopThatReadsAndAssignsAVariable) {
  const Variable factor(vec({0}));
  const auto turn = [&](const Tensor& y) {
    factor.assign(factor + 1);
    return y * factor;
  };
  const auto f = [&](const Tensor& x) {
    factor.assign(ones_like(x));
    return jvp([&](const Tensor& a) { return scan(turn, a, 3); }, x, ones_like(x)).second;
  };
  EXPECT_TRUE(gives(f, vec({5}), {24}));
}

TEST_F(Transforms, ForwardModeNeedsNoBoundAndKeepsNoHistory) {
  const auto f = [](const Tensor& x) {
    return while_loop([](const Tensor& y) { return max(y) < 300; },
                      [&](const Tensor& y) { return y + x; }, x);
  };
  const Tensor x = ctx.ones({10'000});
  EXPECT_TRUE(gives([&](const Tensor& a) { return mean(jvp(f, a, a).second); }, x, {300}));
  EXPECT_LT(ctx.device("CPU").memory().peak, 60 * x.spec().bytes());
}

TEST_F(Transforms, VmapTakesAxesVariablesAndConstants) {
  const Variable w(vec({1, 10}));
  const Tensor m = reshape(ctx.arange(6, float32), {2, 3});
  const auto f = [](const Tensor& column, const Variable& scale, const Tensor& whole, int n) {
    return column * scale + sum(whole) * n;
  };
  const auto mapped = [&](const Tensor& a) { return vmap(f, {1, {}, {}, {}}, 1)(a, w, a, 2); };
  EXPECT_TRUE(gives(mapped, m, {30, 31, 32, 60, 70, 80}));
  Tape tape(ctx);
  EXPECT_TRUE(holds(tape.gradient(mapped(m), w), {3, 12}));
  EXPECT_TRUE(gives(vmap([&](const Tensor&) { return ctx.ones({}); }), m, {1, 1}));
  EXPECT_EQ(vmap(cases[15].f)(ctx.zeros({0, 2, 3}, float64)).shape(), Shape(0, 2, 3));
}

TEST_F(Transforms, VmapDrawsForEachElement) {
  const auto f = [&](const Tensor& x) {
    const Tensor looped = scan([&](const Tensor&) { return ctx.uniform({}); }, ctx.zeros({}), 1);
    return stack({x + ctx.normal({}), looped});
  };
  for (const Tensor& y : {vmap(f)(ctx.zeros({2})), jit(vmap(f))(ctx.zeros({2}))}) {
    EXPECT_TRUE(holds(row(y, 0) == row(y, 1), {0, 0}));
  }
}

TEST_F(Transforms, ACustomGradientReplacesOnlyThatOfItsArgument) {
  const Variable scale(ctx.full({}, 3));
  const auto f =
      custom_gradient([&](const Tensor& x) { return round(x) * scale; },
                      [](const Tensor&, const Tensor&, const Tensor& g) { return g * 7; });
  const auto both = [&](const Tensor& x) {
    Tape tape(ctx);
    tape.watch(x);
    return stack(tape.gradient(scan(f, x, 2), {x, scale}));
  };
  EXPECT_TRUE(gives(both, ctx.scalar(2.25F), {49, 20}));
  EXPECT_TRUE(holds(grad(jit(f))(ctx.scalar(2.25F)), {7}));
}

TEST_F(Transforms, ACheckpointTradesMemoryForComputingAgain) {
  const Variable w(ctx.full({}, 0.9));
  const Tensor x = ctx.ones({100, 100});
  const auto block = [&](Tensor y) {
    for (int i = 0; i < 8; ++i) y = tanh(matmul(y, x) * w / 100) + ctx.uniform({}) * y;
    return y;
  };
  const auto gradient = [&](const Unary& stage) {
    return [&, stage](Tensor y) {
      Tape tape(ctx);
      for (int i = 0; i < 8; ++i) y = stage(y);
      return tape.gradient(mean(y), w);
    };
  };
  // A branch draws as a checkpoint does.
  const Unary plain = [&](const Tensor& y) {
    return cond(ctx.scalar(true), [&] { return block(y); }, [&] { return y; });
  };
  const auto seeded = [&](const Unary& g) {
    ctx.seed(2);
    return g(x);
  };
  const Tensor saved = seeded(gradient(checkpoint(block)));
  const std::size_t peak = ctx.device("CPU").memory().peak;
  EXPECT_TRUE(is_close(saved, seeded(gradient(plain))));
  EXPECT_GT(ctx.device("CPU").memory().peak, 3 * peak);
  EXPECT_TRUE(is_close(seeded(jit(gradient(checkpoint(block)))), saved));
  EXPECT_GT(jit(gradient(block)).plan(x).scratch_bytes,
            3 * jit(gradient(checkpoint(block))).plan(x).scratch_bytes);
}

TEST_F(Transforms, AJacobianBelongsToOneSetOfDraws) {
  const Unary noisy = [&](const Tensor& x) { return x * ctx.uniform({3}); };
  const Unary looped = [&](const Tensor& x) { return scan(noisy, x, 2); };
  const Unary nested = [&](const Tensor& x) {
    const auto pulled = vjp(looped, x);
    return x * stop_gradient(scan(pulled.second, x, 1));
  };
  const Tensor ones = ctx.ones({3});
  for (const Unary& f : {noisy, Unary(checkpoint(noisy)), looped, nested}) {
    const auto seeded = [&](const Unary& g) {
      ctx.seed(1);
      return g(ones);
    };
    for (const Differentiation mode : {Differentiation::reverse, Differentiation::forward}) {
      EXPECT_TRUE(is_close(sum(seeded(jacobian(f, mode)), {0}), seeded(f)));
      EXPECT_TRUE(is_close(sum(seeded(jit(jacobian(f, mode))), {0}), seeded(f)));
    }
  }
}

TEST_F(Transforms, AValueThatNothingDependsOnSpoilsNoDerivative) {
  const auto root = [](const Tensor& a) {
    const auto step = [&](const Pair& s) {
      const Tensor next = (s.first + a / s.first) / 2;
      return Pair(next, sqrt(square(next - s.first)));
    };
    return while_loop([](const Pair& s) { return s.second > 0; }, step, Pair(a, a), 20).first;
  };
  EXPECT_TRUE(agrees(grad(root), ctx.scalar(4.0), ctx.scalar(0.25)));

  const auto drifting = [](const Tensor& a) {
    const auto step = [&](const Pair& s) {
      return Pair(s.first * a + sqrt(s.second), s.second + 1);
    };
    return scan(step, Pair(a, zeros_like(a)), 2).first;
  };
  EXPECT_TRUE(gives([&](const Tensor& a) { return jvp(drifting, a, ones_like(a)).second; },
                    ctx.scalar(4.0), {48}));

  const auto both = checkpoint([](const Tensor& a, const Tensor& b) { return Pair(2 * a, 2 * b); });
  EXPECT_TRUE(
      gives(grad([&](const Tensor& x) { return both(x, sqrt(x)).first; }), ctx.scalar(0.0), {2}));
}

TEST_F(Transforms, ForwardModeRunsOnlyTheTurnsThatALoopTakes) {
  const auto f = [](const Tensor& x) {
    return while_loop([](const Tensor& y) { return y < 10; }, [](const Tensor& y) { return y * 2; },
                      x, std::int64_t{1} << 50);
  };
  EXPECT_TRUE(gives([&](const Tensor& x) { return jvp(f, x, x).second; }, ctx.scalar(1.0), {16}));
}

TEST_F(Transforms, NestedForwardModesKeepNoHistoryEither) {
  const Tensor x = ctx.ones({10'000});
  const auto chain = [](Tensor y) {
    for (int i = 0; i < 300; ++i) y = y * 1;
    return y * y;
  };
  const auto slope = [&](const Tensor& a) { return jvp(chain, a, x).second; };
  EXPECT_TRUE(holds(mean(jvp(slope, x, x).second), {2}));
  EXPECT_LT(ctx.device("CPU").memory().peak, 100 * x.spec().bytes());
}

TEST_F(Transforms, VmapDoesNotRepeatWhatTheBatchShares) {
  const Tensor xs = ctx.ones({512, 64});
  const Variable turns(ctx.scalar(0));
  const auto loss = [&](const Tensor& w) {
    const auto one = [&](const Tensor& x) {
      const auto step = [&](const Pair& s) {
        turns.assign(turns + 1);
        return Pair(matmul(s.first, s.second) + matmul(s.second, s.first), s.second * 1);
      };
      return scan(step, Pair(x, w), 2).first;
    };
    return sum(vmap(one)(xs));
  };
  const auto gradient = jit(grad(loss));
  const Tensor w = ctx.ones({64, 64});
  EXPECT_LT(gradient.plan(w).scratch_bytes, 16 * xs.spec().bytes());
  EXPECT_TRUE(holds(mean(gradient(w)), {512.0 * 4 * 128}));
  EXPECT_TRUE(holds(turns, {2}));
}

TEST_F(Transforms, VmapOfACustomKernelTakesNoDraw) {
  const auto f = [&](const Tensor& x) {
    const auto doubled = [](const Tensor& a) {
      return apply_op({.op = Op::composite, .composite = &double_op}, astype(a, float64));
    };
    return sum(vmap(doubled)(x)) + ctx.uniform({});
  };
  ctx.seed(1);
  const Tensor eager = f(ctx.ones({2, 2}));
  ctx.seed(1);
  EXPECT_TRUE(identical(jit(f)(ctx.ones({2, 2})), eager));
}

TEST_F(Transforms, WorkOnAnotherDeviceUnderExplicitPlacement) {
  const ContextPtr on = make_explicit();
  for (const char* device : {"SIM", "CPU"}) {
    const Tensor x = vector_of(*on, {1, 2}).to(device);
    const auto f = [](const Tensor& a) {
      return scan(
          [&](const Tensor& y) {
            return cond(sum(y) > 0, [&] { return relu(y * a); }, [&] { return y; });
          },
          a, 2);
    };
    for (const Differentiation mode : {Differentiation::reverse, Differentiation::forward}) {
      EXPECT_TRUE(gives(jacobian(f, mode), x, {3, 0, 0, 12}));
      EXPECT_EQ(home(jacobian(f, mode)(x)), home(x));
    }
    EXPECT_TRUE(gives(vmap(f), x, {1, 8}));
  }
}

TEST_F(Transforms, MisuseIsRefusedWithItsCause) {
  const Tensor x = vec({1, 2});
  const Variable v(ctx.zeros({}));
  const auto plus = [](const Tensor& a, const Tensor& b) { return a + b; };
  constexpr Code invalid = Code::invalid_argument;
  EXPECT_TRUE(
      fails(invalid, {"vmap", "[3]", "2 elements"}, [&] { vmap(plus)(x, vec({1, 2, 3})); }));
  EXPECT_TRUE(fails(invalid, {"vmap", "1 axes", "2 arguments"}, [&] { vmap(plus, {0})(x, x); }));
  EXPECT_TRUE(fails(invalid, {"vmap", "axis 0", "[]"}, [&] { vmap(square)(sum(x)); }));
  EXPECT_TRUE(fails(invalid, {"vmap", "variable"},
                    [&] { vmap([&](const Tensor& a) { return v.assign(a), a; })(x); }));
  EXPECT_TRUE(fails(invalid, {"jvp", "float32[2]", "float32[]"}, [&] { jvp(square, x, sum(x)); }));
  EXPECT_TRUE(fails(invalid, {"jvp", "int32"}, [&] { jvp(square, indices(x), indices(x)); }));
  EXPECT_TRUE(fails(invalid, {"vjp", "float32[2]"}, [&] { vjp(square, x).second(sum(x)); }));
  EXPECT_TRUE(
      fails(invalid, {"vmap", "argument 1", "read"}, [&] { vmap(plus, {0, 0})(x, Variable(x)); }));
  const auto guided = custom_gradient(
      square, [](const Tensor&, const Tensor&, const Tensor& g) { return relu(g); });
  EXPECT_TRUE(fails(invalid, {"custom_gradient", "linear"}, [&] { jvp(guided, x, x); }));
  const auto captures = [](const Tensor& a) {
    return sum(custom_gradient(
        square, [k = a + 1](const Tensor&, const Tensor&, const Tensor& g) { return g * k; })(a));
  };
  EXPECT_TRUE(fails(Code::failed_precondition, {"custom_gradient", "captures"},
                    [&] { grad(jit(captures))(x); }));
  const auto wrong = custom_gradient(
      square, [](const Tensor& a, const Tensor&, const Tensor&) { return astype(a, float64); });
  EXPECT_TRUE(fails(invalid, {"custom_gradient", "float64"}, [&] { vjp(wrong, x).second(x); }));
}

}  // namespace
}  // namespace rt::test
