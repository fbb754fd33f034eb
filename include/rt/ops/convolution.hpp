#pragma once

#include <cstdint>
#include <string_view>

#include <rt/ops/columns.hpp>
#include <rt/ops/convolution_parts.hpp>

/// Convolution of images with the axes [batch, channels, 1 to 3 spatial axes].
namespace rt {

/// Each `Dims` is empty for the default, or has one entry for all spatial axes, or one for each.
struct ConvOptions {
  Dims stride{};
  Dims padding{};        ///< Zeros on both sides.
  Dims padding_after{};  ///< Replaces `padding` at the far end of each axis.
  Dims dilation{};
  std::int64_t groups = 1;
  Dims output_padding{};  ///< Lengthens the result of `conv_transpose`.
};

namespace detail {

inline void refuse_output_padding(std::string_view op, const ConvOptions& options) {
  if (options.output_padding == Dims::filled(options.output_padding.rank(), 0)) return;
  fail(Code::invalid_argument, op, ": only conv_transpose takes output_padding, and this got ",
       options.output_padding);
}

inline Sweep filter_sweep(std::string_view op, const Shape& x, const Shape& weight,
                          const ConvOptions& options, bool is_transposed) {
  const int axes = checked_image(op, x);
  const std::int64_t groups = options.groups;
  if (groups < 1 || groups > largest_option || !filters_suit(x, weight, groups, is_transposed)) {
    fail(Code::invalid_argument, op, ": the weight ", weight, " does not suit the input ", x,
         " in ", groups, " groups; it needs the axes [",
         is_transposed ? "inputs, outputs / groups" : "outputs, inputs / groups", ", window...]");
  }
  Sweep sweep =
      sweep_of(op, axes, spatial_part(weight), options, {}, is_transposed ? -largest_option : 0);
  sweep.groups = groups;
  return sweep;
}

/// Runs a convolution and adds its bias in the wide dtype, so that the result is rounded once.
inline Tensor filtered(const Operation& operation, const Tensor& x, const Tensor& weight,
                       const Tensor& bias) {
  DType dtype = result_type(x.dtype(), weight.dtype());
  if (bias.has_value()) dtype = result_type(dtype, bias.dtype());
  if (dtype == bool_)
    fail(Code::invalid_argument, operation.name(), ": needs a numeric dtype, and got bool");
  const DType wide = widened(dtype);
  const Tensor image = astype(x, wide);
  const Tensor y = apply_op(operation, image, astype(weight, wide));
  if (!bias.has_value()) return astype(y, dtype);
  if (bias.shape() != Shape{y.size(1)}) {
    fail(Code::invalid_argument, operation.name(), ": the bias ", bias.shape(),
         " needs one element for each of ", y.size(1), " output channels");
  }
  const Shape channels = Shape::filled(y.rank() - 1, 1).with(0, y.size(1));
  return astype(y + reshape(astype(bias, wide), channels), dtype);
}

inline Sweep block_sweep(std::string_view op, const Shape& image, const Dims& block,
                         const ConvOptions& options) {
  refuse_output_padding(op, options);
  if (options.groups != 1)
    fail(Code::invalid_argument, op, ": takes no groups, and got ", options.groups);
  Sweep sweep = sweep_of(op, checked_image(op, image), block, options, {}).fitted(op, image);
  check_shape(op, sweep.window());
  return sweep;
}

}  // namespace detail

/// Slides each filter over `x` without flipping it. `weight` is [outputs, inputs / groups,
/// window...], and `bias` is [outputs] or an empty Tensor. Integers wrap in their own dtype.
inline Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options = {}) {
  detail::refuse_output_padding("conv", options);
  const detail::Sweep sweep =
      detail::filter_sweep("conv", x.shape(), weight.shape(), options, false)
          .fitted("conv", x.shape());
  return detail::filtered(detail::sweeping(detail::conv_op(), sweep), x, weight, bias);
}
inline Tensor conv(const Tensor& x, const Tensor& weight, const ConvOptions& options = {}) {
  return conv(x, weight, Tensor(), options);
}

/// The transpose of `conv`: each element of `x` adds its filters into the result. `weight` is
/// [inputs, outputs / groups, window...]. Padding crops the result, and negative padding extends
/// it.
inline Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                             const ConvOptions& options = {}) {
  constexpr std::string_view op = "conv_transpose";
  detail::Sweep sweep = detail::filter_sweep(op, x.shape(), weight.shape(), options, true);
  const Dims extra = detail::per_axis(op, "output_padding", options.output_padding,
                                      Dims::filled(sweep.axes(), 0), 0);
  int axis = 0;
  for (detail::Slide& slide : sweep.slides) slide.after -= extra[axis++];
  const Shape sizes = detail::spatial_part(sweep.image(x.shape()));
  for (axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] > 0 && x.size(detail::first_spatial_axis + axis) > 0) continue;
    fail(Code::invalid_argument, op, ": the input ", x.shape(), " gives the spatial sizes ", sizes,
         "; neither may be empty, so use less padding or a larger input");
  }
  return detail::filtered(detail::sweeping(detail::conv_transpose_op(), sweep), x, weight, bias);
}
inline Tensor conv_transpose(const Tensor& x, const Tensor& weight,
                             const ConvOptions& options = {}) {
  return conv_transpose(x, weight, Tensor(), options);
}

/// A column for each window of the shape `block`: [batch, channels × block, windows]. Also known as
/// im2col.
inline Tensor unfold(const Tensor& x, const Dims& block, const ConvOptions& options = {}) {
  const detail::Sweep sweep = detail::block_sweep("unfold", x.shape(), block, options);
  return detail::to_batched_columns(detail::padded(x, sweep), sweep);
}

/// The transpose of `unfold`: adds the columns into an image whose spatial sizes are `image`. Also
/// known as col2im.
inline Tensor fold(const Tensor& columns, const Dims& image, const Dims& block,
                   const ConvOptions& options = {}) {
  Shape shape{1, 1};
  for (const std::int64_t size : image) shape.push_back(size);
  detail::check_shape("fold", shape);
  const detail::Sweep sweep = detail::block_sweep("fold", shape, block, options);
  const std::int64_t taps = sweep.window().product();
  const std::int64_t windows = sweep.counts(shape).product();
  const DType dtype = columns.dtype();
  if (dtype == bool_ || columns.rank() != 3 || columns.size(1) % taps != 0 ||
      columns.size(2) != windows) {
    fail(Code::invalid_argument, "fold: an image of ", image,
         " needs numbers with the axes [batch, ", "channels * ", taps, ", ", windows, "], and got ",
         columns.spec());
  }
  shape[0] = columns.size(0);
  shape[1] = columns.size(1) / taps;
  return astype(detail::from_batched_columns(astype(columns, widened(dtype)), shape, sweep), dtype);
}

}  // namespace rt
