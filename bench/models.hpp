// The networks that several rows share.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/api.hpp>

namespace bench {

/// The weight and the bias of each layer in turn, for layers of the given widths.
inline std::vector<rt::Tensor> dense_parameters(rt::AbstractContext& ctx,
                                                const std::vector<std::int64_t>& widths) {
  std::vector<rt::Tensor> parameters;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const std::int64_t fan_in = widths[i - 1];
    parameters.push_back(ctx.normal({fan_in, widths[i]}) / std::sqrt(static_cast<float>(fan_in)));
    parameters.push_back(ctx.normal({widths[i]}) * 0.1F);
  }
  return parameters;
}

inline rt::Tensor perceptron(rt::Tensor x, const std::vector<rt::Tensor>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); i += 2) {
    if (i > 0) x = rt::relu(x);
    x = rt::matmul(x, parameters[i]) + parameters[i + 1];
  }
  return x;
}

struct Lstm {
  static constexpr std::int64_t steps = 50;
  static constexpr std::int64_t features = 32;
  static constexpr std::int64_t width = 64;

  /// The hidden state and the cell.
  using Memory = std::pair<rt::Tensor, rt::Tensor>;

  explicit Lstm(rt::AbstractContext& ctx)
      : input_weight(ctx.normal({features, 4 * width}) * 0.2F),
        hidden_weight(ctx.normal({width, 4 * width}) * 0.1F),
        bias(ctx.normal({4 * width})),
        first{ctx.normal({1, width}), ctx.normal({1, width})} {}

  [[nodiscard]] Memory step(const Memory& memory, const rt::Tensor& x) const {
    const rt::Tensor gates =
        rt::matmul(x, input_weight) + rt::matmul(memory.first, hidden_weight) + bias;
    const auto gate = [&](int i) { return rt::slice(gates, 1, i * width, (i + 1) * width); };
    const rt::Tensor cell =
        rt::sigmoid(gate(1)) * memory.second + rt::sigmoid(gate(0)) * rt::tanh(gate(2));
    return {rt::sigmoid(gate(3)) * rt::tanh(cell), cell};
  }

  rt::Tensor input_weight;
  rt::Tensor hidden_weight;
  rt::Tensor bias;
  Memory first;
};

}  // namespace bench
