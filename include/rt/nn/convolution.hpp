#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <rt/nn/layer.hpp>
#include <rt/ops/convolution.hpp>

/// Convolutions over [batch, channels, ...]. The kernel has a size for each spatial axis, of which
/// there are 1 to 3.
namespace rt::nn {
namespace detail {

struct Convolution {
  /// The weight is [rows, columns / groups, kernel...].
  Convolution(std::string_view layer, AbstractContext& context, const Shape& channels,
              std::int64_t out, const Dims& kernel, const ConvOptions& how, LayerOptions options)
      : weight(checked(layer, context, channels, options.dtype)), geometry(how) {
    if (kernel.empty() || kernel.rank() > 3) {
      fail(Code::invalid_argument, layer, ": the kernel ", kernel, " needs 1 to 3 sizes");
    }
    checked(layer, context, kernel, options.dtype);
    if (how.groups < 1 || channels[0] % how.groups != 0 || channels[1] % how.groups != 0) {
      fail(Code::invalid_argument, layer, ": the channels ", channels, " do not divide into ",
           how.groups, " groups");
    }
    Shape shape{channels[0], channels[1] / how.groups};
    for (const std::int64_t size : kernel) shape.push_back(size);
    const double bound = bound_for(shape[1] * kernel.product());
    weight = uniform_variable(context, shape, bound, options.dtype);
    bias = uniform_if(options.bias, context, {out}, bound, options.dtype);
  }

  [[nodiscard]] Members members() const { return {{"weight", weight}, {"bias", bias}}; }

  Variable weight;
  std::optional<Variable> bias;
  ConvOptions geometry;
};

}  // namespace detail

struct Conv : detail::Convolution {
  Conv(AbstractContext& context, std::int64_t in, std::int64_t out, const Dims& kernel,
       const ConvOptions& how = {}, LayerOptions options = {})
      : Convolution("Conv", context, {out, in}, out, kernel, how, options) {}

  Tensor operator()(const Tensor& x) const {
    return bias ? conv(x, weight, *bias, geometry) : conv(x, weight, geometry);
  }
};

struct ConvTranspose : detail::Convolution {
  ConvTranspose(AbstractContext& context, std::int64_t in, std::int64_t out, const Dims& kernel,
                const ConvOptions& how = {}, LayerOptions options = {})
      : Convolution("ConvTranspose", context, {in, out}, out, kernel, how, options) {}

  Tensor operator()(const Tensor& x) const {
    return bias ? conv_transpose(x, weight, *bias, geometry) : conv_transpose(x, weight, geometry);
  }
};

}  // namespace rt::nn
