#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>
#include <rt/ops/reduction.hpp>

/// The decompositions and gradients of rt's own composites.
namespace rt::detail {

template <Op Extreme>
void find_first(const Operation& search, Inputs inputs, std::span<Tensor> result) {
  const Tensor& x = *inputs[0];
  const int axis = static_cast<int>(search.ints[0]);
  const std::int64_t size = x.shape()[axis];
  if (size == 0) {
    fail(Code::invalid_argument, search.name(), ": axis ", axis, " of the shape ", x.shape(),
         " is empty");
  }
  const Tensor found = (x == extreme(Extreme, x, axis, keepdims)) | isnan(x);
  const Tensor candidates = where(found, positions(x, axis, index_dtype(size)), size);
  result[0] = astype(min(candidates, axis, keepdims), int64);
}

/// The matrix product for integers, and for an empty inner axis.
[[gnu::cold]] inline void multiply_and_sum(const Operation& /*product*/, Inputs inputs,
                                           std::span<Tensor> result) {
  Tensor a = *inputs[0];
  Tensor b = *inputs[1];
  const auto batch_of = [](const Tensor& x) { return x.shape().range(0, x.rank() - 2); };
  const Shape batch = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const Shape shape = matrices(a.size(-2), b.size(-1));
  if (shape.rank() == max_rank) {  // The terms need one more axis.
    for (Tensor* x : {&a, &b}) {
      *x = reshape(broadcast_to(*x, matrices(x->size(-2), x->size(-1))),
                   {batch.product(), x->size(-2), x->size(-1)});
    }
  }
  const Tensor rows = expand_dims(a, -1);
  const Tensor total = reduce(Op::sum, rows * expand_dims(b, -3), -2, dropdims, widened(a.dtype()));
  result[0] = reshape(astype(total, a.dtype()), shape);
}

/// 64 random bits for each element. Different `lane`s are independent.
inline Tensor random_bits(const Tensor& key, const Shape& shape, std::uint64_t lane) {
  const Tensor counter = bitcast(reshape(key.context().arange(shape.product()), shape), uint64);
  return apply_op({.op = Op::threefry}, key, lane == 0 ? counter : counter | lane << 60);
}

/// The `count` bits of `bits` from bit `first` up, as a float in [0, 1).
inline Tensor fraction(const Tensor& bits, int first, int count, DType dtype) {
  const std::uint64_t range = std::uint64_t{1} << count;
  const Tensor whole =
      astype(bitwise_right_shift(bits, first) & (range - 1), count < 32 ? int32 : int64);
  return astype(whole, dtype) * (1 / static_cast<double>(range));
}

[[gnu::cold]] inline void draw_uniform(const Operation& draw, Inputs key,
                                       std::span<Tensor> result) {
  // No more bits than the significand holds, so that nothing rounds up to 1.
  int precision = draw.dtype == float64 ? 53 : 24;
  if (size_of(draw.dtype) == 2) precision = draw.dtype == float16 ? 11 : 8;
  const Tensor bits = random_bits(*key[0], draw.ints, 0);
  result[0] = astype(fraction(bits, 0, precision, widened(draw.dtype)), draw.dtype);
}

/// The Box-Muller transform.
[[gnu::cold]] inline void draw_normal(const Operation& draw, Inputs key, std::span<Tensor> result) {
  constexpr double turn = 2 * std::numbers::pi;
  const DType dtype = widened(draw.dtype);
  const bool is_double = dtype == float64;
  const Tensor bits = random_bits(*key[0], draw.ints, 0);
  const Tensor area = is_double ? fraction(bits, 0, 53, dtype) + 0x1p-54  // Never 0.
                                : fraction(bits, 0, 31, dtype) + 0x1p-32;
  const Tensor angle = is_double ? fraction(random_bits(*key[0], draw.ints, 1), 0, 53, dtype)
                                 : fraction(bits, 32, 24, dtype);
  const Tensor radius = sqrt(log(area) * -2);
  result[0] = astype(radius * cos(angle * turn), draw.dtype);
}

inline void compute_relu(const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
  y[0] = maximum(*x[0], 0);
}

inline Tensor relu_gradient(const Backward& op, std::size_t /*input*/) {
  return where(op.outputs[0] <= 0, 0, op.output_gradients[0]);
}

inline void compute_sigmoid(const Operation& /*op*/, Inputs inputs, std::span<Tensor> y) {
  // exp(-|x|) cannot overflow, so tiny results keep their digits.
  const Tensor x = astype(*inputs[0], widened(inputs[0]->dtype()));
  const Tensor decay = exp(-abs(x));
  const Tensor numerator = where(x < 0, decay, 1);
  y[0] = astype(numerator / (decay + 1), inputs[0]->dtype());
}

inline Tensor sigmoid_gradient(const Backward& op, std::size_t /*input*/) {
  const Tensor& y = op.outputs[0];
  return op.output_gradients[0] * (y * (1 - y));
}

/// `x` in the dtype of its arithmetic, less its maximum, so that `exp` cannot overflow.
inline Tensor shifted_by_max(const Tensor& x, const Axes& axis) {
  const Tensor wide = astype(x, widened(x.dtype()));
  return x.size() == 0 ? wide : wide - max(wide, axis, keepdims);
}

inline void compute_softmax(const Operation& op, Inputs x, std::span<Tensor> y) {
  const Tensor weights = exp(shifted_by_max(*x[0], op.ints));
  y[0] = astype(weights * (1 / sum(weights, op.ints, keepdims)), x[0]->dtype());
}

inline Tensor softmax_gradient(const Backward& op, std::size_t /*input*/) {
  const Tensor& y = op.outputs[0];
  const Tensor& gradient = op.output_gradients[0];
  return y * (gradient - sum(gradient * y, op.operation.ints, keepdims));
}

inline void compute_log_softmax(const Operation& op, Inputs x, std::span<Tensor> y) {
  const Tensor shifted = shifted_by_max(*x[0], op.ints);
  y[0] = astype(shifted - log(sum(exp(shifted), op.ints, keepdims)), x[0]->dtype());
}

inline Tensor log_softmax_gradient(const Backward& op, std::size_t /*input*/) {
  const Tensor& gradient = op.output_gradients[0];
  const Tensor total = sum(gradient, op.operation.ints, keepdims);
  return gradient - exp(op.outputs[0]) * total;
}

/// In the order of `Builtin`.
[[gnu::visibility("hidden")]] inline constexpr auto builtins = std::to_array<Composite>({
    {"argmax", find_first<Op::max>},
    {"argmin", find_first<Op::min>},
    {"log_softmax", compute_log_softmax, log_softmax_gradient},
    {"matmul", multiply_and_sum},
    {"normal", draw_normal},
    {.name = "relu", .decompose = compute_relu, .gradient = relu_gradient, .is_elementwise = true},
    {.name = "sigmoid",
     .decompose = compute_sigmoid,
     .gradient = sigmoid_gradient,
     .is_elementwise = true},
    {"softmax", compute_softmax, softmax_gradient},
    {"uniform", draw_uniform},
});

inline const Composite& describe(Builtin builtin) {
  return builtins.at(static_cast<std::size_t>(builtin));
}

}  // namespace rt::detail
