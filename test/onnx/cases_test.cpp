#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include <fnmatch.h>

#include "onnx/load.hpp"
#include "support/checks.hpp"

/// ONNX's own operator cases, and real models in the same layout. `./dev models` prepares those of
/// the suite `Models`.
namespace rt::test {
namespace {

using Path = std::filesystem::path;
using Doubles = std::vector<double>;

Doubles elements(const Tensor& x) { return astype(x, float64).to_vector<double>(); }

std::set<Path> folders_in(const Path& folder) {
  std::set<Path> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_directory()) found.insert(entry.path());
  }
  return found;
}

/// Older cases store bfloat16 as uint16.
Tensor stored_tensor(AbstractContext& ctx, const Path& set, const char* kind, std::size_t index,
                     DType dtype) {
  const Tensor x = load_tensor(ctx, set / detail::join(kind, '_', index, ".pb"));
  return dtype == bfloat16 && x.dtype() == uint16 ? bitcast(x, bfloat16) : x;
}

/// Four cases store one element for an input whose dtype alone matters.
Tensor as_declared(const Tensor& x, const onnx::Port& port) {
  Shape shape;
  for (const auto& axis : port.shape.value_or(std::vector<onnx::Dimension>()))
    shape.push_back(axis.size.value_or(1));
  return broadcast_to(x, shape);
}

struct Bound {
  double relative = 1e-3;  ///< These two defaults are ONNX's.
  double absolute = 1e-7;
  double of_scale = 0;  ///< A share of the largest magnitude.
};

/// Empty if there is none.
std::string difference(const Tensor& actual, const Tensor& expected, Bound bound) {
  if (actual.spec() != expected.spec())
    return detail::join(actual.spec(), " for ", expected.spec());
  const Doubles found = elements(actual);
  const Doubles wanted = elements(expected);
  double scale = 0;
  for (const double each : wanted)
    scale = std::max(scale, std::isfinite(each) ? std::abs(each) : 0);
  if (!is_floating(expected.dtype())) bound = {0, 0};
  if (expected.dtype() == bfloat16)
    bound.relative = std::max(bound.relative, 0x1p-6);  // As ONNX does.
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
    const double allowed =
        bound.absolute + bound.relative * std::abs(wanted[i]) + bound.of_scale * scale;
    if (std::isfinite(wanted[i]) && std::abs(found[i] - wanted[i]) <= allowed) continue;
    return detail::join("element ", i, " is ", found[i], " for ", wanted[i]);
  }
  return {};
}

std::string first_difference(AbstractContext& ctx, const Path& folder, const Bound& bound) {
  const onnx::Model model = load_model(ctx, folder / "model.onnx");
  const std::set<Path> sets = folders_in(folder);
  for (const Path& set : sets) {
    onnx::Tensors inputs;
    for (const onnx::Port& port : model.inputs()) {
      const Tensor stored = stored_tensor(ctx, set, "input", inputs.size(), port.dtype);
      inputs.emplace(port.name, port.accepts(stored.spec()) ? stored : as_declared(stored, port));
    }
    const onnx::Tensors outputs = model(inputs);
    std::size_t index = 0;
    for (const onnx::Port& port : model.outputs()) {
      const std::string text = difference(
          outputs.at(port.name), stored_tensor(ctx, set, "output", index++, port.dtype), bound);
      if (!text.empty()) return detail::join(port.name, ": ", text);
    }
  }
  return sets.empty() ? "there is no data" : "";
}

/// Every case must pass, or be refused as something that rt lacks. Gives the number that pass.
int count_passes(AbstractContext& ctx, const Path& root,
                 const std::vector<const char*>& impossible) {
  int passed = 0;
  std::set<std::string> refusals;
  for (const Path& folder : folders_in(root)) {
    const std::string name = folder.filename();
    Bound bound;
    std::ifstream(folder / "tolerances.txt") >> bound.relative >> bound.absolute;
    try {
      const std::string wrong = first_difference(ctx, folder, bound);
      const auto excuses = [&](const char* glob) { return fnmatch(glob, name.c_str(), 0) == 0; };
      EXPECT_TRUE(wrong.empty() || std::ranges::any_of(impossible, excuses))
          << name << ": " << wrong;
      passed += wrong.empty() ? 1 : 0;
    } catch (const Error& error) {
      const std::string text = error.what();
      EXPECT_EQ(error.code(), Code::unimplemented) << name << ": " << text;
      refusals.insert(text.substr(text.rfind(": ") + 2));
    }
  }
  std::cout << passed << " cases pass. The refusals:\n";
  for (const std::string& each : refusals) std::cout << "  " << each << '\n';
  return passed;
}

