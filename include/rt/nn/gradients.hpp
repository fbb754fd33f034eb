#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include <rt/api.hpp>
#include <rt/nn/members.hpp>
#include <rt/nn/ties.hpp>

namespace rt::nn {

/// By the name of the parameter. A tied one is there once.
using Gradients = std::map<std::string, Tensor>;

/// `tape.gradient` for each parameter of `model`, under its first name.
inline Gradients gradients_of(const Members& model, Tape& tape, const Tensor& loss) {
  const std::vector<Tie> ties = ties_of(parameters_of(model));
  std::vector<Source> sources;
  sources.reserve(ties.size());
  for (const Tie& tie : ties) sources.emplace_back(tie.variable);
  const std::vector<Tensor> found = tape.gradient(loss, sources);
  Gradients gradients;
  for (std::size_t i = 0; i < ties.size(); ++i) gradients.emplace(ties[i].names[0], found[i]);
  return gradients;
}

/// The Euclidean norm of all elements together, in float32 or float64.
inline Tensor norm_of(const Gradients& gradients) {
  if (gradients.empty()) fail(Code::invalid_argument, "norm_of: there are no gradients");
  Tensor total;
  for (const auto& [name, gradient] : gradients) {
    const Tensor squares = sum(square(astype(gradient, widened(gradient.dtype()))));
    total = total.has_value() ? total + squares.to(total.device()) : squares;
  }
  return sqrt(total);
}

/// Scales all by one factor, so that their `norm_of` is `max_norm` at most. Gives the norm that
/// they had; if that is not finite, they are of no use any more.
inline Tensor clip_by_norm(Gradients& gradients, double max_norm) {
  if (!(max_norm > 0)) {
    fail(Code::invalid_argument, "clip_by_norm: max_norm is ", max_norm, ", and must be above 0");
  }
  constexpr double margin = 1e-6;  // As in PyTorch.
  Tensor norm = norm_of(gradients);
  const Tensor factor = minimum(max_norm / (norm + margin), 1);
  for (auto& [name, gradient] : gradients) {
    const DType wide = widened(gradient.dtype());
    const Tensor scaled = astype(gradient, wide) * astype(factor, wide).to(gradient.device());
    gradient = astype(scaled, gradient.dtype());
  }
  return norm;
}

}  // namespace rt::nn
