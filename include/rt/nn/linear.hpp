#pragma once

#include <cstdint>
#include <optional>

#include <rt/nn/layer.hpp>
#include <rt/ops/linear.hpp>

namespace rt::nn {

/// From [..., in] to [..., out].
struct Linear {
  Linear(AbstractContext& context, std::int64_t in, std::int64_t out, LayerOptions options = {})
      : weight(uniform_variable(detail::checked("Linear", context, {in, out}, options.dtype),
                                {out, in}, detail::bound_for(in), options.dtype)),
        bias(detail::uniform_if(options.bias, context, {out}, detail::bound_for(in),
                                options.dtype)) {}

  Tensor operator()(const Tensor& x) const { return linear(x, weight, detail::read(bias)); }

  [[nodiscard]] Members members() const { return {{"weight", weight}, {"bias", bias}}; }

  Variable weight;
  std::optional<Variable> bias;
};

struct EmbeddingOptions {
  /// A row that starts as zeros, and gets no gradient.
  std::optional<std::int64_t> padding_index{};
  DType dtype = float32;
};

/// From integers of any shape to their vectors, along a new last axis.
struct Embedding {
  Embedding(AbstractContext& context, std::int64_t count, std::int64_t size,
            const EmbeddingOptions& options = {})
      : weight(detail::checked("Embedding", context, {count, size}, options.dtype)
                   .normal({count, size}, options.dtype)),
        padding_index(options.padding_index) {
    if (!padding_index) return;
    if (*padding_index < 0 || *padding_index >= count) {
      fail(Code::invalid_argument, "Embedding: the padding index is ", *padding_index,
           ", and must be from 0 to ", count - 1);
    }
    weight.assign(update_slice(weight, context.zeros({1, size}, options.dtype), 0, *padding_index));
  }

  Tensor operator()(const Tensor& indices) const {
    return embedding(indices, weight, padding_index);
  }

  [[nodiscard]] Members members() const { return {{"weight", weight}}; }

  Variable weight;
  std::optional<std::int64_t> padding_index;
};

}  // namespace rt::nn
