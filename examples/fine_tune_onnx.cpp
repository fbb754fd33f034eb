// Fine-tunes an ONNX classifier on one batch, and saves its weights.
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <rt/nn.hpp>
#include <rt/onnx.hpp>

#include "check.hpp"
#include "devices.hpp"
#include "onnx_inputs.hpp"

namespace {

constexpr const char* usage =
    "usage: fine_tune_onnx MODEL.onnx WEIGHTS.safetensors [labels=FILE.npy] [INPUT=FILE.npy]... "
    "[AXIS=SIZE]...\n"
    "The model's first output is [batch, classes]. Whatever has no file is random.\n";

void fine_tune(const std::string& path, const std::string& weights,
               std::span<const std::string> arguments) {
  rt::Context<Devices> ctx;
  const rt::onnx::Model model = rt::onnx::load(ctx, path);
  rt::onnx::Tensors inputs = make_inputs(ctx, model, arguments);
  const auto given_labels = inputs.extract("labels");
  const auto logits_of = [&](const rt::onnx::Model& network, const rt::onnx::Tensors& batch) {
    return network(batch).at(network.outputs().at(0).name);
  };
  const rt::Tensor labels = given_labels
                                ? given_labels.mapped()
                                : rt::argmax(ctx.uniform(logits_of(model, inputs).shape()), 1);

  // The model, its gradient and the update compile into one function.
  const rt::nn::AdamW optimizer(model.parameters(), {.learning_rate = 1e-4});
  const auto step = rt::jit([&](const rt::onnx::Tensors& batch, const rt::Tensor& classes) {
    rt::Tape tape(ctx);
    const rt::Tensor loss = rt::cross_entropy(logits_of(model, batch), classes);
    optimizer.step(tape, loss);
    return rt::astype(loss, rt::float32);
  });
  for (int number = 0; number <= 20; ++number) {
    const auto loss = step(inputs, labels).item<float>();
    if (number % 5 == 0) std::cout << "step " << number << ": loss " << loss << '\n';
  }
  rt::save_safetensors(weights, rt::nn::state_of(model.weights()));

  // Another program would go on from the same two files.
  const rt::onnx::Model tuned = rt::onnx::load(ctx, path);
  const auto loss_of = [&](const rt::onnx::Model& network) {
    return rt::cross_entropy(logits_of(network, inputs), labels);
  };
  const rt::Tensor before = loss_of(tuned);
  rt::nn::load_state(tuned.weights(), rt::load_safetensors(ctx, weights));
  check((loss_of(tuned) == loss_of(model)).item<bool>(), "the saved weights give the same loss");
  check((loss_of(tuned) < before).item<bool>(), "the loss has fallen");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 2) {
    std::cerr << usage;
    return 2;
  }
  fine_tune(arguments[0], arguments[1], std::span(arguments).subspan(2));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fine_tune_onnx: " << error.what() << '\n';
  return 1;
}
