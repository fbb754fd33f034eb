#pragma once

#include <cstdint>
#include <string_view>

#include <rt/ops/manipulation.hpp>

namespace rt {
namespace detail {

/// `x` with `axis` made `count` times as long, by repeating each block of the axes from `block` on.
inline Tensor repeat_blocks(std::string_view op, const Tensor& x, int axis, int block,
                            std::int64_t count) {
  if (count == 1) return x;
  Shape shape = x.shape();
  if (count < 0 || __builtin_mul_overflow(shape[axis], count, &shape[axis])) {
    fail(Code::invalid_argument, op, ": cannot repeat axis ", axis, " of ", x.shape(), ' ', count,
         " times");
  }
  check_shape(op, shape);
  const Shape blocks{x.shape().range(0, block).product(), 1,
                     x.shape().range(block, x.rank()).product()};
  return reshape(broadcast_to(reshape(x, blocks), blocks.with(1, count)), shape);
}

}  // namespace detail

/// Copies of `x` side by side, so many along each axis. If the ranks differ, the shorter of the
/// shape and `repetitions` gains leading ones.
inline Tensor tile(const Tensor& x, const Dims& repetitions) {
  Tensor result = x;
  while (result.rank() < repetitions.rank()) result = expand_dims(result, 0);
  for (int from_end = -1; from_end >= -repetitions.rank(); --from_end) {
    const int axis = result.rank() + from_end;
    result = detail::repeat_blocks("tile", result, axis, axis, repetitions[from_end]);
  }
  return result;
}

}  // namespace rt
