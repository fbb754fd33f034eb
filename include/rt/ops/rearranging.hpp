#pragma once

#include <cstdint>

#include <rt/ops/cumulative.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/ops/searching.hpp>
#include <rt/ops/tiling.hpp>

namespace rt {

/// Moves the elements forwards along `axes`, and those that leave one end enter at the other. One
/// shift serves all axes, or each has its own.
inline Tensor roll(const Tensor& x, const Dims& shifts, const Axes& axes) {
  if (shifts.rank() != 1 && shifts.rank() != axes.rank()) {
    fail(Code::invalid_argument, "roll: the shifts ", shifts, " do not pair with the axes ", axes);
  }
  Tensor result = x;
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = detail::checked_axis("roll", axes[i], x.shape());
    const std::int64_t size = x.shape()[axis];
    const std::int64_t seam = size == 0 ? 0 : -(shifts[shifts.rank() == 1 ? 0 : i] % size);
    if (seam == 0) continue;
    result = concat({slice(result, axis, seam, size), slice(result, axis, 0, seam)}, axis);
  }
  return result;
}
/// The same, in row-major order.
inline Tensor roll(const Tensor& x, std::int64_t shift) {
  return reshape(roll(reshape(x, {x.size()}), shift, 0), x.shape());
}

/// Each slice along `axis`, `count` times in a row.
inline Tensor repeat(const Tensor& x, std::int64_t count, std::int64_t axis) {
  const int index = detail::checked_axis("repeat", axis, x.shape());
  return detail::repeat_blocks("repeat", x, index, index + 1, count);
}

/// The same with one count for each slice, or one for all. The shape depends on data, as that of
/// `nonzero` does.
inline Tensor repeat(const Tensor& x, const Tensor& counts, std::int64_t axis) {
  const int index = detail::checked_axis("repeat", axis, x.shape());
  const std::int64_t size = x.shape()[index];
  if (!is_integer(counts.dtype()) || counts.rank() > 1 ||
      (counts.size() != 1 && counts.size() != size)) {
    fail(Code::invalid_argument, "repeat: axis ", index, " of ", x.shape(), " needs 1 or ", size,
         " integer counts, and got ", counts.spec());
  }
  if (size == 0) return x;
  const Tensor each = broadcast_to(astype(counts, int64), {size});
  const Tensor ends = cumulative_sum(each);
  // The first end to overflow is negative.
  const Tensor is_valid = min(minimum(each, ends)) >= 0;
  const std::int64_t total = x.state().runtime->size_from("repeat", where(is_valid, max(ends), -1));
  if (total < 0)
    fail(Code::invalid_argument, "repeat: a count is negative, or their sum overflows");
  const Scope scope = x.context().on(ends.device());
  return take(x, searchsorted(ends, x.context().arange(total), Side::right), index);
}

/// Each element so many times, as one vector.
inline Tensor repeat(const Tensor& x, std::int64_t count) {
  return repeat(reshape(x, {x.size()}), count, 0);
}
inline Tensor repeat(const Tensor& x, const Tensor& counts) {
  return repeat(reshape(x, {x.size()}), counts, 0);
}

}  // namespace rt
