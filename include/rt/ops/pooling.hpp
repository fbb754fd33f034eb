#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include <rt/ops/indexing.hpp>
#include <rt/ops/sweep.hpp>

/// Reductions over the windows of images with the axes [batch, channels, 1 to 3 spatial axes].
namespace rt {

/// Each `Dims` is empty for the default, or has one entry for all spatial axes, or one for each.
struct PoolOptions {
  Dims stride{};         ///< By default the window's size.
  Dims padding{};        ///< On both sides.
  Dims padding_after{};  ///< Replaces `padding` at the far end of each axis.
  Dims dilation{};
  bool ceil_mode = false;     ///< Keeps a last window that starts in the image and overhangs.
  bool count_padding = true;  ///< Whether `avg_pool` counts the padding, as zeros.
};

namespace detail {

/// The elements of the windows along one axis, which `combined` reduces. Those of a short window
/// are separate views, and fuse into one pass; those of a long one lie along a new first axis.
inline TensorList elements_along(const Tensor& x, int axis, const Slide& slide) {
  constexpr std::int64_t short_window = 8;
  if (slide.size <= short_window) return taps_along(x, axis, slide);
  TensorList stacked;
  stacked.push_back(
      move_axis(sliding_window(x, axis, slide.size, slide.stride, slide.dilation), x.rank(), 0));
  return stacked;
}

/// `rank` is that of the result.
inline Tensor combined(Op reduction, const TensorList& elements, int rank) {
  Tensor result = elements[0];
  const DType dtype = result.dtype();
  if (result.rank() > rank)
    return astype(reduce(reduction, result, 0, dropdims, widened(dtype)), dtype);
  Op pairwise = reduction == Op::max ? Op::maximum : Op::minimum;
  if (reduction == Op::sum) pairwise = Op::add;
  for (const Tensor& next : std::span(elements).subspan(1)) result = binary(pairwise, result, next);
  return result;
}

/// `x` with padding that leaves a sum or a maximum as it is.
inline Tensor padded_for(Op reduction, const Tensor& x, const Sweep& sweep) {
  const DType dtype = x.dtype();
  if (reduction == Op::sum || is_unsigned_integer(dtype)) return padded(x, sweep);
  if (is_floating(dtype)) return padded(x, sweep, -std::numeric_limits<double>::infinity());
  return padded(x, sweep, std::int64_t{-1} << (8 * size_of(dtype) - 1));
}

/// Reduces one axis at a time, which takes the sum of the window's sides and not their product.
template <Op Reduction>
void pool(const Operation& operation, Inputs x, std::span<Tensor> result) {
  const Sweep sweep = Sweep::unpacked(operation.ints);
  Tensor y = padded_for(Reduction, *x[0], sweep);
  for (int axis = first_spatial_axis; axis < y.rank(); ++axis)
    y = combined(Reduction, elements_along(y, axis, sweep.along(axis)), y.rank());
  result[0] = y;
}

/// Carries each maximum's place along, and takes the least of those that tie. Padding has a place
/// past all others.
inline void find_maxima(const Operation& operation, Inputs inputs, std::span<Tensor> result) {
  const Tensor& x = *inputs[0];
  const Shape plane = x.shape().with(0, 1).with(1, 1);
  const std::int64_t nowhere = plane.product();
  const Tensor all =
      reshape(x.context().arange(nowhere, nowhere > INT32_MAX ? int64 : int32), plane);
  const Sweep sweep = Sweep::unpacked(operation.ints);
  Tensor best = padded_for(Op::max, x, sweep);
  Tensor places = padded(all, sweep, nowhere);
  for (int axis = first_spatial_axis; axis < x.rank(); ++axis) {
    const TensorList values = elements_along(best, axis, sweep.along(axis));
    TensorList candidates = elements_along(places, axis, sweep.along(axis));
    best = combined(Op::max, values, x.rank());
    for (std::size_t i = 0; i < values.size(); ++i)
      candidates[i] = where((values[i] == best) | isnan(values[i]), candidates[i], nowhere);
    places = combined(Op::min, candidates, x.rank());
  }

  result[0] = astype(where(places == nowhere, -1, places), int64);
}

inline const Composite& max_pool_indices_op() {
  static constexpr Composite op{"max_pool_indices", find_maxima};
  return op;
}

inline Tensor max_pool_gradient(const Backward& op, std::size_t /*input*/) {
  const Tensor& x = op.inputs[0];
  const Tensor& g = op.output_gradients[0];
  const Tensor places =
      apply_op(sweeping(max_pool_indices_op(), Sweep::unpacked(op.operation.ints)), x);
  const std::int64_t area = spatial_part(x.shape()).product();
  const Shape rows{x.size(0) * x.size(1), spatial_part(g.shape()).product()};
  // The extra column takes the index -1.
  const Tensor sums = scatter_add(literal_zeros(g, rows.with(1, area + 1)), reshape(places, rows),
                                  reshape(g, rows));
  return reshape(slice(sums, 1, 0, area), x.shape());
}

inline const Composite& max_pool_op() {
  static constexpr Composite op{"max_pool", pool<Op::max>, max_pool_gradient};
  return op;
}

inline Tensor sum_pool_gradient(const Backward& op, std::size_t /*input*/) {
  const Sweep sweep = Sweep::unpacked(op.operation.ints);
  Tensor g = op.output_gradients[0];
  for (int axis = g.rank() - 1; axis >= first_spatial_axis; --axis) {
    const Slide& slide = sweep.along(axis);
    Shape windows = g.shape();
    windows.push_back(slide.size);
    g = overlap_add(broadcast_to(expand_dims(g, -1), windows), axis, slide.cover(g.size(axis)),
                    slide.stride, slide.dilation);
  }
  return unpadded(g, sweep);
}

/// Of a wide dtype.
inline const Composite& sum_pool_op() {
  static constexpr Composite op{"sum_pool", pool<Op::sum>, sum_pool_gradient};
  return op;
}

/// As it was asked for, and not yet fitted.
inline Sweep pool_sweep(std::string_view op, const Tensor& x, const Dims& window,
                        const PoolOptions& options) {
  return sweep_of(op, checked_image(op, x.shape()), window, options, window);
}

inline Tensor pooled(const Composite& composite, const Tensor& x, const Dims& window,
                     const PoolOptions& options) {
  const std::string_view op = composite.name;
  if (x.dtype() == bool_)
    fail(Code::invalid_argument, op,
         ": needs a numeric dtype, and got bool; convert it with astype");
  const Sweep sweep = pool_sweep(op, x, window, options).fitted(op, x.shape(), options.ceil_mode);
  return apply_op(sweeping(composite, sweep), x);
}

}  // namespace detail

/// The largest element of each window, or NaN if it has one. Padding never wins. The gradient goes
/// to the element that `max_pool_indices` names.
inline Tensor max_pool(const Tensor& x, const Dims& window, const PoolOptions& options = {}) {
  return detail::pooled(detail::max_pool_op(), x, window, options);
}

/// The int64 place of each window's first maximum or first NaN, in row-major order within one
/// channel's spatial axes; -1 for a window that holds only padding.
inline Tensor max_pool_indices(const Tensor& x, const Dims& window,
                               const PoolOptions& options = {}) {
  return detail::pooled(detail::max_pool_indices_op(), x, window, options);
}

/// The sum of each window. Integers and bools add up in 64 bits.
inline Tensor sum_pool(const Tensor& x, const Dims& window, const PoolOptions& options = {}) {
  const DType dtype = x.dtype();
  const DType whole = is_unsigned_integer(dtype) ? uint64 : int64;
  const Tensor wide = astype(x, is_floating(dtype) ? widened(dtype) : whole);
  const Tensor sums = detail::pooled(detail::sum_pool_op(), wide, window, options);
  return is_floating(dtype) ? astype(sums, dtype) : sums;
}

/// The mean of each window. What overhangs in `ceil_mode` never counts. Integers and bools give
/// float32.
inline Tensor avg_pool(const Tensor& x, const Dims& window, const PoolOptions& options = {}) {
  const detail::Sweep asked = detail::pool_sweep("avg_pool", x, window, options);
  const detail::Sweep sweep = asked.fitted("avg_pool", x.shape(), options.ceil_mode);
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : float32;
  const Tensor sums =
      apply_op(detail::sweeping(detail::sum_pool_op(), sweep), astype(x, widened(dtype)));

  // The divisors are the same sums over ones, where padding that counts belongs to the image.
  Shape counted = x.shape().with(0, 1).with(1, 1);
  detail::Sweep over_ones = sweep;
  bool are_all_whole = true;
  double taps = 1;
  int axis = detail::first_spatial_axis;
  for (detail::Slide& slide : over_ones.slides) {
    if (options.count_padding) {
      counted[axis] += slide.before + asked.along(axis).after;
      slide.before = 0;
      slide.after -= asked.along(axis).after;
    }
    are_all_whole = are_all_whole && slide.before == 0 && slide.after <= 0;
    taps *= static_cast<double>(slide.size);
    ++axis;
  }
  if (are_all_whole) return astype(sums / taps, dtype);
  const Tensor ones =
      detail::filled(*x.state().runtime, {sums.dtype(), counted}, 1, &sums.device());
  return astype(sums / apply_op(detail::sweeping(detail::sum_pool_op(), over_ones), ones), dtype);
}

}  // namespace rt
