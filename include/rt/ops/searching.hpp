#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/ops/kernel_tasks.hpp>
#include <rt/ops/log_steps.hpp>

namespace rt {

/// Whether a value is placed before the elements that equal it, or after them.
enum class Side : std::uint8_t { left, right };

namespace detail {

/// `a < b`, with NaN as the largest.
inline Tensor sorts_before(const Operand& a, const Operand& b) {
  return (a < b) | ((a == a) & (b != b));  // NOLINT(*-redundant-expression)
}
inline Tensor sorts_no_later(const Operand& a, const Operand& b) {
  return (a <= b) | (b != b);  // NOLINT(*-redundant-expression)
}

inline void bisect_in_log_steps(const Operation& op, Inputs inputs, std::span<Tensor> places) {
  const bool is_left = static_cast<Side>(op.ints[0]) == Side::left;
  places[0] = count_preceding(*inputs[0], *inputs[1], is_left ? sorts_before : sorts_no_later);
}

template <class T>
void bisect_each(const KernelCall& call) {
  const std::span<const T> sorted = call.input<T>(0);
  const std::span<const T> values = call.input<T>(1);
  const std::span<std::int64_t> places = call.output<std::int64_t>(0);
  const bool is_left = static_cast<Side>(call.operation.ints[0]) == Side::left;
  for_each_item(call.workers, values.size(), 16, [&](std::size_t i, std::size_t /*worker*/) {
    const T value = values[i];
    std::size_t first = 0;
    const auto bisect = [&](const auto& precedes) {  // With no branch on the data.
      for (std::size_t size = sorted.size(); size > 0; size /= 2)
        first += precedes(sorted[first + size / 2]) * (size - size / 2);
    };
    if (value != value) {
      bisect([&](T element) { return !is_left || element == element; });
    } else if (is_left) {
      bisect([&](T element) { return element < value; });
    } else {
      bisect([&](T element) { return element <= value; });
    }
    places[i] = static_cast<std::int64_t>(first);
  });
}

inline void bisect_on_cpu(const KernelCall& call) {
  visit(call.inputs[0].spec.dtype, [&]<class T>(T /*zero*/) {
    if constexpr (sizeof(T) >= 4) bisect_each<T>(call);
  });
}

/// [side] (sorted vector, values) Both have one dtype, of 32 or 64 bits.
inline const Composite& bisect_op() {
  static constexpr std::array kernels{CustomKernel{"CPU", bisect_on_cpu}};
  static constexpr Composite op{
      .name = "searchsorted",
      .decompose = bisect_in_log_steps,
      .infer = [](const Operation&, std::span<const Spec> inputs,
                  std::span<Spec> places) { places[0] = {int64, inputs[1].shape}; },
      .kernels = kernels};
  return op;
}

}  // namespace detail

/// The int64 index at which each value would go into the vector `sorted`, which ascends as `sort`
/// leaves it. If given, `sorter` holds the indices that make it so.
inline Tensor searchsorted(const Tensor& sorted, const Operand& values, Side side = Side::left,
                           const Tensor& sorter = {}) {
  if (sorted.rank() != 1) {
    fail(Code::invalid_argument, "searchsorted: needs a sorted vector, and got the shape ",
         sorted.shape(), "; use vmap for several");
  }
  if (sorter.has_value() && sorter.shape() != sorted.shape()) {
    fail(Code::invalid_argument, "searchsorted: the sorter ", sorter.shape(), " and the vector ",
         sorted.shape(), " differ in shape");
  }
  const DType dtype = detail::common_dtype(sorted, values);
  const auto comparable = [&](const Operand& x) {
    Tensor holder;
    return astype(x.as(dtype, *sorted.state().runtime, holder), widened(dtype));
  };
  const Tensor elements = comparable(sorter.has_value() ? take(sorted, sorter) : sorted);
  return apply_op(
      {.op = Op::composite, .composite = &detail::bisect_op(), .ints = {static_cast<int>(side)}},
      elements, comparable(values));
}

}  // namespace rt
