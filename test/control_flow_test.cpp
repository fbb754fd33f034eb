#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/ops/arithmetic.hpp>
#include <rt/transforms.hpp>

#include "support/checks.hpp"
#include "support/each_way.hpp"

namespace rt::test {
namespace {

using ControlFlow = OnCpu;
using Pair = std::pair<Tensor, Tensor>;

TEST_F(ControlFlow, CondRunsOneBranchAndHasItsGradient) {
  on_each_target([](AbstractContext& on) {
    const auto f = [&](const Tensor& x) {
      return cond(
          sum(x) > 0, [&] { return sum(x * x); },
          [&] { return sum(sqrt(-x)) + take(x, astype(-sum(x), int32) - 5); });
    };
    EXPECT_TRUE(gives(f, vector_of(on, {1, 20}), {401}));
    EXPECT_TRUE(gives(f, vector_of(on, {-1, -4}), {2}));
    EXPECT_TRUE(gives(grad(f), vector_of(on, {1, 20}), {2, 40}));
    EXPECT_TRUE(gives(grad(f), vector_of(on, {-1, -4}), {0.5, -0.25}));
  });
}

/// Each has an infinite slope at 0, on a path that its result does not take there. At 0 it equals
/// 3x.
std::vector<Unary> with_an_unused_infinite_slope() {
  const auto if_positive = [](const Tensor& x, const Tensor& chosen, const Tensor& otherwise) {
    return cond(x > 0, [&] { return chosen * x; }, [&] { return otherwise; });
  };
  const auto step = [=](const Tensor& x) {
    return if_positive(x, x, zeros_like(stop_gradient(x)));
  };
  const auto rows = [](const Tensor& x) { return broadcast_to(x, {10}); };
  return {
      [=](const Tensor& x) { return if_positive(x, exp(sqrt(x)), 3 * x); },
      [=](const Tensor& x) { return sqrt(step(x)) + 3 * x; },
      [=](const Tensor& x) { return if_positive(x, sum(slice(rows(sqrt(x)), 0, 1, 3)), 3 * x); },
      [=](const Tensor& x) {
        const Tensor root = sqrt(x);
        return cond(x > -1, [&] { return if_positive(x, root, 3 * x); }, [&] { return 1 * root; });
      },
      [=](const Tensor& x) {
        const Tensor root = sqrt(x);
        return scan([&](const Tensor& y) { return if_positive(x, root, y + x); }, x, 2);
      },
      [=](const Tensor& x) {
        const auto turn = [&](const Tensor& y, const Tensor& row) {
          return Pair(if_positive(x, row, y), y);
        };
        return scan(turn, 3 * x, sqrt(rows(x))).first;
      },
      // Only the first turns' values of the second carry count.
      [](const Tensor& x) {
        const auto turn = [](const Pair& s) { return Pair(s.first + s.second, sqrt(s.second)); };
        return scan(turn, Pair(2 * x, x), 1).first;
      },
      // The first turn's carry has no tangent.
      [](const Tensor& x) {
        const Tensor zero = zeros_like(stop_gradient(x));
        return scan([&](const Tensor& y) { return sqrt(y) + 3 * x; }, zero, 1);
      },
      [](const Tensor& x) {
        const Tensor root = sqrt(x);
        return while_loop([](const Tensor& y) { return y > 1; },
                          [&](const Tensor& y) { return y / root; }, 3 * x, 4);
      }};
}

TEST_F(ControlFlow, AnInfiniteSlopeOnAPathNotTakenIsLeftOut) {
  const auto slope = [](const Unary& f) -> Unary {
    return [f](const Tensor& x) { return jvp(f, x, ones_like(x)).second; };
  };
  on_each_target([&](AbstractContext& on) {
    const Tensor zero = on.zeros({});
    const Tensor four = on.scalar(4.0F);
    for (int index = 0; const Unary& f : with_an_unused_infinite_slope()) {
      SCOPED_TRACE(index++);
      const Unary squared = [&](const Tensor& x) { return square(f(x)); };
      for (const Unary& first : {Unary(grad(f)), slope(f)}) {
        EXPECT_TRUE(gives(first, zero, {3}));
        EXPECT_TRUE(agrees(first, four, grad(f)(four)));
      }
      for (const Unary& first : {Unary(grad(squared)), slope(squared)}) {
        EXPECT_TRUE(gives(grad(first), zero, {18}));
        EXPECT_TRUE(gives(slope(first), zero, {18}));
        EXPECT_TRUE(agrees(grad(first), four, grad(grad(squared))(four)));
      }
    }
  });
}

/// Doubles row `i` of `rows`.
Tensor with_row_doubled(const Tensor& rows, const Tensor& i) {
  const Tensor place = reshape(i, {1, 1});
  return scatter(rows, place, 2 * take_along_axis(rows, place, 0), 0);
}

TEST_F(ControlFlow, AStateIsUpdatedInPlaceOnlyIfTheTurnIsDoneWithIt) {
  const auto doubling = [](std::int64_t turns, bool reads_after) -> Unary {
    return [=](const Tensor& x) {
      const auto turn = [&](const Tensor& rows, const Tensor& i) {
        const Tensor next = with_row_doubled(with_row_doubled(rows, i % 3), i % 2);
        return Pair(next, sum(reads_after ? next - rows : next));
      };
      const auto [last, sums] = scan(turn, x, x.context().arange(turns));
      return concat({reshape(last + x, {6}), sums});
    };
  };
  const auto while_small = [](const Tensor& x) {
    const auto turn = [](const Pair& s) {
      return Pair(with_row_doubled(s.first, s.second % 3), s.second + 1);
    };
    const Pair first(x, x.context().scalar(0));
    return while_loop([](const Pair& s) { return sum(s.first) < 50; }, turn, first).first - x;
  };
  on_each_target([&](AbstractContext& on) {
    const Tensor x = reshape(vector_of(on, {1, 2, 3, 4, 5, 6}), {3, 2});
    EXPECT_TRUE(gives(doubling(2, false), x, {5, 10, 15, 20, 10, 12, 30, 51}));
    for (const std::int64_t turns : {1, 3, 12}) {
      for (const Unary& f : {doubling(turns, false), doubling(turns, true)})
        EXPECT_TRUE(agrees(f, x, f(x)));
    }
    EXPECT_TRUE(gives(while_small, x, {3, 6, 9, 12, 5, 6}));
    EXPECT_TRUE(gives(while_small, 10 * x, {0, 0, 0, 0, 0, 0}));
    EXPECT_TRUE(holds(x, {1, 2, 3, 4, 5, 6}));
  });
  const Tensor x = ctx.ones({3, 2});
  EXPECT_EQ(jit(while_small).plan(x).text.find("[6] copy"), std::string::npos);
  EXPECT_EQ(jit(doubling(12, true)).plan(x).kernels, jit(doubling(12, false)).plan(x).kernels + 1);
}

TEST_F(ControlFlow, EachTurnAddsOnlyItsRowToTheGradientOfATable) {
  const auto f = [](const Tensor& table) {
    const auto turn = [&](const Tensor& y, const Tensor& i) {
      return Pair(y + sum(square(take(table, i % 3))) + sum(take(table, i % 2)), y);
    };
    return scan(turn, table.context().zeros({}), table.context().arange(10)).first;
  };
  on_each_target([&](AbstractContext& on) {
    const Tensor table = reshape(vector_of(on, {1, 2, 3, 4, 5, 6, 7, 8}), {4, 2});
    EXPECT_TRUE(gives(grad(f), table, {13, 21, 23, 29, 30, 36, 0, 0}));
  });
  const std::string plan = jit(grad(f)).plan(ctx.ones({1000, 7})).text;
  EXPECT_EQ(plan.find("    map[7000]"), std::string::npos) << plan;
}

TEST_F(ControlFlow, OneCompilationServesBothBranchesAndAnyNumberOfTurns) {
  const auto collatz = jit([](const Tensor& start) {
    return while_loop([](const Pair& s) { return s.first != 1; },
                      [](const Pair& s) {
                        const auto& [n, steps] = s;
                        const Tensor next =
                            cond((n & 1) == 0, [&n = n] { return floor_divide(n, 2); },
                                 [&n = n] { return 3 * n + 1; });
                        return Pair(next, steps + 1);
                      },
                      Pair(start, zeros_like(start)))
        .second;
  });
  EXPECT_TRUE(holds(collatz(ctx.scalar(1)), {0}));
  EXPECT_TRUE(holds(collatz(ctx.scalar(6)), {8}));
  EXPECT_TRUE(holds(collatz(ctx.scalar(27)), {111}));
  EXPECT_EQ(collatz.stats().compilations, 1U);
}

TEST_F(ControlFlow, AWhileLoopHasAGradientGivenABound) {
  on_each_target([](AbstractContext& on) {
    const auto power_past_20 = [](std::optional<std::int64_t> bound) {
      return [=](const Tensor& x) {
        return while_loop([](const Tensor& y) { return y < 20; },
                          [&](const Tensor& y) { return y * x; }, x, bound);
      };
    };
    const Tensor three = on.scalar(3.0F);
    EXPECT_TRUE(gives(power_past_20({}), three, {27}));
    EXPECT_TRUE(gives(power_past_20(1), three, {9}));
    EXPECT_TRUE(gives(power_past_20(0), three, {3}));
    EXPECT_TRUE(gives(grad(power_past_20(10)), three, {27}));
    EXPECT_TRUE(gives(grad(grad(power_past_20(10))), three, {18}));
    EXPECT_TRUE(holds(grad(jit(power_past_20({})))(three), {27}));
    EXPECT_TRUE(fails(Code::invalid_argument, {"while_loop", "max_iterations"},
                      [&] { jit(grad(power_past_20({})))(three); }));
  });
}

TEST_F(ControlFlow, ScanCarriesAStateAndStacksResultsEitherWay) {
  on_each_target([](AbstractContext& on) {
    const auto running = [](Direction direction) {
      return [=](const Tensor& xs) {
        const auto [last, before] =
            scan([](const Tensor& total, const Tensor& x) { return Pair(total + x, total); },
                 zeros_like(sum(xs, {0})), xs, direction);
        return concat({before, expand_dims(last, 0)});
      };
    };
    const Tensor xs = matrix_transpose(reshape(on.arange(6, float32), {2, 3}));
    EXPECT_TRUE(gives(running(Direction::forwards), xs, {0, 0, 0, 3, 1, 7, 3, 12}));
    EXPECT_TRUE(gives(running(Direction::backwards), xs, {3, 9, 2, 5, 0, 0, 3, 12}));
    EXPECT_TRUE(gives(running(Direction::forwards), slice(xs, 0, 0, 1), {0, 0, 0, 3}));
    EXPECT_TRUE(gives(running(Direction::forwards), slice(xs, 0, 0, 0), {0, 0}));
  });
}

TEST_F(ControlFlow, AScanHasTheGradientsOfItsUnrolledLoop) {
  const Tensor start = ctx.normal({3}, float64);
  const Tensor rows = ctx.normal({5, 3}, float64);
  const auto loss = [&](bool is_unrolled) {
    return [&, is_unrolled](const Tensor& w) {
      const auto step = [&](const Pair& state, const Tensor& x) {
        const Tensor h = tanh(matmul(state.first, w) + x * astype(state.second, float64));
        return std::pair(Pair(h, state.second + 1), sum(h * x));
      };
      const Tensor xs = rows * sum(w);
      Pair state(matmul(start, w), ctx.scalar(1));
      if (!is_unrolled) {
        const auto [last, ys] = scan(step, state, xs);
        return sum(last.first) + sum(square(ys));
      }
      Tensor total = ctx.zeros({}, float64);
      for (int i = 0; i < 5; ++i) {
        const auto [next, y] = step(state, squeeze(slice(xs, 0, i, i + 1), 0));
        state = next;
        total += square(y);
      }
      return total + sum(state.first);
    };
  };
  const auto curvature = [](const auto& f) {
    return grad([f](const Tensor& w) { return sum(square(grad(f)(w))); });
  };
  const Tensor w = ctx.normal({3, 3}, float64) * 0.3;
  EXPECT_TRUE(agrees(grad(loss(false)), w, grad(loss(true))(w)));
  EXPECT_TRUE(agrees(curvature(loss(false)), w, curvature(loss(true))(w)));
  EXPECT_TRUE(is_close(grad(jit(loss(false)))(w), grad(loss(true))(w)));
}

TEST_F(ControlFlow, ALongScanCompilesToWhatAShortOneDoes) {
  const auto f = jit([](const Tensor& x, int length) {
    return grad([&](const Tensor& rate) {
      return scan([&](const Tensor& y) { return y + rate; }, rate * 0, length);
    })(x);
  });
  const Tensor x = ctx.scalar(1.0F);
  EXPECT_EQ(f.plan(x, 100'000).kernels, f.plan(x, 10).kernels);
  EXPECT_EQ(std::ranges::count(f.graph(x, 100'000), '\n'),
            std::ranges::count(f.graph(x, 10), '\n'));
  EXPECT_TRUE(holds(f(x, 100'000), {100'000}));
}

TEST_F(ControlFlow, AScanKeepsNoHistoryThatNothingNeeds) {
  const auto f = jit([](const Tensor& x) {
    return scan([](const Tensor& y) { return Pair(y + 1, y * 2); }, x, 1000).first;
  });
  EXPECT_LT(f.plan(ctx.zeros({1000})).scratch_bytes, 10'000U);
}

TEST_F(ControlFlow, AnEagerLoopOverSlicesHasAGradientOfLinearCost) {
  const auto f = [](const Tensor& xs) {
    return scan([](const Tensor& total,
                   const Tensor& x) { return std::pair(total + sum(x * x), std::tuple<>()); },
                sum(xs) * 0, xs)
        .first;
  };
  const Tensor xs = ctx.ones({2000, 50});
  const std::size_t before = ctx.device("CPU").memory().allocations;
  EXPECT_TRUE(identical(grad(f)(xs), ctx.full({2000, 50}, 2)));
  EXPECT_LT(ctx.device("CPU").memory().allocations - before, 5U * 2000);
  EXPECT_LT(ctx.device("CPU").memory().peak, 10 * xs.spec().bytes());
}

TEST_F(ControlFlow, BodiesReadAndAssignVariablesInProgramOrder) {
  on_each_target([](AbstractContext& on) {
    const Variable v(on.zeros({}));
    const Variable untouched(on.full({}, 10));
    const auto f = [&](const Tensor& x) {
      v.assign(x);
      Tape tape(on);
      const Tensor total = scan(
          [&](const Tensor& sum_so_far) {
            const Variable local(v * v);
            cond(v < 3, [&] { v.assign(v + 1); }, [&] { local.assign(local + untouched); });
            return sum_so_far + local;
          },
          x * 0, 4);
      const Tensor doubled = while_loop([&](const Tensor&) { return v < 20; },
                                        [&](const Tensor& turns) {
                                          v.assign(v * 2);
                                          return turns + 1;
                                        },
                                        x * 0);
      const std::vector<Tensor> gradients = tape.gradient(total, {v, untouched});
      return stack({total, doubled, v, gradients[0], gradients[1]});
    };
    // `local` starts from an assignment, through which nothing flows.
    EXPECT_TRUE(gives(f, on.scalar(1.0F), {43, 3, 24, 0, 0}));
  });
}

TEST_F(ControlFlow, AVariablesGradientSumsOverItsReadsInEveryTurn) {
  const Variable v(ctx.zeros({}));
  const auto f = [&](const Tensor& x) {
    v.assign(x);
    Tape tape(ctx);
    const auto turn = [&](const Tensor& total) {
      const Tensor next = total + v * v;
      v.assign(v + 1);
      return next;
    };
    return tape.gradient(scan(turn, x * 0, 3), v);
  };
  EXPECT_TRUE(gives(f, ctx.scalar(1.0F), {12}));
}

TEST_F(ControlFlow, EachTurnDrawsAfreshAndAsItDoesEagerly) {
  const auto f = [&](const Tensor& x) {
    const auto noisy = [&](const Tensor& y) { return y * (1 + ctx.uniform({2}, float64)); };
    const auto [last, rows] =
        scan([&](const Tensor& y) { return Pair(noisy(y), ctx.uniform({}, float64)); }, x, 3);
    const Tensor grown =
        while_loop([&](const Tensor& y) { return sum(y) + ctx.uniform({}, float64) < 100; },
                   [&](const Tensor& y) {
                     return cond(sum(y) > 0, [&] { return noisy(y); }, [&] { return y; });
                   },
                   last, 30);
    return sum(grown) + sum(rows * ctx.arange(3, float64)) + ctx.uniform({}, float64);
  };
  const Tensor x = ctx.ones({2}, float64);
  const auto seeded = [&](const auto& g) {
    ctx.seed(7);
    return g(x);
  };
  EXPECT_TRUE(is_close(seeded(jit(f)), seeded(f)));
  EXPECT_TRUE(is_close(seeded(jit(grad(f))), seeded(grad(f))));
  EXPECT_TRUE(is_close(seeded(grad(jit(f))), seeded(grad(f))));
  const auto draws = jit([&](const Tensor& y) {
    return scan([&](const Tensor& s) { return Pair(s, ctx.uniform({})); }, y, 2).second;
  });
  const Floats first = draws(x).to_vector<float>();
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first, draws(x).to_vector<float>());
}

TEST_F(ControlFlow, StateMayBeAnyTreeOfTensors) {
  using State = std::map<std::string, std::vector<Tensor>>;
  const auto f = [](const Tensor& x) {
    const State last = scan(
        [](State s) {
          s["a"] = {s["a"][1], s["a"][0] + s["a"][1]};
          return s;
        },
        State{{"a", {x, x}}, {"unchanged", {x}}}, 10);
    return last.at("a")[0] + last.at("unchanged")[0];
  };
  EXPECT_TRUE(gives(f, ctx.scalar(1), {90}));
}

TEST_F(ControlFlow, ABodyMaySpanDevices) {
  for (const auto make : {make_silent, make_explicit}) {
    const ContextPtr on = make({});
    const Tensor near = vector_of(*on, {2}).to("CPU");
    const auto f = [&](const Tensor& x) {
      const auto turn = [&](const Tensor& y) {
        const Tensor there = (y + 1).to("CPU");
        const Scope scope = on->on("CPU");
        return (there * near).to("SIM");
      };
      return sum(scan(turn, x, 3));
    };
    EXPECT_TRUE(gives(f, vector_of(*on, {1}), {22}));
    EXPECT_TRUE(gives(grad(f), vector_of(*on, {1}), {8}));
  }
  const ContextPtr on = make_silent();
  const Tensor weights = vector_of(*on, {2}).to("CPU");
  const auto f = jit(
      [&](const Tensor& x) { return scan([&](const Tensor& y) { return y * weights; }, x, 5); });
  EXPECT_TRUE(holds(f(weights), {64}));
  EXPECT_EQ(f.plan(weights).transfers, 2U) << f.plan(weights);
}

TEST_F(ControlFlow, AFailureInALoopLeavesVariablesAsTheyWere) {
  const Variable v(ctx.zeros({}));
  const auto f = jit([&](const Tensor& table) {
    return scan(
        [&](const Tensor& i) {
          v.assign(v + take(table, i));
          return i + 1;
        },
        ctx.scalar(0), 3);
  });
  EXPECT_TRUE(fails(Code::out_of_range, {"index 2"}, [&] { f(vec({1, 2})); }));
  EXPECT_TRUE(holds(v, {0}));
  f(vec({1, 2, 4}));
  EXPECT_TRUE(holds(v, {7}));
}

TEST_F(ControlFlow, ADeadlineEndsALoopThatWouldNot) {
  const auto forever = [](const Tensor& x) {
    return while_loop([](const Tensor& y) { return y > 0; }, [](const Tensor& y) { return y; }, x);
  };
  const Tensor one = ctx.scalar(1);
  const std::vector<Unary> ways{forever, jit(forever),
                                jit(forever, {.mode = Compilation::background})};
  for (const Unary& way : ways) {
    const Scope scope = ctx.with_cancellation(Cancellation::after(std::chrono::milliseconds(50)));
    EXPECT_TRUE(fails(Code::deadline_exceeded, {}, [&] { way(one); }));
  }
}

TEST_F(ControlFlow, MisuseIsRefusedWithItsCause) {
  const Tensor x = vec({1, 2});
  const auto refuses = [&](Words words, const auto& f) {
    EXPECT_TRUE(fails(Code::invalid_argument, words, [&] { f(x); }));
    EXPECT_TRUE(fails(Code::invalid_argument, words, [&] { jit(f)(x); }));
  };
  const auto same = [](const Tensor& y) { return y; };
  refuses({"cond", "bool[2]", "where"}, [](const Tensor& a) { cond(a > 0, [] {}, [] {}); });
  refuses({"while_loop", "float32[]"},
          [&](const Tensor& a) { while_loop([](const Tensor& y) { return sum(y); }, same, a); });
  refuses({"scan", "float32[2]", "float32[]"},
          [](const Tensor& a) { scan([](const Tensor& y) { return sum(y); }, a, 2); });
  refuses({"scan", "-1"}, [&](const Tensor& a) { scan(same, a, -1); });
  refuses({"scan", "[2]", "[1]"}, [](const Tensor& a) {
    scan([](const Tensor& y, const Pair&) { return Pair(y, y); }, a, Pair(a, slice(a, 0, 0, 1)));
  });
  refuses({"scan", "length"}, [](const Tensor& a) {
    scan([](std::vector<Tensor> s) { return s.push_back(s[0]), s; }, std::vector{a}, 2);
  });
  const auto mismatched = [](const Tensor& a) {
    return cond(sum(a) > 0, [&] { return a; }, [&] { return sum(a); });
  };
  EXPECT_TRUE(fails(Code::invalid_argument, {"cond", "float32[2]", "float32[]"},
                    [&] { jit(mismatched)(x); }));

  EXPECT_TRUE(fails(Code::failed_precondition, {"seed"},
                    [&] { cond(sum(x) > 0, [&] { ctx.seed(1); }, [] {}); }));

  Tensor escaped;
  const auto leaks = [&](const Tensor& a) {
    scan([&](const Tensor& y) { return escaped = y + 1; }, a, 2);
    return escaped * 2;
  };
  EXPECT_TRUE(fails(Code::failed_precondition, {"traced", "return it"}, [&] { jit(leaks)(x); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"rt::cond"}, [&] {
    jit([](const Tensor& a) { return sum(a).item<float>() > 0 ? a : -a; })(x);
  }));
}

using DataDependentShapes = OnCpu;

TEST_F(DataDependentShapes, NonzeroAndCompressGiveWhatIsThere) {
  on_each_target([](AbstractContext& on) {
    const Tensor m = reshape(vector_of(on, {0, 5, 0, 7, 0, -1}), {2, 3});
    const auto indices = [](std::optional<std::int64_t> size) {
      return [=](const Tensor& x) { return stack(nonzero(x, size)); };
    };
    EXPECT_TRUE(gives(indices({}), m, {0, 1, 1, 1, 0, 2}));
    EXPECT_TRUE(gives(indices({}), m * 0, {}));
    EXPECT_TRUE(gives(indices(2), m, {0, 1, 1, 0}));
    EXPECT_TRUE(gives(indices(4), m, {0, 1, 1, 0, 1, 0, 2, 0}));
    EXPECT_TRUE(
        gives([](const Tensor& x) { return compress(x, sum(x, {0}) > 0, 1); }, m, {0, 5, 7, 0}));
  });
}

TEST_F(DataDependentShapes, UnderJitEachSizeIsTracedOnce) {
  int traces = 0;
  const auto f = jit([&](const Tensor& x) {
    ++traces;
    const Tensor doubled = x * 2;
    const Tensor positive = compress(doubled, x > 0);
    const Tensor large = compress(positive, positive > mean(positive));
    return stack({sum(large), sum(doubled), ctx.full({}, large.size())});
  });
  EXPECT_TRUE(holds(f(vec({1, -2, 3, 8})), {16, 20, 1}));
  EXPECT_EQ(traces, 3);
  EXPECT_TRUE(holds(f(vec({-9, 1, 1, 2})), {4, -10, 1}));
  EXPECT_EQ(traces, 3);
  EXPECT_TRUE(holds(f(vec({1, 5, 6, -1})), {22, 22, 2}));
  EXPECT_EQ(traces, 4);
  EXPECT_TRUE(holds(f(vec({-1, -1, -1, -1})), {0, -8, 0}));
}

TEST_F(DataDependentShapes, KeepGradientsEffectsAndDraws) {
  const Variable calls(ctx.zeros({}));
  const auto f = [&](const Tensor& x) {
    calls.assign(calls + 1);
    const Tensor noise = ctx.uniform({3});
    const Tensor kept = compress(square(x) + noise - noise, x > 0);
    return sum(kept) * calls + sum(ctx.uniform({2}));
  };
  const Tensor x = vec({1, -2, 3});
  const auto afresh = [&](const auto& g) {
    ctx.seed(1);
    calls.assign(ctx.zeros({}));
    g(x);
    return g(x);
  };
  EXPECT_TRUE(is_close(afresh(jit(f)), afresh(f)));
  EXPECT_TRUE(holds(afresh(jit(grad(f))), {4, 0, 12}));
  EXPECT_TRUE(holds(afresh(grad(jit(f))), {4, 0, 12}));

  const auto failing = jit([&](const Tensor& a) {
    calls.assign(calls + 1);
    return take(compress(a, a > 0), ctx.scalar(2));
  });
  EXPECT_TRUE(fails(Code::out_of_range, {"2"}, [&] { failing(x); }));
  EXPECT_TRUE(fails(Code::out_of_range, {"2"}, [&] { grad(failing)(x); }));
  EXPECT_TRUE(holds(calls, {2}));
}

TEST_F(DataDependentShapes, ARandomMaskIsTheSameUnderATape) {
  const auto f = [&](const Tensor& x) { return sum(square(compress(x, ctx.uniform({50}) < 0.5))); };
  const Tensor x = ctx.ones({50});
  ctx.seed(3);
  const Tensor eager = grad(f)(x);
  ctx.seed(3);
  EXPECT_TRUE(identical(grad(jit(f))(x), eager));
}

TEST_F(DataDependentShapes, EachStageLetsGoOfWhatLaterOnesCannotUse) {
  const Tensor x = ctx.ones({10'000});
  const auto f = jit([](Tensor y) {
    for (int i = 0; i < 30; ++i) y = compress(y, y > 0) + 1;
    return mean(y);
  });
  EXPECT_TRUE(holds(f(x), {31}));
  EXPECT_LT(ctx.device("CPU").memory().peak, 20 * x.spec().bytes());
}

TEST(DataDependentShapesUnderATape, LeaveVariablesAsTheyWereIfTheCallFails) {
  on_each_target([](AbstractContext& on) {
    const Variable before(on.zeros({}));
    const Variable after(on.zeros({}));
    const auto f = jit([&](const Tensor& x) {
      before.assign(before + 1);
      const Tensor kept = compress(x, x > 0);
      before.assign(before + 1);
      after.assign(after + 1);
      return take(kept, on.scalar(1));
    });
    const Tape tape(on);
    EXPECT_TRUE(holds(f(vector_of(on, {1, 2})), {2}));
    EXPECT_TRUE(fails(Code::out_of_range, {}, [&] { f(vector_of(on, {1, -2})); }));
    EXPECT_TRUE(holds(before, {2}));
    EXPECT_TRUE(holds(after, {1}));
  });
}

TEST_F(DataDependentShapes, AreRefusedInsideALoop) {
  const auto f = jit([](const Tensor& x) {
    return scan([](const Tensor& y) { return y + sum(compress(y, y > 0)); }, x, 2);
  });
  EXPECT_TRUE(fails(Code::failed_precondition, {"compress", "where"}, [&] { f(vec({1})); }));
}

}  // namespace
}  // namespace rt::test
