#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/nn/layer.hpp>
#include <rt/ops/dropout.hpp>
#include <rt/ops/recurrent.hpp>

/// Recurrent layers. Sequences are [length, batch, features], or [batch, length, features] with
/// `batch_first`. States are [layers * directions, batch, size], and zeros if they are absent. The
/// outputs of two directions lie side by side.
namespace rt::nn {

struct RecurrentOptions {
  std::int64_t layers = 1;
  bool bias = true;
  bool batch_first = false;
  /// The rate at which training drops the outputs of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
  DType dtype = float32;
};

/// What varies from one call of a recurrent layer to the next.
struct RecurrentCall {
  /// An integer for each sequence. Its steps from there on are padding: they leave the state alone,
  /// and their outputs are zeros.
  Tensor lengths{};
  Phase phase = Phase::inference;
};

namespace detail {

class Recurrent {
 public:
  /// One direction of one layer.
  struct Cell {
    Variable weight_ih;
    Variable weight_hh;
    std::optional<Variable> bias_ih;
    std::optional<Variable> bias_hh;
  };

  [[nodiscard]] Members members() const {
    Members all;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string suffix =
          "_l" + std::to_string(i / directions_) + (i % directions_ == 1 ? "_reverse" : "");
      all.add("weight_ih" + suffix, cells[i].weight_ih);
      all.add("weight_hh" + suffix, cells[i].weight_hh);
      all.add("bias_ih" + suffix, cells[i].bias_ih);
      all.add("bias_hh" + suffix, cells[i].bias_hh);
    }
    return all;
  }

  /// By layer, and then by direction.
  std::vector<Cell> cells;

 protected:
  /// The tensors of a state. The first is also the output.
  using Parts = std::vector<Tensor>;

  struct Kind {
    std::string_view name;
    std::int64_t gates;
    Parts (*step)(const Tensor& projected, const Parts& state, const CellWeights&);
  };

  Recurrent(const Kind& kind, AbstractContext& context, std::int64_t in, std::int64_t size,
            const RecurrentOptions& options)
      : kind_(kind),
        in_(in),
        size_(size),
        directions_(options.bidirectional ? 2 : 1),
        options_(options) {
    checked(kind.name, context, {in, size, options.layers}, options.dtype);
    require_fraction(kind.name, "dropout", options.dropout);
    const std::int64_t rows = kind.gates * size;
    const double bound = bound_for(size);
    const DType dtype = options.dtype;
    while (cells.size() < static_cast<std::size_t>(options.layers) * directions_) {
      const std::int64_t features =
          cells.size() < directions_ ? in : static_cast<std::int64_t>(directions_) * size;
      cells.push_back({uniform_variable(context, {rows, features}, bound, dtype),
                       uniform_variable(context, {rows, size}, bound, dtype),
                       uniform_if(options.bias, context, {rows}, bound, dtype),
                       uniform_if(options.bias, context, {rows}, bound, dtype)});
    }
  }

  /// 16-bit floats stay in float32 from step to step, and from layer to layer.
  [[nodiscard]] std::pair<Tensor, Parts> run(const Tensor& x, const Parts& first,
                                             const RecurrentCall& call) const {
    check(x, first, call.lengths);
    const DType dtype = result_type(x.dtype(), options_.dtype);
    Tensor sequence = astype(options_.batch_first ? swap_batch_and_length(x) : x, widened(dtype));
    const Tensor is_real = real_steps(sequence, call.lengths);
    if (is_real.has_value()) sequence = where(is_real, sequence, 0);

    std::vector<Parts> last(first.size());
    Parts outputs;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const auto [state, output] = sweep(i, sequence, first_state(i, first, sequence), is_real);
      for (std::size_t part = 0; part < state.size(); ++part) last[part].push_back(state[part]);
      outputs.push_back(output);
      if (outputs.size() < directions_) continue;
      sequence = outputs.size() == 1 ? output : concat(outputs, -1);
      outputs.clear();
      const bool drops = call.phase == Phase::training && i + 1 < cells.size();
      if (drops) sequence = dropout(sequence, options_.dropout);
    }
    Parts stacked;
    for (const Parts& part : last) stacked.push_back(astype(stack(part), dtype));
    sequence = astype(sequence, dtype);
    return {options_.batch_first ? swap_batch_and_length(sequence) : sequence, stacked};
  }

