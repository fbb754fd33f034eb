#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <utility>

#include <rt/control_flow.hpp>
#include <rt/onnx/operators/indexing.hpp>

/// Linear algebra.
namespace rt::detail::onnx {

inline Values gemm(Call& in) {
  const auto scaled = [&](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const auto operand = [&](std::size_t input, bool is_transposed) {
    const Tensor x = astype(in[input], widened(in[input].dtype()));
    return is_transposed && x.rank() > 1 ? matrix_transpose(x) : x;
  };
  require_rank(in[1], 2, 2);
  const Tensor left = operand(0, in.flag("transA"));
  Tensor y = scaled(matmul(left, operand(1, in.flag("transB"))), in.real("alpha", 1));
  if (in.has(2) && in.real("beta", 1) != 0)
    y += scaled(broadcast_to(operand(2, false), y.shape()), in.real("beta", 1));
  return {astype(y, in[0].dtype())};
}

/// Each group multiplies every row, which takes less memory than a matrix for each selection.
inline Values grouped_product(Call& in) {
  require_rank(in[0], 2, 2);
  require_rank(in[1], 3, 3);
  require_rank(in[2], 2, 2);
  const DType wide = widened(in[0].dtype());
  Tensor all = matmul(astype(in[0], wide), in.flag("transB") ? matrix_transpose(in[1]) : in[1]);
  if (in.has(3)) all += expand_dims(in[3], 1);
  return {astype(take_along_axis(permute_dims(all, {1, 0, 2}), expand_dims(in[2], 2), 1),
                 in[0].dtype())};
}

/// Gaussian elimination with partial pivoting, in float64.
inline Values determinant(Call& in) {
  require_rank(in[0], 2);
  const std::int64_t size = in[0].size(-1);
  require(in[0].size(-2) == size, "the matrices of ", in[0].shape(), " are not square");
  const Shape batch = in[0].shape().range(0, in[0].rank() - 2);
  if (size == 0) return {in.context().ones(batch, in[0].dtype())};
  const Tensor matrices = reshape(astype(in[0], float64), {batch.product(), size, size});
  const Tensor rows = places_along(matrices, 1);
  const auto eliminate = [&](const Tensor& before, const Tensor& step) {
    const Tensor k = reshape(step, {1, 1, 1});
    const Tensor best =
        argmax(where(rows >= k, abs(take_along_axis(before, k, 2)), -1), 1, keepdims);
    const Tensor swapped =
        take_along_axis(before, where(rows == k, best, where(rows == best, k, rows)), 1);
    const Tensor pivot_row = take_along_axis(swapped, k, 1);
    const Tensor pivot = take_along_axis(pivot_row, k, 2);
    const Tensor factors =
        where(rows > k, take_along_axis(swapped, k, 2) / where(pivot == 0, 1, pivot), 0);
    return std::pair(swapped - factors * pivot_row, where(best == k, pivot, -pivot));
  };
  const Tensor pivots = scan(eliminate, matrices, in.context().arange(size)).second;
  return {astype(reshape(prod(pivots, 0), batch), in[0].dtype())};
}

// clang-format off
inline constexpr auto product_operators = std::to_array<Operator>({
    {"Det", determinant, unfolded},
    {"Einsum", [](Call& in) { return Values{einsum(in.text("equation"), tensors_in(in.values()))}; }},
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_product},
    {"MatMul", [](Call& in) { return Values{matmul(in[0], in[1])}; }},
});
// clang-format on

}  // namespace rt::detail::onnx
