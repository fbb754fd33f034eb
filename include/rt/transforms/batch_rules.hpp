#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/control/scan.hpp>
#include <rt/ops/linalg.hpp>
#include <rt/ops/window.hpp>

/// How each primitive runs on a batch. A batched value has the batch as its first axis.
namespace rt::detail {

inline Tensor repeated(const Tensor& x, std::int64_t batch) {
  return broadcast_to(x, with_leading(batch, x.shape()));
}

/// A batched value with axes of size 1 after the batch, so that each element has `rank` axes.
inline Tensor aligned(const Tensor& x, int rank) {
  if (x.rank() == rank + 1) return x;
  Shape shape = Shape::filled(rank + 2 - x.rank(), 1).with(0, x.size(0));
  for (const std::int64_t size : x.shape().range(1, x.rank())) shape.push_back(size);
  return reshape(x, shape);
}

inline Operation batched_operation(Operation operation, std::int64_t batch) {
  Dims& ints = operation.ints;
  const Op op = operation.op;
  if (op == Op::reshape || op == Op::broadcast_to) {
    ints = with_leading(batch, ints);
  } else if (is_reduction(op) || op == Op::permute_dims) {
    for (std::int64_t& axis : ints) axis += axis >= 0 ? 1 : 0;
    if (op == Op::permute_dims) ints = with_leading(0, ints);
  } else if (op != Op::transfer && !ints.empty()) {
    ++ints[0];
  }
  return operation;
}

/// `result` is what the op gives for one element. At least one input is batched.
inline Tensor batch_primitive(const Operation& operation, const Spec& result, TensorList inputs,
                              std::span<const bool> is_batched, std::int64_t batch) {
  const Op op = operation.op;
  const int rank = result.shape.rank();
  const bool broadcasts = is_elementwise(op) || op == Op::matmul || op == Op::broadcast_to;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    const bool is_target = i == 0 && (op == Op::scatter_add || op == Op::update_slice);
    const bool is_update =
        i + 1 == inputs.size() && (op == Op::scatter_add || op == Op::update_slice);
    if (is_batched[i]) {
      if (broadcasts || is_update) input = aligned(input, rank);
    } else if (is_target || op == Op::concat) {
      input = repeated(input, batch);
    } else if (!broadcasts && !is_update) {
      input = expand_dims(input, 0);
    }
  }
  // One matrix times a batch of columns is one product, and not a batch of thin ones.
  if (op == Op::matmul && !is_batched[0] && inputs[0].rank() == 2 && result.shape.back() == 1) {
    return matrix_transpose(
        apply_op(operation, matrix_transpose(inputs[1]), matrix_transpose(inputs[0])));
  }
  return apply(runtime_of(inputs[0]), batched_operation(operation, batch), borrowed(inputs));
}

}  // namespace rt::detail
