#include <array>
#include <cmath>
#include <numbers>

#include <rt/transforms.hpp>

#include "onnx/load.hpp"
#include "onnx/proto.hpp"
#include "support/checks.hpp"

namespace rt::test {
namespace {

using namespace proto;

class OnnxModel : public OnCpu {
 protected:
  onnx::Model from(const Text& graph, std::int64_t opset = 18) {
    return model_from(ctx, model(graph + output("y"), opset));
  }
  Tensor integer(std::int64_t value) { return ctx.scalar(value); }

  static Text scaler() {
    return input("x") + floats("w", {2}, {3, 4}) + node("Mul", {"x", "w"}, {"y"});
  }

  /// A loop's body from `a` to `b`, which gives the condition `go`.
  static Text body(const Text& nodes, const Text& results = {}) {
    return with_graph("body", input("i", i64, {}) + input("c", boolean, {}) + input("a") + nodes +
                                  output("go", boolean) + output("b") + results);
  }
  /// Keeps its state, and takes `row` from it.
  static Text slicing_by_turn() {
    return integers("one", {1}, {1}) + node("Reshape", {"i", "one"}, {"start"}) +
           node("Add", {"start", "one"}, {"end"}) + node("Slice", {"a", "start", "end"}, {"row"}) +
           node("Identity", {"c"}, {"go"}) + node("Identity", {"a"}, {"b"});
  }
  static Text doubling_up_to_100() {
    return floats("top", {}, {100}) + node("Add", {"a", "a"}, {"b"}) +
           node("Less", {"b", "top"}, {"go"});
  }
};

TEST_F(OnnxModel, NamesTheInputsThatItExpects) {
  const onnx::Model loaded = from(scaler() + input("k", i64, {2, -1}));
  const auto refuses = [&](const onnx::Tensors& inputs, std::string_view cause) {
    return fails(Code::invalid_argument, {cause, "x: float32[n]; k: int64[2, n]"},
                 [&] { loaded(inputs); });
  };
  const Tensor k = ctx.zeros({2, 5}, int64);
  EXPECT_TRUE(refuses({{"k", k}}, "\"x\" is missing"));
  EXPECT_TRUE(refuses({{"k", k}, {"X", vec({1})}}, "no input \"X\""));
  EXPECT_TRUE(refuses({{"k", k}, {"x", ctx.zeros({2}, float64)}}, "got float64[2]"));
  EXPECT_TRUE(refuses({{"k", ctx.zeros({3, 5}, int64)}, {"x", vec({1})}}, "got int64[3, 5]"));
  EXPECT_TRUE(refuses({{"k", k}, {"x", Tensor()}}, "is empty"));
}

TEST_F(OnnxModel, NamesTheNodeThatFails) {
  const onnx::Model loaded = from(input("x") + floats("w", {2}, {3, 4}) +
                                  node("Mul", {"x", "w"}, {"y"}, field(3, "scale")));
  EXPECT_TRUE(fails(Code::invalid_argument, {"Mul \"scale\"", "[3]", "[2]"},
                    [&] { loaded({{"x", vec({1, 2, 3})}}); }));
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 2})}}).at("y"), {3, 8}));
}

TEST_F(OnnxModel, AnInputMayReplaceItsDefault) {
  const onnx::Model loaded = from(scaler() + input("w"));
  EXPECT_EQ(loaded.inputs().size(), 1U);
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 2})}}).at("y"), {3, 8}));
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 2})}, {"w", vec({5})}}).at("y"), {5, 10}));
}

TEST_F(OnnxModel, AnOutputNeedsNoType) {
  const onnx::Model loaded = from(scaler() + node("Size", {"x"}, {"n"}) + field(12, field(1, "n")));
  EXPECT_TRUE(identical(loaded({{"x", vec({1, 2})}}).at("n"), integer(2)));
}

