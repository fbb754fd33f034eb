#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/onnx/interpreter.hpp>
#include <rt/ops.hpp>

/// RNN, GRU and LSTM.
namespace rt::detail::onnx {

/// The activation of a gate. It takes `alpha` and `beta` from the node's lists only if it has them.
struct Gate {
  std::string_view name;
  Tensor (*apply)(const Tensor&, double alpha, double beta);
  std::optional<double> alpha{};
  std::optional<double> beta{};
  std::optional<double> limit{};

  [[nodiscard]] Tensor unclipped(const Tensor& x) const {
    return apply(x, alpha.value_or(0), beta.value_or(0));
  }
  Tensor operator()(const Tensor& x) const {
    return unclipped(limit ? clip(x, -*limit, *limit) : x);
  }

  static Gate named(std::string name) {
    using X = const Tensor&;
    static constexpr auto all = std::to_array<Gate>(
        {{"relu", [](X x, double, double) { return relu(x); }},
         {"tanh", [](X x, double, double) { return tanh(x); }},
         {"sigmoid", [](X x, double, double) { return sigmoid(x); }},
         {"softsign", [](X x, double, double) { return softsign(x); }},
         {"softplus", [](X x, double, double) { return softplus(x); }},
         {"elu", [](X x, double a, double) { return elu(x, a); }, 1},
         {"leakyrelu", [](X x, double a, double) { return leaky_relu(x, a); }, 0.01},
         {"thresholdedrelu", [](X x, double a, double) { return where(x > a, x, 0); }, 1},
         {"affine", [](X x, double a, double b) { return x * a + b; }, 1, 0},
         {"scaledtanh", [](X x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
         {"hardsigmoid", [](X x, double a, double b) { return hard_sigmoid(x, a, b); }, 0.2, 0.5}});
    for (char& letter : name)
      letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    const auto* const found = std::ranges::find(all, name, &Gate::name);
    if (found == all.end())
      fail(Code::unimplemented, "rt knows no activation \"", printable(name), '"');
    return *found;
  }
};

/// The hidden state, and then an LSTM's cell.
using State = std::vector<Tensor>;

/// One direction of a layer.
struct Cell {
  const Call& in;
  std::span<const Gate> gates;
  Tensor recurrence;      ///< [hidden, all gates]
  Tensor recurrent_bias;  ///< Empty if it has been added to the input's share.
  Tensor peepholes;
};

/// Part `index` of `count` along the last axis.
inline Tensor part_of(const Tensor& x, std::int64_t index, std::int64_t count,
                      std::int64_t parts = 1) {
  const std::int64_t size = x.size(-1) / count;
  return slice(x, -1, index * size, (index + parts) * size);
}

inline State rnn_step(const Cell& cell, const State& state, const Tensor& input) {
  return {cell.gates[0](input + matmul(state[0], cell.recurrence))};
}

inline State gru_step(const Cell& cell, const State& state, const Tensor& input) {
  const Tensor& hidden = state[0];
  const bool is_linear = cell.in.flag("linear_before_reset");
  Tensor recurrent =
      matmul(hidden, is_linear ? cell.recurrence : part_of(cell.recurrence, 0, 3, 2));
  if (cell.recurrent_bias.has_value()) recurrent += cell.recurrent_bias;
  const std::int64_t count = is_linear ? 3 : 2;
  const Tensor update = cell.gates[0](part_of(input, 0, 3) + part_of(recurrent, 0, count));
  const Tensor reset = cell.gates[0](part_of(input, 1, 3) + part_of(recurrent, 1, count));
  const Tensor recalled = is_linear ? reset * part_of(recurrent, 2, 3)
                                    : matmul(reset * hidden, part_of(cell.recurrence, 2, 3));
  return {(1 - update) * cell.gates[1](part_of(input, 2, 3) + recalled) + update * hidden};
}

inline State lstm_step(const Cell& cell, const State& state, const Tensor& input) {
  const Tensor recurrent = matmul(state[0], cell.recurrence);
  const auto share = [&](std::int64_t index) {
    return part_of(input, index, 4) + part_of(recurrent, index, 4);
  };
  const auto gate = [&](std::int64_t index, const Tensor& memory) {
    return cell.gates[0](cell.peepholes.has_value()
                             ? share(index) + part_of(cell.peepholes, index, 3) * memory
                             : share(index));
  };
  const Tensor admitted = gate(0, state[1]);
  const Tensor kept = cell.in.flag("input_forget") ? 1 - admitted : gate(2, state[1]);
  const Tensor memory = kept * state[1] + admitted * cell.gates[1](share(3));
  return {gate(1, memory) * cell.gates[2].unclipped(memory), memory};
}

class Recurrence {
 public:
  struct Kind {
    State (*step)(const Cell&, const State&, const Tensor& input);
    std::int64_t gates;
    std::size_t states;
    std::vector<std::string> activations;
  };

  Recurrence(const Call& in, Kind kind) : in_(in), kind_(std::move(kind)) {
    for (const std::size_t input : {0U, 1U, 2U}) require_rank(in[input], 3, 3);
    directions_ = in.choice<std::vector<Direction>>(
        "direction", {{"forward", {Direction::forwards}},
                      {"reverse", {Direction::backwards}},
                      {"bidirectional", {Direction::forwards, Direction::backwards}}});
    hidden_ = in[2].size(2);
    require(in[2].shape() == Shape{directions_.size(), kind_.gates * hidden_, hidden_},
            "the recurrent weights ", in[2].shape(), " do not fit its gates and directions");
    x_ = time_first(widen(in[0]));
    choose_gates();
  }

  [[nodiscard]] Values run() const {
    std::vector<std::vector<Tensor>> results(1 + kind_.states);
    for (std::size_t direction = 0; direction < directions_.size(); ++direction) {
      const auto [last, all] = run_direction(direction);
      results[0].push_back(all);
      for (std::size_t i = 0; i < last.size(); ++i) results[1 + i].push_back(last[i]);
    }
    const Tensor sequence = stack(results[0], 1);
    Values outputs{in_.flag("layout") ? permute_dims(sequence, {2, 0, 1, 3}) : sequence};
    for (std::size_t i = 1; i < results.size(); ++i)
      outputs.emplace_back(time_first(stack(results[i])));
    for (Value& output : outputs) output = astype(output.tensor, in_[0].dtype());
    return outputs;
  }

 private:
  static Tensor widen(const Tensor& x) { return astype(x, widened(x.dtype())); }
  static Tensor row_of(const Tensor& x, std::size_t direction) {
    const auto index = static_cast<std::int64_t>(direction);
    return squeeze(slice(widen(x), 0, index, index + 1), 0);
  }
  [[nodiscard]] Tensor time_first(const Tensor& x) const {
    return in_.flag("layout") ? permute_dims(x, {1, 0, 2}) : x;
  }

  void choose_gates() {
    const Attribute* names = in_.attribute("activations");
    const Reals alphas = in_.reals("activation_alpha");
    const Reals betas = in_.reals("activation_beta");
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    const std::vector<std::string>& listed =
        names != nullptr && !names->texts.empty() ? names->texts : kind_.activations;
    while (gates_.size() < directions_.size() * kind_.activations.size()) {
      Gate gate = Gate::named(listed[gates_.size() % listed.size()]);
      if (gate.alpha && alpha != alphas.end()) gate.alpha = *alpha++;
      if (gate.beta && beta != betas.end()) gate.beta = *beta++;
      if (in_.has("clip")) gate.limit = in_.real("clip");
      gates_.push_back(gate);
    }
  }

  [[nodiscard]] State first_state(std::size_t direction) const {
    const Shape shape{x_.size(1), hidden_};
    State state;
    for (std::size_t input = 5; state.size() < kind_.states; ++input) {
      state.push_back(in_.has(input)
                          ? broadcast_to(row_of(time_first(in_[input]), direction), shape)
                          : in_.context().zeros(shape, x_.dtype()));
    }
    return state;
  }

  /// The last state, and the hidden state of every step.
  [[nodiscard]] std::pair<State, Tensor> run_direction(std::size_t direction) const {
    Cell cell{in_,
              std::span(gates_).subspan(direction * kind_.activations.size()),
              matrix_transpose(row_of(in_[2], direction)),
              {},
              in_.has(7) ? row_of(in_[7], direction) : Tensor()};
    Tensor inputs = matmul(x_, matrix_transpose(row_of(in_[1], direction)));
    require(inputs.size(2) == in_[2].size(1), "its two weights differ in their number of gates");
    if (in_.has(3)) {
      const Tensor biases = row_of(in_[3], direction);
      if (in_.flag("linear_before_reset")) cell.recurrent_bias = part_of(biases, 1, 2);
      inputs += cell.recurrent_bias.has_value() ? part_of(biases, 0, 2)
                                                : part_of(biases, 0, 2) + part_of(biases, 1, 2);
    }
    State rows{inputs};
    if (in_.has(4))
      rows.push_back(reshape(in_.context().arange(x_.size(0)), {x_.size(0), 1, 1}) <
                     expand_dims(in_[4], 1));

    // Past its length, a sequence keeps its state and gives zeros.
    const auto step = [&](const State& state, const State& row) {
      State next = kind_.step(cell, state, row[0]);
      if (row.size() == 1) return std::pair(next, next[0]);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(row[1], next[i], state[i]);
      return std::pair(next, where(row[1], next[0], 0));
    };
    if (x_.size(0) != 1) return scan(step, first_state(direction), rows, directions_[direction]);
    for (Tensor& row : rows) row = squeeze(row, 0);
    const auto [last, hidden] = step(first_state(direction), rows);
    return {last, expand_dims(hidden, 0)};
  }

  const Call& in_;
  Kind kind_;
  std::vector<Direction> directions_;
  std::vector<Gate> gates_;
  std::int64_t hidden_ = 0;
  Tensor x_;
};

// clang-format off
inline constexpr auto recurrent_operators = std::to_array<Operator>({
    {"GRU", [](Call& in) { return Recurrence(in, {gru_step, 3, 1, {"Sigmoid", "Tanh"}}).run(); }, unfolded, 3},
    {"LSTM", [](Call& in) { return Recurrence(in, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).run(); }, unfolded},
    {"RNN", [](Call& in) { return Recurrence(in, {rnn_step, 1, 1, {"Tanh"}}).run(); }, unfolded},
});
// clang-format on

}  // namespace rt::detail::onnx
