#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/by_name.hpp>

#include "support/checks.hpp"

/// rt's own ops by name. by_name_functions_test.cpp covers traces and what is registered.
namespace rt::test {
namespace {

Tensor only(const OpCall& call) {
  const std::vector<Tensor> outputs = call.execute();
  EXPECT_EQ(outputs.size(), 1U);
  return outputs.at(0);
}

class ByName : public OnCpu {
 protected:
  [[nodiscard]] OpCall op(std::string_view name) const { return {ctx, name}; }

  Tensor m = ctx.tensor<float>({1, 2, 3, 4}, {2, 2});
};

TEST_F(ByName, MultipliesEagerly) {
  EXPECT_TRUE(holds(only(op("matmul").input(m).input(m)), {7, 10, 15, 22}));
}

TEST_F(ByName, MultipliesInAGraph) {
  Trace trace(ctx);
  const Tensor x = trace.parameter(m.spec());
  const Tensor product = only(op("matmul").input(x).input(x));
  EXPECT_TRUE(product.is_traced());
  EXPECT_TRUE(holds(trace.finish({product})({m})[0], {7, 10, 15, 22}));
}

TEST_F(ByName, MultipliesOnATape) {
  Tape tape(ctx);
  tape.watch(m);
  const Tensor product = only(op("matmul").input(m).input(m));
  EXPECT_TRUE(holds(product, {7, 10, 15, 22}));
  EXPECT_TRUE(holds(tape.gradient(product, m), {7, 11, 9, 13}));
}

/// Compares calls by name with the C++ functions, and notes the names.
class Comparison : public ByName {
 protected:
  OpCall call(const std::string& name, const std::vector<Tensor>& inputs = {}) {
    covered.insert(name);
    latest = name;
    return op(name).inputs(inputs);
  }

  void expect(const OpCall& by_name, const Tensor& expected) {
    ctx.seed(1);
    EXPECT_TRUE(identical(only(by_name), expected)) << latest;
    ctx.seed(1);
    EXPECT_TRUE(identical(jit(ctx, [&] { return only(by_name); })(), expected)) << latest;
  }

  void compare_elementwise() {
    using Unary = Tensor (*)(const Tensor&);
    for (const auto& [name, f] :
         std::vector<std::pair<std::string, Unary>>{{"abs", abs},
                                                    {"ceil", ceil},
                                                    {"cos", cos},
                                                    {"exp", exp},
                                                    {"floor", floor},
                                                    {"isnan", isnan},
                                                    {"log", log},
                                                    {"logical_not", logical_not},
                                                    {"matrix_transpose", matrix_transpose},
                                                    {"negative", negative},
                                                    {"ones_like", ones_like},
                                                    {"relu", relu},
                                                    {"round", round},
                                                    {"rsqrt", rsqrt},
                                                    {"sigmoid", sigmoid},
                                                    {"sin", sin},
                                                    {"sqrt", sqrt},
                                                    {"square", square},
                                                    {"stop_gradient", stop_gradient},
                                                    {"tanh", tanh},
                                                    {"trunc", trunc},
                                                    {"zeros_like", zeros_like}}) {
      expect(call(name, {x}), f(x));
    }
    using Binary = Tensor (*)(const Operand&, const Operand&);
    const Tensor y = ctx.tensor<float>({2, -1.5F, 3}, {3});
    for (const auto& [name, f] :
         std::vector<std::pair<std::string, Binary>>{{"add", add},
                                                     {"divide", divide},
                                                     {"equal", equal},
                                                     {"floor_divide", floor_divide},
                                                     {"greater", greater},
                                                     {"greater_equal", greater_equal},
                                                     {"less", less},
                                                     {"less_equal", less_equal},
                                                     {"maximum", maximum},
                                                     {"minimum", minimum},
                                                     {"multiply", multiply},
                                                     {"not_equal", not_equal},
                                                     {"pow", pow},
                                                     {"subtract", subtract}}) {
      expect(call(name, {x, y}), f(x, y));
    }
    for (const auto& [name, f] :
         std::vector<std::pair<std::string, Binary>>{{"bitwise_and", bitwise_and},
                                                     {"bitwise_left_shift", bitwise_left_shift},
                                                     {"bitwise_or", bitwise_or},
                                                     {"bitwise_right_shift", bitwise_right_shift},
                                                     {"bitwise_xor", bitwise_xor}}) {
      expect(call(name).input(6).input(indices), f(6, indices));
    }
    expect(call("clip", {x}).input(-1).input(2), clip(x, -1, 2));
    expect(call("where", {x > 0, y}).input(7), where(x > 0, y, 7));
    expect(call("astype", {x}).attribute("dtype", int8), astype(x, int8));
    expect(call("bitcast", {x}).attribute("dtype", int32), bitcast(x, int32));
  }

