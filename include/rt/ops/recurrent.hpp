#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <rt/ops/activation.hpp>
#include <rt/ops/linear.hpp>
#include <rt/ops/network_inputs.hpp>

/// One step of a recurrent network, for an input of [..., features] and a state of [..., size].
/// The next state has the dtype of the one given.
namespace rt {

/// Each has a block of `size` rows for each gate, in PyTorch's order.
struct CellWeights {
  /// [gates * size, features]. If it is absent the input has been multiplied already, which a loop
  /// can do for all of its steps at once.
  Tensor input{};
  Tensor hidden{};  ///< [gates * size, size]
  Tensor input_bias{};
  Tensor hidden_bias{};
};

enum class Nonlinearity : std::uint8_t { tanh, relu };

/// The hidden state, and the cell's.
using LstmState = std::pair<Tensor, Tensor>;

namespace detail::network {

/// What the input and the hidden state add to the gates, and then the two biases.
inline std::array<Tensor, 4> gate_terms(std::string_view op, std::int64_t gates, const Tensor& x,
                                        const Tensor& h, const CellWeights& weights) {
  require_floating(op, x.dtype());
  require_floating(op, h.dtype());
  if (h.rank() == 0 || x.rank() != h.rank() || x.shape().with(-1, h.size(-1)) != h.shape()) {
    fail(Code::invalid_argument, op, ": the input ", x.shape(), " and the state ", h.shape(),
         " may differ only in the size of their last axis");
  }
  if (!weights.hidden.has_value()) fail(Code::invalid_argument, op, ": needs a hidden weight");
  const std::int64_t rows = gates * h.size(-1);
  require_shape(op, "input weight", weights.input, {rows, x.size(-1)});
  require_shape(op, "hidden weight", weights.hidden, {rows, h.size(-1)});
  require_shape(op, "input bias", weights.input_bias, {rows});
  require_shape(op, "hidden bias", weights.hidden_bias, {rows});
  const Tensor from_input = weights.input.has_value() ? linear(widen(x), weights.input) : x;
  require_shape(op, "input, having no weight,", from_input, h.shape().with(-1, rows));
  return {term_for(h, from_input), term_for(h, linear(widen(h), weights.hidden)),
          term_for(h, weights.input_bias), term_for(h, weights.hidden_bias)};
}

/// The inputs of a cell's composite: the `gate_terms`, and then a state. The terms are cut before
/// they are added, so that the whole cell is one loop over the state.
class Gates {
 public:
  explicit Gates(Inputs inputs) : inputs_(inputs) {}

  [[nodiscard]] Tensor from_input(int gate) const { return cut(0, gate) + cut(2, gate); }
  [[nodiscard]] Tensor from_hidden(int gate) const { return cut(1, gate) + cut(3, gate); }
  Tensor operator[](int gate) const { return from_input(gate) + from_hidden(gate); }

  [[nodiscard]] Tensor state() const { return widen(*inputs_[4]); }
  [[nodiscard]] Tensor as_state(const Tensor& x) const { return astype(x, inputs_[4]->dtype()); }

 private:
  [[nodiscard]] Tensor cut(std::size_t input, int gate) const {
    const Tensor& term = *inputs_[input];
    const std::int64_t size = inputs_[4]->size(-1);
    return term.rank() == 0 ? term : slice(term, -1, gate * size, (gate + 1) * size);
  }

  Inputs inputs_;
};

/// [nonlinearity]
inline void compute_rnn_cell(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Gates gates(in);
  const bool is_tanh = static_cast<Nonlinearity>(op.ints[0]) == Nonlinearity::tanh;
  out[0] = gates.as_state(is_tanh ? tanh(gates[0]) : relu(gates[0]));
}

inline void compute_gru_cell(const Operation& /*op*/, Inputs in, std::span<Tensor> out) {
  const Gates gates(in);
  const Tensor reset = sigmoid(gates[0]);
  const Tensor update = sigmoid(gates[1]);
  const Tensor candidate = tanh(gates.from_input(2) + reset * gates.from_hidden(2));
  out[0] = gates.as_state(candidate + update * (gates.state() - candidate));
}

inline void compute_lstm_cell(const Operation& /*op*/, Inputs in, std::span<Tensor> out) {
  const Gates gates(in);
  const Tensor written = sigmoid(gates[0]) * tanh(gates[2]);
  const Tensor cell = sigmoid(gates[1]) * gates.state() + written;
  out[0] = gates.as_state(sigmoid(gates[3]) * tanh(cell));
  out[1] = gates.as_state(cell);
}

inline std::array<Tensor, 2> run_cell(const Operation& cell, const std::array<Tensor, 4>& terms,
                                      const Tensor& state) {
  const auto& [from_input, from_hidden, input_bias, hidden_bias] = terms;
  std::array<Tensor, 2> next;
  state.context().execute(cell,
                          std::array{&from_input, &from_hidden, &input_bias, &hidden_bias, &state},
                          std::span(next).first(cell.composite->outputs));
  return next;
}

}  // namespace detail::network

inline Tensor rnn_cell(const Tensor& x, const Tensor& h, const CellWeights& weights,
                       Nonlinearity nonlinearity = Nonlinearity::tanh) {
  using namespace detail::network;
  static constexpr Composite op{"rnn_cell", compute_rnn_cell};
  return run_cell(operation_of(op, {static_cast<int>(nonlinearity)}),
                  gate_terms(op.name, 1, x, h, weights), h)[0];
}

/// The gates are reset, update and candidate. The reset applies after the hidden weight and bias.
inline Tensor gru_cell(const Tensor& x, const Tensor& h, const CellWeights& weights) {
  using namespace detail::network;
  static constexpr Composite op{"gru_cell", compute_gru_cell};
  return run_cell(operation_of(op), gate_terms(op.name, 3, x, h, weights), h)[0];
}

/// The gates are input, forget, candidate and output.
inline LstmState lstm_cell(const Tensor& x, const LstmState& state, const CellWeights& weights) {
  using namespace detail::network;
  static constexpr Composite op{.name = "lstm_cell", .decompose = compute_lstm_cell, .outputs = 2};
  const auto& [h, c] = state;
  if (h.spec() != c.spec()) {
    fail(Code::invalid_argument, "lstm_cell: the hidden state is ", h.spec(), " and the cell's ",
         c.spec(), "; they need one dtype and shape");
  }
  const std::array next = run_cell(operation_of(op), gate_terms(op.name, 4, x, h, weights), c);
  return {next[0], next[1]};
}

}  // namespace rt
