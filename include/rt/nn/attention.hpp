#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <rt/nn/layer.hpp>
#include <rt/nn/linear.hpp>
#include <rt/ops/attention.hpp>

namespace rt::nn {

struct MultiHeadAttentionOptions {
  /// The rate at which weights are dropped in training.
  double dropout = 0;
  bool bias = true;
  /// The features of keys and of values, if they differ from those of queries.
  std::optional<std::int64_t> key_size{};
  std::optional<std::int64_t> value_size{};
  bool batch_first = false;
  DType dtype = float32;
};

/// What varies from one call of a `MultiHeadAttention` to the next.
struct AttentionCall {
  /// Broadcasts to [batch, heads, queries, keys]. A bool keeps the scores where it holds, as for
  /// `rt::attention`; PyTorch's layer has the opposite rule. A float is added to them.
  Tensor mask{};
  bool is_causal = false;
  Phase phase = Phase::inference;
};

/// Sequences are [length, batch, features], or [batch, length, features] with `batch_first`, or
/// [length, features].
class MultiHeadAttention {
 public:
  MultiHeadAttention(AbstractContext& context, std::int64_t size, std::int64_t heads,
                     const MultiHeadAttentionOptions& options = {})
      : out_proj(detail::checked("MultiHeadAttention", context,
                                 {size, heads, options.key_size.value_or(size),
                                  options.value_size.value_or(size)},
                                 options.dtype),
                 size, size, {.bias = false, .dtype = options.dtype}),
        in_proj_bias(detail::filled_if(options.bias, context, {3 * size}, 0, options.dtype)),
        size_(size),
        heads_(heads),
        options_(options) {
    if (size % heads != 0) {
      fail(Code::invalid_argument, "MultiHeadAttention: ", size, " features do not divide among ",
           heads, " heads");
    }
    detail::require_fraction("MultiHeadAttention", "dropout", options.dropout);
    out_proj.bias = detail::filled_if(options.bias, context, {size}, 0, options.dtype);
    const auto add_weight = [&](std::int64_t rows, std::int64_t columns) {
      const double glorot_bound = std::sqrt(6 / static_cast<double>(rows + columns));
      in_proj.push_back(uniform_variable(context, {rows, columns}, glorot_bound, options.dtype));
    };
    const Dims inputs{size, options.key_size.value_or(size), options.value_size.value_or(size)};
    if (inputs == Dims::filled(3, size)) {
      add_weight(3 * size, size);
    } else {
      for (const std::int64_t columns : inputs) add_weight(size, columns);
    }
  }

  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionCall& call = {}) const {
    const int rank = query.rank();
    if ((rank != 2 && rank != 3) || key.rank() != rank || value.rank() != rank) {
      fail(Code::invalid_argument, "MultiHeadAttention: the query ", query.shape(), ", the key ",
           key.shape(), " and the value ", value.shape(), " all need 3 axes, or all 2");
    }
    const Tensor q = heads_of(project(query, 0));
    const Tensor k = heads_of(project(key, 1));
    const Tensor v = heads_of(project(value, 2));
    const double rate = call.phase == Phase::training ? options_.dropout : 0;
    return out_proj(joined(
        attention(q, k, v, {.mask = call.mask, .is_causal = call.is_causal, .dropout = rate})));
  }

  /// Self-attention.
  Tensor operator()(const Tensor& x, const AttentionCall& call = {}) const {
    return (*this)(x, x, x, call);
  }

  [[nodiscard]] Members members() const {
    Members all{{"in_proj_bias", in_proj_bias}, {"out_proj", out_proj}};
    if (in_proj.size() == 1) return {{"", all}, {"in_proj_weight", in_proj[0]}};
    return {{"", all},
            {"q_proj_weight", in_proj[0]},
            {"k_proj_weight", in_proj[1]},
            {"v_proj_weight", in_proj[2]}};
  }

  Linear out_proj;
  /// The weights for queries, keys and values: three, or one with all of their rows.
  std::vector<Variable> in_proj;
  std::optional<Variable> in_proj_bias;

 private:
  [[nodiscard]] Tensor project(const Tensor& x, int role) const {
    const auto rows_of = [&](const Tensor& all) {
      return slice(all, 0, role * size_, (role + 1) * size_);
    };
    const Tensor weight =
        in_proj.size() == 1 ? rows_of(in_proj[0]) : in_proj[static_cast<std::size_t>(role)];
    return linear(x, weight, in_proj_bias ? rows_of(*in_proj_bias) : Tensor());
  }

  /// From a sequence to [batch, heads, length, size], without the batch if it has none.
  [[nodiscard]] Tensor heads_of(const Tensor& x) const {
    Shape shape = x.shape().with(-1, heads_);
    shape.push_back(size_ / heads_);
    const Tensor split = reshape(x, shape);
    if (x.rank() == 2) return permute_dims(split, {1, 0, 2});
    return permute_dims(split, options_.batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3});
  }

  /// The inverse of `heads_of`.
  [[nodiscard]] Tensor joined(const Tensor& x) const {
    const Axes batched = options_.batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3};
    const Tensor split = permute_dims(x, x.rank() == 3 ? Axes{1, 0, 2} : batched);
    return reshape(split, split.shape().range(0, x.rank() - 1).with(-1, size_));
  }

  std::int64_t size_;
  std::int64_t heads_;
  MultiHeadAttentionOptions options_;
};

}  // namespace rt::nn
