#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include <rt/core/abstract_function.hpp>
#include <rt/ops/elementwise.hpp>

/// Makes elementwise composites out of plain functions of one to three tensors.
namespace rt::detail::math {

/// A number in the dtype of `like`.
inline Tensor constant(const Tensor& like, double number) {
  return like.state().runtime->literal(like.dtype(), number);
}

inline Tensor widen(const Tensor& x) { return astype(x, widened(x.dtype())); }

inline void require_numeric(std::string_view op, DType dtype) {
  if (dtype != bool_) return;
  fail(Code::invalid_argument, op, ": needs a numeric dtype, and got bool; convert it with astype");
}

template <class... Parameters>
constexpr std::size_t arity(Tensor (* /*function*/)(Parameters...)) {
  return sizeof...(Parameters);
}

template <auto Function>
Tensor call(std::span<const Tensor> x) {
  if constexpr (arity(Function) == 1) return Function(x[0]);
  if constexpr (arity(Function) == 2) return Function(x[0], x[1]);
  if constexpr (arity(Function) == 3) return Function(x[0], x[1], x[2]);
}

inline TensorList arguments_of(Inputs inputs, bool widens) {
  TensorList arguments;
  for (const Tensor* input : inputs) arguments.push_back(widens ? widen(*input) : *input);
  return arguments;
}

/// A decomposition that computes in the dtypes of its inputs.
template <auto Function>
void as_given(const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
  y[0] = call<Function>(arguments_of(x, false));
}

/// A decomposition that computes in 32 or 64 bits, and rounds once to the dtype of the first input.
template <auto Function>
void as_widened(const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
  y[0] = astype(call<Function>(arguments_of(x, true)), x[0]->dtype());
}

/// The first input is the gradient of a result, and the others are the arguments of `Slope`.
template <auto Slope>
void chain_rule(const Operation& /*op*/, Inputs x, std::span<Tensor> y) {
  const Tensor slope = call<Slope>(arguments_of(x.subspan(1), true));
  y[0] = astype(widen(*x[0]) * slope, x[0]->dtype());
}

/// The gradient is a composite too, so that it is one kernel when it runs eagerly.
inline Tensor pull_back(const Composite& chain, const Backward& op) {
  InlineVector<const Tensor*, 4> inputs;
  inputs.push_back(op.output_gradients.data());
  for (const Tensor& input : op.inputs) inputs.push_back(&input);
  return detail::apply(*op.outputs[0].state().runtime, {.op = Op::composite, .composite = &chain},
                       inputs);
}

template <auto... Slopes>
Tensor by_slopes(const Backward& op, std::size_t input) {
  static constexpr std::array chains{Composite{"elementwise_gradient", chain_rule<Slopes>}...};
  return input < chains.size() ? pull_back(chains.at(input), op) : Tensor();
}

inline Tensor fused(const Composite& op, const Tensor& x) {
  return apply_op({.op = Op::composite, .composite = &op}, x);
}

/// `op` on operands converted to `dtype`.
inline Tensor fused(const Composite& op, DType dtype, const Operand& a, const Operand& b) {
  Runtime* runtime = a.is_number() ? b.runtime() : a.runtime();
  if (runtime == nullptr) {
    fail(Code::invalid_argument, op.name, ": needs a tensor, and got two numbers");
  }
  Tensor a_holder;
  Tensor b_holder;
  const Tensor& left = a.as(dtype, *runtime, a_holder);
  const Tensor& right = b.as(dtype, *runtime, b_holder);
  broadcast_shapes(op.name, left.shape(), right.shape());  // Throws in the name of `op`.
  return apply_op({.op = Op::composite, .composite = &op}, left, right);
}

/// An elementwise function of floats, with its derivatives. io/own_formulas.hpp lists each one.
struct Formula {
  Composite op;
  std::size_t inputs = 1;

  /// The `parameters` keep the precision of the arithmetic, even beside a 16-bit tensor.
  template <class... Numbers>
  Tensor operator()(const Tensor& x, Numbers... parameters) const {
    require_floating(op.name, x.dtype());
    return apply_op({.op = Op::composite, .composite = &op}, x,
                    x.state().runtime->literal(widened(x.dtype()), parameters)...);
  }

  [[nodiscard]] Tensor of_pair(const Operand& a, const Operand& b) const {
    const DType dtype = common_dtype(a, b);
    require_floating(op.name, dtype);
    return fused(op, dtype, a, b);
  }

  /// For inputs that come by neither of those ways.
  [[nodiscard]] bool accepts(std::span<const Tensor> given) const {
    const auto fits = [&](const Tensor& x) {
      return is_floating(x.dtype()) && widened(x.dtype()) == widened(given[0].dtype());
    };
    return given.size() == inputs && std::ranges::all_of(given, fits);
  }
};

/// `Slopes` take the arguments of `Value`, and give its derivative by each in turn; any further
/// argument gets no gradient. They are differentiated for higher orders, and `Value` never is.
template <auto Value, auto... Slopes>
constexpr Formula formula(std::string_view name,
                          decltype(Composite::decompose) decompose = as_widened<Value>) {
  return {{.name = name,
           .decompose = decompose,
           .gradient = by_slopes<Slopes...>,
           .is_elementwise = true},
          arity(Value)};
}

}  // namespace rt::detail::math