  void compare_reductions() {
    using Reduction = Tensor (*)(const Tensor&, const Over&, Reduced);
    for (const auto& [name, f] : std::vector<std::pair<std::string, Reduction>>{
             {"max", max}, {"mean", mean}, {"min", min}, {"prod", prod}, {"sum", sum}}) {
      expect(call(name, {x}), f(x, {}, dropdims));
      expect(call(name, {x}).attribute("axes", {0}).attribute("keepdims", true), f(x, 0, keepdims));
      expect(call(name, {x}).attribute("keepdims", false).attribute("axes", -1),
             f(x, -1, dropdims));
      expect(call(name, {x}).attribute("axes", Axes{}), f(x, Axes{}, dropdims));
    }
    expect(call("argmax", {x}), argmax(x));
    expect(call("argmax", {x}).attribute("axis", 1), argmax(x, 1));
    expect(call("argmax", {x}).attribute("keepdims", true), reshape(argmax(x), {1, 1}));
    expect(call("argmin", {x}), argmin(x));
    expect(call("argmin", {x}).attribute("axis", 0).attribute("keepdims", true),
           argmin(x, 0, keepdims));
    expect(call("softmax", {x}), softmax(x));
    expect(call("softmax", {x}).attribute("axis", 0), softmax(x, 0));
    expect(call("log_softmax", {x}), log_softmax(x));
    expect(call("matmul", {m, x}), matmul(m, x));
  }

  void compare_rearrangements() {
    expect(call("reshape", {x}).attribute("shape", {3, -1}), reshape(x, {3, -1}));
    expect(call("broadcast_to", {x}).attribute("shape", std::vector{2, 2, 3}),
           broadcast_to(x, {2, 2, 3}));
    expect(call("permute_dims", {x}).attribute("axes", {1, 0}), permute_dims(x, {1, 0}));
    expect(call("expand_dims", {x}).attribute("axis", 1), expand_dims(x, 1));
    expect(call("squeeze", {expand_dims(x, 0)}).attribute("axes", {0}), x);
    expect(call("flip", {x}).attribute("axis", 1), flip(x, 1));
    OpCall part =
        call("slice", {x}).attribute("stop", 3).attribute("start", 0).attribute("axis", 1);
    expect(part, slice(x, 1, 0, 3));
    expect(part.attribute("step", 2), slice(x, 1, 0, 3, 2));
    expect(call("update_slice", {x, m}).attribute("axis", -1).attribute("start", 1),
           update_slice(x, m, -1, 1));
    expect(call("concat", {x, m}).attribute("axis", 1), concat({x, m}, 1));
    expect(call("stack", {x, x, x}), stack({x, x, x}));
    expect(call("compress", {x, vec({0, 1}) > 0}), slice(x, 0, 1, 2));
    expect(call("take", {x, indices}), take(x, indices));
    expect(call("take", {x, indices}).attribute("axis", 1), take(x, indices, 1));
    expect(call("take_along_axis", {x, indices}), take_along_axis(x, indices));
    expect(call("scatter_add", {x, indices, m}), scatter_add(x, indices, m));
    expect(call("scatter_add", {m, indices, m}).attribute("axis", 0),
           scatter_add(m, indices, m, 0));
    expect(call("one_hot", {indices}).attribute("classes", 3), one_hot(indices, 3));
    expect(call("one_hot", {indices}).attribute("classes", 2).attribute("dtype", int8),
           one_hot(indices, 2, int8));
  }

