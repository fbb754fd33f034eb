#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/onnx/operators/windows.hpp>

/// Quantised operators. Their integer products are computed in float64, where they are exact.
namespace rt::detail::onnx {

/// A scale or a zero point, for the tensor, an axis, or blocks along an axis, broadcast against
/// `x`.
inline Tensor spread_over(const Call& in, const Tensor& values, const Tensor& x) {
  if (values.size() == 1) return reshape(values, {});
  const int axis = in.axis(x.shape(), 1);
  const std::int64_t block = bounded("block_size", in.integer("block_size", 0), 0);
  if (block == 0) return per_channel(values, x, axis);
  return take(values, floor_divide(in.context().arange(x.size(axis)), block), axis);
}

/// `zero` may be empty. The cast saturates.
inline Tensor quantize(const Tensor& steps, const Tensor& zero, DType dtype) {
  const Tensor whole = round(astype(steps, widened(steps.dtype())));
  return astype(zero.has_value() ? whole + zero : whole, dtype);
}

inline Values quantize_linearly(Call& in) {
  const DType dtype = in.has(2) ? in[2].dtype() : in.dtype("output_dtype", uint8);
  const DType precision =
      in.dtype("precision", is_floating(in[1].dtype()) ? in[1].dtype() : float32);
  const Tensor steps = astype(in[0], precision) / astype(spread_over(in, in[1], in[0]), precision);
  return {quantize(steps, in.has(2) ? spread_over(in, in[2], in[0]) : Tensor(), dtype)};
}

inline Values dequantize_linearly(Call& in) {
  Tensor steps = astype(in[0], widened(in[1].dtype()));
  if (in.has(2)) steps -= spread_over(in, in[2], in[0]);
  return {astype(steps * spread_over(in, in[1], in[0]), in.dtype("output_dtype", in[1].dtype()))};
}

inline Values quantize_dynamically(Call& in) {
  const Tensor all =
      concat({reshape(in[0], {in[0].size()}), in.context().zeros({1}, in[0].dtype())});
  const Tensor low = min(all);
  const Tensor range = max(all) - low;
  const Tensor scale = where(range == 0, 1, range / 255);
  const Tensor zero = quantize(-low / scale, {}, uint8);
  return {quantize(in[0] / scale, zero, uint8), scale, zero};
}

/// A scale or a zero point of `x`; if it is a vector, it runs along `axis`.
inline Tensor along(const Tensor& values, const Tensor& x, int axis) {
  if (values.size() == 1) return reshape(values, {});
  return values.rank() == 1 ? per_channel(values, x, axis) : values;
}

inline Tensor centered(const Tensor& x, const Tensor& zero, int axis) {
  const Tensor wide = astype(x, float64);
  return zero.has_value() ? wide - along(zero, x, axis) : wide;
}

inline Values multiply_integers(Call& in) {
  const Tensor left = centered(in[0], in.optional(2), -2);
  return {astype(astype(matmul(left, centered(in[1], in.optional(3), -1)), int64), int32)};
}

inline Values convolve_integers(Call& in) {
  const Tensor x = centered(in[0], in.optional(2), 1);
  return {astype(astype(convolve(in, x, centered(in[1], in.optional(3), 0), {}), int64), int32)};
}

/// The scales of the two operands run along these axes of their `product`.
inline Values requantize(const Call& in, const Tensor& product, int first_axis, int second_axis) {
  const auto scale = [&](std::size_t input, int axis) {
    return astype(along(in[input], product, axis), float32);
  };
  const Tensor first = scale(1, first_axis);
  const Tensor both = first * scale(4, second_axis);
  return {quantize(product * (both / scale(6, first_axis)), along(in[7], product, first_axis),
                   in[7].dtype())};
}

inline Values multiply_quantized(Call& in) {
  const Tensor left = centered(in[0], in[2], -2);
  return requantize(in, matmul(left, centered(in[3], in[5], -1)), -2, -1);
}

inline Values convolve_quantized(Call& in) {
  const Tensor x = centered(in[0], in[2], 1);
  const Tensor weight = centered(in[3], in[5], 0);
  return requantize(in, convolve(in, x, weight, in.has(8) ? astype(in[8], float64) : Tensor()), 1,
                    1);
}

inline constexpr auto quantization_operators = std::to_array<Operator>({
    {"ConvInteger", convolve_integers},
    {"DequantizeLinear", dequantize_linearly, {.statistics = 0b10}},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger", multiply_integers},
    {"QLinearConv", convolve_quantized, {.statistics = 0b1010010}},
    {"QLinearMatMul", multiply_quantized, {.statistics = 0b1010010}},
    {"QuantizeLinear", quantize_linearly, {.statistics = 0b10}},
});

}  // namespace rt::detail::onnx
