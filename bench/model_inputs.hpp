// The ONNX models that peers/export_onnx.py writes, for rt and ONNX Runtime alike.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "timing.hpp"

namespace bench {

/// Floats are random, and each integer is `fill`.
struct ModelInput {
  std::string name;
  std::int64_t fill = 0;
  std::vector<std::int64_t> shape;
};

struct ModelFile {
  /// With the inputs that are listed beside it.
  static ModelFile at(std::filesystem::path path) {
    ModelFile model{std::filesystem::canonical(path), {}};
    std::ifstream lines(path.replace_extension(".inputs"));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      ModelInput& input = model.inputs.emplace_back();
      words >> input.name >> input.fill;
      input.shape.assign(std::istream_iterator<std::int64_t>(words), {});
    }
    return model;
  }

  std::filesystem::path path;
  std::vector<ModelInput> inputs;
};

/// An output "present.N" is the next call's input "past.N", so each call has new shapes.
inline std::string input_fed_by(const std::string& output) {
  const std::string prefix = "present.";
  return output.starts_with(prefix) ? "past." + output.substr(prefix.size()) : "";
}

/// Registers `time(state, model, is_first_call)` for each model in the folder.
template <class Time>
void add_model_cases(const std::string& mode, const std::filesystem::path& folder, Time time) {
  constexpr int generated_tokens = 64;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() != ".onnx" || !std::filesystem::exists(path)) continue;
    const std::string name = mode + '/' + path.stem().string();
    const ModelFile model = ModelFile::at(path);
    auto* steady = add_case(name, [=](benchmark::State& state) { time(state, model, false); });
    if (model.inputs.back().name.starts_with("past.")) steady->Iterations(generated_tokens);
    add_case(name + "_first_call", [=](benchmark::State& state) {
      time(state, model, true);
    })->Iterations(1);
  }
}

}  // namespace bench