  void compare_creations() {
    expect(call("zeros").attribute("shape", {}), ctx.zeros({}));
    expect(call("ones").attribute("shape", {2}).attribute("dtype", int8), ctx.ones({2}, int8));
    expect(call("full").attribute("shape", {2}).attribute("value", 3), ctx.full({2}, 3));
    expect(call("full_like", {x}).attribute("value", 0.5), full_like(x, 0.5));
    expect(call("scalar").attribute("value", 3), ctx.scalar(3));
    expect(call("scalar").attribute("value", 3).attribute("dtype", float64), ctx.scalar(3.0));
    expect(call("arange").attribute("size", 3), ctx.arange(3));
    expect(call("arange").attribute("size", 3).attribute("dtype", float32), ctx.arange(3, float32));
    ctx.seed(1);
    expect(call("uniform").attribute("shape", {4}), ctx.uniform({4}));
    ctx.seed(1);
    expect(call("normal").attribute("shape", {4}), ctx.normal({4}));
  }

  Tensor x = ctx.tensor<float>({0.25F, -1.5F, 2.75F, 4, 0, -3.25F}, {2, 3});
  Tensor indices = ctx.tensor<std::int32_t>({1, 0, 1, 1}, {2, 2});
  std::set<std::string> covered;
  std::string latest;
};

TEST_F(Comparison, EveryNameGivesWhatItsFunctionGives) {
  compare_elementwise();
  compare_reductions();
  compare_rearrangements();
  compare_creations();
  EXPECT_EQ(std::vector(covered.begin(), covered.end()), op_names(ctx));
}

TEST_F(ByName, NumbersPromoteAsInCpp) {
  const Tensor bytes = ctx.ones({2}, int8);
  EXPECT_TRUE(identical(only(op("add").input(bytes).input(2)), bytes + 2));
  EXPECT_TRUE(identical(only(op("add").input(0.5).input(bytes)), 0.5 + bytes));
  EXPECT_TRUE(identical(only(op("equal").input(bytes > 0).input(true)), bytes > 0));
  const Tensor wide = ctx.zeros({1}, uint64);
  EXPECT_TRUE(identical(only(op("add").input(wide).input(UINT64_MAX)), wide + UINT64_MAX));
  EXPECT_TRUE(fails(Code::invalid_argument, {"300", "int8"},
                    [&] { op("add").input(bytes).input(300).execute(); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"two numbers"},
                    [&] { op("add").input(1).input(2).execute(); }));
}

TEST_F(ByName, ANumberInPlaceOfATensorHasNoAxes) {
  EXPECT_TRUE(identical(only(op("sqrt").input(4.0)), ctx.scalar(2.0F)));
  EXPECT_TRUE(holds(only(op("take").input(m).input(1)), {3, 4}));
}

TEST_F(ByName, ReadsAVariableAtEachExecution) {
  const Variable w(vec({1, 2}));
  const OpCall square = op("square").input(w);
  const OpCall twice = op("add").input(w).input(w);
  EXPECT_TRUE(holds(only(square), {1, 4}));
  w.assign(vec({3, 4}));
  Tape tape(ctx);
  EXPECT_TRUE(holds(tape.gradient(only(square) + only(twice), w), {8, 10}));
}

TEST_F(ByName, OwnsWhatItIsGivenAndOutlivesTheContext) {
  OpCall call(ctx, std::string("sum"));
  call.input(m + 0).attribute(std::string("axes"), std::vector{0});
  m = {};
  owner.reset();
  EXPECT_TRUE(holds(only(call), {4, 6}));
  EXPECT_TRUE(holds(only(call.attribute("axes", {1})), {3, 7}));
}

TEST_F(ByName, ResetForgetsInputsAndAttributes) {
  OpCall call = op("sum").input(m).attribute("axes", {0});
  EXPECT_TRUE(fails(Code::not_found, {"summ"}, [&] { call.reset("summ"); }));
  EXPECT_TRUE(holds(only(call), {4, 6}));
  EXPECT_TRUE(holds(only(call.reset().input(m)), {10}));
  EXPECT_TRUE(holds(only(call.reset("negative").input(m)), {-1, -2, -3, -4}));
}

TEST_F(ByName, ErrorsNameTheOpAndWhatItTakes) {
  const auto refused = [](Words words, const std::function<void()>& call) {
    return fails(Code::invalid_argument, words, call);
  };
  EXPECT_TRUE(fails(Code::not_found, {"MatMul", "op_names"}, [&] { return op("MatMul"); }));
  EXPECT_TRUE(fails(Code::not_found, {}, [&] { return op(""); }));
  EXPECT_TRUE(refused({"add: the input count is 1; it takes 2 inputs and no attributes"},
                      [&] { op("add").input(m).execute(); }));
  EXPECT_TRUE(refused({"exp", "count is 2"}, [&] { op("exp").input(m).input(m).execute(); }));
  EXPECT_TRUE(refused({"slice", "\"start\" is missing", "step (an integer, optional)"},
                      [&] { op("slice").input(m).attribute("axis", 0).execute(); }));
  EXPECT_TRUE(refused({"sum", "no attribute \"axis\"", "axes (a list of integers, optional)"},
                      [&] { op("sum").attribute("axis", 0); }));
  EXPECT_TRUE(refused({"no attribute \"colour\""}, [&] { op("sum").attribute("colour", 0); }));
  EXPECT_TRUE(refused({"sum", "\"keepdims\" was given an integer", "keepdims (a bool"},
                      [&] { op("sum").attribute("keepdims", 1); }));
  EXPECT_TRUE(refused({"given a bool"}, [&] { op("sum").attribute("axes", true); }));
  EXPECT_TRUE(refused({"given a number"}, [&] { op("flip").attribute("axis", 0.5); }));
  EXPECT_TRUE(refused({"given a list"}, [&] { op("flip").attribute("axis", {0}); }));
  EXPECT_TRUE(refused({"given a dtype"}, [&] { op("full").attribute("value", int8); }));
  EXPECT_TRUE(refused({"does not fit"},
                      [&] { op("flip").input(m).attribute("axis", UINT64_MAX).execute(); }));
  EXPECT_TRUE(refused({"matmul", "inner sizes"},
                      [&] { op("matmul").input(m).input(vec({1, 2, 3})).execute(); }));
}

TEST_F(ByName, RefusesEmptyAndForeignInputs) {
  const ContextPtr other = make_cpu();
  const Tensor foreign = other->ones({2});
  EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { op("exp").input(Tensor()); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"exp", "another context"}, [&] { op("exp").input(foreign); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"another context"},
                    [&] { op("exp").input(Variable(foreign)); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"another context"}, [&] { op("exp").on(foreign.device()); }));
}

