#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include <rt/api.hpp>
#include <rt/nn/members.hpp>

/// What layers have in common. A layer is a handle to its variables, which its copies share.
namespace rt::nn {

/// It is an argument, and not a state of the layer, so that a compiled function cannot be stale.
enum class Phase : std::uint8_t { inference, training };

struct LayerOptions {
  bool bias = true;
  DType dtype = float32;
};

/// A new variable, drawn evenly from `-bound` to `bound`.
inline Variable uniform_variable(AbstractContext& context, const Shape& shape, double bound,
                                 DType dtype = float32) {
  return Variable(astype((context.uniform(shape, widened(dtype)) * 2 - 1) * bound, dtype));
}

namespace detail {

/// PyTorch's bound for a layer in which each output has `fan_in` inputs.
inline double bound_for(std::int64_t fan_in) { return 1 / std::sqrt(static_cast<double>(fan_in)); }

/// Throws unless a layer can have these sizes and this dtype, and gives the context back, so that a
/// constructor can check before it makes its first variable.
inline AbstractContext& checked(std::string_view layer, AbstractContext& context, const Dims& sizes,
                                DType dtype) {
  if (!is_floating(dtype)) {
    fail(Code::invalid_argument, layer, ": needs a floating dtype, and got ", dtype);
  }
  for (const std::int64_t size : sizes) {
    if (size < 1) fail(Code::invalid_argument, layer, ": the sizes ", sizes, " must be 1 or more");
  }
  return context;
}

inline void require_fraction(std::string_view layer, std::string_view option, double value) {
  if (value >= 0 && value <= 1) return;
  fail(Code::invalid_argument, layer, ": ", option, " is ", value, ", and must be from 0 to 1");
}

/// Between [batch, length, features] and [length, batch, features].
inline Tensor swap_batch_and_length(const Tensor& x) { return permute_dims(x, {1, 0, 2}); }

inline std::optional<Variable> uniform_if(bool is_wanted, AbstractContext& context,
                                          const Shape& shape, double bound, DType dtype) {
  return is_wanted ? std::optional(uniform_variable(context, shape, bound, dtype)) : std::nullopt;
}

inline std::optional<Variable> filled_if(bool is_wanted, AbstractContext& context,
                                         const Shape& shape, double value, DType dtype) {
  return is_wanted ? std::optional(Variable(context.full(shape, value, dtype))) : std::nullopt;
}

/// The value, or the empty tensor that stands for an absent one.
inline Tensor read(const std::optional<Variable>& variable) {
  return variable ? Tensor(*variable) : Tensor();
}

}  // namespace detail
}  // namespace rt::nn
