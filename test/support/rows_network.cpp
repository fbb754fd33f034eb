#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include <rt/api.hpp>
#include <rt/ops/network.hpp>

#include "support/op_rows.hpp"

/// The rows for the ops of neural networks. Each reference also adds up the magnitudes of its
/// terms, and errors are measured in ULPs of that.
namespace rt::test::rows {
namespace {

using Index = std::int64_t;

/// A result, and the magnitude that its rounding errors grow with.
struct Value {
  Number exact = 0;
  Number scale = 0;

  void add(Number term) { add({term, std::abs(term)}); }
  void add(const Value& term) {
    exact += term.exact;
    scale += term.scale;
  }
  [[nodiscard]] Value times(Number factor) const {
    return {exact * factor, scale * std::abs(factor)};
  }
};

Expected tabulate(DType dtype, const Shape& shape, const std::function<Value(const Dims&)>& at) {
  Expected expected{{dtype, shape, {}}};
  for_each_index(shape, [&](const Dims& index) {
    const Value value = at(index);
    expected.exact.values.push_back(value.exact);
    expected.scale.push_back(value.scale);
  });
  return expected;
}

Tensor optional_input(In in, std::size_t input) {
  return input < in.tensors.size() ? in[input] : Tensor();
}

Number element_or(const Sample& sample, std::size_t input, const Dims& index, Number otherwise) {
  return input < sample.inputs.size() ? sample.inputs[input][index] : otherwise;
}

// Normalisations take x, and perhaps a scale and a bias.

constexpr double epsilon = 0x1p-10;

struct Normalization {
  /// Equal for the elements that are normalised together.
  std::function<Dims(const Dims&)> group_of;
  bool is_by_channel = false;
  bool is_centered = true;
};

Value scaled_and_shifted(const Sample& sample, const Dims& index, Value unit) {
  unit = unit.times(element_or(sample, 1, index, 1));
  unit.add(element_or(sample, 2, index, 0));
  return unit;
}

Expected normalized(const Sample& sample, const Normalization& how) {
  const Array& x = sample.inputs[0];
  return tabulate(x.dtype, x.shape, [&](const Dims& index) {
    const Dims group = how.group_of(index);
    std::vector<Number> peers;
    for_each_index(x.shape, [&](const Dims& other) {
      if (how.group_of(other) == group) peers.push_back(x[other]);
    });
    const auto count = static_cast<Number>(peers.size());
    Number center = 0;
    for (const Number peer : peers) center += how.is_centered ? peer / count : 0;
    Number variance = epsilon;
    for (const Number peer : peers) variance += (peer - center) * (peer - center) / count;
    const Number unit = (x[index] - center) / std::sqrt(variance);
    return scaled_and_shifted(sample, how.is_by_channel ? Dims{index[1]} : index,
                              {unit, 1 + std::abs(unit)});
  });
}

Expected standardize_reference(const Sample& sample) {
  return normalized(sample, {[&](Dims index) {
                      for (const Index axis : sample.ints) index[axis] = 0;
                      return index;
                    }});
}

template <bool IsCentered>
Expected trailing_reference(const Sample& sample) {
  return normalized(sample, {[&](const Dims& index) { return index.range(0, sample.axis()); },
                             false, IsCentered});
}

/// `ints` holds the number of groups.
Expected group_reference(const Sample& sample) {
  const Index size = sample.inputs[0].shape[1] / sample.ints[0];
  return normalized(sample, {[&](const Dims& i) { return Dims{i[0], i[1] / size}; }, true});
}

/// Two more inputs are the mean, and the variance up to its sign.
Expected batch_reference(const Sample& sample) {
  const Array& x = sample.inputs[0];
  if (sample.inputs.size() <= 3) {
    return normalized(sample, {[](const Dims& index) { return Dims{index[1]}; }, true});
  }
  return tabulate(x.dtype, x.shape, [&](const Dims& index) {
    const Dims channel{index[1]};
    const Number unit = (x[index] - sample.inputs[3][channel]) /
                        std::sqrt(std::abs(sample.inputs[4][channel]) + epsilon);
    return scaled_and_shifted(sample, channel, {unit, std::abs(unit)});
  });
}

Tensor run_batch_norm(In in) {
  const Tensor variance = in.tensors.size() > 3 ? abs(in[4]) : Tensor();
  return batch_norm(in[0], optional_input(in, 1), optional_input(in, 2), optional_input(in, 3),
                    variance, epsilon);
}

/// Row `row` of `weight` times the last axis of `x` at `index`.
Value dot(const Array& x, const Dims& index, const Array& weight, Index row) {
  Value total;
  for (Index i = 0; i < x.shape.back(); ++i) total.add(x[index.with(-1, i)] * weight[{row, i}]);
  return total;
}

Expected linear_reference(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const Array& weight = sample.inputs[1];
  return tabulate(x.dtype, x.shape.with(-1, weight.shape[0]), [&](const Dims& index) {
    Value total = dot(x, index, weight, index.back());
    total.add(element_or(sample, 2, index, 0));
    return total;
  });
}

/// The inputs are q, k, v and perhaps a mask; `ints` holds whether it is causal.
Expected attention_reference(const Sample& sample) {
  const Array& q = sample.inputs[0];
  const Array& k = sample.inputs[1];
  const Array& v = sample.inputs[2];
  const auto in_head_of = [&](const Array& x, const Dims& index) {
    return index.rank() == 2 ? index : index.with(-3, index[-3] * x.shape[-3] / q.shape[-3]);
  };
  return tabulate(q.dtype, q.shape.with(-1, v.shape.back()), [&](const Dims& index) {
    Value mixed;
    Number total = 0;
    Number largest = 0;
    for (Index key = 0; key < k.shape[-2] && (sample.ints[0] == 0 || key <= index[-2]); ++key) {
      Value score;
      for (Index i = 0; i < q.shape.back(); ++i) {
        score.add(q[index.with(-1, i)] * k[in_head_of(k, index).with(-2, key).with(-1, i)]);
      }
      score = score.times(1 / std::sqrt(static_cast<Number>(q.shape.back())));
      score.add(element_or(sample, 3, index.with(-1, key), 0));
      largest = std::max(largest, score.scale);
      total += std::exp(score.exact);
      mixed.add(std::exp(score.exact) * v[in_head_of(v, index).with(-2, key)]);
    }
    return total == 0 ? Value{} : Value{mixed.exact / total, mixed.scale / total * (1 + largest)};
  });
}

// Cells take x, h, c, the two weights and perhaps the two biases. `ints` holds a choice.

std::function<Samples(DType)> cell_forms(Index gates) {
  const auto form = [&](const Shape& x, Index size, bool has_biases, int choice) {
    const Shape state = x.with(-1, size);
    Form all{{x, state, state, {gates * size, x.back()}, {gates * size, size}}, {choice}};
    if (has_biases) all.shapes.insert(all.shapes.end(), 2, {gates * size});
    return all;
  };
  return forms({form({2, 1}, 1, true, 0), form({1}, 2, false, 1), form({3, 9}, 17, true, 1),
                form({0, 2}, 1, false, 0)});
}

CellWeights cell_weights(In in) {
  return {in[3], in[4], optional_input(in, 5), optional_input(in, 6)};
}

Number logistic(Number x) { return 1 / (1 + std::exp(-x)); }

/// One element of what a cell is given.
struct Unit {
  std::array<Number, 4> from_input{};
  std::array<Number, 4> from_hidden{};
  Number h = 0;
  Number c = 0;
  bool choice = false;

