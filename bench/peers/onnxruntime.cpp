// ONNX Runtime on every model in a folder, its outputs allocated once: onnxruntime MODELS THREADS
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>
#include <onnxruntime_cxx_api.h>

#include "../model_inputs.hpp"

namespace bench {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

Ort::Value tensor_for(const ModelInput& input, ONNXTensorElementDataType type) {
  const Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value tensor =
      Ort::Value::CreateTensor(allocator, input.shape.data(), input.shape.size(), type);
  std::minstd_rand engine;
  std::normal_distribution<float> normal;
  const auto fill = [&](auto next) {
    std::generate_n(tensor.GetTensorMutableData<decltype(next())>(),
                    tensor.GetTensorTypeAndShapeInfo().GetElementCount(), next);
  };
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: fill([&] { return std::int32_t(input.fill); }); break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: fill([&] { return input.fill; }); break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: fill([&] { return double{normal(engine)}; }); break;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: fill([&] { return normal(engine); }); break;
    default: fill([&] { return Ort::Float16_t(normal(engine)); });
  }
  return tensor;
}

Ort::SessionOptions with_threads(int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  return options;
}

class Runner {
 public:
  Runner(const Ort::Env& environment, const ModelFile& file, int threads)
      : session_(environment, file.path.c_str(), with_threads(threads)) {
    for (const std::string& name : input_strings_) {
      const auto type = session_.GetInputTypeInfo(inputs_.size());
      inputs_.push_back(tensor_for(*std::ranges::find(file.inputs, name, &ModelInput::name),
                                   type.GetTensorTypeAndShapeInfo().GetElementType()));
    }
    for (std::size_t output = 0; output < outputs_.size(); ++output) {
      const auto fed = std::ranges::find(input_strings_, input_fed_by(output_strings_[output]));
      if (fed != input_strings_.end()) feeds_.emplace_back(output, fed - input_strings_.begin());
    }
  }

  const Ort::Value* operator()() {
    session_.Run(run_options_, input_names_.data(), inputs_.data(), inputs_.size(),
                 output_names_.data(), outputs_.data(), outputs_.size());
    for (const auto& [output, input] : feeds_) {
      inputs_[input] = std::exchange(outputs_[output], Ort::Value());
    }
    return outputs_.data();
  }

 private:
  Ort::Session session_;
  std::vector<std::string> input_strings_ = session_.GetInputNames();
  std::vector<std::string> output_strings_ = session_.GetOutputNames();
  std::vector<const char*> input_names_ = c_strings(input_strings_);
  std::vector<const char*> output_names_ = c_strings(output_strings_);
  std::vector<Ort::Value> inputs_;
  std::vector<Ort::Value> outputs_{output_names_.size()};  // The first run allocates them.
  std::vector<std::pair<std::size_t, std::size_t>> feeds_;
  Ort::RunOptions run_options_;
};

void time_model(benchmark::State& state, const ModelFile& file, bool is_first_call, int threads) {
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  if (is_first_call) {
    for ([[maybe_unused]] auto iteration : state) Runner(environment, file, threads)();
    return;
  }
  Runner runner(environment, file, threads);
  time_calls(state, [&] { return runner(); });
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
  bench::add_model_cases("graph", argv[1], [=](auto& state, const auto& file, bool is_first_call) {
    bench::time_model(state, file, is_first_call, threads);
  });
  benchmark::RunSpecifiedBenchmarks();
}
