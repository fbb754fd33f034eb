#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/onnx/operators/shapes.hpp>

/// Sequences and optionals. They exist only while a model is traced.
namespace rt::detail::onnx {

inline Values as_sequence(Values items) { return {Value(std::move(items))}; }

/// The position in `input`, or else the last of the `places`.
inline std::ptrdiff_t position_in(Call& in, std::size_t input, std::size_t places) {
  const auto length = static_cast<std::int64_t>(in.sequence(0).size());
  const std::int64_t given =
      in.has(input) ? in.integer(input) : static_cast<std::int64_t>(places) - 1;
  const std::int64_t position = given < 0 ? given + length : given;
  if (position >= 0 && std::cmp_less(position, places)) return position;
  fail(Code::out_of_range, "the position ", given, " is out of range for a sequence of ", length);
}

inline Values sequence_at(Call& in) {
  return {*(in.sequence(0).begin() + position_in(in, 1, in.sequence(0).size()))};
}

inline Values sequence_insert(Call& in) {
  Values items = in.sequence(0);
  items.insert(items.begin() + position_in(in, 2, items.size() + 1), in.value(1));
  return as_sequence(std::move(items));
}

inline Values sequence_erase(Call& in) {
  Values items = in.sequence(0);
  items.erase(items.begin() + position_in(in, 1, items.size()));
  return as_sequence(std::move(items));
}

inline Values sequence_map(Call& in) {
  const Graph& body = in.graph("body");
  const std::size_t length = in.sequence(0).size();
  std::vector<Values> columns(body.outputs.size());
  for (std::size_t i = 0; i < length; ++i) {
    Values arguments = in.values();
    for (Value& argument : arguments) {
      if (!argument.sequence) continue;
      require(argument.sequence->size() == length, "its sequences differ in length");
      argument = Value((*argument.sequence)[i]);
    }
    const Values results = run_graph(body, in.activation(), std::move(arguments));
    for (std::size_t j = 0; j < results.size(); ++j) columns[j].push_back(results[j]);
  }
  Values outputs;
  for (Values& column : columns) outputs.emplace_back(std::move(column));
  return outputs;
}

inline Values split_to_sequence(Call& in) {
  const int axis = in.axis(in[0].shape(), 0);
  const std::int64_t total = in[0].size(axis);
  if (!in.has(1) && !in.flag("keepdims", true)) return as_sequence(values_of(unstack(in[0], axis)));
  if (in.has(1) && in[1].rank() > 0)
    return as_sequence(values_of(split(in[0], in.integers(1), axis)));
  const std::int64_t piece = in.has(1) ? bounded("split", in.integer(1), 1) : 1;
  return as_sequence(
      values_of(split(in[0], even_pieces(total, piece, (total + piece - 1) / piece), axis)));
}

inline Values concat_from_sequence(Call& in) {
  const std::vector<Tensor> parts = tensors_in(in.sequence(0));
  return {in.flag("new_axis") ? stack(parts, in.integer("axis"))
                              : concat(parts, in.integer("axis"))};
}

inline Values optional_element(Call& in) {
  require(in.value(0).is_present(), "the optional is empty");
  return in.values();
}

// clang-format off
inline constexpr auto sequence_operators = std::to_array<Operator>({
    {"ConcatFromSequence", concat_from_sequence, unfolded},
    {"Optional", [](Call& in) { return Values{in.value(0)}; }, unfolded},
    {"OptionalGetElement", optional_element, unfolded},
    {"OptionalHasElement", [](Call& in) { return Values{in.context().scalar(in.value(0).is_present())}; }, {.types = 0b1}},
    {"SequenceAt", sequence_at, {.settings = 0b10, .folds = false}},
    {"SequenceConstruct", [](Call& in) { return as_sequence(in.values()); }, unfolded},
    {"SequenceEmpty", [](Call&) { return as_sequence({}); }, unfolded},
    {"SequenceErase", sequence_erase, {.settings = 0b10, .folds = false}},
    {"SequenceInsert", sequence_insert, {.settings = 0b100, .folds = false}},
    {"SequenceLength", [](Call& in) { return Values{in.context().full({}, in.sequence(0).size(), int64)}; }, {.types = 0b1}},
    {"SequenceMap", sequence_map, unfolded},
    {"SplitToSequence", split_to_sequence, {.settings = 0b10, .folds = false}},
});
// clang-format on

}  // namespace rt::detail::onnx