constexpr const char* debian_cases = RT_ONNX_CASES;

// They expect NumPy's random numbers, or a cast that truncates.
const std::vector impossible_in_debian{"*bernoulli*", "*training_dropout*", "*FLOAT_to_BFLOAT16*"};

TEST(Conformance, OperatorCasesPassOrAreRefused) {
  EXPECT_GE(count_passes(*make_cpu(), Path(debian_cases) / "node", impossible_in_debian), 860);
}

TEST(Conformance, OperatorCasesNeedNoCpu) {
  EXPECT_GE(count_passes(*make_without_cpu(), Path(debian_cases) / "node", impossible_in_debian),
            860);
}

TEST(Conformance, SmallModelsPassOrAreRefused) {
  const ContextPtr ctx = make_cpu();
  EXPECT_GE(count_passes(*ctx, Path(debian_cases) / "simple", {}), 15);
  EXPECT_GE(count_passes(*ctx, Path(debian_cases) / "pytorch-converted", {}), 70);
  EXPECT_GE(count_passes(*ctx, Path(debian_cases) / "pytorch-operator", {}), 30);
}

class Models : public OnCpu {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder)) GTEST_SKIP() << "./dev models prepares them";
  }

  const Path folder = RT_MODELS;
  const Bound close{0, 0, 1e-4};
};

TEST_F(Models, NewestOperatorCasesPassOrAreRefused) {
  const std::vector impossible{
      "*bernoulli*",
      "*training_dropout*",
      "*small_log_probability*expanded*",  // Their own formula rounds to 0.
      "*dft_inverse*",                     // They expect rounding noise in the place of 0.
      "*4d_causal_fp16_expanded",          // It expects NumPy's roundings in float16.
      "*large_count_include_pad_is_1_ceil_mode_is_True"};  // ONNX Runtime agrees with rt.
  EXPECT_GE(count_passes(ctx, folder / "operator_cases", impossible), 1922);
}

TEST_F(Models, SileroAgrees) { EXPECT_EQ(first_difference(ctx, folder / "silero", close), ""); }
TEST_F(Models, MobileNetAgrees) {
  EXPECT_EQ(first_difference(ctx, folder / "mobilenetv2", close), "");
}
TEST_F(Models, SileroForTwoRatesAgrees) {
  EXPECT_EQ(first_difference(ctx, folder / "silero_two_rates", close), "");
}
TEST_F(Models, MiniLmAgrees) { EXPECT_EQ(first_difference(ctx, folder / "minilm", close), ""); }

TEST_F(Models, ResNetAgreesFromBothExporters) {
  EXPECT_EQ(first_difference(ctx, folder / "resnet18_dynamo", close), "");
  EXPECT_EQ(first_difference(ctx, folder / "resnet18_torchscript", close), "");
}

TEST_F(Models, DistilGpt2GeneratesWithACache) {
  const onnx::Model model = load_model(ctx, folder / "distilgpt2/model.onnx");
  const Tensor expected = load_tensor(ctx, folder / "distilgpt2/test_data_set_0/output_0.pb");
  onnx::Tensors inputs{
      {"tokens", load_tensor(ctx, folder / "distilgpt2/test_data_set_0/input_0.pb")}};
  constexpr int parts = 12;
  for (int i = 0; i < parts; ++i) inputs[detail::join("past.", i)] = ctx.zeros({1, 12, 0, 64});

  for (std::int64_t step = 0; step < expected.size(0); ++step) {
    const onnx::Tensors outputs = model(inputs);
    ASSERT_EQ(difference(outputs.at("logits"), slice(expected, 0, step, step + 1), close), "")
        << step;
    inputs["tokens"] = argmax(outputs.at("logits"), 1, keepdims);
    for (int i = 0; i < parts; ++i)
      inputs[detail::join("past.", i)] = outputs.at(detail::join("present.", i));
  }
}

}  // namespace
}  // namespace rt::test