TEST_F(OnnxModel, FoldsArithmeticOnShapes) {
  const onnx::Model loaded =
      from(input("x") + integers("two", {1}, {2}) + node("Shape", {"x"}, {"n"}) +
           node("Div", {"n", "two"}, {"half"}) +
           node("Concat", {"half", "two"}, {"shape"}, with_ints("axis", {0})) +
           node("Reshape", {"x", "shape"}, {"pairs"}) +
           node("Cast", {"half"}, {"count"}, with_ints("to", {f32})) +
           node("Mul", {"pairs", "count"}, {"y"}));

  for (const int size : {4, 6, 4}) {
    EXPECT_TRUE(
        identical(loaded({{"x", ctx.ones({size})}}).at("y"), ctx.full({size / 2, 2}, size / 2)));
  }
  EXPECT_EQ(loaded.stats().compilations, 2U);
  EXPECT_EQ(loaded.plan({{"x", ctx.ones({6})}}).kernels, 1U);
}

TEST_F(OnnxModel, TakesAShapeFromAnInputOrFromData) {
  const Text zeros = node("ConstantOfShape", {"n"}, {"y"});
  const onnx::Model given = from(input("n", i64) + zeros);
  const onnx::Model computed = from(input("x") + node("ArgMax", {"x"}, {"n"}) + zeros);
  const auto inside_jit = jit([&](const Tensor& n) { return given({{"n", n}}).at("y"); });
  for (const std::int64_t size : {2, 1, 2}) {
    const Tensor n = ctx.full({1}, size, int64);
    EXPECT_EQ(given({{"n", n}}).at("y").shape(), Shape{size});
    EXPECT_EQ(inside_jit(n).shape(), Shape{size});
    EXPECT_EQ(computed({{"x", one_hot(integer(size), 3)}}).at("y").shape(), Shape{size});
  }
}

TEST_F(OnnxModel, WeightsAreVariables) {
  const onnx::Model loaded = from(scaler());
  const Variable w = loaded.parameters().at("w");
  const auto step = jit([&](const Tensor& x) {
    Tape tape(ctx);
    w.assign(w - tape.gradient(sum(loaded({{"x", x}}).at("y")), w));
  });
  step(vec({1, 2}));
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 1})}}).at("y"), {2, 2}));
  Tape tape(ctx);
  EXPECT_TRUE(holds(tape.gradient(sum(loaded({{"x", vec({5, 6})}}).at("y")), w), {5, 6}));
}

TEST_F(OnnxModel, TrainsNeitherConstantsNorStatistics) {
  Text graph =
      input("x", f32, {1, 1, 2}) + floats("half", {}, {0.5}) + floats("scales", {3}, {1, 1, 2});
  for (const char* name : {"scale", "bias", "mean", "variance"}) graph += floats(name, {1}, {1});
  const onnx::Model loaded =
      from(graph + node("BatchNormalization", {"x", "scale", "bias", "mean", "variance"}, {"a"}) +
           node("Resize", {"a", "", "scales"}, {"b"}) + node("Mul", {"b", "half"}, {"y"}));
  EXPECT_EQ(loaded.weights().size(), 4U);
  EXPECT_EQ(loaded.parameters().size(), 2U);
  EXPECT_TRUE(loaded.parameters().contains("scale") && loaded.parameters().contains("bias"));
  EXPECT_TRUE(holds(loaded({{"x", ctx.ones({1, 1, 2})}}).at("y"), {0.5, 0.5, 0.5, 0.5}));
}

TEST_F(OnnxModel, AWeightThatLendsItsDtypeToASettingIsTrained) {
  const onnx::Model loaded =
      from(input("x") + floats("w", {1}, {3}) + integers("two", {1}, {2}) +
           node("Mul", {"x", "w"}, {"a"}) + node("CastLike", {"two", "a"}, {"scales"}) +
           node("Resize", {"a", "", "scales"}, {"y"}));
  EXPECT_TRUE(loaded.parameters().contains("w"));
}

TEST_F(OnnxModel, SeesWhatAFunctionDoesWithAnInitializer) {
  const Text normalize =
      function("Normalize",
               {bare_node("BatchNormalization", {"x", "w", "w", "s", "s"}, {"a"}),
                bare_node("Resize", {"a", "", "scales"}, {"y"})},
               names(4, {"w", "s", "scales"}));
  const Text graph =
      input("x") + floats("w", {1}, {1}) + floats("s", {1}, {1}) + floats("scales", {1}, {2}) +
      node("Normalize", {"x", "w", "s", "scales"}, {"y"}, in_domain("local")) + output("y");
  const onnx::Model loaded = model_from(ctx, model(graph) + normalize);
  EXPECT_EQ(loaded.weights().size(), 2U);
  EXPECT_EQ(loaded.parameters().size(), 1U);
  EXPECT_TRUE(holds(loaded({{"x", vec({1})}}).at("y"), {1, 1}));
}

