// Prints an ONNX model's inputs and outputs, runs it, and reports its latency and a profile.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <rt/onnx.hpp>
#include <rt/profiler.hpp>

#include "devices.hpp"
#include "onnx_inputs.hpp"

namespace {

constexpr const char* usage =
    "usage: run_onnx MODEL.onnx [--device NAME] [INPUT=FILE.npy]... [AXIS=SIZE]...\n"
    "An input with no file gets random floats or integer ones. A named axis has size 1 by "
    "default.\n";

template <class Work>
double milliseconds(rt::AbstractContext& ctx, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  ctx.synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

void report_latency(rt::AbstractContext& ctx, const rt::onnx::Model& model,
                    const rt::onnx::Tensors& inputs) {
  std::vector<double> times;
  double total = 0;
  while (times.size() < 5 || total < 1000) {
    total += times.emplace_back(milliseconds(ctx, [&] { model(inputs); }));
  }
  std::ranges::sort(times);
  std::cout << "latency over " << times.size() << " calls: median " << times[times.size() / 2]
            << " ms, 99th percentile " << times[times.size() * 99 / 100] << " ms\n\n";
}

void run(const std::string& path, const std::string& device,
         std::span<const std::string> arguments) {
  rt::Context<Devices> ctx;
  const rt::Scope there = ctx.on(device);
  const rt::onnx::Model model = rt::onnx::load(ctx, path);
  for (const rt::onnx::Port& port : model.inputs())
    std::cout << "input  " << to_string(port) << '\n';
  for (const rt::onnx::Port& port : model.outputs())
    std::cout << "output " << to_string(port) << '\n';

  const rt::onnx::Tensors inputs = make_inputs(ctx, model, arguments);
  rt::onnx::Tensors outputs;
  const double first = milliseconds(ctx, [&] { outputs = model(inputs); });
  for (const auto& [name, tensor] : outputs) std::cout << '\n' << name << " = " << tensor << '\n';
  std::cout << "\nfirst call on " << model.device().name() << ", with compilation: " << first
            << " ms\n";
  report_latency(ctx, model, inputs);

  rt::Profiler profiler(ctx);
  model(inputs);
  std::cout << profiler.stop();
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  std::string device;
  if (const auto option = std::ranges::find(arguments, "--device"); arguments.end() - option >= 2) {
    device = option[1];
    arguments.erase(option, option + 2);
  }
  if (arguments.empty() || arguments[0].starts_with('-')) {
    std::cerr << usage;
    return 2;
  }
  run(arguments[0], device, std::span(arguments).subspan(1));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "run_onnx: " << error.what() << '\n';
  return 1;
}
