#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/onnx/interpreter.hpp>
#include <rt/ops.hpp>

/// If, Loop and Scan. Each becomes rt's own branch or loop where its shapes are fixed. Otherwise
/// its conditions are read, and only what runs is traced.
namespace rt::detail::onnx {

using TensorVector = std::vector<Tensor>;

/// Nothing if the ops are not being traced, or if `issue` fails. The caller's other way then
/// reports any fault of the model's own.
template <class Issue>
std::optional<Values> as_one_op(const Call& in, const Issue& issue) {
  if (!is_tracing(in.context())) return std::nullopt;

  try {
    return values_of(issue());
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Removes all from `count` on, and gives them.
template <class T>
std::vector<T> take_tail(std::vector<T>& all, std::size_t count) {
  require(count <= all.size(), "its body has too few outputs");
  std::vector<T> tail(all.begin() + static_cast<std::ptrdiff_t>(count), all.end());
  all.resize(count);
  return tail;
}

inline Values branch(Call& in) {
  const auto run = [&](bool condition) {
    return run_graph(in.graph(condition ? "then_branch" : "else_branch"), in.activation(), {});
  };
  std::optional<Values> both;
  if (!in.value(0).is_known) {
    both = as_one_op(in, [&] {
      return cond(
          in[0], [&] { return tensors_in(run(true)); }, [&] { return tensors_in(run(false)); });
    });
  }
  return both ? *both : run(in.integer(0) != 0);
}

class Loop {
 public:
  explicit Loop(Call& in) : in_(in), body_(in.graph("body")), carried_(in.values(2)) {}

  Values run() {
    const bool has_results = body_.outputs.size() > 1 + carried_.size();
    if (in_.has(0) && (has_results || in_.value(0).is_known)) limit_ = in_.integer(0);
    std::optional<Values> rolled;
    if (limit_ && *limit_ != 1 && (!in_.has(1) || in_.value(1).is_known)) {
      if (in_.has(1) && in_.integer(1) == 0) limit_ = 0;
      rolled = as_one_op(in_, [&] { return counted(); });
    }
    if (!rolled && !has_results) rolled = as_one_op(in_, [&] { return conditional(); });
    return rolled ? *rolled : unrolled();
  }

 private:
  [[nodiscard]] Value known(Scalar number, DType dtype) const {
    const Scope now = eagerly(in_.context());
    return {in_.context().full({}, number, dtype), true};
  }

  /// Gives the condition, the carried values and the turn's results. As in ONNX Runtime, the
  /// condition counts even if the node has none to start with.
  [[nodiscard]] std::tuple<Value, Values, Values> turn(const Value& number,
                                                       const Values& carried) const {
    Values condition =
        run_graph(body_, in_.activation(), joined({number, known(true, bool_)}, carried));
    Values next = take_tail(condition, 1);
    Values results = take_tail(next, carried.size());
    return {condition[0], std::move(next), std::move(results)};
  }

  /// For a body that never stops the loop.
  [[nodiscard]] TensorVector counted() const {
    using State = std::pair<Tensor, TensorVector>;
    const auto step = [&](const State& state) {
      const auto [condition, next, results] = turn(state.first, values_of(state.second));
      require(condition.is_known && in_.read_one<std::int64_t>(condition.tensor) != 0,
              "the loop may stop early");
      return std::pair(State(state.first + 1, tensors_in(next)), tensors_in(results));
    };
    const State first(in_.context().zeros({}, int64), tensors_in(carried_));
    const auto [last, results] = scan(step, first, std::max<std::int64_t>(limit_.value_or(0), 0));
    return joined(last.second, results);
  }

  [[nodiscard]] TensorVector conditional() const {
    using State = std::tuple<Tensor, Tensor, TensorVector>;
    const auto goes_on = [&](const State& state) {
      const auto& [number, condition, carried] = state;
      return in_.has(0) ? condition & (number < reshape(in_[0], {})) : condition;
    };
    const auto step = [&](const State& state) {
      const auto [condition, next, results] =
          turn(std::get<0>(state), values_of(std::get<2>(state)));
      return State(std::get<0>(state) + 1, reshape(condition.tensor, {}), tensors_in(next));
    };
    const State first(in_.context().zeros({}, int64),
                      in_.has(1) ? reshape(in_[1], {}) : known(true, bool_).tensor,
                      tensors_in(carried_));
    // A gradient keeps a state for each turn that the bound allows, and exporters write a huge one
    // for none.
    constexpr std::int64_t largest_bound = 1 << 20;
    const bool is_bounded = limit_ && *limit_ >= 0 && *limit_ <= largest_bound;
    return std::get<2>(while_loop(goes_on, step, first, is_bounded ? limit_ : std::nullopt));
  }

  Values unrolled() {
    const std::int64_t limit = in_.has(0) ? in_.integer(0) : INT64_MAX;
    Value condition = in_.has(1) ? in_.value(1) : known(true, bool_);
    std::vector<TensorVector> columns(body_.outputs.size() -
                                      std::min(body_.outputs.size(), 1 + carried_.size()));
    for (std::int64_t number = 0;
         number < limit && in_.read_one<std::int64_t>(condition.tensor) != 0; ++number) {
      in_.activation().evaluation.note_unrolled(body_.nodes.size() + 1);
      Values results;
      std::tie(condition, carried_, results) = turn(known(number, int64), carried_);
      for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i].tensor);
    }
    Values outputs = carried_;
    if (!columns.empty() && columns[0].empty()) {
      for (const auto& [dtype, shape] : result_specs())
        outputs.emplace_back(in_.context().zeros(with_no_rows(shape), dtype));
      return outputs;
    }
    for (const TensorVector& column : columns) outputs.emplace_back(stack(column));
    return outputs;
  }

  static Shape with_no_rows(const Shape& row) {
    Shape shape{0};
    for (const std::int64_t size : row) shape.push_back(size);
    return shape;
  }

  /// Of a turn's results. A first turn tells them best, but need not work in a loop that has none.
  [[nodiscard]] std::vector<Spec> result_specs() const {
    std::vector<Spec> specs;
    try {
      for (const Tensor& result : tensors_in(std::get<2>(turn(known(0, int64), carried_))))
        specs.push_back(result.spec());
      return specs;
    } catch (const Error&) {
      specs = body_.declared_outputs;
      return take_tail(specs, 1 + carried_.size());
    }
  }

  Call& in_;
  const Graph& body_;
  Values carried_;
  std::optional<std::int64_t> limit_;
};

/// Entry `index` of a list attribute, or 0.
inline std::int64_t entry_of(const Call& in, std::string_view name, std::size_t index) {
  const Integers list = in.integers(name);
  return index < list.size() ? list[index] : 0;
}

/// Like `scan`, and also for a `step` with shapes that depend on data.
template <class Step>
std::pair<TensorVector, TensorVector> scan_or_unroll(const Call& in, const Step& step,
                                                     TensorVector state, const TensorVector& rows) {
  try {
    return scan(step, state, rows);
  } catch (const Error&) {
    const auto is_like_first = [&](const Tensor& x) {
      return x.rank() > 0 && x.size(0) > 0 && x.size(0) == rows[0].size(0);
    };
    if (!is_tracing(in.context()) || rows.empty() || !std::ranges::all_of(rows, is_like_first))
      throw;
  }
  std::vector<TensorVector> columns;
  for (std::int64_t turn = 0; turn < rows[0].size(0); ++turn) {
    in.activation().evaluation.note_unrolled(in.graph("body").nodes.size() + 1);
    TensorVector row;
    for (const Tensor& x : rows) row.push_back(at(x, turn));
    TensorVector results;
    std::tie(state, results) = step(state, row);
    columns.resize(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  TensorVector stacked;
  for (const TensorVector& column : columns) stacked.push_back(stack(column));
  return {state, stacked};
}

/// `state` is followed by the sequences.
inline TensorVector scan_once(Call& in, TensorVector state) {
  const auto sequences =
      static_cast<std::size_t>(bounded("num_scan_inputs", in.integer("num_scan_inputs"), 1));
  require(sequences <= state.size(), "it has too few inputs");
  TensorVector rows = take_tail(state, state.size() - sequences);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows[i] = moveaxis(rows[i], entry_of(in, "scan_input_axes", i), 0);
    if (entry_of(in, in.opset() < 9 ? "directions" : "scan_input_directions", i) != 0)
      rows[i] = flip(rows[i], 0);
  }
  const auto step = [&](const TensorVector& before, const TensorVector& row) {
    TensorVector next =
        tensors_in(run_graph(in.graph("body"), in.activation(), values_of(joined(before, row))));
    TensorVector results = take_tail(next, before.size());
    return std::pair(std::move(next), std::move(results));
  };
  auto [last, results] = scan_or_unroll(in, step, state, rows);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (entry_of(in, "scan_output_directions", i) != 0) results[i] = flip(results[i], 0);
    results[i] = moveaxis(results[i], 0, entry_of(in, "scan_output_axes", i));
  }
  return joined(last, results);
}

/// In opset 8, every input and output has a batch axis first.
inline Values scan_over(Call& in) {
  if (in.opset() >= 9) return values_of(scan_once(in, tensors_in(in.values())));
  if (in.has(0)) fail(Code::unimplemented, "rt lacks sequence_lens");
  const auto each = [&](const TensorVector& nothing, const TensorVector& inputs) {
    return std::pair(nothing, scan_once(in, inputs));
  };
  return values_of(scan_or_unroll(in, each, {}, tensors_in(in.values(1))).second);
}

inline constexpr auto control_operators = std::to_array<Operator>({
    {"If", branch, {.settings = 0b1, .folds = false}},
    {"Loop", [](Call& in) { return Loop(in).run(); }, {.settings = 0b11, .folds = false}},
    {"Scan", scan_over, unfolded},
});

}  // namespace rt::detail::onnx
