#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <rt/onnx/call.hpp>
#include <rt/ops.hpp>

namespace rt::detail::onnx {

template <Tensor (*Apply)(const Tensor&)>
Values of_one(Call& in) {
  return {Apply(in[0])};
}

/// Before opset 7, `axis` says where the second operand lines up with the first.
inline Tensor second_operand(const Call& in) {
  if (in.opset() >= 7 || !in.has("axis")) return in[1];
  Shape shape = in[1].shape();
  while (in.axis(in[0].shape(), {}) + shape.rank() < in[0].rank()) shape.push_back(1);
  return reshape(in[1], shape);
}

/// Whether an input can be a C++ number beside `other`, and so a constant of the kernel.
inline bool is_number_beside(const Value& value, const Tensor& other) {
  const Tensor& x = value.tensor;
  return value.is_known && other.is_traced() && x.size() == 1 && x.rank() <= other.rank() &&
         x.dtype() == other.dtype();
}

inline Operand number_in(const Tensor& x) {
  return visit(x.dtype(), [&](auto zero) { return Operand(x.item<decltype(zero)>()); });
}

inline Operand operand_beside(const Value& value, const Tensor& other) {
  return is_number_beside(value, other) ? number_in(value.tensor) : Operand(value.tensor);
}

template <Tensor (*Apply)(const Operand&, const Operand&)>
Values of_two(Call& in) {
  const Value second(second_operand(in), in.value(1).is_known && in.opset() >= 7);
  return {Apply(operand_beside(in.value(0), in[1]), operand_beside(second, in[0]))};
}

template <Tensor (*Apply)(const Operand&, const Operand&)>
Values of_many(Call& in) {
  Tensor result = in[0];
  for (std::size_t i = 1; i < in.inputs(); ++i) result = Apply(result, in[i]);
  return {result};
}

/// Integers round towards zero.
inline Tensor truncated_quotient(const Operand& a, const Operand& b) {
  Tensor quotient = floor_divide(a, b);
  if (!is_signed_integer(quotient.dtype())) return quotient;
  return where((quotient < 0) & (quotient * b != a), quotient + 1, quotient);
}

inline Values div(Call& in) {
  return is_floating(in[0].dtype()) ? of_two<divide>(in) : of_two<truncated_quotient>(in);
}

/// The result has the dtype of the base.
inline Values power(Call& in) {
  const Tensor& base = in[0];
  const Tensor exponent = second_operand(in);
  if (in.value(1).is_known && exponent.size() == 1 && exponent.rank() <= base.rank()) {
    const double number = in.real(1);
    if (number == 1) return {base};
    if (number == 2) return {base * base};
    if (number == 3 && size_of(base.dtype()) > 2) return {base * base * base};
  }
  DType dtype = widened(base.dtype());
  if (is_floating(dtype) != is_floating(exponent.dtype()) || exponent.dtype() == float64)
    dtype = float64;
  if (is_integer(dtype)) dtype = int64;
  return {astype(pow(astype(base, dtype), astype(exponent, dtype)), base.dtype())};
}

inline Values clip_between(Call& in) {
  Tensor x = in[0];
  if (in.has("min")) x = maximum(x, astype(in.context().scalar(in.real("min")), x.dtype()));
  if (in.has("max")) x = minimum(x, astype(in.context().scalar(in.real("max")), x.dtype()));
  if (in.has(1)) x = maximum(x, operand_beside(in.value(1), x));
  if (in.has(2)) x = minimum(x, operand_beside(in.value(2), x));
  return {x};
}

inline Values choose(Call& in) {
  return {where(in[0], operand_beside(in.value(1), in[2]), operand_beside(in.value(2), in[1]))};
}

inline Values is_infinite(Call& in) {
  const Tensor sign_counts =
      where(in[0] > 0, in.flag("detect_positive", true), in.flag("detect_negative", true));
  return {isinf(in[0]) & sign_counts};
}

inline Values shrink(Call& in) {
  const Tensor x = is_floating(in[0].dtype()) ? in[0] : astype(in[0], float64);
  const double bias = in.real("bias", 0);
  const double threshold = in.real("lambd", 0.5);
  return {
      astype(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), in[0].dtype())};
}

inline Values scaled_elu(Call& in) {
  return {elu(in[0], in.real("alpha", 1.67326319217681884765625)) *
          in.real("gamma", 1.05070102214813232421875)};
}

inline Tensor gelu_of(const Call& in, const Tensor& x) {
  return gelu(x, in.choice<Gelu>("approximate", {{"none", Gelu::exact}, {"tanh", Gelu::tanh}}));
}

inline Tensor swish_of(const Call& in, const Tensor& x) {
  const double slope = in.real("alpha", 1);
  return slope == 1 ? silu(x) : x * sigmoid(x * slope);
}

template <Tensor (*Activate)(const Call&, const Tensor&)>
Values gated(Call& in) {
  require(in[0].shape() == in[1].shape(), "the shapes ", in[0].shape(), " and ", in[1].shape(),
          " differ");
  const DType wide = widened(in[0].dtype());
  return {astype(Activate(in, astype(in[0], wide)) * astype(in[1], wide), in[0].dtype())};
}

