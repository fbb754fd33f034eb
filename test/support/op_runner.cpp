#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include <rt/api.hpp>

#include "support/op_table.hpp"
#include "support/reference.hpp"

namespace rt::test {
namespace {

/// How the elements of an input lie in its buffer.
struct Storage {
  std::string_view name;
  /// The buffer for an array of rank 1 or more. May change the array to one that it can hold.
  Array (*buffer)(Array&);
  Tensor (*view)(const Tensor& buffer, const Shape&);
};

Axes reversed_axes(const Shape& shape) {
  Axes axes = shape;
  std::iota(std::make_reverse_iterator(axes.end()), std::make_reverse_iterator(axes.begin()), 0);
  return axes;
}

/// Rows with gaps, filled with a value that spoils any result that it reaches.
template <int Start, int Step>
constexpr Storage sliced(std::string_view name) {
  return {name,
          [](Array& x) {
            const int last = x.shape.rank() - 1;
            const Shape padded = x.shape.with(last, Start + Step * x.shape.back() + 2);
            const Number gap = is_floating(x.dtype) ? not_a_number : highest(x.dtype);
            Array buffer = reference::filled(x.dtype, padded, gap).exact;
            for_each_index(x.shape, [&](const Dims& index) {
              buffer.values[buffer.position(index.with(last, Start + Step * index.back()))] =
                  x[index];
            });
            return buffer;
          },
          [](const Tensor& buffer, const Shape& shape) {
            return slice(buffer, -1, Start, Start + Step * shape.back(), Step);
          }};
}

template <bool AlongLastAxis>
constexpr Storage repeated(std::string_view name) {
  return {name,
          [](Array& x) {
            const int axis = AlongLastAxis ? x.shape.rank() - 1 : 0;
            Array buffer = generate(x.dtype, x.shape.with(axis, x.shape[axis] == 0 ? 0 : 1),
                                    [&](const Dims& index) { return x[index]; });
            x = reference::broadcast_to({.inputs = {buffer}, .ints = x.shape}).exact;
            return buffer;
          },
          broadcast_to};
}

constexpr Storage dense{"dense", [](Array& x) { return x; },
                        [](const Tensor& buffer, const Shape&) { return buffer; }};
constexpr Storage transposed{
    "transposed", [](Array& x) { return reference::permuted(x, reversed_axes(x.shape)); },
    [](const Tensor& buffer, const Shape& shape) {
      return permute_dims(buffer, reversed_axes(shape));
    }};
constexpr Storage flipped{
    "flipped",
    [](Array& x) { return Array{x.dtype, x.shape, {x.values.rbegin(), x.values.rend()}}; },
    [](const Tensor& buffer, const Shape& shape) {
      Tensor view = buffer;
      for (int axis = 0; axis < shape.rank(); ++axis) view = flip(view, axis);
      return view;
    }};
constexpr Storage offset = sliced<1, 1>("offset");
constexpr Storage stepped = sliced<0, 2>("stepped");
constexpr Storage same_rows = repeated<false>("broadcast along the first axis");
constexpr Storage same_columns = repeated<true>("broadcast along the last axis");

/// The storage of the inputs at even and at odd positions.
using Arrangement = std::array<const Storage*, 2>;
constexpr auto strided_arrangements = std::to_array<Arrangement>({{&transposed, &dense},
                                                                  {&dense, &transposed},
                                                                  {&transposed, &transposed},
                                                                  {&stepped, &flipped},
                                                                  {&flipped, &offset},
                                                                  {&offset, &stepped},
                                                                  {&same_rows, &same_columns},
                                                                  {&same_columns, &same_rows}});

/// One run of an op on one sample.
struct Trial {
  const OpCase& op;
  Sample sample;
  Arrangement arrangement{};
  bool traces_views = false;  ///< Whether `jit` makes the views itself, or is given them.

  [[nodiscard]] const Storage& storage(std::size_t input) const {
    return sample.inputs[input].shape.empty() ? dense : *arrangement.at(input % 2);
  }

  [[nodiscard]] std::vector<Tensor> views(std::vector<Tensor> buffers) const {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      buffers[i] = storage(i).view(buffers[i], sample.inputs[i].shape);
    }
    return buffers;
  }

  Tensor run(AbstractContext& context, Mode mode) {
    std::vector<Tensor> buffers;
    buffers.reserve(sample.inputs.size());
    for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
      buffers.push_back(upload(context, storage(i).buffer(sample.inputs[i])));
    }
    if (mode == Mode::eager) return op.run({context, sample, views(buffers)});
    const auto compiled = jit(context, [&](const std::vector<Tensor>& given) {
      return op.run({context, sample, traces_views ? views(given) : given});
    });
    return compiled(traces_views ? buffers : views(buffers));
  }

  /// What went wrong; empty if nothing did.
  std::string fault(AbstractContext& context, Mode mode) {
    try {
      const Array actual = download(run(context, mode));
      return mismatch(actual, op.reference(sample), op.tolerance);
    } catch (const Error& error) {
      return error.what();
    }
  }

  [[nodiscard]] std::string description() const {
    std::string text = op.name + '(';
    for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
      const Array& input = sample.inputs[i];
      text += sample.number == i
                  ? detail::join(input.dtype, ' ', static_cast<double>(input.values[0]), ", ")
                  : detail::join(storage(i).name, ' ', input.dtype, input.shape, ", ");
    }
    return text + to_string(sample.ints) + ')';
  }
};

bool is_small(const Sample& sample) {
  return std::ranges::all_of(sample.inputs, [](const Array& x) { return x.values.size() < 4096; });
}

/// Stops at the first fault. Small float32 samples meet every arrangement; others take turns.
void check_dtype(const OpCase& op, DType dtype, AbstractContext& context, Mode mode) {
  auto turn = static_cast<std::size_t>(dtype);
  for (const Sample& sample : op.samples(dtype)) {
    std::vector<Arrangement> arrangements{{&dense, &dense}};
    if (dtype == float32 && is_small(sample) && !sample.number) {
      arrangements.insert(arrangements.end(), strided_arrangements.begin(),
                          strided_arrangements.end());
    } else if (!sample.number || !sample.is_special) {
      arrangements.push_back(strided_arrangements.at(turn % strided_arrangements.size()));
    }
    ++turn;
    for (std::size_t i = 0; i < arrangements.size(); ++i) {
      Trial trial{op, sample, arrangements[i], (turn + i) % 3 != 0};
      const std::string fault = trial.fault(context, mode);
      ASSERT_TRUE(fault.empty()) << (mode == Mode::jit ? "jit " : "eager ") << trial.description()
                                 << ": " << fault;
    }
  }
}

}  // namespace

Operand Arguments::operand(std::size_t input) const {
  if (sample.number != input) return tensors[input];
  const Array& number = sample.inputs[input];
  const Number value = number.values[0];
  if (number.dtype == bool_) return value != 0;
  if (is_floating(number.dtype)) return static_cast<double>(value);
  if (value < 0) return static_cast<std::int64_t>(value);
  return static_cast<std::uint64_t>(value);
}

void check_case(const OpCase& op, AbstractContext& context, Mode mode) {
  for (const DType dtype : dtypes_of(op.domain)) check_dtype(op, dtype, context, mode);
}

}  // namespace rt::test