TEST_F(OnnxModel, ComposesWithTransformsAndThreads) {
  const onnx::Model loaded = from(scaler());
  const auto f = [&](const Tensor& x) { return loaded({{"x", x}}).at("y"); };
  EXPECT_TRUE(holds(jacobian(f)(vec({1, 1})), {3, 0, 0, 4}));
  EXPECT_TRUE(holds(vmap(f)(ctx.tensor<float>({1, 2, 3, 4}, {2, 2})), {3, 8, 9, 16}));
  in_threads(4, [&](int thread) {
    EXPECT_TRUE(holds(f(ctx.full({1}, thread)), {3.0 * thread, 4.0 * thread}));
  });
}

TEST_F(OnnxModel, PreparesARealTimePlan) {
  const Text branches = with_graph("then_branch", node("Neg", {"x"}, {"r"}) + output("r")) +
                        with_graph("else_branch", output("x"));
  const onnx::Model loaded =
      from(input("flip", boolean, {}) + input("x") + node("If", {"flip"}, {"y"}, branches));
  RealTimePlan plan = loaded.prepare({{"flip", ctx.scalar(true)}, {"x", vec({0, 0})}});
  const std::array<float, 2> x{1, 2};
  std::array<float, 2> y{};
  ASSERT_EQ(plan.run({x}, {y}), Status::ok);
  EXPECT_EQ(y, (std::array<float, 2>{-1, -2}));
}

TEST(OnnxDevices, AModelStaysWhereItWasLoaded) {
  const ContextPtr ctx = make_explicit();
  const Text bytes =
      model(input("x") + floats("w", {2}, {3, 4}) + node("Mul", {"x", "w"}, {"y"}) + output("y"));
  for (const AbstractDevice* device : ctx->devices()) {
    Scope there = ctx->on(*device);
    const onnx::Model loaded = model_from(*ctx, bytes);
    const Tensor x = vector_of(*ctx, {1, 2});
    there.end();
    const Tensor y = loaded({{"x", x}}).at("y");
    EXPECT_TRUE(holds(y, {3, 8}));
    EXPECT_EQ(home(y), device->name());
  }
}

TEST(OnnxDevices, ALargeRegionNeedsNoMoreMemoryThanASmallOne) {
  const ContextPtr ctx = make_capped();
  const onnx::Model loaded = model_from(
      *ctx, model(input("x", f32, {1, 256, 8, 8}) + floats("regions", {1, 4}, {0, 0, 64, 64}) +
                  integers("images", {1}, {0}) +
                  node("RoiAlign", {"x", "regions", "images"}, {"y"}) + output("y")));
  const Tensor y = loaded({{"x", ctx->ones({1, 256, 8, 8})}}).at("y");
  EXPECT_TRUE(holds(max(y), {81.0 / 4096}));
}

TEST_F(OnnxModel, BranchesOnData) {
  const auto branching = [&](const Text& otherwise) {
    return from(input("x") + floats("zero", {}, {0}) + node("ReduceSum", {"x"}, {"s"}) +
                node("Greater", {"s", "zero"}, {"c"}) +
                node("If", {"c"}, {"y"},
                     with_graph("then_branch", node("Mul", {"x", "x"}, {"r"}) + output("r")) +
                         with_graph("else_branch", otherwise + output("r"))));
  };
  const onnx::Model alike = branching(node("Neg", {"x"}, {"r"}));
  EXPECT_TRUE(holds(alike({{"x", vec({2, 3})}}).at("y"), {4, 9}));
  EXPECT_TRUE(holds(alike({{"x", vec({2, -3})}}).at("y"), {-2, 3}));
  EXPECT_EQ(alike.stats().traces, 1U);
  const onnx::Model unlike = branching(node("ReduceMin", {"x"}, {"r"}));
  EXPECT_TRUE(holds(unlike({{"x", vec({2, 3})}}).at("y"), {4, 9}));
  EXPECT_TRUE(holds(unlike({{"x", vec({2, -3})}}).at("y"), {-3}));
}

