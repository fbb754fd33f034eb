#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/nn.hpp>
#include <rt/real_time.hpp>

#include "support/array.hpp"
#include "support/each_way.hpp"

namespace rt::test {
namespace {

using nn::Phase;
using Layers = OnCpu;
using States = OnCpu;
using Optimizers = OnCpu;

/// As in "bias[3] weight[3, 2]".
std::string listed(const nn::Parameters& variables) {
  std::string text;
  for (const auto& [name, variable] : variables) {
    text += (text.empty() ? "" : " ") + name + to_string(variable.shape());
  }
  return text;
}

std::string trained(const nn::Members& model) { return listed(nn::parameters_of(model)); }

Tensor row(const Tensor& x, std::int64_t index) {
  return squeeze(slice(x, 0, index, index + 1), 0);
}

void expect_refused(Words words, const std::function<void()>& call) {
  EXPECT_TRUE(fails(Code::invalid_argument, words, call));
}

void expect_identical(const nn::State& actual, const nn::State& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_TRUE(identical(actual.at(name), value)) << name;
}

/// Gives the variables values that hide no mistake, as ones and zeros would.
void scramble(AbstractContext& ctx, const nn::Members& model) {
  for (const auto& [name, variable] : nn::parameters_of(model)) {
    variable.assign(ctx.normal(variable.shape()));
  }
}

TEST_F(Layers, HavePyTorchsNamesAndShapes) {
  EXPECT_EQ(trained(nn::Linear(ctx, 2, 3)), "bias[3] weight[3, 2]");
  EXPECT_EQ(trained(nn::Linear(ctx, 2, 3, {.bias = false})), "weight[3, 2]");
  EXPECT_EQ(trained(nn::Embedding(ctx, 5, 3)), "weight[5, 3]");
  EXPECT_EQ(trained(nn::Conv(ctx, 4, 6, {3, 5}, {.groups = 2})), "bias[6] weight[6, 2, 3, 5]");
  EXPECT_EQ(trained(nn::ConvTranspose(ctx, 4, 6, {3}, {.groups = 2})), "bias[6] weight[4, 3, 3]");
  EXPECT_EQ(trained(nn::LayerNorm(ctx, {2, 3})), "bias[2, 3] weight[2, 3]");
  EXPECT_EQ(trained(nn::RMSNorm(ctx, {3})), "weight[3]");
  EXPECT_EQ(trained(nn::GroupNorm(ctx, 2, 4, {.affine = false})), "");
  EXPECT_EQ(trained(nn::BatchNorm(ctx, 3)), "bias[3] weight[3]");
  EXPECT_EQ(listed(nn::buffers_of(nn::BatchNorm(ctx, 3))),
            "num_batches_tracked[] running_mean[3] running_var[3]");
  EXPECT_EQ(trained(nn::LSTM(ctx, 2, 3)),
            "bias_hh_l0[12] bias_ih_l0[12] weight_hh_l0[12, 3] weight_ih_l0[12, 2]");
  EXPECT_EQ(trained(nn::GRU(ctx, 5, 1, {.layers = 2, .bias = false, .bidirectional = true})),
            "weight_hh_l0[3, 1] weight_hh_l0_reverse[3, 1] weight_hh_l1[3, 1] "
            "weight_hh_l1_reverse[3, 1] weight_ih_l0[3, 5] weight_ih_l0_reverse[3, 5] "
            "weight_ih_l1[3, 2] weight_ih_l1_reverse[3, 2]");
  EXPECT_EQ(trained(nn::MultiHeadAttention(ctx, 4, 2)),
            "in_proj_bias[12] in_proj_weight[12, 4] out_proj.bias[4] out_proj.weight[4, 4]");
  EXPECT_EQ(trained(nn::MultiHeadAttention(ctx, 4, 2, {.bias = false, .key_size = 3})),
            "k_proj_weight[4, 3] out_proj.weight[4, 4] q_proj_weight[4, 4] v_proj_weight[4, 4]");
}

TEST_F(Layers, StartFromPyTorchsDistributions) {
  const auto expect_even = [](const Tensor& x, double bound) {
    EXPECT_NEAR(max(x).item<float>(), 0.99 * bound, 0.01 * bound);
    EXPECT_NEAR(min(x).item<float>(), -0.99 * bound, 0.01 * bound);
  };
  expect_even(nn::Linear(ctx, 100, 20).weight, 0.1);
  expect_even(nn::Conv(ctx, 8, 20, {5, 5}, {.groups = 2}).weight, 0.1);
  expect_even(nn::ConvTranspose(ctx, 20, 4, {5, 5}).weight, 0.1);
  expect_even(nn::GRU(ctx, 40, 25).cells[0].weight_ih, 0.2);
  expect_even(nn::MultiHeadAttention(ctx, 24, 2).in_proj[0], 0.25);
  const nn::Embedding table(ctx, 1000, 4, {.padding_index = 2});
  EXPECT_NEAR(mean(square(table.weight)).item<float>(), 1, 0.1);
  EXPECT_TRUE(holds(table(ctx.scalar(2)), {0, 0, 0, 0}));
}

TEST_F(Layers, ApplyTheirOps) {
  const Tensor x = ctx.normal({2, 4, 3});
  const nn::Linear dense(ctx, 3, 2);
  const nn::Conv down(ctx, 4, 2, {2}, {.padding = {1}});
  const nn::ConvTranspose up(ctx, 4, 2, {2}, {.stride = {2}}, {.bias = false});
  const nn::LayerNorm layer(ctx, {4, 3}, {.epsilon = 1});
  const nn::RMSNorm rms(ctx, {3}, {.epsilon = 1});
  const nn::GroupNorm group(ctx, 2, 4, {.epsilon = 1});
  const nn::Members all{{"d", dense}, {"c", down}, {"l", layer}, {"r", rms}, {"g", group}};
  scramble(ctx, all);
  nn::State s = nn::state_of(all);
  EXPECT_TRUE(agrees(dense, x, linear(x, s["d.weight"], s["d.bias"])));
  EXPECT_TRUE(agrees(down, x, conv(x, s["c.weight"], s["c.bias"], {.padding = {1}})));
  EXPECT_TRUE(agrees(up, x, conv_transpose(x, up.weight, {.stride = {2}})));
  EXPECT_TRUE(agrees(layer, x, layer_norm(x, s["l.weight"], s["l.bias"], 1, 1)));
  EXPECT_TRUE(agrees(rms, x, rms_norm(x, s["r.weight"], 1)));
  EXPECT_TRUE(agrees(group, x, group_norm(x, 2, s["g.weight"], s["g.bias"], 1)));
}

TEST_F(Layers, BatchNormTracksTheUnbiasedVarianceInTraining) {
  for (const bool is_compiled : {false, true}) {
    const nn::BatchNorm norm(ctx, 1, {.epsilon = 0, .momentum = 0.5});
    const Unary train = [&](const Tensor& x) { return norm(x, Phase::training); };
    const Tensor x = reshape(vec({2, 6}), {2, 1});
    EXPECT_TRUE(holds(is_compiled ? jit(train)(x) : train(x), {-1, 1}));
    const Unary infer = [&](const Tensor& a) { return norm(a, Phase::inference); };
    EXPECT_TRUE(agrees(infer, x, (x - 2) / std::sqrt(4.5)));
    EXPECT_TRUE(holds(norm.running_mean, {2}));
    EXPECT_TRUE(holds(norm.running_var, {4.5}));
    EXPECT_TRUE(holds(norm.num_batches_tracked, {1}));
  }
}

/// A bidirectional LSTM of two layers, a step at a time. Gives its outputs and its last cells.
std::pair<Tensor, Tensor> lstm_by_hand(const nn::LSTM& lstm, Tensor x, const LstmState& first) {
  const nn::Parameters all = nn::parameters_of(lstm);
  const std::int64_t length = x.size(0);
  std::vector<Tensor> cells;
  for (const std::string layer : {"_l0", "_l1"}) {
    std::vector<Tensor> sides;
    for (const std::string& suffix : {layer, layer + "_reverse"}) {
      const CellWeights weights{all.at("weight_ih" + suffix), all.at("weight_hh" + suffix),
                                all.at("bias_ih" + suffix), all.at("bias_hh" + suffix)};
      const auto index = static_cast<std::int64_t>(cells.size());
      LstmState state{row(first.first, index), row(first.second, index)};
      const Tensor inputs = sides.empty() ? x : flip(x, 0);
      std::vector<Tensor> outputs;
      for (std::int64_t t = 0; t < length; ++t) {
        state = lstm_cell(row(inputs, t), state, weights);
        outputs.push_back(state.first);
      }
      sides.push_back(sides.empty() ? stack(outputs) : flip(stack(outputs), 0));
      cells.push_back(state.second);
    }
    x = concat(sides, -1);
  }
  return {x, stack(cells)};
}

TEST_F(Layers, AnLstmIsALoopOverItsCells) {
  const nn::LSTM lstm(ctx, 2, 3, {.layers = 2, .dropout = 0.5, .bidirectional = true});
  const Tensor x = ctx.normal({4, 2, 2});
  const LstmState first{ctx.normal({4, 2, 3}), ctx.normal({4, 2, 3})};
  const auto [outputs, cells] = lstm_by_hand(lstm, x, first);
  const Unary run = [&](const Tensor& a) { return lstm(a, first).first; };
  EXPECT_TRUE(agrees(run, x, outputs));
  EXPECT_TRUE(is_close(lstm(x, first).second.second, cells));
  EXPECT_FALSE(is_close(lstm(x, first, {.phase = Phase::training}).first, outputs));

  const auto slope_of = [&](const Unary& f) -> Unary {
    return [&, f](const Tensor& a) {
      Tape tape(ctx);
      return nn::gradients_of(lstm, tape, sum(f(a))).at("weight_hh_l0_reverse");
    };
  };
  const Unary by_hand = [&](const Tensor& a) { return lstm_by_hand(lstm, a, first).first; };
  EXPECT_TRUE(agrees(slope_of(run), x, slope_of(by_hand)(x)));
}

TEST_F(Layers, PaddingDoesNotReachARecurrentState) {
  const nn::GRU gru(ctx, 2, 3, {.layers = 2, .batch_first = true, .bidirectional = true});
  const Tensor x = ctx.normal({1, 2, 2});
  const auto [outputs, last] = gru(x);
  const Tensor padded = concat({x, ctx.full({1, 3, 2}, std::nan(""))}, 1);
  const nn::RecurrentCall call{.lengths = ctx.full({1}, 2, int32)};
  EXPECT_TRUE(agrees([&](const Tensor& a) { return gru(a, {}, call).second; }, padded, last));
  EXPECT_TRUE(is_close(gru(padded, {}, call).first, concat({outputs, ctx.zeros({1, 3, 6})}, 1)));
  EXPECT_TRUE(identical(gru(ctx.zeros({1, 0, 2}), last).second, last));
}

TEST_F(Layers, EachHeadAttendsToItsOwnFeatures) {
  const nn::MultiHeadAttention layer(ctx, 4, 2, {.dropout = 0.5});
  scramble(ctx, layer);
  const nn::State state = nn::state_of(layer);
  const auto by_hand = [&](const Tensor& x, const Tensor& memory) {
    std::vector<Tensor> heads;
    for (const std::int64_t start : {0, 2}) {
      const auto part = [&](const Tensor& a, std::int64_t first) {
        const Tensor all = linear(a, state.at("in_proj_weight"), state.at("in_proj_bias"));
        return slice(all, 1, first + start, first + start + 2);
      };
      heads.push_back(attention(part(x, 0), part(memory, 4), part(memory, 8), {.is_causal = true}));
    }
    return layer.out_proj(concat(heads, 1));
  };
  const Tensor x = ctx.normal({2, 3, 4});
  const Tensor memory = ctx.normal({2, 5, 4});
  const Tensor expected =
      stack({by_hand(row(x, 0), row(memory, 0)), by_hand(row(x, 1), row(memory, 1))});
  const auto swapped = [](const Tensor& a) { return permute_dims(a, {1, 0, 2}); };
  const nn::AttentionCall call{.is_causal = true};
  EXPECT_TRUE(is_close(layer(row(x, 0), call), by_hand(row(x, 0), row(x, 0))));
  EXPECT_TRUE(
      is_close(layer(swapped(x), swapped(memory), swapped(memory), call), swapped(expected)));
  EXPECT_FALSE(is_close(layer(x, {.phase = Phase::training}), layer(x)));

  const nn::MultiHeadAttention batch_first(ctx, 4, 2, {.batch_first = true});
  nn::load_state(batch_first, state);
  EXPECT_TRUE(
      agrees([&](const Tensor& a) { return batch_first(a, memory, memory, call); }, x, expected));
}

TEST_F(Layers, BadSettingsAndInputsAreRefusedByName) {
  const Tensor x = ctx.zeros({1, 2});
  expect_refused({"Linear", "[-1, 2]"}, [&] { nn::Linear(ctx, -1, 2); });
  expect_refused({"Linear", "int32"}, [&] { nn::Linear(ctx, 1, 2, {.dtype = int32}); });
  expect_refused({"Embedding", "is 2"}, [&] { nn::Embedding(ctx, 2, 2, {.padding_index = 2}); });
  expect_refused({"Conv", "2 groups"}, [&] { nn::Conv(ctx, 3, 2, {1}, {.groups = 2}); });
  expect_refused({"ConvTranspose", "kernel"}, [&] { nn::ConvTranspose(ctx, 1, 1, {}); });
  expect_refused({"LayerNorm", "[1, 2]", "[1]"}, [&] { nn::LayerNorm(ctx, {1})(x); });
  expect_refused({"GroupNorm", "2 groups"}, [&] { nn::GroupNorm(ctx, 2, 3); });
  expect_refused({"BatchNorm", "2 or more"}, [&] { nn::BatchNorm(ctx, 2)(x, Phase::training); });
  expect_refused({"MultiHeadAttention", "2 heads"}, [&] { nn::MultiHeadAttention(ctx, 3, 2); });
  expect_refused({"LSTM", "[length, batch, 2]"}, [&] { nn::LSTM(ctx, 2, 3)(x); });
  expect_refused({"GRU", "[1, 1, 3]"}, [&] { nn::GRU(ctx, 2, 3)(expand_dims(x, 0), x); });
}

struct Block {
  nn::Linear dense;
  nn::BatchNorm norm;

