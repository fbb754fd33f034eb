#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/onnx/operators/indexing.hpp>

namespace rt::detail::onnx {

/// [batch, length, heads * size] as [batch, heads, length, size]. Four axes are that already.
inline Tensor split_heads(const Call& in, const Tensor& x, std::string_view attribute) {
  require_rank(x, 3, 4);
  if (x.rank() == 4) return x;
  const std::int64_t heads = bounded(attribute, in.integer(attribute), 1);
  return permute_dims(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

inline Tensor join_heads(const Tensor& x) {
  return reshape(permute_dims(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

/// With each head repeated, so that there are `heads`.
inline Tensor share_heads(const Tensor& x, std::int64_t heads) {
  require(x.size(1) > 0 && heads % x.size(1) == 0, heads, " heads cannot share ", x.size(1));
  return x.size(1) == heads ? x : repeat(x, heads / x.size(1), 1);
}

/// Where the positions alone let a query see a key; empty for everywhere.
inline Tensor visible_keys(const Call& in, std::int64_t queries, std::int64_t keys) {
  const Tensor key = in.context().arange(keys);
  Tensor query = expand_dims(in.context().arange(queries), 1);
  Tensor visible;
  const auto limit = [&](const Tensor& more) {
    visible = visible.has_value() ? visible & more : more;
  };
  if (in.has(4)) query += in[4].size(2);
  if (in.has(6)) {
    const Tensor lengths = reshape(in[6], {in[6].size(), 1, 1, 1});
    query += lengths - queries;
    limit(key < lengths);
  }
  if (in.flag("is_causal")) limit(key <= query);
  if (const std::int64_t left = in.integer("left_window_size", -1); left >= 0)
    limit(query - key <= left);
  if (const std::int64_t right = in.integer("right_window_size", -1); right >= 0)
    limit(key - query <= right);
  return visible;
}

/// What is added to the scores; empty for nothing.
inline Tensor attention_bias(const Call& in, const Tensor& q, std::int64_t keys) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const Tensor zero = in.context().zeros({}, q.dtype());
  Tensor bias;
  if (in.has(3)) {
    require_rank(in[3], 1, 4);
    bias = in[3].dtype() == bool_ ? where(in[3], zero, hidden) : astype(in[3], q.dtype());
    const Dims none = Dims::filled(bias.rank(), 0);
    // Opset 23 broadcasts a mask. Later ones hide the keys past its end.
    if (bias.size(-1) < keys && (in.opset() >= 24 || bias.size(-1) != 1))
      bias = pad(bias, none, none.with(-1, keys - bias.size(-1)), Border::constant, hidden);
  }
  const Tensor visible = visible_keys(in, q.size(2), keys);
  if (!visible.has_value()) return bias;
  return where(visible, bias.has_value() ? bias : zero, hidden);
}

/// The result, and the scores at the stage that the node asks for.
inline std::pair<Tensor, Tensor> attend_in_stages(const Call& in, const Tensor& scaled,
                                                  const Tensor& v, const Tensor& bias) {
  const double cap = in.real("softcap", 0);
  const Tensor capped = cap > 0 ? tanh(scaled / cap) * cap : scaled;
  const Tensor biased = bias.has_value() ? capped + bias : capped;
  const Tensor is_blind = all(biased == -std::numeric_limits<double>::infinity(), -1, keepdims);
  const Tensor weights = where(is_blind, 0, softmax(where(is_blind, 0, biased)));
  const std::array stages{scaled, capped, biased, weights};
  const auto stage = static_cast<std::size_t>(in.integer("qk_matmul_output_mode", 0));
  require(stage < stages.size(), "qk_matmul_output_mode is out of range");
  return {matmul(weights, v), stages.at(stage)};
}

inline Values attend(Call& in) {
  const DType dtype = in[0].dtype();
  const auto with_past = [&](std::size_t input, std::size_t past) {
    const Tensor now = split_heads(in, in[input], "kv_num_heads");
    return in.has(past) ? concat({in[past], now}, 2) : now;
  };
  const Tensor keys = with_past(1, 4);
  const Tensor values = with_past(2, 5);
  const Tensor q = astype(split_heads(in, in[0], "q_num_heads"), widened(dtype));
  const Tensor k = astype(keys, q.dtype());
  const Tensor v = astype(values, q.dtype());
  const Tensor bias = attention_bias(in, q, k.size(2));
  const double scale = in.real("scale", 1 / std::sqrt(static_cast<double>(q.size(3))));
  const auto finish = [&](const Tensor& y) {
    return astype(in[0].rank() == 3 ? join_heads(y) : y, dtype);
  };
  if (!in.wants(3) && in.real("softcap", 0) <= 0) {
    return {finish(attention(q, k, v, {.mask = bias, .scale = scale})), keys, values};
  }
  const Tensor scaled = matmul(q, matrix_transpose(share_heads(k, q.size(1)))) * scale;
  const auto [y, scores] = attend_in_stages(in, scaled, share_heads(v, q.size(1)), bias);
  return {finish(y), keys, values, astype(scores, dtype)};
}

inline Values rotate_by_position(Call& in) {
  const Tensor x = split_heads(in, in[0], "num_heads");
  const std::int64_t given = in.integer("rotary_embedding_dim", 0);
  const std::int64_t width = given != 0 ? given : x.size(3);
  const auto table = [&](std::size_t input) {
    return expand_dims(in.has(3) ? take(in[input], in[3]) : in[input], 1);
  };
  const Tensor cosine = table(1);
  const Tensor sine = table(2);
  require(2 * cosine.size(-1) == width, "its tables do not have half of ", width, " columns");
  const bool is_interleaved = in.flag("interleaved");
  const Tensor a = is_interleaved ? slice(x, 3, 0, width, 2) : slice(x, 3, 0, width / 2);
  const Tensor b = is_interleaved ? slice(x, 3, 1, width, 2) : slice(x, 3, width / 2, width);
  const Tensor pairs =
      stack({cosine * a - sine * b, sine * a + cosine * b}, is_interleaved ? 4 : 3);
  Tensor y = reshape(pairs, x.shape().with(3, width));
  if (width < x.size(3)) y = update_slice(x, y, 3, 0);
  return {in[0].rank() == 3 ? join_heads(y) : y};
}

/// A recurrence over a matrix for each head, in float32.
inline Values attend_linearly(Call& in) {
  enum Rule : std::uint8_t { linear = 0, gated = 1, delta = 2, both = 3 };
  const Rule rule = in.choice<Rule>(
      "update_rule",
      {{"gated_delta", both}, {"linear", linear}, {"gated", gated}, {"delta", delta}});
  require(((rule & gated) != 0) == in.has(4) && ((rule & delta) != 0) == in.has(5),
          "its inputs do not fit its update_rule");
  for (const std::size_t input : {0U, 1U, 2U}) require_rank(in[input], 3, 3);
  const std::string_view state_heads =
      in.integer("v_num_heads", 0) > 0 ? "v_num_heads" : "kv_num_heads";
  const auto split = [&](std::size_t input, std::string_view heads) {
    return split_heads(in, astype(in[input], float32), heads);
  };
  const Tensor v = split(2, state_heads);
  const Tensor k = share_heads(split(1, "kv_num_heads"), v.size(1));
  Tensor q = split(0, "q_num_heads");
  if (q.size(1) < v.size(1)) q = share_heads(q, v.size(1));
  const Shape shape{v.size(0), v.size(1), k.size(3), v.size(3)};

  // Each is [length, batch, heads, rows, columns].
  const auto columns = [](const Tensor& x) {
    return expand_dims(permute_dims(x, {2, 0, 1, 3}), 4);
  };
  const Tensor ones = in.context().ones({v.size(2), 1, 1, 1, 1});
  const std::array rows{
      columns(q), columns(k), matrix_transpose(columns(v)),
      in.has(4) ? exp(columns(split(4, state_heads))) : ones,
      in.has(5) ? columns(permute_dims(expand_dims(astype(in[5], float32), 3), {0, 2, 1, 3}))
                : ones};
  const auto step = [&](const Tensor& before, const std::array<Tensor, 5>& row) {
    const auto& [query, key, value, decay, rate] = row;
    const Tensor decayed = before * decay;
    const Tensor state =
        decayed + key * (in.has(5) ? rate * (value - sum(decayed * key, 2, keepdims)) : value);
    return std::pair(state, std::pair(sum(query * share_heads(state, query.size(1)), 2), state));
  };
  const Tensor first =
      in.has(3) ? astype(reshape(in[3], shape), float32) : in.context().zeros(shape);
  const auto [last, results] = scan(step, first, rows);
  const double scale = in.real("scale", 0);
  const Tensor y =
      results.first * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(shape[2])));
  const DType state_dtype = in[in.has(3) ? 3 : 0].dtype();
  return {astype(join_heads(permute_dims(y, {1, 2, 0, 3})), in[0].dtype()),
          astype(last, state_dtype), astype(moveaxis(results.second, 0, 1), state_dtype)};
}

inline constexpr auto attention_operators = std::to_array<Operator>({
    {"Attention", attend},
    {"LinearAttention", attend_linearly, unfolded},
    {"RotaryEmbedding", rotate_by_position, {.statistics = 0b110}},
});

}  // namespace rt::detail::onnx
