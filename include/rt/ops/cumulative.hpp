#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/ops/kernel_tasks.hpp>
#include <rt/ops/log_steps.hpp>
#include <rt/ops/padding.hpp>

/// Running totals and differences along one axis.
namespace rt {
namespace detail {

/// The running totals of one adjacent column for each of `totals`. Rows lie `stride` apart.
template <Op Step, class Total, class T>
void accumulate_columns(const T* x, T* y, std::size_t rows, std::size_t stride,
                        std::span<Total> totals) {
  const auto next = [](Total total, T term) {
    return Step == Op::add ? total + static_cast<Total>(term) : total * static_cast<Total>(term);
  };
  // Only -0 adds nothing to either zero.
  const auto neutral = static_cast<Total>(Step == Op::add ? -0.0 : 1.0);
  if (stride == 1) {  // One total stays in a register.
    Total total = neutral;
    for (std::size_t i = 0; i < rows; ++i) y[i] = static_cast<T>(total = next(total, x[i]));
    return;
  }
  std::ranges::fill(totals, neutral);
  for (std::size_t row = 0; row < rows; ++row) {
    std::size_t i = row * stride;
    for (Total& total : totals) {
      y[i] = static_cast<T>(total = next(total, x[i]));
      ++i;
    }
  }
}

template <Op Step, class Total, class T>
void accumulate_blocks(const KernelCall& call) {
  constexpr std::size_t block = 256;
  const Shape& shape = call.inputs[0].spec.shape;
  const int axis = shape.rank() + static_cast<int>(call.operation.ints[0]);
  const auto outer = static_cast<std::size_t>(shape.range(0, axis).product());
  const auto rows = static_cast<std::size_t>(shape[axis]);
  const auto stride = static_cast<std::size_t>(shape.range(axis + 1, shape.rank()).product());
  const std::size_t blocks = (stride - 1) / block + 1;
  const auto* x = static_cast<const T*>(call.inputs[0].data);
  auto* y = static_cast<T*>(call.outputs[0].data);
  for_each_item(call.workers, outer * blocks, rows * std::min(stride, block),
                [&](std::size_t item, std::size_t /*worker*/) {
                  std::array<Total, block> totals;  // NOLINT(*-member-init): filled if it is used
                  const std::size_t column = item % blocks * block;
                  const std::size_t first = item / blocks * rows * stride + column;
                  accumulate_columns<Step, Total>(
                      x + first, y + first, rows, stride,
                      {totals.data(), std::min(block, stride - column)});
                });
}

template <Op Step>
void accumulate_on_cpu(const KernelCall& call) {
  const DType dtype = call.inputs[0].spec.dtype;
  if (dtype == float32) return accumulate_blocks<Step, double, float>(call);
  if (dtype == float64) return accumulate_blocks<Step, double, double>(call);
  accumulate_blocks<Step, std::uint64_t, std::uint64_t>(call);  // Both signs wrap alike.
}

template <Op Step>
void accumulate_in_log_steps(const Operation& op, Inputs inputs, std::span<Tensor> result) {
  const Tensor& x = *inputs[0];
  const Tensor wide = is_floating(x.dtype()) ? astype(x, float64) : x;
  const int axis = x.rank() + static_cast<int>(op.ints[0]);
  result[0] = astype(running_totals(Step, wide, axis), x.dtype());
}

inline Tensor cumulative_sum_gradient(const Backward& op, std::size_t /*input*/) {
  const std::int64_t axis = op.operation.ints[0];
  return flip(apply_op(op.operation, flip(op.output_gradients[0], axis)), axis);
}

/// [axis, counted from the end] Of float32, float64 or 64-bit integers. The product has no rule:
/// its decomposition never divides, and so has the right derivatives at zeros.
template <Op Step>
const Composite& cumulative_op() {
  static constexpr std::array kernels{CustomKernel{"CPU", accumulate_on_cpu<Step>}};
  static constexpr Composite op{
      .name = Step == Op::add ? "cumulative_sum" : "cumulative_prod",
      .decompose = accumulate_in_log_steps<Step>,
      .gradient = Step == Op::add ? cumulative_sum_gradient : nullptr,
      .infer = [](const Operation&, std::span<const Spec> x, std::span<Spec> y) { y[0] = x[0]; },
      .kernels = kernels,
      .is_batchable = true};
  return op;
}

template <Op Step>
Tensor cumulative(const Tensor& x, std::int64_t axis, bool include_initial) {
  const Composite& op = cumulative_op<Step>();
  const int index = checked_axis(op.name, axis, x.shape());
  DType dtype = x.dtype();
  if (!is_floating(dtype)) dtype = is_unsigned_integer(dtype) ? uint64 : int64;
  const Operation operation{.op = Op::composite, .composite = &op, .ints = {index - x.rank()}};
  const Tensor totals = astype(apply_op(operation, astype(x, widened(dtype))), dtype);
  const Dims none = Dims::filled(x.rank(), 0);
  return pad(totals, none.with(index, include_initial ? 1 : 0), none, Border::constant,
             Step == Op::add ? 0 : 1);
}

}  // namespace detail

/// The sum of each element and those before it, after a 0 if `include_initial`. Floats add up in
/// float64, and integers and bools give 64-bit integers.
inline Tensor cumulative_sum(const Tensor& x, std::int64_t axis = -1,
                             bool include_initial = false) {
  return detail::cumulative<Op::add>(x, axis, include_initial);
}
/// The same for products, which start from 1.
inline Tensor cumulative_prod(const Tensor& x, std::int64_t axis = -1,
                              bool include_initial = false) {
  return detail::cumulative<Op::multiply>(x, axis, include_initial);
}

/// Each element less the one before it, `n` times over; for bools, whether they differ. `prepend`
/// and `append`, if given, are first joined to `x`.
inline Tensor diff(const Tensor& x, std::int64_t axis = -1, std::int64_t n = 1,
                   const Tensor& prepend = {}, const Tensor& append = {}) {
  detail::checked_axis("diff", axis, x.shape());
  if (n < 0) fail(Code::invalid_argument, "diff: the order ", n, " is negative");
  detail::TensorList parts;
  if (prepend.has_value()) parts.push_back(prepend);
  parts.push_back(x);
  if (append.has_value()) parts.push_back(append);
  Tensor result = parts.size() == 1 ? x : concat(parts, axis);
  for (std::int64_t left = std::min(n, result.size(axis)); left > 0; --left) {
    const Tensor later = slice(result, axis, 1, result.size(axis));
    const Tensor earlier = slice(result, axis, 0, -1);
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace rt
