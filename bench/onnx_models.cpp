// rt's side of the rows of ONNX models.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

#include <rt/onnx.hpp>

#include "model_inputs.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

rt::onnx::Tensors inputs_of(AbstractContext& ctx, const rt::onnx::Model& model,
                            const ModelFile& file) {
  rt::onnx::Tensors tensors;
  for (const ModelInput& input : file.inputs) {
    const rt::DType dtype =
        std::ranges::find(model.inputs(), input.name, &rt::onnx::Port::name)->dtype;
    rt::Shape shape;
    for (const std::int64_t size : input.shape) shape.push_back(size);
    tensors[input.name] =
        rt::is_floating(dtype) ? ctx.normal(shape, dtype) : ctx.full(shape, input.fill, dtype);
  }
  return tensors;
}

void time_model(State& state, AbstractContext& ctx, const ModelFile& file, bool is_first_call) {
  if (is_first_call) {
    for ([[maybe_unused]] auto iteration : state) {
      const rt::onnx::Model model = rt::onnx::load(ctx, file.path);
      model(inputs_of(ctx, model, file));
    }
    return;
  }
  const rt::onnx::Model model = rt::onnx::load(ctx, file.path);
  rt::onnx::Tensors inputs = inputs_of(ctx, model, file);
  time_calls(state, [&] {
    rt::onnx::Tensors outputs = model(inputs);
    for (const auto& [name, tensor] : outputs) {
      if (const std::string fed = input_fed_by(name); !fed.empty()) inputs[fed] = tensor;
    }
    return outputs;
  });
}

/// How much longer the first call with one more token takes than the second.
void time_new_lengths(State& state, AbstractContext& ctx, ModelFile file) {
  const rt::onnx::Model model = rt::onnx::load(ctx, file.path);
  const auto seconds = [&] {
    const auto start = std::chrono::steady_clock::now();
    model(inputs_of(ctx, model, file));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  seconds();
  for ([[maybe_unused]] auto iteration : state) {
    for (ModelInput& input : file.inputs) ++input.shape.back();
    const double first = seconds();
    state.SetIterationTime(first - seconds());
  }
}

}  // namespace

void add_onnx_workloads(const std::filesystem::path& folder) {
  add_model_cases("onnx", folder, [](State& state, const ModelFile& file, bool is_first_call) {
    with_new_context([&](AbstractContext& ctx) { time_model(state, ctx, file, is_first_call); });
  });
  const std::filesystem::path encoder = folder / "encoder_16.onnx";
  if (!std::filesystem::exists(encoder)) return;
  benchmark::RegisterBenchmark("new_shape/encoder",
                               [encoder](State& state) {
                                 with_new_context([&](AbstractContext& ctx) {
                                   time_new_lengths(state, ctx, ModelFile::at(encoder));
                                 });
                               })
      ->Iterations(32)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace bench
