#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <rt/ops/dropout.hpp>
#include <rt/ops/linalg.hpp>
#include <rt/ops/network_inputs.hpp>
#include <rt/ops/reduction.hpp>

namespace rt {

struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. A bool keeps the scores where it holds, and a float
  /// is added to them.
  Tensor mask{};
  /// Query `i` sees only the keys up to `i`. This applies on top of the mask.
  bool is_causal = false;
  /// The factor of the scores; by default one over the square root of a query's size.
  std::optional<double> scale{};
  /// The rate at which weights are dropped.
  double dropout = 0;
};

namespace detail::network {

/// The index of each element along the last axis, or the one before, counted from `first`.
inline Tensor indices_along(const Tensor& x, int axis, std::int64_t first = 0) {
  const std::int64_t end = first + x.size(axis);
  const Tensor indices =
      slice(x.context().arange(end, end > INT32_MAX ? int64 : int32), 0, first, end);
  return broadcast_to(reshape(indices, Shape{1, 1}.with(axis, x.size(axis))), x.shape());
}

/// [is causal] or [is causal, the index of the first query] (scores, scale, mask)
inline void compute_masked_softmax(const Operation& op, Inputs in, std::span<Tensor> out) {
  const Tensor& mask = *in[2];
  Tensor scores = *in[0] * *in[1];
  scores = mask.dtype() == bool_ ? where(mask, scores, minus_infinity) : scores + mask;
  if (op.ints[0] != 0) {
    const std::int64_t first = op.ints.rank() > 1 ? op.ints[1] : 0;
    scores = where(indices_along(scores, -1) <= indices_along(scores, -2, first), scores,
                   minus_infinity);
  }
  const Tensor peak = max(scores, -1, keepdims);
  const Tensor is_masked = peak == minus_infinity;
  const double lowest = scores.dtype() == float64 ? -DBL_MAX : -FLT_MAX;
  const Tensor weights = exp(scores - maximum(peak, lowest));
  out[0] = weights * (1 / where(is_masked, 1, sum(weights, -1, keepdims)));
}

/// (weights, their gradient, scale)
inline void compute_masked_softmax_gradient(const Operation& /*op*/, Inputs in,
                                            std::span<Tensor> out) {
  const Tensor& weights = *in[0];
  const Tensor& gradient = *in[1];
  out[0] = weights * (gradient - sum(gradient * weights, -1, keepdims)) * *in[2];
}

inline Tensor masked_softmax_gradient(const Backward& op, std::size_t input) {
  static constexpr Composite rule{"masked_softmax_gradient", compute_masked_softmax_gradient};
  if (input == 1) return {};
  const Tensor& weights = op.outputs[0];
  return apply_op(operation_of(rule), weights, op.output_gradients[0],
                  input == 0 ? op.inputs[1] : number_for(weights, 1));
}

inline const Composite& masked_softmax_op() {
  static constexpr Composite op{"masked_softmax", compute_masked_softmax, masked_softmax_gradient};
  return op;
}

inline void check_mask(const Tensor& mask, const Shape& scores) {
  require_broadcast("attention", "mask", mask, scores);
  if (mask.has_value() && is_integer(mask.dtype())) {
    fail(Code::invalid_argument, "attention: the mask is ", mask.dtype(),
         "; give a bool that keeps scores, as in mask != 0, or a float that is added to them");
  }
}

inline Tensor masked_softmax(const Tensor& scores, double scale, const AttentionOptions& options,
                             std::int64_t first_query = 0) {
  const Tensor& mask = options.mask;
  check_mask(mask, scores.shape());
  if (scores.size() == 0) return scores;
  return apply_op(operation_of(masked_softmax_op(), {options.is_causal ? 1 : 0, first_query}),
                  scores, number_for(scores, scale),
                  mask.has_value() && mask.dtype() == bool_ ? mask : term_for(scores, mask));
}

/// `matmul`, where each head of `b` serves a run of the heads of `a`. The rows of a run are taken
/// together, so `b` is never repeated.
inline Tensor product_by_heads(const Tensor& a, const Tensor& b) {
  if (a.rank() == 2 || a.size(-3) == b.size(-3)) return matmul(a, b);
  const std::int64_t run = a.size(-3) / b.size(-3);
  const Tensor runs = reshape(a, a.shape().with(-3, b.size(-3)).with(-2, run * a.size(-2)));
  const Tensor product = matmul(runs, b);
  return reshape(product, product.shape().with(-3, a.size(-3)).with(-2, a.size(-2)));
}

inline void check_attention(const Shape& q, const Shape& k, const Shape& v) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (holds) return;
    fail(Code::invalid_argument, "attention: the queries are ", q, ", the keys ", k,
         " and the values ", v, "; ", rule);
  };
  require(q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank(),
          "all need the axes [..., heads, length, size], or all [length, size]");
  require(q[-1] == k[-1], "queries and keys need the same size on the last axis");
  require(k[-2] == v[-2], "keys and values need the same length");
  if (q.rank() == 2) return;
  const auto serves = [&](std::int64_t heads) {
    return heads == q[-3] || (heads > 0 && q[-3] % heads == 0);
  };
  require(serves(k[-3]) && serves(v[-3]),
          "the number of heads of the keys, and of the values, must divide that of the queries");
  const auto batch = [](const Shape& shape) { return shape.range(0, shape.rank() - 3); };
  broadcast_shapes("attention", broadcast_shapes("attention", batch(q), batch(k)), batch(v));
}