TEST(ByNameOnDevices, SilentCopiesToTheRequestedDevice) {
  const ContextPtr ctx = make_silent();
  const Tensor x = vector_of(*ctx, {1, 2});
  OpCall call = OpCall(*ctx, "add").input(x).input(x);
  EXPECT_EQ(only(call).device().name(), "SIM:0");
  EXPECT_EQ(only(call.on("CPU:0")).device().name(), "CPU:0");
  EXPECT_TRUE(holds(only(call), {2, 4}));
  EXPECT_EQ((x + x).device().name(), "SIM:0");
  EXPECT_EQ(jit(*ctx, [&] { return only(call); })().device().name(), "CPU:0");
  EXPECT_EQ(only(call.reset("ones").attribute("shape", {2})).device().name(), "SIM:0");
  EXPECT_EQ(only(call.on("CPU")).device().name(), "CPU:0");
  EXPECT_TRUE(fails(Code::not_found, {"TPU:0"}, [&] { call.on("TPU:0"); }));
}

TEST(ByNameOnDevices, ExplicitFollowsTheInputsAndCopiesNone) {
  const ContextPtr ctx = make_explicit();
  const Tensor x = vector_of(*ctx, {1, 2}).to("CPU:0");
  OpCall call = OpCall(*ctx, "take").input(x).input(1);
  EXPECT_EQ(only(call).device().name(), "CPU:0");
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"SIM:0", "CPU:0"}, [&] { call.on("SIM:0").execute(); }));
  EXPECT_EQ((x + x).device().name(), "CPU:0");
}

}  // namespace
}  // namespace rt::test
