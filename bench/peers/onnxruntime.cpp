// ONNX Runtime on every model in a folder, its outputs allocated once: onnxruntime MODELS THREADS
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <onnxruntime_cxx_api.h>

#include "../timing.hpp"

namespace bench {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

std::vector<Ort::Value> random_inputs(const Ort::Session& session) {
  const Ort::AllocatorWithDefaultOptions allocator;
  std::minstd_rand engine;
  std::normal_distribution<float> normal;
  std::vector<Ort::Value> inputs;
  for (std::size_t i = 0; i < session.GetInputCount(); ++i) {
    const auto shape = session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetShape();
    Ort::Value& input =
        inputs.emplace_back(Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size()));
    std::generate_n(input.GetTensorMutableData<float>(),
                    input.GetTensorTypeAndShapeInfo().GetElementCount(),
                    [&] { return normal(engine); });
  }
  return inputs;
}

void time_model(benchmark::State& state, const std::filesystem::path& model, int threads) {
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions session_options;
  session_options.SetIntraOpNumThreads(threads);
  Ort::Session session(environment, model.c_str(), session_options);

  const std::vector<std::string> input_strings = session.GetInputNames();
  const std::vector<std::string> output_strings = session.GetOutputNames();
  const std::vector<const char*> input_names = c_strings(input_strings);
  const std::vector<const char*> output_names = c_strings(output_strings);
  const std::vector<Ort::Value> inputs = random_inputs(session);
  std::vector<Ort::Value> outputs(output_names.size());  // The first run allocates them.
  const Ort::RunOptions run_options;

  time_calls(state, [&] {
    session.Run(run_options, input_names.data(), inputs.data(), inputs.size(), output_names.data(),
                outputs.data(), outputs.size());
    return outputs.data();
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 3) {
    std::cerr << "usage: onnxruntime MODELS THREADS [--benchmark_...]\n";
    return 2;
  }
  const int threads = std::stoi(argv[2]);
  for (const std::filesystem::path model : std::filesystem::directory_iterator(argv[1])) {
    bench::add_case("graph/" + model.stem().string(),
                    [=](benchmark::State& state) { bench::time_model(state, model, threads); });
  }
  benchmark::RunSpecifiedBenchmarks();
}