inline Shape shape_of_scores(const Shape& q, const Shape& k) {
  const Shape keys = k.with(-2, 1).with(-1, k[-2]);
  return broadcast_shapes("attention", q.with(-1, 1), q.rank() > 2 ? keys.with(-3, 1) : keys);
}

/// How many queries to take at a time, so that their scores stay in the cache, their products are
/// not thin, and the graph does not swell.
inline std::int64_t queries_at_once(const Shape& scores) {
  constexpr std::int64_t most_scores = 1 << 19;
  constexpr std::int64_t fewest_queries = 96;
  constexpr std::int64_t most_blocks = 64;
  const std::int64_t blocks =
      std::min({scores.product() / most_scores, scores[-2] / fewest_queries, most_blocks});
  return blocks > 1 ? (scores[-2] - 1) / blocks + 1 : scores[-2];
}

}  // namespace detail::network

/// `softmax(scale * q kᵀ + mask) v`, on the axes [..., heads, length, size]. `k` and `v` may have
/// fewer heads, of which each serves a run of those of `q`. A query that sees no key gives zeros.
inline Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                        const AttentionOptions& options = {}) {
  using namespace detail::network;
  for (const Tensor* x : {&q, &k, &v}) detail::require_floating("attention", x->dtype());
  check_attention(q.shape(), k.shape(), v.shape());
  require_fraction("attention", "dropout rate", options.dropout);
  const DType dtype = result_type(result_type(q.dtype(), k.dtype()), v.dtype());
  const auto size = static_cast<double>(q.size(-1) > 0 ? q.size(-1) : 1);
  const double scale = options.scale.value_or(1 / std::sqrt(size));
  const auto attend = [&](const Tensor& queries, const AttentionOptions& theirs,
                          std::int64_t first) {
    const Tensor scores = product_by_heads(astype(queries, widened(dtype)), matrix_transpose(k));
    const Tensor weights = masked_softmax(scores, scale, theirs, first);
    return astype(product_by_heads(dropout(weights, options.dropout), v), dtype);
  };
  const Shape all = shape_of_scores(q.shape(), k.shape());
  detail::check_shape("attention", all);
  const std::int64_t step = queries_at_once(all);
  if (step == all[-2] || options.dropout > 0) return attend(q, options, 0);
  check_mask(options.mask, all);
  const bool has_rows =
      options.mask.has_value() && options.mask.rank() > 1 && options.mask.size(-2) > 1;
  std::vector<Tensor> blocks;
  for (std::int64_t first = 0; first < all[-2]; first += step) {
    const std::int64_t end = std::min(first + step, all[-2]);
    AttentionOptions theirs = options;
    if (has_rows) theirs.mask = slice(options.mask, -2, first, end);
    blocks.push_back(attend(slice(q, -2, first, end), theirs, first));
  }
  return concat(blocks, -2);
}

}  // namespace rt
