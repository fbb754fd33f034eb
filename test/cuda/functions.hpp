#pragma once

#include <cstdint>
#include <utility>

#include <rt/api.hpp>
#include <rt/control_flow.hpp>

/// Functions that are exact on small integers.
namespace rt::test {

/// The inner size of a product that is left to cuBLASLt.
constexpr std::int64_t deep = 1028;

inline Tensor many_launches(const Tensor& x, const Tensor& weight) {
  const Tensor product = matmul(flip(x * 2, 1) + 1, weight);
  return flip(product - max(product, {0}, keepdims), 0) + flip(sum(product * 3, {1}, keepdims), 0);
}

inline Tensor few_small_steps(const Tensor& x, const Tensor& weight) {
  const Tensor hidden = relu(matmul(x, weight) + slice(weight, 0, 0, 1));
  const Tensor scores = matmul(hidden, matrix_transpose(weight));
  return scores - max(scores, {1}, keepdims) + sum(hidden);
}

/// The last state, and then its change in each turn.
inline Tensor recurrence(const Tensor& first, const Tensor& inputs, const Tensor& weight) {
  const auto turn = [&](const Tensor& state, const Tensor& x) {
    const Tensor next = minimum(maximum(flip(matmul(state, weight * 2) + x, 1), -3), 3);
    return std::pair(next, next - state);
  };
  const auto [last, changes] = scan(turn, first, inputs);
  return concat({expand_dims(last, 0), changes}, 0);
}

}  // namespace rt::test