TEST_F(OnnxModel, KeepsACountedLoopALoop) {
  const Text turn = node("Identity", {"c"}, {"go"}) + node("Add", {"a", "x"}, {"b"});
  const onnx::Model loaded =
      from(input("x") + input("n", i64, {}) +
           node("Loop", {"n", "", "x"}, {"y", "all"}, body(turn, output("a"))) + output("all"));
  const auto after = [&](std::int64_t turns) {
    return onnx::Tensors{{"x", vec({1})}, {"n", integer(turns)}};
  };
  EXPECT_TRUE(holds(loaded(after(3)).at("all"), {1, 2, 3}));
  EXPECT_EQ(loaded(after(0)).at("all").shape(), (Shape{0, 1}));
  EXPECT_TRUE(holds(loaded(after(100'000)).at("y"), {100'001}));
  EXPECT_EQ(loaded.plan(after(100'000)).kernels, loaded.plan(after(3)).kernels);
  const auto total = [&](const Tensor& x) {
    return sum(loaded({{"x", x}, {"n", integer(3)}}).at("y"));
  };
  EXPECT_TRUE(holds(grad(total)(vec({1})), {4}));
}

TEST_F(OnnxModel, LoopsUntilItsDataSays) {
  const Text start = input("x") + initializer("yes", boolean, {}, number(5, 1));
  const onnx::Model last =
      from(start + node("Loop", {"", "yes", "x"}, {"y"}, body(doubling_up_to_100())));
  const onnx::Model all = from(
      start + node("Loop", {"", "yes", "x"}, {"", "y"}, body(doubling_up_to_100(), output("b"))));
  EXPECT_TRUE(holds(last({{"x", vec({20})}}).at("y"), {160}));
  EXPECT_TRUE(holds(last({{"x", vec({1})}}).at("y"), {128}));
  EXPECT_EQ(last.stats().traces, 1U);
  EXPECT_TRUE(holds(all({{"x", vec({20})}}).at("y"), {40, 80, 160}));
  EXPECT_EQ(all({{"x", vec({0x1p-100F})}}).at("y").size(), 107);
  EXPECT_LT(all.stats().traces, 40U) << "a long run goes op by op";
  EXPECT_TRUE(holds(all({{"x", vec({60})}}).at("y"), {120}));
}

TEST_F(OnnxModel, ABodyMayEndALoopThatStartsWithNoCondition) {
  for (const char* count : {"n", ""}) {
    const onnx::Model loaded =
        from(input("x") + integers("n", {}, {20}) +
             node("Loop", {count, "", "x"}, {"y"}, body(doubling_up_to_100())));
    EXPECT_TRUE(holds(loaded({{"x", vec({1})}}).at("y"), {128}));
  }
}

TEST_F(OnnxModel, ALoopOverNoRowsNeedsNoFirstTurn) {
  const onnx::Model loaded =
      from(input("x") + node("Size", {"x"}, {"n"}) +
           node("Loop", {"n", "", "x"}, {"", "y"},
                body(slicing_by_turn() + node("Reshape", {"row", "one"}, {"r"}),
                     field(12, value("r", f32, {1})))));
  EXPECT_TRUE(holds(loaded({{"x", vec({5, 6})}}).at("y"), {5, 6}));
  EXPECT_EQ(loaded({{"x", ctx.zeros({0})}}).at("y").shape(), (Shape{0, 1}));
}

TEST_F(OnnxModel, ALoopMayGrowItsState) {
  const Text turn =
      node("Identity", {"c"}, {"go"}) + node("Concat", {"a", "x"}, {"b"}, with_ints("axis", {0}));
  const onnx::Model loaded =
      from(input("x") + integers("n", {}, {2}) + node("Loop", {"n", "", "x"}, {"y"}, body(turn)));
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 2})}}).at("y"), {1, 2, 1, 2, 1, 2}));
}

