#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <rt/control_flow.hpp>
#include <rt/ops/network.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"

/// What the rows of the op table cannot say about the ops of neural networks.
namespace rt::test {
namespace {

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class Network : public OnCpu {
 protected:
  [[nodiscard]] Tensor matrix(std::int64_t rows, const Floats& values) const {
    return reshape(vec(values), {rows, -1});
  }
  [[nodiscard]] Tensor labels(const std::vector<std::int64_t>& values) const {
    return ctx.tensor(values, {values.size()});
  }
};

Unary slope_of(const Unary& f) {
  // NOLINTNEXTLINE(*.NewDeleteLeaks): the analyser loses track of what a std::function owns
  return grad([f](const Tensor& x) { return sum(f(x)); });
}

TEST_F(Network, ALargeMeanCostsNoDigits) {
  // The small numbers are whole, so that adding the mean to them is exact.
  for (const std::int64_t length : {7, 20001}) {
    const Tensor small = floor(ctx.uniform({2, 1, length}) * 5);
    const Tensor large = small + 1e7;
    const std::vector<Unary> norms{
        [](const Tensor& x) { return layer_norm(x, {}, {}); },
        [](const Tensor& x) { return group_norm(x, 1, {}, {}); },
        [](const Tensor& x) { return batch_norm(x, {}, {}, {}, {}); },
        [](const Tensor& x) { return moments(x, {0, 2}).variance; },
        slope_of([&](const Tensor& x) { return standardize(x, {2}) * square(small); })};
    for (const Unary& norm : norms) EXPECT_TRUE(agrees(norm, large, norm(small))) << length;
  }
}

TEST_F(Network, EqualValuesNormaliseToZeros) {
  const Unary norm = [](const Tensor& x) { return layer_norm(x, {}, {}); };
  EXPECT_TRUE(gives(norm, ctx.full({3}, 0.1e20), {0, 0, 0}));
}

TEST_F(Network, NormsOfHalvesDoNotOverflow) {
  const Tensor x = astype(vec({-60000, 60000}), float16);
  EXPECT_TRUE(holds(layer_norm(x, {}, {}), {-1, 1}));
  const Tensor scaled = rms_norm(x, vec({2, 3}), 1e-6);
  EXPECT_EQ(scaled.dtype(), float16);
  EXPECT_TRUE(holds(scaled, {-2, 3}));
}

TEST_F(Network, MomentsDropTheirAxes) {
  const auto [center, variance] = moments(matrix(2, {1, 3, 2, 8}), {-1});
  EXPECT_TRUE(identical(center, vec({2, 5})));
  EXPECT_TRUE(identical(variance, vec({1, 9})));
}

TEST_F(Network, AQueryThatSeesNoKeyGivesZerosAndNoGradient) {
  const Tensor keeps = matrix(2, {0, 0, 0, 1}) > 0;
  const Tensor x = matrix(2, {1, 2, 3, 4});
  for (const Tensor& mask : {keeps, where(keeps, 0.0, -inf)}) {
    const Unary attend = [&](const Tensor& a) { return attention(a, a, a, {.mask = mask}); };
    EXPECT_TRUE(gives(attend, x, {0, 0, 3, 4}));
    EXPECT_TRUE(gives(slope_of(attend), x, {0, 0, 1, 1}));
    EXPECT_TRUE(gives([&](const Tensor& a) { return jvp(attend, a, a).second; }, x, {0, 0, 3, 4}));
  }
}

TEST_F(Network, AttentionBearsHugeScoresAndPassesNaNOn) {
  const Tensor keys = matrix(2, {1, 2});
  const Unary attend = [&](const Tensor& q) { return attention(q, keys, keys, {.scale = 1e4}); };
  EXPECT_TRUE(gives(attend, matrix(4, {1e30F, -1e30F, 0, nan}), {2, 1, 1.5, nan}));
}

TEST_F(Network, DropoutKeepsTheMeanAndItsGradientDropsTheSame) {
  const Tensor ones = ctx.ones({100, 100});
  const Unary drop = [](const Tensor& x) { return dropout(x, 0.75); };
  ctx.seed(1);
  const Tensor y = drop(ones);
  EXPECT_TRUE(holds(sum((y == 0) | (y == 4)), {10000}));
  EXPECT_NEAR(mean(y).item<float>(), 1, 0.07);  // Four standard deviations.
  EXPECT_FALSE(identical(drop(ones), y));
  for (const Unary& same : {Unary(jit(drop)), slope_of(drop), Unary(jit(slope_of(drop)))}) {
    ctx.seed(1);
    EXPECT_TRUE(identical(same(ones), y));
  }
  ctx.seed(1);
  EXPECT_TRUE(identical(drop(astype(ones, bfloat16)), astype(y, bfloat16)));
}

TEST_F(Network, DropoutDrawsForEachElementOfABatch) {
  const Unary drop = [](const Tensor& x) { return dropout(x, 0.5); };
  const Tensor ones = ctx.ones({2, 64});
  ctx.seed(1);
  const Tensor y = vmap(drop)(ones);
  EXPECT_FALSE(identical(slice(y, 0, 0, 1), slice(y, 0, 1, 2)));
  ctx.seed(1);
  EXPECT_TRUE(identical(slope_of(vmap(drop))(ones), y));
}

TEST_F(Network, DropoutAtTheRatesZeroAndOne) {
  const Tensor x = vec({1, inf, nan});
  const std::uint64_t before = ctx.random_state();
  EXPECT_TRUE(identical(dropout(x, 0), x));
  EXPECT_EQ(ctx.random_state(), before);
  const Unary drop_all = [](const Tensor& a) { return dropout(a, 1); };
  EXPECT_TRUE(gives(drop_all, x, {0, 0, 0}));
  EXPECT_TRUE(gives(slope_of(drop_all), x, {0, 0, 0}));
}

TEST_F(Network, AClassWithNoShareMayBeImpossible) {
  const Tensor logits = matrix(1, {-inf, 1e30F, 0});
  for (const Tensor& target : {labels({1}), matrix(1, {0, 1, 0})}) {
    const Unary loss = [&](const Tensor& x) { return cross_entropy(x, target); };
    EXPECT_TRUE(gives(loss, logits, {0}));
    EXPECT_TRUE(gives(slope_of(loss), logits, {0, 0, 0}));
  }
  EXPECT_TRUE(holds(cross_entropy(logits, labels({0})), {inf}));
  const Unary divergence = [&](const Tensor& x) { return kl_div(x, vec({0, 0, 1})); };
  EXPECT_TRUE(gives(divergence, vec({-inf, -1, -3}), {1}));
}

TEST_F(Network, IgnoredExamplesMayHoldAnything) {
  const Tensor logits = matrix(3, {nan, inf, 0, 0, -inf, -inf});
  const auto loss_for = [&](const Tensor& targets) -> Unary {
    return [=](const Tensor& x) { return cross_entropy(x, targets, {.ignore_index = -100}); };
  };
  const Unary some = loss_for(labels({-100, 1, -100}));
  EXPECT_TRUE(agrees(some, logits, ctx.scalar(std::log(2.0F))));
  EXPECT_TRUE(gives(slope_of(some), logits, {0, 0, 0.5, -0.5, 0, 0}));
  const Unary none = loss_for(labels({-100, -100, -100}));
  EXPECT_TRUE(gives(none, logits, {nan}));
  EXPECT_TRUE(gives(slope_of(none), logits, {0, 0, 0, 0, 0, 0}));
}

TEST_F(Network, LabelsAndTokensDoNotCountFromTheEnd) {
  const Tensor x = ctx.zeros({1, 3});
  for (const std::int64_t wrong : {-100, -1, 3}) {
    EXPECT_TRUE(fails(Code::out_of_range, {"size 3"}, [&] { cross_entropy(x, labels({wrong})); }));
    EXPECT_TRUE(fails(Code::out_of_range, {"size 1"}, [&] { embedding(labels({wrong}), x); }));
  }
}

TEST_F(Network, ThePaddingRowOfAnEmbeddingGetsNoGradient) {
  const Unary look_up = [&](const Tensor& table) { return embedding(labels({2, 1, 2}), table, 1); };
  EXPECT_TRUE(gives(look_up, matrix(3, {5, 6, 7}), {7, 6, 7}));
  EXPECT_TRUE(gives(slope_of(look_up), matrix(3, {5, 6, 7}), {0, 0, 2}));
}

TEST_F(Network, BinaryLossTakesAnyLogit) {
  const Tensor logits = vec({inf, -inf, 1e30F, -200, 0});
  const Unary loss = [&](const Tensor& x) {
    return binary_cross_entropy_with_logits(
        x, vec({1, 0, 0, 1, 1}),
        {.weight = vec({2}), .positive_weight = vec({3}), .reduction = Reduction::none});
  };
  EXPECT_TRUE(agrees(loss, logits, vec({0, 0, 2e30F, 1200, 6 * std::log(2.0F)})));
  EXPECT_TRUE(gives(slope_of(loss), logits, {0, 0, 2, -6, -3}));
}

TEST_F(Network, HuberLossHasABoundedGradient) {
  const Unary loss = [](const Tensor& x) {
    return huber_loss(x, zeros_like(x), Reduction::sum, 2);
  };
  EXPECT_TRUE(gives(slope_of(loss), vec({-inf, -2, 0, 1, 1e30F}), {-2, -2, 0, 1, 2}));
}

TEST_F(Network, LinearTakesIntegersAndRoundsHalvesOnce) {
  const Tensor row = astype(matrix(1, {2048, 1}), float16);
  const Tensor ones = ones_like(row);
  EXPECT_TRUE(holds(linear(row, ones, ctx.ones({1}, float16)), {2050}));
  EXPECT_TRUE(holds(linear(astype(row, int32), astype(ones, int32)), {2049}));
}

/// Each op as a function of one float tensor of [2, 4, 4].
std::map<std::string, Unary> each_op() {
  const auto first = [](const Tensor& x) { return squeeze(slice(x, 0, 0, 1), 0); };
  const auto vector = [=](const Tensor& x) { return first(first(x)); };
  const auto stacked = [=](const Tensor& x, std::size_t gates) {
    const Tensor weight = concat(std::vector(gates, first(x)));
    return CellWeights{.input = weight, .hidden = weight, .hidden_bias = sum(weight, 1)};
  };
  using X = const Tensor&;
  return {
      {"layer_norm", [=](X x) { return layer_norm(x, vector(x), {}); }},
      {"rms_norm", [=](X x) { return rms_norm(x, {}, 1e-6); }},
      {"group_norm", [=](X x) { return group_norm(x, 2, vector(x), vector(x)); }},
      {"batch_norm", [=](X x) { return batch_norm(x, {}, vector(x), {}, {}); }},
      {"moments", [=](X x) { return moments(x, {1}).variance; }},
      {"attention", [=](X x) { return attention(x, x, x, {.mask = x > 0, .is_causal = true}); }},
      {"gru_cell", [=](X x) { return gru_cell(x, x, stacked(x, 3)); }},
      {"lstm_cell", [=](X x) { return lstm_cell(x, {x, x}, stacked(x, 4)).first; }},
      {"huber_loss", [=](X x) { return huber_loss(x, square(x)); }},
      {"cross_entropy", [=](X x) {
         return cross_entropy(x, argmax(x, 2), {.ignore_index = 0, .label_smoothing = 0.1});
       }}};
}

TEST_F(Network, OpsWorkUnderTransformsAndInLoops) {
  const Tensor batch = ctx.normal({2, 2, 4, 4}, float64);
  const Tensor a = squeeze(slice(batch, 0, 0, 1), 0);
  const Tensor b = squeeze(slice(batch, 0, 1, 2), 0);
  for (const auto& named : each_op()) {
    SCOPED_TRACE(named.first);
    const Unary f = [&](const Tensor& x) { return sin(named.second(x)); };
    const Unary slope = slope_of(f);
    const Unary looped = [&](const Tensor& rows) {
      const auto step = [&](const Tensor& same, const Tensor& x) { return std::pair(same, f(x)); };
      return scan(step, a, rows).second;
    };
    const Tensor slopes = stack({slope(a), slope(b)});
    EXPECT_TRUE(is_close(vmap(f)(batch), stack({f(a), f(b)})));
    EXPECT_TRUE(is_close(vmap(slope)(batch), slopes));
    EXPECT_TRUE(is_close(slope_of(vmap(f))(batch), slopes));
    EXPECT_TRUE(is_close(jit(slope_of(looped))(batch), slopes));
    EXPECT_TRUE(is_close(sum(jvp(f, a, b).second), sum(slope(a) * b)));
  }
}

TEST(NetworkDevices, ResultsStayWithTheInputs) {
  const ContextPtr both = make_explicit();
  const ContextPtr alone = make_without_cpu();
  std::map<std::string, Unary> ops = each_op();
  ops["dropout"] = [](const Tensor& x) { return dropout(x, 0.5); };
  for (const Tensor& x : {both->normal({2, 4, 4}).to("CPU"), alone->normal({2, 4, 4})}) {
    for (const auto& [name, f] : ops) {
      EXPECT_EQ(home(f(x)), home(x)) << name;
      EXPECT_EQ(home(slope_of(f)(x)), home(x)) << name;
    }
  }
}

TEST_F(Network, OpsFuse) {
  const Tensor x = ctx.normal({4, 8});
  const Tensor v = ctx.normal({8});
  const Tensor gates = ctx.normal({32, 8});
  const auto kernels = [&](const Unary& f) { return jit(f).plan(x).kernels; };
  const Unary norm = [&](const Tensor& a) { return layer_norm(a, v, v); };
  EXPECT_EQ(kernels(norm), 1);
  EXPECT_EQ(kernels(slope_of(norm)), 1);
  EXPECT_EQ(kernels([&](const Tensor& a) { return dropout(rms_norm(a, v, 1e-6), 0.1); }), 1);
  EXPECT_EQ(kernels([&](const Tensor& a) { return mse_loss(a, x, Reduction::sum); }), 1);
  EXPECT_EQ(kernels([&](const Tensor& a) {
              return attention(a, a, a, {.is_causal = true, .dropout = 0.1});
            }),
            3);
  EXPECT_EQ(kernels([&](const Tensor& a) { return lstm_cell(a, {x, x}, {gates, gates}).first; }),
            3);
}

TEST_F(Network, BadInputIsRefusedByName) {
  const Tensor x = ctx.zeros({2, 6});
  const Tensor v = ctx.zeros({3});
  const Tensor whole = ctx.zeros({2, 6}, int32);
  const auto refuses = [](Words words, const std::function<void()>& call) {
    EXPECT_TRUE(fails(Code::invalid_argument, words, call));
  };
  refuses({"layer_norm", "scale", "[3]", "[2, 6]"}, [&] { layer_norm(x, v, {}); });
  refuses({"layer_norm", "int32"}, [&] { layer_norm(whole, {}, {}); });
  refuses({"rms_norm", "epsilon is -1"}, [&] { rms_norm(x, {}, -1); });
  refuses({"standardize", "repeats"}, [&] { standardize(x, {1, -1}); });
  refuses({"group_norm", "6 channels", "4 groups"}, [&] { group_norm(x, 4, {}, {}); });
  refuses({"instance_norm", "bias", "[6]"}, [&] { instance_norm(x, {}, v); });
  refuses({"batch_norm", "channels"}, [&] { batch_norm(v, {}, {}, {}, {}); });
  refuses({"batch_norm", "both"}, [&] { batch_norm(x, {}, {}, ctx.zeros({6}), {}); });
  refuses({"linear", "[2, 6]", "[6, 2]"}, [&] { linear(x, matrix_transpose(x)); });
  refuses({"embedding", "float32"}, [&] { embedding(v, x); });
  refuses({"embedding", "padding index 2"}, [&] { embedding(whole, x, 2); });
  refuses({"dropout", "1.5"}, [&] { dropout(x, 1.5); });
  refuses({"attention", "same length"}, [&] { attention(x, x, matrix_transpose(x)); });
  refuses({"attention", "mask", "[2, 2]"}, [&] { attention(x, x, x, {.mask = v}); });
  refuses({"attention", "int64"}, [&] { attention(x, x, x, {.mask = labels({1})}); });
  refuses({"attention", "heads"}, [&] {
    const Tensor pairs = ctx.zeros({2, 1, 1});
    attention(ctx.zeros({3, 1, 1}), pairs, pairs);
  });
  refuses({"gru_cell", "hidden weight", "[18, 6]"}, [&] { gru_cell(x, x, {.hidden = x}); });
  refuses({"lstm_cell", "[3]"}, [&] { lstm_cell(x, {x, v}, {}); });
  refuses({"mse_loss", "[3, 1]"}, [&] { mse_loss(v, expand_dims(v, 1)); });
  refuses({"huber_loss", "delta"}, [&] { huber_loss(v, v, Reduction::sum, 0); });
  refuses({"nll_loss", "labels of [2]"}, [&] { nll_loss(x, whole); });
  refuses({"cross_entropy", "integer"}, [&] { cross_entropy(x, ctx.zeros({2})); });
  refuses({"cross_entropy", "weight", "[6]"}, [&] { cross_entropy(x, x, {.weight = v}); });
}

}  // namespace
}  // namespace rt::test
