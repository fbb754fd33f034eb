#include "cuda/training.hpp"

#include <cstddef>

#include <rt/api.hpp>

namespace rt::test {

std::vector<float> train_classifier(AbstractContext& context) {
  constexpr int batch = 96;
  constexpr int features = 40;
  constexpr int width = 48;
  constexpr int classes = 10;
  context.seed(1);
  const Tensor examples = context.normal({batch, features});
  const Tensor answers = argmax(slice(examples, 1, 0, classes), 1, keepdims);
  std::vector<Variable> weights{
      Variable(context.normal({features, width}) * 0.2), Variable(context.zeros({width})),
      Variable(context.normal({width, classes}) * 0.2), Variable(context.zeros({classes}))};

  const auto step = jit([&](const Tensor& x, const Tensor& labels) {
    Tape tape(context);
    const Tensor hidden = relu(matmul(x, weights[0]) + weights[1]);
    const Tensor logits = matmul(hidden, weights[2]) + weights[3];
    Tensor loss = -mean(take_along_axis(log_softmax(logits), labels));
    const std::vector<Tensor> gradients = tape.gradient(loss, weights);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i].assign(weights[i] - 0.5 * gradients[i]);
    }
    return loss;
  });

  std::vector<float> losses(20);
  for (float& loss : losses) loss = step(examples, answers).item<float>();
  return losses;
}

}  // namespace rt::test
