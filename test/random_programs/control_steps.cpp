#include <optional>
#include <utility>

#include <rt/transforms.hpp>

#include "random_programs/program.hpp"

/// The steps of a program that have bodies, which are programs in their turn.
namespace rt::test {
namespace {

std::vector<Spec> specs_of(const Tensors& tensors) {
  std::vector<Spec> specs;
  specs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) specs.push_back(tensor.spec());
  return specs;
}

}  // namespace

/// A program that captures every value so far.
Program Program::body() {
  Program inner = *this;
  inner.random_ = Random(static_cast<std::uint64_t>(random_.below(INT64_MAX)));
  ++inner.depth_;
  return inner;
}

/// Runs a copy of a body, so that each turn issues the same ops.
Tensors Program::results(const Tensors& arguments, const std::vector<Spec>& specs) const {
  Program turn = *this;
  for (const Tensor& argument : arguments) turn.values_.push_back({argument});
  for (std::int64_t left = turn.random_.below(4); left > 0; --left) turn.step();
  if (features_.assigns && turn.random_.one_in(3))
    turn.values_.push_back(turn.effect(turn.recent()));
  Tensors outputs;
  for (const Spec& spec : specs) {
    Tensor output = conformed(outputs.empty() ? turn.values_.back() : turn.recent(), spec);
    // Few of the steps both draw and reach a result.
    if (features_.draws && turn.random_.one_in(4)) {
      output = conformed(shrunk({output + conformed(drawn(output), spec)}), spec);
    }
    outputs.push_back(output);
  }
  return outputs;
}

/// An int64 scalar from 0 to 3, which depends on the elements.
Tensor Program::digit(const Value& value) {
  return (sum(astype(value.tensor, int32)) + random_.below(4)) & 3;
}

/// Makes all of them values of the program, and gives the last.
Program::Value Program::keep_all(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) values_.push_back({tensor});
  const Value last = values_.back();
  values_.pop_back();
  return last;
}

Program::Value Program::branch(const Value& value) {
  std::vector specs{value.tensor.spec()};
  if (random_.one_in(2)) specs.push_back(recent().tensor.spec());
  const Program first = body();
  const Program second = body();
  return keep_all(cond(
      digit(recent()) > 1, [&] { return first.results({}, specs); },
      [&] { return second.results({}, specs); }));
}

Program::Value Program::loop(const Value& value) {
  using Counted = std::pair<Tensor, Tensors>;
  Tensors first{value.tensor};
  if (random_.one_in(2)) first.push_back(recent().tensor);
  const Tensor turns = digit(recent());
  const Program turn = body();
  const bool condition_draws = features_.draws && random_.one_in(3);
  const bool condition_reads = random_.one_in(4);
  std::optional<std::int64_t> bound;
  if (features_.bounds_loops || random_.one_in(2)) bound = random_.below(4);

  const auto goes_on = [&](const Counted& state) {
    Tensor flag = state.first < turns;
    if (condition_draws) flag = flag & (turns.context().uniform({}) < 0.75);
    return condition_reads ? flag & ((variables_.tally & 3) != 1) : flag;
  };
  const auto next = [&](const Counted& state) {
    return Counted(state.first + 1, turn.results(state.second, specs_of(first)));
  };
  const Counted last = while_loop(goes_on, next, Counted(zeros_like(turns), first), bound);
  values_.push_back({last.first});
  return keep_all(last.second);
}

Program::Value Program::scanned(const Value& value) {
  const std::int64_t length = random_.below(4);
  const auto row_spec = [&] {
    const Tensor x = recent().tensor;
    const bool has_room = x.rank() < most_axes && x.size() * length <= most_elements;
    return Spec{x.dtype(), has_room ? x.shape() : Shape{}};
  };
  Tensors first{value.tensor};
  if (random_.one_in(3)) first.push_back(recent().tensor);
  std::vector<Spec> specs = specs_of(first);
  specs.push_back(row_spec());
  const Program turn = body();

  const auto without_row = [&](const Tensors& arguments) {
    Tensors next = turn.results(arguments, specs);
    const Tensor result = next.back();
    next.pop_back();
    return std::pair(next, result);
  };
  const auto with_row = [&](Tensors arguments, const Tensor& row) {
    arguments.push_back(row);
    return without_row(arguments);
  };
  const auto along_rows = [&] {
    const Spec row = row_spec();
    const Tensor rows = conformed(recent(), {row.dtype, detail::with_leading(length, row.shape)});
    return scan(with_row, first, rows,
                random_.one_in(2) ? Direction::forwards : Direction::backwards);
  };
  auto [outputs, stacked] = random_.one_in(4) ? scan(without_row, first, length) : along_rows();
  outputs.insert(random_.one_in(2) ? outputs.begin() : outputs.end(), stacked);
  return keep_all(outputs);
}

Program::Value Program::checkpointed(const Value& value) {
  const std::vector specs{value.tensor.spec(), recent().tensor.spec()};
  const Program inner = body();
  return keep_all(
      checkpoint([&](const Tensor& x) { return inner.results({x}, specs); })(value.tensor));
}

}  // namespace rt::test
