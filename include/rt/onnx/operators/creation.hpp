#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/onnx/call.hpp>
#include <rt/ops.hpp>

/// Constants, ranges and random draws. A draw takes the context's sequence, whatever its `seed`.
namespace rt::detail::onnx {

inline Values constant(Call& in) {
  AbstractContext& context = in.context();
  if (const Attribute* value = in.attribute("value")) {
    require(value->tensor.has_value(), "its value is not a tensor");
    return {Value(value->tensor, true)};
  }
  const Scope now = eagerly(context);
  const auto known = [](const Tensor& x) { return Values{Value(x, true)}; };
  const auto list = [&](const auto& numbers) { return context.tensor(numbers, {numbers.size()}); };
  if (in.has("value_int")) return known(context.scalar(in.integer("value_int")));
  if (in.has("value_ints")) return known(list(in.integers("value_ints")));
  if (in.has("value_float")) return known(context.full({}, in.real("value_float")));
  if (in.has("value_floats")) return known(astype(list(in.reals("value_floats")), float32));
  fail(Code::unimplemented, "its value is not made of numbers");
}

inline Values constant_of_shape(Call& in) {
  const Shape shape = in.integers(0);
  const Attribute* value = in.attribute("value");
  const Tensor element = value != nullptr ? reshape(value->tensor, {}) : in.context().zeros({});
  return {broadcast_to(element, shape)};
}

inline Values range(Call& in) {
  const DType dtype = in[0].dtype();
  const auto between = [&](auto start, auto stop, auto step) {
    return Values{arange(in.context(), start, stop, step, dtype)};
  };
  // Braces fix the order of the reads, which may cut the trace.
  if (is_floating(dtype))
    return std::apply(between, std::array{in.real(0), in.real(1), in.real(2)});
  return std::apply(between, std::array{in.integer(0), in.integer(1), in.integer(2)});
}

inline Values eye_like(Call& in) {
  require_rank(in[0], 2, 2);
  const DType dtype = in.dtype("dtype", in[0].dtype());
  return {eye(in.context(), in[0].size(0), in[0].size(1), in.integer("k", 0), dtype)};
}

inline Spec spec_of_draw(const Call& in) {
  if (in.has(0)) return {in.dtype("dtype", in[0].dtype()), in[0].shape()};
  return {in.dtype("dtype", float32), in.integers("shape")};
}

inline Values draw_normal(Call& in) {
  const auto [dtype, shape] = spec_of_draw(in);
  return {in.context().normal(shape, dtype) * in.real("scale", 1) + in.real("mean", 0)};
}

inline Values draw_uniform(Call& in) {
  const auto [dtype, shape] = spec_of_draw(in);
  const double low = in.real("low", 0);
  return {in.context().uniform(shape, dtype) * (in.real("high", 1) - low) + low};
}

inline Values draw_bernoulli(Call& in) {
  const Tensor draws = in.context().uniform(in[0].shape(), widened(in[0].dtype()));
  return {astype(draws < in[0], in.dtype("dtype", in[0].dtype()))};
}

inline Values draw_classes(Call& in) {
  require_rank(in[0], 2, 2);
  const Tensor bounds = cumulative_sum(softmax(astype(in[0], float64)));
  const Tensor draws =
      in.context().uniform({in[0].size(0), in.integer("sample_size", 1), 1}, float64);
  const Tensor passed = expand_dims(slice(bounds, 1, 0, -1), 1) <= draws;
  return {astype(sum(passed, -1), in.dtype("dtype", int32))};
}

inline Values drop_out(Call& in) {
  const Tensor& x = in[0];
  const DType mask_dtype = in.opset() < 10 ? x.dtype() : bool_;
  const bool is_training = in.has(2) && in.integer(2) != 0;
  if (!is_training) return {x, broadcast_to(in.context().ones({}, mask_dtype), x.shape())};
  const DType wide = widened(x.dtype());
  const Tensor rate = in.has(1) ? astype(in[1], wide) : in.context().full({}, 0.5, wide);
  const Tensor is_kept = in.context().uniform(x.shape(), wide) >= rate;
  return {astype(where(is_kept, x / (1 - rate), 0), x.dtype()), is_kept};
}

// clang-format off
inline constexpr auto creation_operators = std::to_array<Operator>({
    {"Bernoulli", draw_bernoulli, unfolded},
    {"Constant", constant, unfolded},
    {"ConstantOfShape", constant_of_shape, {.settings = 0b1}},
    {"Dropout", drop_out, {.settings = 0b100, .folds = false}, 7},
    {"EyeLike", eye_like, {.types = 0b1}},
    {"Multinomial", draw_classes, unfolded},
    {"RandomNormal", draw_normal, unfolded},
    {"RandomNormalLike", draw_normal, unfolded},
    {"RandomUniform", draw_uniform, unfolded},
    {"RandomUniformLike", draw_uniform, unfolded},
    {"Range", range, {.settings = 0b111}},
});
// clang-format on

}  // namespace rt::detail::onnx
