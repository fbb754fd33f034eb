#pragma once

#include <bit>
#include <cstdint>

#include <rt/ops/indexing.hpp>

/// Sequential algorithms as a logarithmic number of whole-tensor ops, which any device can run.
namespace rt::detail {

/// The running totals along `axis` under `Op::add` or `Op::multiply`. The totals of pairs give
/// every second one, so the work is linear.
// NOLINTNEXTLINE(*-no-recursion): the size halves
inline Tensor running_totals(Op op, const Tensor& x, int axis) {
  const std::int64_t size = x.shape()[axis];
  if (size < 2) return x;
  const auto with_every_second = [&](const Tensor& all, std::int64_t first, const Tensor& some) {
    return apply_op({.op = Op::update_slice, .ints = {axis, first, some.size(axis), 2}}, all, some);
  };
  const Tensor firsts = slice(x, axis, 0, size - 1, 2);
  const Tensor odd = running_totals(op, binary(op, firsts, slice(x, axis, 1, size, 2)), axis);
  const Tensor before_even = slice(odd, axis, 0, (size - 1) / 2);
  const Tensor even = binary(op, before_even, slice(x, axis, 2, size, 2));
  return with_every_second(with_every_second(x, 1, odd), 2, even);
}

/// For each of `keys`, the int64 number of elements of the vector `sorted` for which
/// `precedes(element, key)` holds. Those must come first.
inline Tensor count_preceding(const Tensor& sorted, const Tensor& keys,
                              Tensor (*precedes)(const Operand&, const Operand&)) {
  const std::int64_t size = sorted.size();
  Tensor count = keys.context().zeros(keys.shape(), index_dtype(2 * size));
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(size)); step > 0; step /= 2) {
    const Tensor more = minimum(count + step, size);
    count = where(precedes(take(sorted, more - 1), keys), more, count);
  }
  return astype(count, int64);
}

}  // namespace rt::detail