  [[nodiscard]] Number gate(std::size_t which) const {
    return from_input.at(which) + from_hidden.at(which);
  }
};

Number next_rnn(const Unit& unit) {
  return unit.choice ? std::max<Number>(unit.gate(0), 0) : std::tanh(unit.gate(0));
}
Number next_gru(const Unit& unit) {
  const Number fresh = std::tanh(unit.from_input[2] + logistic(unit.gate(0)) * unit.from_hidden[2]);
  return (1 - logistic(unit.gate(1))) * fresh + logistic(unit.gate(1)) * unit.h;
}
Number next_lstm(const Unit& unit) {
  const Number c =
      logistic(unit.gate(1)) * unit.c + logistic(unit.gate(0)) * std::tanh(unit.gate(2));
  return unit.choice ? c : logistic(unit.gate(3)) * std::tanh(c);
}

template <Number (*Next)(const Unit&)>
Expected cell_reference(const Sample& sample) {
  const std::vector<Array>& in = sample.inputs;
  const Index size = in[1].shape.back();
  return tabulate(in[1].dtype, in[1].shape, [&](const Dims& index) {
    Unit unit{.h = in[1][index], .c = in[2][index], .choice = sample.ints[0] != 0};
    Number scale = 1 + std::abs(unit.h) + std::abs(unit.c);
    std::size_t gate = 0;
    for (Index row = index.back(); row < in[3].shape[0]; row += size, ++gate) {
      Value from_input = dot(in[0], index, in[3], row);
      Value from_hidden = dot(in[1], index, in[4], row);
      from_input.add(element_or(sample, 5, {row}, 0));
      from_hidden.add(element_or(sample, 6, {row}, 0));
      unit.from_input.at(gate) = from_input.exact;
      unit.from_hidden.at(gate) = from_hidden.exact;
      scale += from_input.scale + from_hidden.scale;
    }
    return Value{Next(unit), scale};
  });
}

// For losses, `ints` starts with the reduction.

Reduction reduction_of(const Sample& sample) { return static_cast<Reduction>(sample.ints[0]); }

Expected reduced_terms(const Sample& sample, const Shape& shape, Number divisor,
                       const std::function<Value(const Dims&)>& term) {
  const DType dtype = sample.inputs[0].dtype;
  if (reduction_of(sample) == Reduction::none) return tabulate(dtype, shape, term);
  Value total;
  for_each_index(shape, [&](const Dims& index) { total.add(term(index)); });
  if (reduction_of(sample) == Reduction::mean) total = total.times(1 / divisor);
  return tabulate(dtype, {}, [&](const Dims& /*index*/) { return total; });
}

template <Value (*Term)(Number, Number)>
Expected pair_reference(const Sample& sample) {
  const Array& x = sample.inputs[0];
  return reduced_terms(sample, x.shape, static_cast<Number>(x.values.size()),
                       [&](const Dims& i) { return Term(x[i], sample.inputs[1][i]); });
}

Value squared(Number x, Number target) {
  return {(x - target) * (x - target), (x - target) * (x - target)};
}
Value absolute(Number x, Number target) { return {std::abs(x - target), std::abs(x - target)}; }
Value huber(Number x, Number target) {
  const Number error = std::abs(x - target);
  return {error < 1.5 ? error * error / 2 : 1.5 * (error - 0.75), error * error};
}
Value divergence(Number x, Number signed_target) {
  const Number target = std::abs(signed_target);
  return Value{std::log(target) - x, std::abs(std::log(target)) + std::abs(x)}.times(target);
}
Value binary_entropy(Number x, Number target) {
  Value total;
  total.add(-target * std::log(logistic(x)));
  total.add((target - 1) * std::log(logistic(-x)));
  return total;
}

// Class losses take scores, targets and perhaps weights, of which they use the magnitudes.

constexpr Index ignored = 1;
constexpr Number smoothing = 0.25;

int class_axis(const Shape& scores) { return scores.rank() > 1 ? 1 : 0; }

Shape without_classes(const Shape& scores) {
  Shape shape;
  for (int axis = 0; axis < scores.rank(); ++axis) {
    if (axis != class_axis(scores)) shape.push_back(scores[axis]);
  }
  return shape;
}

/// With weights, a sample also has smoothing; and if it has labels, one that is ignored.
template <bool HasLabels>
Samples class_samples(DType dtype) {
  Samples samples;
  Random random;
  const auto add = [&](const Shape& shape, Reduction reduction, bool has_options) {
    const Index classes = shape[class_axis(shape)];
    Index next = 0;
    const auto label = [&](const Dims& /*index*/) { return static_cast<Number>(next++ % classes); };
    Sample sample{{random.ordinary(dtype, shape)}, {static_cast<int>(reduction)}, dtype};
    sample.inputs.push_back(HasLabels ? generate(int32, without_classes(shape), label)
                                      : random.ordinary(dtype, shape));
    if (has_options) sample.inputs.push_back(random.ordinary(dtype, {classes}));
    samples.push_back(sample);
  };
  add({3}, Reduction::mean, false);
  add({3, 3}, Reduction::mean, true);
  add({2, 2, 2}, Reduction::none, true);
  add({9, 33}, Reduction::sum, false);
  add({5, 3, 2, 4}, Reduction::mean, true);
  add({0, 3}, Reduction::sum, true);
  return samples;
}

ClassLossOptions class_options(In in) {
  ClassLossOptions options{.reduction = reduction_of(in.sample)};
  if (in.tensors.size() == 2) return options;
  options.weight = abs(in[2]);
  options.label_smoothing = smoothing;
  if (is_integer(in[1].dtype())) options.ignore_index = ignored;
  return options;
}

template <bool AreLogits>
Expected class_reference(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const Array& targets = sample.inputs[1];
  const Index classes = x.shape[class_axis(x.shape)];
  const bool has_labels = is_integer(targets.dtype);
  const bool has_options = sample.inputs.size() > 2;
  const auto weight = [&](Index which) { return std::abs(element_or(sample, 2, {which}, 1)); };
  const auto counts = [&](const Dims& i) {
    return !has_labels || !has_options || targets[i] != ignored;
  };
  const auto term = [&](const Dims& example) {
    const auto at = [&](Index which) {
      Dims index = example.range(0, class_axis(x.shape));
      index.push_back(which);
      for (int axis = 1; axis < example.rank(); ++axis) index.push_back(example[axis]);
      return index;
    };
    Number total = 0;
    for (Index c = 0; c < classes; ++c) total += std::exp(x[at(c)]);
    const Number shift = AreLogits ? std::log(total) : 0;
    Value loss;
    for (Index c = 0; c < classes && counts(example); ++c) {
      Number share = has_labels ? static_cast<Number>(targets[example] == c) : targets[at(c)];
      const Number spread = has_options ? smoothing : 0;
      const Number magnitude = std::abs(share) + spread;
      share = share * (1 - spread) + spread / static_cast<Number>(classes);
      loss.add({share * weight(c) * (shift - x[at(c)]),
                magnitude * weight(c) * (1 + std::abs(shift) + std::abs(x[at(c)]))});
    }
    return loss;
  };
  Number divisor = 0;
  for_each_index(without_classes(x.shape), [&](const Dims& i) {
    if (counts(i)) divisor += has_labels ? weight(static_cast<Index>(targets[i])) : 1;
  });
  return reduced_terms(sample, without_classes(x.shape), divisor, term);
}

}  // namespace

// clang-format off
std::vector<OpCase> network_rows() {
  const auto pairs = forms({{{Shape{}, Shape{}}, {1}}, {{{2, 3}, {2, 3}}, {0}}, {{{4}, {4}}, {1}},
                            {{{5, 33}, {5, 33}}, {2}}, {{{0, 2}, {0, 2}}, {2}}});
  const auto run_cross_entropy = [](In in) { return cross_entropy(in[0], in[1], class_options(in)); };
  return {
      row("standardize", floating,
          forms({{{{5}}, {0}}, {{{2, 3, 2}}, {-1, 0}}, {{{2, 2, 3}}, {1, 2}}, {{{33, 2}}, {0}},
                 {{{2, 1}}, {1}}, {{{2, 0}}, {1}}}),
          [](In in) { return standardize(in[0], in.sample.ints, epsilon); },
          standardize_reference, summed),
      row("layer_norm", floating,
          forms({{{{2, 4}, {4}, {4}}, {-1}}, {{{2, 2, 3}, {2, 1}}, {1}}, {{{2, 33}, {33}, {1}}, {1}},
                 {{{0, 3}, {3}, {3}}, {-1}}}),
          [](In in) {
            return layer_norm(in[0], in[1], optional_input(in, 2), epsilon, in.sample.ints[0]);
          }, trailing_reference<true>, summed),
      row("rms_norm", floating,
          forms({{{{2, 4}, {4}}, {-1}}, {{{2, 2, 3}}, {1}}, {{{2, 33}, {33}}, {0}}, {{{2, 0}}, {1}}}),
          [](In in) { return rms_norm(in[0], optional_input(in, 1), epsilon, in.sample.ints[0]); },
          trailing_reference<false>, summed),
      row("group_norm", floating,
          forms({{{{1, 4, 2}, {4}, {4}}, {2}}, {{{2, 3}}, {1}}, {{{2, 6, 2, 3}, {6}, {6}}, {3}},
                 {{{0, 4, 2}, {4}}, {2}}}),
          [](In in) {
            return group_norm(in[0], in.sample.ints[0], optional_input(in, 1),
                              optional_input(in, 2), epsilon);
          }, group_reference, summed),
      row("instance_norm", floating,
          forms({{{{1, 2, 4}, {2}, {2}}, {2}}, {{{2, 3, 3, 4}, {3}, {3}}, {3}}}),
          [](In in) { return instance_norm(in[0], in[1], in[2], epsilon); }, group_reference, summed),
      row("batch_norm", floating,
          forms({{{{2, 2}, {2}, {2}, {2}, {2}}}, {{{2, 3, 3, 4}, {3}, {3}, {3}, {3}}}, {{{4, 2}}},
                 {{{2, 2, 2}, {2}, {2}}}, {{{2, 3, 3, 4}, {3}, {3}}}, {{{0, 2, 2}, {2}}}}),
          run_batch_norm, batch_reference, summed),

      row("linear", floating,
          forms({{{{3}, {2, 3}}}, {{{2, 1, 3}, {2, 3}, {2}}}, {{{7, 33}, {17, 33}, {17}}},
                 {{{2, 0}, {3, 0}, {3}}}, {{{0, 2}, {3, 2}}}}),
          [](In in) { return linear(in[0], in[1], optional_input(in, 2)); },
          linear_reference, summed),
      row("attention", floating,
          forms({{{{2, 2}, {3, 2}, {3, 1}, {2, 3}}, {0}}, {{{2, 2, 1}, {1, 2, 1}, {1, 2, 2}}, {1}},
                 {{{2, 4, 3, 4}, {2, 2, 9, 4}, {1, 4, 9, 2}, {4, 1, 9}}, {1}},
                 {{{6, 5, 3}, {3, 2, 3}, {2, 2, 2}}, {1}}, {{{2, 2}, {0, 2}, {0, 3}}, {0}}}),
          [](In in) {
            return attention(in[0], in[1], in[2],
                             {.mask = optional_input(in, 3), .is_causal = in.sample.ints[0] != 0});
          }, attention_reference, summed),

      row("rnn_cell", floating, cell_forms(1),
          [](In in) {
            return rnn_cell(in[0], in[1], cell_weights(in),
                            in.sample.ints[0] != 0 ? Nonlinearity::relu : Nonlinearity::tanh);
          }, cell_reference<next_rnn>, summed),
      row("gru_cell", floating, cell_forms(3),
          [](In in) { return gru_cell(in[0], in[1], cell_weights(in)); },
          cell_reference<next_gru>, summed),
      row("lstm_cell", floating, cell_forms(4),
          [](In in) {
            const auto [h, c] = lstm_cell(in[0], {in[1], in[2]}, cell_weights(in));
            return in.sample.ints[0] != 0 ? c : h;
          }, cell_reference<next_lstm>, summed),

      row("mse_loss", floating, pairs,
          [](In in) { return mse_loss(in[0], in[1], reduction_of(in.sample)); },
          pair_reference<squared>, summed),
      row("l1_loss", floating, pairs,
          [](In in) { return l1_loss(in[0], in[1], reduction_of(in.sample)); },
          pair_reference<absolute>, summed),
      row("huber_loss", floating, pairs,
          [](In in) { return huber_loss(in[0], in[1], reduction_of(in.sample), 1.5); },
          pair_reference<huber>, summed),
      row("kl_div", floating, pairs,
          [](In in) { return kl_div(in[0], abs(in[1]), reduction_of(in.sample)); },
          pair_reference<divergence>, summed),
      row("binary_cross_entropy_with_logits", floating, pairs,
          [](In in) {
            return binary_cross_entropy_with_logits(in[0], in[1],
                                                    {.reduction = reduction_of(in.sample)});
          }, pair_reference<binary_entropy>, summed),
      row("nll_loss", floating, class_samples<true>,
          [](In in) { return nll_loss(in[0], in[1], class_options(in)); },
          class_reference<false>, summed),
      row("cross_entropy", floating, class_samples<true>, run_cross_entropy,
          class_reference<true>, summed),
      row("cross_entropy_of_probabilities", floating, class_samples<false>, run_cross_entropy,
          class_reference<true>, summed),
  };
}
// clang-format on

}  // namespace rt::test::rows