inline Values shift(Call& in) {
  require(in.has("direction"), "the attribute direction is missing");
  const bool is_left = in.choice<bool>("direction", {{"LEFT", true}, {"RIGHT", false}});
  return is_left ? of_two<bitwise_left_shift>(in) : of_two<bitwise_right_shift>(in);
}

inline Values reinterpret(Call& in) {
  const DType dtype = dtype_from(in.integer("to"));
  const Tensor x = in[0].dtype() == bool_ ? astype(in[0], uint8) : in[0];
  return {dtype == bool_ ? astype(bitcast(x, uint8), bool_) : bitcast(x, dtype)};
}

// clang-format off
inline constexpr auto elementwise_operators = std::to_array<Operator>({
    {"Abs", of_one<abs>},
    {"Acos", of_one<acos>},
    {"Acosh", of_one<acosh>},
    {"Add", of_two<add>, relay},
    {"And", of_two<bitwise_and>, relay},
    {"Asin", of_one<asin>},
    {"Asinh", of_one<asinh>},
    {"Atan", of_one<atan>},
    {"Atanh", of_one<atanh>},
    {"BitCast", reinterpret},
    {"BitShift", shift},
    {"BitwiseAnd", of_two<bitwise_and>},
    {"BitwiseNot", of_one<bitwise_invert>},
    {"BitwiseOr", of_two<bitwise_or>},
    {"BitwiseXor", of_two<bitwise_xor>},
    {"Cast", [](Call& in) { return Values{astype(in[0], dtype_from(in.integer("to")))}; }, relay, 6},
    {"CastLike", [](Call& in) { return Values{astype(in[0], in[1].dtype())}; }, {.types = 0b10, .relays = true}},
    {"Ceil", of_one<ceil>, relay},
    {"Celu", [](Call& in) { return Values{celu(in[0], in.real("alpha", 1))}; }},
    {"Clip", clip_between},
    {"Cos", of_one<cos>},
    {"Cosh", of_one<cosh>},
    {"Div", div, relay},
    {"Elu", [](Call& in) { return Values{elu(in[0], in.real("alpha", 1))}; }},
    {"Equal", of_two<equal>, relay},
    {"Erf", of_one<erf>},
    {"Exp", of_one<exp>},
    {"Expm1", of_one<expm1>},
    {"Floor", of_one<floor>, relay},
    {"GeGLU", gated<gelu_of>},
    {"Gelu", [](Call& in) { return Values{gelu_of(in, in[0])}; }},
    {"Greater", of_two<greater>},
    {"GreaterOrEqual", of_two<greater_equal>},
    {"HardSigmoid", [](Call& in) { return Values{hard_sigmoid(in[0], in.real("alpha", 0.2), in.real("beta", 0.5))}; }},
    {"HardSwish", of_one<hard_swish>},
    {"IsInf", is_infinite},
    {"IsNaN", of_one<isnan>},
    {"LeakyRelu", [](Call& in) { return Values{leaky_relu(in[0], in.real("alpha", 0.01))}; }},
    {"Less", of_two<less>},
    {"LessOrEqual", of_two<less_equal>},
    {"Log", of_one<log>},
    {"Log1p", of_one<log1p>},
    {"Max", of_many<maximum>},
    {"Mean", [](Call& in) { return Values{of_many<add>(in)[0].tensor / in.inputs()}; }},
    {"Min", of_many<minimum>},
    {"Mish", of_one<mish>},
    {"Mod", [](Call& in) { return in.flag("fmod") ? of_two<fmod>(in) : of_two<remainder>(in); }},
    {"Mul", of_two<multiply>, relay},
    {"Neg", of_one<negative>, relay},
    {"Not", of_one<logical_not>, relay},
    {"Or", of_two<bitwise_or>, relay},
    {"PRelu", [](Call& in) { return Values{where(in[0] < 0, in[0] * in[1], in[0])}; }, {}, 7},
    {"Pow", power},
    {"Reciprocal", of_one<reciprocal>},
    {"Relu", of_one<relu>},
    {"Round", of_one<round>},
    {"Selu", scaled_elu, {}, 6},
    {"Shrink", shrink},
    {"Sigmoid", of_one<sigmoid>},
    {"Sign", of_one<sign>},
    {"Sin", of_one<sin>},
    {"Sinh", of_one<sinh>},
    {"Softplus", of_one<softplus>},
    {"Softsign", of_one<softsign>},
    {"Sqrt", of_one<sqrt>},
    {"Sub", of_two<subtract>, relay},
    {"Sum", of_many<add>},
    {"SwiGLU", gated<swish_of>},
    {"Swish", [](Call& in) { return Values{swish_of(in, in[0])}; }},
    {"Tan", of_one<tan>},
    {"Tanh", of_one<tanh>},
    {"ThresholdedRelu", [](Call& in) { return Values{where(in[0] > in.real("alpha", 1), in[0], 0)}; }},
    {"Where", choose},
    {"Xor", of_two<bitwise_xor>},
});
// clang-format on

}  // namespace rt::detail::onnx