  explicit Block(AbstractContext& ctx) : dense(ctx, 4, 4, {.bias = false}), norm(ctx, 4) {}
  [[nodiscard]] nn::Members members() const { return {{"dense", dense}, {"norm", norm}}; }
};

/// Its last layer is tied to its first.
struct Model {
  nn::Embedding embed;
  std::vector<Block> blocks;
  nn::Linear head;

  explicit Model(AbstractContext& ctx)
      : embed(ctx, 5, 4), blocks{Block(ctx)}, head(ctx, 4, 5, {.bias = false}) {
    head.weight = embed.weight;
  }
  [[nodiscard]] nn::Members members() const {
    return {{"embed", embed}, {"blocks", blocks}, {"head", head}};
  }

  Tensor operator()(const Tensor& tokens) const {
    Tensor x = embed(tokens);
    for (const Block& block : blocks)
      x = dropout(block.norm(block.dense(x), Phase::training), 0.25);
    return head(x);
  }
};

TEST_F(States, ModelsComposeIntoDottedNames) {
  const Model model(ctx);
  EXPECT_EQ(trained(model),
            "blocks.0.dense.weight[4, 4] blocks.0.norm.bias[4] blocks.0.norm.weight[4] "
            "embed.weight[5, 4] head.weight[5, 4]");
  EXPECT_EQ(nn::state_of(model).size(), 8);

  struct Imported {
    nn::Parameters weights;
    [[nodiscard]] nn::Parameters parameters() const { return weights; }
  };
  const Imported imported{{{"w", Variable(vec({1}))}, {"n", Variable(ctx.scalar(1))}}};
  const nn::Members parts{{"pointer", std::make_unique<nn::RMSNorm>(ctx, 2)},
                          {"absent", std::optional<nn::Linear>()},
                          {"frozen", nn::untrained(model.head)},
                          {"", imported}};
  EXPECT_EQ(trained(parts), "pointer.weight[2] w[1]");
  EXPECT_EQ(listed(nn::buffers_of(parts)), "frozen.weight[5, 4] n[]");
  expect_refused({"a.weight"}, [&] { trained({{"a", model.embed}, {"a", model.head}}); });
}

TEST_F(States, LoadingListsEveryMismatchAndChangesNothing) {
  const Model model(ctx);
  const nn::State before = nn::state_of(model);
  nn::State state = nn::state_of(Model(ctx));
  state.erase("blocks.0.norm.bias");
  state["blocks.0.norm.weight"] = ctx.zeros({5});
  state["blocks.0.norm.running_var"] = ctx.zeros({4}, float16);
  state["head.weight"] += 1;
  state["tail"] = ctx.zeros({});
  expect_refused(
      {"load_state", "blocks.0.norm.bias is missing",
       "blocks.0.norm.weight is float32[5], and must be float32[4]", "running_var is float16[4]",
       "head.weight differs from embed.weight", "tail is not in the model"},
      [&] { nn::load_state(model, state); });
  expect_identical(nn::state_of(model), before);

  const ContextPtr other = make_cpu();
  state = nn::state_of(Model(ctx));
  state["blocks.0.norm.weight"] = other->zeros({4});
  expect_refused({"another context"}, [&] { nn::load_state(model, state); });
  expect_identical(nn::state_of(model), before);
}

TEST_F(States, ATiedVariableNeedsOneOfItsNames) {
  const Model model(ctx);
  const nn::State whole = nn::state_of(Model(ctx));
  nn::State state = whole;
  state.erase("embed.weight");
  nn::load_state(model, state);
  expect_identical(nn::state_of(model), whole);
}

TEST_F(States, TheRandomStateResumesEagerAndCompiledDraws) {
  on_each_target([](AbstractContext& source) {
    const auto draws = [](AbstractContext& context) {
      const Tensor eager = context.uniform({4});
      return concat({eager, jit(context, [&] { return context.uniform({4}); })()});
    };
    const Tensor earlier = draws(source);
    const ContextPtr target = make_cpu({.seed = 9});
    target->set_random_state(source.random_state());
    const Tensor later = draws(source);
    EXPECT_TRUE(identical(draws(*target), later));
    EXPECT_FALSE(identical(later, earlier));
    EXPECT_EQ(target->random_state(), source.random_state());
  });
  EXPECT_TRUE(fails(Code::failed_precondition, {"random_state", "outside jit"},
                    jit(ctx, [&] { ctx.set_random_state(ctx.random_state()); })));
}

/// A model in training, with a schedule.
struct Training {
  explicit Training(ContextPtr owner) : context(std::move(owner)), model(*context), adam(model) {}