TEST_F(OnnxModel, ScansABodyWhoseShapesDependOnData) {
  const Text turn = input("row") + node("Cast", {"row"}, {"mask"}, with_ints("to", {boolean})) +
                    node("Compress", {"row", "mask"}, {"kept"}) +
                    node("ReduceProd", {"kept"}, {"product"}) + output("product");
  const onnx::Model loaded = from(
      input("x", f32, {-1, 2}) +
      node("Scan", {"x"}, {"y"}, with_ints("num_scan_inputs", {1}) + with_graph("body", turn)));
  EXPECT_TRUE(holds(loaded({{"x", ctx.tensor<float>({2, 3, 0, 5}, {2, 2})}}).at("y"), {6, 5}));
  EXPECT_EQ(loaded({{"x", ctx.ones({100, 2})}}).at("y").size(), 100);
  EXPECT_LT(loaded.stats().traces, 40U) << "a long run goes op by op";
}

TEST_F(OnnxModel, UnrolledLoopsDoNotCountAsCuts) {
  Text graph = input("x0") + integers("n", {}, {2}) + node("Identity", {"x30"}, {"y"});
  for (int i = 0; i < 30; ++i) {
    graph += node("Loop", {"n", "", detail::join('x', i)}, {detail::join('x', i + 1)},
                  body(slicing_by_turn(), output("row")));
  }
  const onnx::Model loaded = from(graph);
  EXPECT_TRUE(holds(loaded({{"x0", vec({1, 2})}}).at("y"), {1, 2}));
  EXPECT_EQ(loaded.stats().compilations, 1U);
}

TEST_F(OnnxModel, CallsLocalFunctionsWithTheirAttributes) {
  const Text local = in_domain("local");
  const Text leaky = function(
      "Leaky", {bare_node("LeakyRelu", {"x"}, {"y"}, attribute("alpha", field(21, "slope")))},
      field(11, field(1, "slope") + field(7, raw<float>({0.5}))));
  const Text outer = function(
      "Outer", {bare_node("Leaky", {"x"}, {"y"}, local + attribute("slope", field(21, "k")))});
  const Text graph = input("x") + node("Outer", {"x"}, {"y"}, local + with_floats("k", {0.25})) +
                     node("Outer", {"x"}, {"z"}, local) + output("y") + output("z");
  const onnx::Tensors outputs =
      model_from(ctx, model(graph) + outer + leaky)({{"x", vec({-8, 1})}});
  EXPECT_TRUE(holds(outputs.at("y"), {-2, 1}));
  EXPECT_TRUE(holds(outputs.at("z"), {-4, 1}));
}

