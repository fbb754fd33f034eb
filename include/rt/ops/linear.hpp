#pragma once

#include <cstdint>
#include <optional>

#include <rt/ops/indexing.hpp>
#include <rt/ops/linalg.hpp>
#include <rt/ops/network_inputs.hpp>

namespace rt {

/// `x weightᵀ + bias`, for `x` of [..., in], `weight` of [out, in] and `bias` of [out] or absent.
inline Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
  if (x.rank() == 0 || weight.rank() != 2 || x.size(-1) != weight.size(1)) {
    fail(Code::invalid_argument, "linear: the input ", x.shape(), " and the weight ",
         weight.shape(), " are not [..., in] and [out, in]");
  }
  detail::network::require_shape("linear", "bias", bias, {weight.size(0)});
  DType dtype = result_type(x.dtype(), weight.dtype());
  if (dtype == bool_) fail(Code::invalid_argument, "linear: needs a numeric dtype, and got bool");
  if (bias.has_value()) dtype = result_type(dtype, bias.dtype());
  const DType wide = widened(dtype);
  const Shape rows{x.shape().range(0, x.rank() - 1).product(), x.size(-1)};
  const Tensor product = matmul(reshape(astype(x, wide), rows), matrix_transpose(weight));
  const Tensor y = reshape(product, x.shape().with(-1, weight.size(0)));
  return astype(bias.has_value() ? y + bias : y, dtype);
}

/// The row of the matrix `table` for each index, along a new last axis. A negative index is out of
/// range. The row at `padding_index` gets no gradient.
inline Tensor embedding(const Tensor& indices, const Tensor& table,
                        std::optional<std::int64_t> padding_index = std::nullopt) {
  using namespace detail::network;
  require_integers("embedding", "indices", indices);
  if (table.rank() != 2) {
    fail(Code::invalid_argument, "embedding: the table ", table.shape(), " is not a matrix");
  }
  if (padding_index && (*padding_index < 0 || *padding_index >= table.size(0))) {
    fail(Code::invalid_argument, "embedding: the padding index ", *padding_index,
         " is not a row of the table ", table.shape());
  }
  const Tensor checked = without_wrapping(indices, table.size(0));
  Tensor rows = take(table, checked);
  if (!padding_index) return rows;
  return where(expand_dims(checked == *padding_index, -1), stop_gradient(rows), rows);
}

}  // namespace rt
