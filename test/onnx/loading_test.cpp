#include <algorithm>
#include <filesystem>
#include <random>
#include <string>

#include "onnx/load.hpp"
#include "onnx/proto.hpp"
#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace rt::test {
namespace {

using namespace proto;

class OnnxFiles : public OnCpu {
 protected:
  testing::AssertionResult is_refused(const Text& bytes, Words words,
                                      Code code = Code::invalid_argument) {
    return fails(code, words, [&] { model_from(ctx, bytes); });
  }

  Tensor result_of(const Text& bytes, const Floats& x = {1, 2}) {
    return model_from(ctx, bytes)({{"x", vec(x)}}).at("y");
  }

  /// x + w
  static Text adder(const Text& weight) {
    return model(input("x") + weight + node("Add", {"x", "w"}, {"y"}) + output("y"));
  }
  static Text external_adder(const Text& location, const Text& offset = "0") {
    return adder(initializer("w", f32, {2}, stored_in(location, offset)));
  }

  Tensor result_of_file(const Text& name) {
    return load_model(ctx, folder / name)({{"x", vec({1, 2})}}).at("y");
  }

  ScratchFolder folder;
  const Text weights = raw<float>({10, 20});
};

TEST_F(OnnxFiles, DescribesItsPortsAndMetadata) {
  const onnx::Model loaded = model_from(
      ctx, adder(floats("w", {2}, {10, 20})) + field(14, field(1, "author") + field(2, "me")));
  ASSERT_EQ(loaded.inputs().size(), 1U);
  EXPECT_EQ(to_string(loaded.inputs()[0]), "x: float32[n]");
  EXPECT_EQ(to_string(loaded.outputs().at(0)), "y: float32[n]");
  EXPECT_EQ(loaded.metadata().at("author"), "me");
}

TEST_F(OnnxFiles, ReadsEachWayOfListingElements) {
  const auto constant = [&](Type type, const Text& data) {
    return model_from(ctx, model(initializer("y", type, {2}, data) + output("y", type)))({}).at(
        "y");
  };
  EXPECT_TRUE(holds(constant(f32, field(4, raw<float>({1.5, -2}))), {1.5, -2}));
  EXPECT_TRUE(
      holds(constant(f32, "\x25" + raw<float>({1.5}) + "\x25" + raw<float>({-2})), {1.5, -2}));
  EXPECT_TRUE(holds(constant(f64, field(10, raw<double>({0.1, 3}))), {0.1, 3}));
  EXPECT_TRUE(holds(constant(f16, numbers(5, {0x3c00, 0xc000})), {1, -2}));
  EXPECT_TRUE(holds(constant(i32, numbers(5, {-7, 9})), {-7, 9}));
  EXPECT_TRUE(holds(constant(u32, numbers(11, {4000000000, 1})), {4000000000, 1}));
  EXPECT_TRUE(holds(constant(boolean, numbers(5, {256, 0})), {1, 0}));
  EXPECT_TRUE(holds(constant(boolean, field(9, Text("\7\0", 2))), {1, 0}));
}

TEST_F(OnnxFiles, SortsNodesAndIgnoresUnusedOnes) {
  const Text graph = input("x") + node("Neg", {"t"}, {"y"}) + node("Unheard", {"x"}, {"unused"}) +
                     node("Add", {"x", "x"}, {"t"}, in_domain("ai.onnx")) + output("y");
  EXPECT_TRUE(holds(result_of(model(graph)), {-2, -4}));
}

TEST_F(OnnxFiles, ListsAllThatIsMissingInOneError) {
  const Text inner = node("Inner", {"x"}, {"r"}) + output("r");
  const Text graph =
      input("x") + input("c", boolean, {}) + input("s", text) + node("Frob", {"x"}, {"a"}) +
      node("Gelu", {"a"}, {"b"}, in_domain("com.microsoft")) + node("Tile", {"b"}, {"y"}) +
      node("If", {"c"}, {"z"}, with_graph("then_branch", inner)) + output("y") + output("z");
  EXPECT_TRUE(is_refused(model(graph, 5),
                         {"Frob", "com.microsoft.Gelu", "Inner", "Tile of opset 5", "dtype string"},
                         Code::unimplemented));
}

TEST_F(OnnxFiles, RefusesAnOpsetFromTheFuture) {
  EXPECT_TRUE(is_refused(model(input("x") + node("Neg", {"x"}, {"y"}) + output("y"), 99),
                         {"opset 99"}, Code::unimplemented));
}

TEST_F(OnnxFiles, NamesWhatIsWrongWithAGraph) {
  const Text ends = input("x") + output("y");
  EXPECT_TRUE(is_refused(model(ends + node("Neg", {"t"}, {"y"})), {"nothing computes", "\"t\""}));
  EXPECT_TRUE(is_refused(model(ends + node("Neg", {"t"}, {"y"}) + node("Neg", {"y"}, {"t"})),
                         {"its own result"}));
  EXPECT_TRUE(is_refused(model(ends + node("Neg", {"x"}, {"y"}) + node("Abs", {"x"}, {"y"})),
                         {"two values", "\"y\""}));
  EXPECT_TRUE(is_refused(adder(floats("w", {3}, {1, 2})), {"\"w\"", "12 bytes", "has 8"}));
  EXPECT_TRUE(is_refused(adder(floats("w", {1 << 30, 1 << 20}, {1})), {"\"w\"", "has 4"}));
  EXPECT_TRUE(is_refused(adder(floats("w", {-1}, {})), {"negative"}));
}

TEST_F(OnnxFiles, NamesOtherKindsOfFile) {
  EXPECT_TRUE(is_refused("", {"empty"}));
  EXPECT_TRUE(is_refused("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
                         {"Git LFS"}));
  EXPECT_TRUE(is_refused("just some words", {"not an ONNX model"}));
  EXPECT_TRUE(
      fails(Code::not_found, {"absent.onnx"}, [&] { load_model(ctx, folder / "absent.onnx"); }));
}

TEST_F(OnnxFiles, RefusesEveryTruncation) {
  const Text whole = adder(floats("w", {2}, {10, 20}));
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_TRUE(is_refused(whole.substr(0, size), {"truncated"})) << size;
}

TEST_F(OnnxFiles, DamageGivesAModelOrAnError) {
  const Text body = input("i", i64, {}) + input("c", boolean, {}) + input("a") +
                    node("Mul", {"a", "w"}, {"b"}) + output("c", boolean) + output("b");
  const Text whole =
      model(input("x") + floats("w", {2}, {10, 20}) + integers("n", {}, {3}) +
            node("Loop", {"n", "", "x"}, {"y"}, with_graph("body", body)) + output("y"));
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    Text damaged = whole;
    damaged[random() % whole.size()] = static_cast<char>(random());
    try {
      result_of(damaged);
    } catch (const Error&) {
      ++refused;
    } catch (const std::out_of_range&) {  // The output has another name.
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST_F(OnnxFiles, RefusesDeepNestingAndRunawayFunctions) {
  Text graph = node("Neg", {"x"}, {"y"}) + output("y");
  for (int depth = 0; depth < 200; ++depth)
    graph = node("If", {"x"}, {"y"}, with_graph("then_branch", graph)) + output("y");
  EXPECT_TRUE(is_refused(model(input("x") + graph), {"nest more than 32"}));

  const auto call = [](const Text& name, const Text& from, const Text& to) {
    return bare_node(name, {from}, {to}, in_domain("local"));
  };
  const Text calls_first = model(input("x") + field(1, call("f0", "x", "y")) + output("y"));
  EXPECT_TRUE(is_refused(calls_first + function("f0", {call("f0", "x", "y")}), {"calls itself"}));
  Text doubling = calls_first + function("f30", {bare_node("Neg", {"x"}, {"y"})});
  for (int i = 0; i < 30; ++i) {
    const Text next = "f" + std::to_string(i + 1);
    doubling += function("f" + std::to_string(i), {call(next, "x", "t"), call(next, "t", "y")});
  }
  EXPECT_TRUE(is_refused(doubling, {"expand to more than"}));
}

TEST_F(OnnxFiles, ALongChainNeedsNoDeepStack) {
  constexpr int length = 50'000;
  Text graph = input("x") + node("Neg", {"x"}, {"0"}) + output("y");
  graph += node("Identity", {std::to_string(length)}, {"y"});
  for (int i = length; i > 0; --i)
    graph += node("Neg", {std::to_string(i - 1)}, {std::to_string(i)});
  EXPECT_TRUE(holds(result_of(model(graph)), {-1, -2}));
}

TEST_F(OnnxFiles, ReadsExternalDataFromBelowItsFolder) {
  std::filesystem::create_directory(folder / "data");
  write_file(folder / "data/w.bin", "odd" + weights);
  write_file(folder / "m.onnx", external_adder("./data/w.bin", "3"));
  EXPECT_TRUE(holds(result_of_file("m.onnx"), {11, 22}));
  EXPECT_TRUE(holds(
      model_from(ctx, external_adder("w.bin", "3"), folder / "data").weights().at("w"), {10, 20}));
  EXPECT_TRUE(is_refused(external_adder("w.bin"), {"data_folder"}, Code::failed_precondition));
}

TEST_F(OnnxFiles, FollowsTheLinksOfADownloadCache) {
  for (const char* each : {"blobs", "snapshot"}) std::filesystem::create_directory(folder / each);
  write_file(folder / "blobs/1", external_adder("m.data"));
  write_file(folder / "blobs/2", weights);
  std::filesystem::create_symlink("../blobs/1", folder / "snapshot/m.onnx");
  std::filesystem::create_symlink("../blobs/2", folder / "snapshot/m.data");
  EXPECT_TRUE(holds(result_of_file("snapshot/m.onnx"), {11, 22}));
}

TEST_F(OnnxFiles, RefusesExternalDataFromElsewhere) {
  for (const char* each : {"model", "model2"}) std::filesystem::create_directory(folder / each);
  write_file(folder / "model2/secret", weights);
  std::filesystem::create_symlink("../model2/secret", folder / "model/link");
  for (const Text& location : {Text("../model2/secret"), Text("a/../../model2/secret"),
                               folder / "model2/secret", Text("link")}) {
    write_file(folder / "model/m.onnx", external_adder(location));
    EXPECT_TRUE(fails(Code::invalid_argument, {"below the model's folder"}, [&] {
      result_of_file("model/m.onnx");
    })) << location;
  }
}

TEST_F(OnnxFiles, NamesWhatIsWrongWithExternalData) {
  const auto load = [&] { result_of_file("m.onnx"); };
  write_file(folder / "m.onnx", external_adder("w.bin"));
  EXPECT_TRUE(fails(Code::not_found, {"m.onnx", "w.bin"}, load));
  write_file(folder / "w.bin", "short");
  EXPECT_TRUE(fails(Code::invalid_argument, {"w.bin", "truncated"}, load));
  write_file(folder / "w.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(fails(Code::invalid_argument, {"w.bin", "Git LFS"}, load));
}

TEST_F(OnnxFiles, OutlivesItsFile) {
  write_file(folder / "m.onnx", adder(floats("w", {2}, {10, 20})));
  const onnx::Model loaded = load_model(ctx, folder / "m.onnx");
  write_file(folder / "m.onnx", "");
  EXPECT_TRUE(holds(loaded({{"x", vec({1, 2})}}).at("y"), {11, 22}));
}

TEST(OnnxDocs, ListEachOperator) {
  Text page = read_file(RT_ONNX_PAGE);
  std::ranges::replace_if(page, [](char each) { return each == ',' || each == '\n'; }, ' ');
  for (const Text& name : operator_names())
    EXPECT_NE(page.find(' ' + name + ' '), Text::npos) << name;
}

}  // namespace
}  // namespace rt::test