TEST_F(OnnxModel, EachOpsetKeepsItsMeaning) {
  const Text graph =
      input("x", f32, {1, 2, 2}) + node("Softmax", {"x"}, {"y"}, with_ints("axis", {1}));
  const onnx::Tensors inputs{{"x", ctx.zeros({1, 2, 2})}};
  EXPECT_TRUE(holds(from(graph, 11)(inputs).at("y"), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(holds(from(graph, 13)(inputs).at("y"), {0.5, 0.5, 0.5, 0.5}));
}

TEST_F(OnnxModel, ResizesToTheElementsThatRuntimesPick) {
  const Text flooring = with_text("coordinate_transformation_mode", "asymmetric") +
                        with_text("nearest_mode", "floor");
  const onnx::Model loaded = from(input("x") + floats("scales", {1}, {0.3F}) +
                                  node("Resize", {"x", "", "scales"}, {"y"}, flooring));
  EXPECT_TRUE(holds(loaded({{"x", ctx.arange(14, float32)}}).at("y"), {0, 3, 6, 10}));
  const onnx::Model old = from(input("x", f32, {3, 2}) + floats("scales", {2}, {0.75, 1.5}) +
                                   node("Resize", {"x", "scales"}, {"y"}),
                               10);
  EXPECT_TRUE(
      holds(old({{"x", reshape(ctx.arange(6, float32), {3, 2})}}).at("y"), {0, 0, 1, 4, 4, 5}));
}

TEST_F(OnnxModel, AlignsCornersAsPyTorchMeansIt) {
  const Text aligning =
      with_text("coordinate_transformation_mode", "align_corners") + with_text("mode", "linear");
  const Text bytes = model(input("x") + floats("scales", {1}, {0.5}) +
                           node("Resize", {"x", "", "scales"}, {"y"}, aligning) + output("y"));
  const onnx::Tensors inputs{{"x", ctx.arange(7, float32)}};
  EXPECT_TRUE(holds(model_from(ctx, bytes + field(2, "pytorch"))(inputs).at("y"), {0, 3, 6}));
  EXPECT_TRUE(fails(Code::unimplemented, {"opset 19"}, [&] { model_from(ctx, bytes)(inputs); }));
}

TEST_F(OnnxModel, NormalizesEachElementIfNotSpatial) {
  for (const Sizes& shape : {Sizes{1}, Sizes{1, 2}}) {
    const auto filled = [&](const Text& name, float each) {
      return floats(name, shape, std::vector(shape.size(), each));
    };
    const onnx::Model loaded =
        from(input("x", f32, {1, 1, 2}) + filled("one", 1) + filled("four", 4) +
                 node("BatchNormalization", {"x", "four", "one", "one", "four"}, {"y"},
                      with_ints("spatial", {0}) + with_floats("epsilon", {0})),
             8);
    EXPECT_TRUE(holds(loaded({{"x", ctx.tensor<float>({2, 3}, {1, 1, 2})}}).at("y"), {3, 5}));
  }
}

TEST_F(OnnxModel, BroadcastsAMaskOverKeysInOpset23) {
  const Text graph = input("v", f32, {1, 1, 2, 1}) + floats("q", {1, 1, 2, 1}, {0, 0}) +
                     floats("mask", {2, 1}, {0, 0}) +
                     node("Attention", {"q", "q", "v", "mask"}, {"y"});
  const onnx::Tensors inputs{{"v", ctx.tensor<float>({2, 4}, {1, 1, 2, 1})}};
  EXPECT_TRUE(holds(from(graph, 23)(inputs).at("y"), {3, 3}));
  EXPECT_TRUE(holds(from(graph, 24)(inputs).at("y"), {2, 2}));
}

TEST_F(OnnxModel, RefusesAGridOfNegativeSize) {
  const onnx::Model loaded =
      from(input("x", f32, {1, 2, 3}) + integers("size", {4}, {1, 1, 2, INT64_MIN}) +
               node("AffineGrid", {"x", "size"}, {"y"}),
           20);
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"its size"}, [&] { loaded({{"x", ctx.zeros({1, 2, 3})}}); }));
}

TEST_F(OnnxModel, DividesIntegersTowardsZero) {
  const onnx::Model loaded =
      from(input("x", i64) + integers("d", {}, {-2}) + node("Div", {"x", "d"}, {"y"}));
  EXPECT_TRUE(
      holds(loaded({{"x", ctx.tensor<std::int64_t>({7, -7, 6, 1}, {4})}}).at("y"), {-3, 3, -3, 0}));
}

TEST_F(OnnxModel, TransformsSignalsOfAnyLength) {
  const onnx::Model loaded = from(input("x", f64, {1, -1, 1}) + node("DFT", {"x"}, {"y"}));
  for (const std::int64_t length : {1, 37, 400, 1021, 4096}) {
    const Tensor x = ctx.normal({1, length, 1}, float64);
    const std::vector<double> signal = x.to_vector<double>();
    const std::vector<double> found = loaded({{"x", x}}).at("y").to_vector<double>();
    for (std::size_t k = 0; k < signal.size(); k += 1 + signal.size() / 16) {
      std::array<double, 2> wanted{};
      for (std::size_t n = 0; n < signal.size(); ++n) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(k * n % signal.size()) /
                             static_cast<double>(length);
        wanted = {wanted[0] + signal[n] * std::cos(angle), wanted[1] + signal[n] * std::sin(angle)};
      }
      EXPECT_NEAR(found[2 * k], wanted[0], 1e-10) << length;
      EXPECT_NEAR(found[2 * k + 1], wanted[1], 1e-10) << length;
    }
  }
}

}  // namespace
}  // namespace rt::test