  void run(int steps, bool is_compiled) const {
    const std::function<void()> step = [&] {
      const Tensor tokens = astype(context->uniform({8}) * 5, int64);
      Tape tape(*context);
      nn::Gradients gradients = nn::gradients_of(model, tape, cross_entropy(model(tokens), tokens));
      nn::clip_by_norm(gradients, 0.5);
      adam.step(gradients);
      adam.set_learning_rate(adam.learning_rate() * 0.9);
    };
    const std::function<void()> next = is_compiled ? jit(*context, step) : step;
    for (int i = 0; i < steps; ++i) next();
  }

  [[nodiscard]] nn::Members members() const { return {{"model", model}, {"optimizer", adam}}; }

  ContextPtr context;
  Model model;
  nn::AdamW adam;
};

TEST_F(States, ResumedTrainingGivesTheSameBits) {
  for (const auto make : {make_cpu, make_explicit}) {
    for (const bool is_compiled : {false, true}) {
      const Training whole(make({.threads = 2, .seed = 1}));
      const Training resumed(make({.threads = 1, .seed = 2}));
      whole.run(3, is_compiled);
      nn::State checkpoint = nn::checkpoint_of(*whole.context, whole);
      whole.run(3, is_compiled);
      for (auto& [name, value] : checkpoint) value = upload(*resumed.context, download(value));
      nn::resume(*resumed.context, resumed, checkpoint);
      resumed.run(3, is_compiled);
      expect_identical(nn::checkpoint_of(*resumed.context, resumed),
                       nn::checkpoint_of(*whole.context, whole));
      EXPECT_TRUE(holds(resumed.adam.step_count(), {6}));
    }
  }
}

TEST_F(States, AFailedResumeLeavesTheRandomSequenceAlone) {
  const nn::Linear layer(ctx, 1, 1);
  nn::State checkpoint = nn::checkpoint_of(ctx, layer);
  checkpoint.erase("bias");
  ctx.seed(4);
  const std::uint64_t before = ctx.random_state();
  expect_refused({"resume", "bias is missing"}, [&] { nn::resume(ctx, layer, checkpoint); });
  EXPECT_EQ(ctx.random_state(), before);
  expect_refused({"random_state is missing"}, [&] { nn::resume(ctx, layer, nn::state_of(layer)); });
}

/// Minimises `w^3 / 3` from 1, eagerly, compiled and in real time, beside `next(w, gradient,
/// step)`.
void expect_steps(AbstractContext& ctx, const std::function<nn::Optimizer(const Variable&)>& make,
                  const std::function<double(double, double, int)>& next) {
  constexpr int steps = 4;
  double expected = 1;
  for (int i = 1; i <= steps; ++i) expected = next(expected, expected * expected, i);
  for (const std::string_view way : {"eager", "jit", "prepare"}) {
    const Variable w(ctx.ones({2}, float64));
    const nn::Optimizer optimizer = make(w);
    const std::function<void()> step = [&] {
      Tape tape(ctx);
      optimizer.step(tape, sum(w * w * w) / 3);
    };
    const auto compiled = jit(ctx, step);
    RealTimePlan plan = compiled.prepare();
    for (int i = 0; i < steps; ++i) {
      if (way == "eager") step();
      if (way == "jit") compiled();
      ASSERT_TRUE(way != "prepare" || plan.run({}, {}) == Status::ok);
    }
    if (way == "prepare") plan.store();
    EXPECT_TRUE(is_close(w, ctx.full({2}, expected, float64))) << way;
  }
}

TEST_F(Optimizers, SgdFollowsItsFormula) {
  for (const nn::SGDOptions options :
       {nn::SGDOptions{0.1}, {0.1, 0.9}, {0.1, 0.5, 0.25}, {0.1, 0.5, 0.25, true}}) {
    double velocity = 0;
    expect_steps(
        ctx, [&](const Variable& w) { return nn::SGD(w, options); },
        [&](double w, double gradient, int /*step*/) {
          gradient += options.weight_decay * w;
          velocity = options.momentum * velocity + gradient;
          return w - 0.1 * (options.nesterov ? gradient + options.momentum * velocity : velocity);
        });
  }
}

TEST_F(Optimizers, AdamAndAdamWFollowTheirFormulas) {
  const nn::AdamOptions options{0.1, 0.8, 0.9, 0.01, 0.25};
  for (const bool is_decoupled : {false, true}) {
    double first = 0;
    double second = 0;
    const auto make = [&](const Variable& w) {
      return is_decoupled ? nn::Optimizer(nn::AdamW(w, options)) : nn::Adam(w, options);
    };
    expect_steps(ctx, make, [&](double w, double gradient, int step) {
      if (!is_decoupled) gradient += 0.25 * w;
      if (is_decoupled) w -= 0.1 * 0.25 * w;
      first = 0.8 * first + 0.2 * gradient;
      second = 0.9 * second + 0.1 * gradient * gradient;
      return w - 0.1 * first / (1 - std::pow(0.8, step)) /
                     (std::sqrt(second / (1 - std::pow(0.9, step))) + 0.01);
    });
  }
}

TEST_F(Optimizers, AScheduleNeverRetraces) {
  const Variable w(vec({0}));
  const nn::SGD sgd({{"w", w}});
  const auto step = jit([&](const Tensor& gradient) { sgd.step({{"w", gradient}}); });
  for (const double rate : {1.0, 0.5, 0.25}) {
    sgd.set_learning_rate(rate);
    step(vec({-1}));
  }
  EXPECT_TRUE(holds(w, {1.75}));
  EXPECT_EQ(step.stats().traces, 1);
}

TEST_F(Optimizers, AStepTakesOneKernelAParameter) {
  for (const DType dtype : {float32, bfloat16}) {
    const auto kernels = [&](std::size_t count) {
      nn::Parameters parameters;
      while (parameters.size() < count) {
        parameters.emplace(std::to_string(parameters.size()), Variable(ctx.zeros({3, 5}, dtype)));
      }
      const nn::AdamW adam(parameters);
      const auto step = jit([&](const nn::Gradients& gradients) { adam.step(gradients); });
      return step.plan(nn::state_of(parameters)).kernels;
    };
    EXPECT_EQ(kernels(1), 3) << dtype;  // Two work out the scalars.
    EXPECT_EQ(kernels(5), 7) << dtype;
  }
}

TEST_F(Optimizers, ATiedParameterMovesOnceByItsWholeGradient) {
  const Variable w(vec({0}));
  const nn::Parameters tied{{"a", w}, {"b", w}};
  const nn::SGD sgd(tied, {.learning_rate = 1});
  Tape tape(ctx);
  const nn::Gradients gradients = nn::gradients_of(tied, tape, tied.at("a") + 2 * tied.at("b"));
  EXPECT_TRUE(holds(nn::norm_of(gradients), {3}));
  sgd.step(gradients);
  EXPECT_TRUE(holds(w, {-3}));
  expect_refused({"SGD", "b is tied to a"}, [&] { sgd.step(nn::state_of(tied)); });
}

TEST_F(Optimizers, SmallUpdatesOfHalvesAddUpInFloat32) {
  const Variable w(ctx.ones({2}, bfloat16));
  const nn::SGD sgd({{"w", w}}, {.learning_rate = 0x1p-10});
  const nn::Gradients gradients{{"w", ctx.full({2}, -1, bfloat16)}};
  for (int i = 0; i < 8; ++i) sgd.step(gradients);
  EXPECT_TRUE(holds(w, {1 + 0x1p-7, 1 + 0x1p-7}));

  w.assign(ctx.zeros({2}, bfloat16));  // The optimiser's copy must not undo this.
  sgd.step(gradients);
  EXPECT_TRUE(holds(w, {0x1p-10, 0x1p-10}));
  EXPECT_EQ(nn::state_of(nn::Adam({{"w", w}})).at("exp_avg_sq.w").dtype(), float32);
}

TEST_F(Optimizers, ParametersStayOnTheirOwnDevices) {
  const ContextPtr both = make_explicit();
  const Variable far(both->ones({1}));
  const Variable near(both->ones({1}).to("CPU"));
  const nn::Parameters parameters{{"far", far}, {"near", near}};
  const nn::Adam adam(parameters, {.learning_rate = 0.5, .epsilon = 0});
  nn::Gradients gradients = nn::state_of(parameters);
  nn::clip_by_norm(gradients, 1);
  adam.step(gradients);
  for (const Variable& w : {far, near}) EXPECT_TRUE(is_close(w, both->full({1}, 0.5)));
  nn::load_state(parameters, {{"far", near.read() * 2}, {"near", far.read() * 4}});
  EXPECT_TRUE(is_close(near, both->full({1}, 2)));
  EXPECT_EQ(home(near), "CPU:0");
}

TEST_F(Optimizers, ClippingScalesAllByOneFactor) {
  nn::Gradients gradients{{"a", astype(vec({3000}), float16)}, {"b", vec({0, 4000})}};
  EXPECT_TRUE(holds(nn::clip_by_norm(gradients, 1e4), {5000}));
  EXPECT_TRUE(holds(gradients["b"], {0, 4000}));
  EXPECT_TRUE(holds(nn::clip_by_norm(gradients, 5), {5000}));
  EXPECT_TRUE(identical(gradients["a"], astype(vec({3}), float16)));
  EXPECT_TRUE(is_close(gradients["b"], vec({0, 4})));
}

TEST_F(Optimizers, BadSettingsAndGradientsAreRefusedByName) {
  const nn::Linear layer(ctx, 2, 1);
  expect_refused({"SGD", "no parameters"}, [&] { nn::SGD(nn::untrained(layer)); });
  expect_refused({"SGD", "nesterov"}, [&] { nn::SGD(layer, {.nesterov = true}); });
  expect_refused({"Adam", "beta2 is 1"}, [&] { nn::Adam(layer, {.beta2 = 1}); });
  expect_refused({"AdamW", "rate is -1"}, [&] { nn::AdamW(layer, {.learning_rate = -1}); });
  const nn::Adam adam(layer);
  nn::Gradients gradients{{"bias", vec({1})}};
  expect_refused({"Adam", "no gradient for weight"}, [&] { adam.step(gradients); });
  gradients["weight"] = vec({1});
  expect_refused({"weight", "[1, 2]", "float32[1]"}, [&] { adam.step(gradients); });
  expect_refused({"max_norm is 0"}, [&] { nn::clip_by_norm(gradients, 0); });
  EXPECT_TRUE(holds(adam.step_count(), {0}));
}

}  // namespace
}  // namespace rt::test