 private:
  void check(const Tensor& x, const Parts& first, const Tensor& lengths) const {
    if (x.rank() != 3 || x.size(2) != in_ || !is_floating(x.dtype())) {
      fail(Code::invalid_argument, kind_.name, ": needs floats of [",
           options_.batch_first ? "batch, length, " : "length, batch, ", in_, "], and got ",
           x.spec());
    }
    const std::int64_t batch = x.size(options_.batch_first ? 0 : 1);
    const Shape state{cells.size(), batch, size_};
    for (const Tensor& part : first) {
      if (!part.has_value() || part.shape() == state) continue;
      fail(Code::invalid_argument, kind_.name, ": the input ", x.shape(), " needs a state of ",
           state, ", and got ", part.shape());
    }
    if (lengths.has_value() && (lengths.shape() != Shape{batch} || !is_integer(lengths.dtype()))) {
      fail(Code::invalid_argument, kind_.name, ": the input ", x.shape(), " needs ", batch,
           " integer lengths, and got ", lengths.spec());
    }
  }

  /// Bools of [length, batch, 1] that are false for padding; absent if the lengths are.
  static Tensor real_steps(const Tensor& sequence, const Tensor& lengths) {
    if (!lengths.has_value()) return {};
    const std::int64_t length = sequence.size(0);
    const Scope scope = sequence.context().on(sequence.device());
    const Tensor steps = reshape(sequence.context().arange(length), {length, 1, 1});
    return steps < expand_dims(astype(lengths, int64), 1);
  }

  [[nodiscard]] Parts first_state(std::size_t cell, const Parts& first,
                                  const Tensor& sequence) const {
    const auto row = static_cast<std::int64_t>(cell);
    const Scope scope = sequence.context().on(sequence.device());
    Parts state;
    for (const Tensor& part : first) {
      state.push_back(part.has_value()
                          ? astype(squeeze(slice(part, 0, row, row + 1), 0), sequence.dtype())
                          : sequence.context().zeros({sequence.size(1), size_}, sequence.dtype()));
    }
    return state;
  }

  /// The last state and the outputs of one cell. Its inputs take one product, before the loop.
  [[nodiscard]] std::pair<Parts, Tensor> sweep(std::size_t index, const Tensor& sequence,
                                               const Parts& first, const Tensor& is_real) const {
    const Cell& cell = cells[index];
    Parts rows{linear(sequence, cell.weight_ih, read(cell.bias_ih))};
    if (is_real.has_value()) rows.push_back(is_real);
    const CellWeights weights{.hidden = astype(cell.weight_hh, sequence.dtype()),
                              .hidden_bias = read(cell.bias_hh)};
    const auto step = [&](const Parts& state, const Parts& row) {
      Parts next = kind_.step(row[0], state, weights);
      if (row.size() == 1) return std::pair(next, next[0]);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(row[1], next[i], state[i]);
      return std::pair(next, where(row[1], next[0], 0));
    };
    return scan(step, first, rows,
                index % directions_ == 1 ? Direction::backwards : Direction::forwards);
  }

  Kind kind_;
  std::int64_t in_;
  std::int64_t size_;
  std::size_t directions_;
  RecurrentOptions options_;
};

}  // namespace detail

class LSTM : public detail::Recurrent {
 public:
  LSTM(AbstractContext& context, std::int64_t in, std::int64_t size,
       const RecurrentOptions& options = {})
      : Recurrent({"LSTM", 4, step}, context, in, size, options) {}

  /// The last layer's output at each step, and the last state.
  std::pair<Tensor, LstmState> operator()(const Tensor& x, const LstmState& state = {},
                                          const RecurrentCall& call = {}) const {
    const auto [output, last] = run(x, {state.first, state.second}, call);
    return {output, {last[0], last[1]}};
  }

 private:
  static Parts step(const Tensor& projected, const Parts& state, const CellWeights& weights) {
    const auto [h, c] = lstm_cell(projected, {state[0], state[1]}, weights);
    return {h, c};
  }
};

class GRU : public detail::Recurrent {
 public:
  GRU(AbstractContext& context, std::int64_t in, std::int64_t size,
      const RecurrentOptions& options = {})
      : Recurrent({"GRU", 3, step}, context, in, size, options) {}

  /// The last layer's output at each step, and the last state.
  std::pair<Tensor, Tensor> operator()(const Tensor& x, const Tensor& state = {},
                                       const RecurrentCall& call = {}) const {
    const auto [output, last] = run(x, {state}, call);
    return {output, last[0]};
  }

 private:
  static Parts step(const Tensor& projected, const Parts& state, const CellWeights& weights) {
    return {gru_cell(projected, state[0], weights)};
  }
};

}  // namespace rt::nn
