#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include <rt/nn/optimizer.hpp>

/// The optimisers, with PyTorch's updates and defaults.
namespace rt::nn {

struct SGDOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// By default 0 for `Adam`, and 0.01 for `AdamW`.
  std::optional<double> weight_decay{};
};

namespace detail {

inline void require_below(std::string_view rule, std::string_view option, double value,
                          double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  fail(Code::invalid_argument, rule, ": ", option, " is ", value,
       ", and must be 0 or more and below ", limit);
}

/// The gradient of the loss with a penalty of `decay / 2` on each squared element.
inline Tensor penalized_gradient(const Update& update, double decay) {
  return decay == 0 ? update.gradient : update.gradient + update.value * decay;
}

inline UpdateRule sgd_rule(const SGDOptions& options) {
  require_below("SGD", "momentum", options.momentum);
  require_below("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) {
    fail(Code::invalid_argument, "SGD: nesterov needs a momentum above 0");
  }
  const auto next_value = [options](const Update& update) {
    Tensor direction = penalized_gradient(update, options.weight_decay);
    if (options.momentum > 0) {
      const Tensor velocity = update.moments[0] * options.momentum + direction;
      update.moments[0].assign(velocity);
      direction = options.nesterov ? direction + velocity * options.momentum : velocity;
    }
    return update.value - direction * astype(update.learning_rate, direction.dtype());
  };
  if (options.momentum == 0) return {"SGD", {}, next_value};
  return {"SGD", {"momentum_buffer"}, next_value};
}

/// Adam adds the `penalty` to the loss, and AdamW takes the `shrinkage` off each parameter.
inline UpdateRule adam_rule(const std::string& name, const AdamOptions& options, double penalty,
                            double shrinkage) {
  require_below(name, "beta1", options.beta1, 1);
  require_below(name, "beta2", options.beta2, 1);
  require_below(name, "epsilon", options.epsilon);
  require_below(name, "weight_decay", penalty + shrinkage);
  const auto next_value = [=](const Update& update) {
    const Tensor gradient = penalized_gradient(update, penalty);
    const Variable& mean = update.moments[0];
    const Variable& squares = update.moments[1];
    mean.assign(mean + (gradient - mean) * (1 - options.beta1));
    squares.assign(squares * options.beta2 + gradient * (1 - options.beta2) * gradient);

    // The scalars are worked out in float64, since `1 - beta2` has few digits in float32.
    const auto narrowed = [&](const Tensor& scalar) { return astype(scalar, gradient.dtype()); };
    const Tensor step_size = narrowed(update.learning_rate / (1 - pow(options.beta1, update.step)));
    const Tensor unbiasing = narrowed(rsqrt(1 - pow(options.beta2, update.step)));
    const Tensor kept = shrinkage == 0
                            ? update.value
                            : update.value * narrowed(1 - update.learning_rate * shrinkage);
    return kept - step_size * mean / (sqrt(squares) * unbiasing + options.epsilon);
  };
  return {name, {"exp_avg", "exp_avg_sq"}, next_value};
}

}  // namespace detail

struct SGD : Optimizer {
  explicit SGD(const Members& model, const SGDOptions& options = {})
      : Optimizer(model, options.learning_rate, detail::sgd_rule(options)) {}
};

/// Weight decay is added to the gradient.
struct Adam : Optimizer {
  explicit Adam(const Members& model, const AdamOptions& options = {})
      : Optimizer(model, options.learning_rate,
                  detail::adam_rule("Adam", options, options.weight_decay.value_or(0), 0)) {}
};

/// Weight decay shrinks the parameters directly.
struct AdamW : Optimizer {
  explicit AdamW(const Members& model, const AdamOptions& options = {})
      : Optimizer(model, options.learning_rate,
                  detail::adam_rule("AdamW", options, 0, options.weight_decay.value_or(0.01))) {}
};

}  // namespace rt::nn
