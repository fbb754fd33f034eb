#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rt/ops/columns.hpp>
#include <rt/ops/linalg.hpp>

/// Convolution and its two transposes, which are each other's gradients. Each takes two tensors of
/// one wide dtype, and a fitted `Sweep` as its attributes.
namespace rt::detail {

/// Whether the channels of `weight` match those of an input.
inline bool filters_suit(const Shape& x, const Shape& weight, std::int64_t groups,
                         bool is_transposed) {
  return weight.rank() == x.rank() && x[1] % groups == 0 && weight[0] % groups == 0 &&
         (is_transposed ? weight[0] == x[1] : weight[1] == x[1] / groups);
}

/// How many pieces keep the columns of an image small, without swelling the graph. They are made
/// where `operand` is.
inline std::int64_t pieces_for(const Spec& image, const Sweep& sweep, const Tensor& operand) {
  const std::int64_t piece_bytes = is_on("GPU", operand) ? 128 << 20 : 8 << 20;
  constexpr std::int64_t most_pieces = 64;
  const Shape columns{sweep.counts(image.shape).product(), sweep.window().product()};
  check_shape("conv", columns);
  return std::clamp<std::int64_t>(columns.product() * size_of(image.dtype) / piece_bytes, 1,
                                  most_pieces);
}

/// `work(start, stop)` for about `pieces` even ranges that cover `total`.
template <class Work>
TensorList in_pieces(std::int64_t total, std::int64_t pieces, const Work& work) {
  const std::int64_t share = (total - 1) / std::max<std::int64_t>(pieces, 1) + 1;
  TensorList results;
  for (std::int64_t start = 0; start < total; start += share)
    results.push_back(work(start, std::min(start + share, total)));
  return results;
}

inline Tensor side_by_side(const TensorList& pieces, int axis) {
  return pieces.size() == 1 ? pieces[0] : concat(pieces, axis);
}

inline Tensor added_up(const TensorList& terms, int /*axis*/ = 0) {
  Tensor total = terms[0];
  for (const Tensor& term : std::span(terms).subspan(1)) total += term;
  return total;
}

/// Calls `work(rows, part)` with the rows of `to_rows`, where `part` cuts the same windows out of a
/// tensor that has the shape of a result. Rows that have to be copied come in pieces:
/// ranges of the batch and, if those are too large, bands of each image.
template <class Work>
Tensor over_rows(const Tensor& x, const Sweep& sweep, bool is_transposed, const Work& work,
                 Tensor (*join)(const TensorList&, int axis)) {
  const Shape counts = sweep.counts(x.shape());
  const std::int64_t pieces =
      reads_rows_in_place(x, sweep, is_transposed) ? 1 : pieces_for(x.spec(), sweep, x);
  const std::int64_t bands = pieces / x.size(0);
  int axis = first_spatial_axis;
  while (counts[axis] < bands && axis + 1 < x.rank()) ++axis;
  const Slide& slide = sweep.along(axis);
  const auto of_images = [&](std::int64_t first, std::int64_t last) {
    const Tensor images = padded(slice(x, 0, first, last), sweep);
    const auto of_band = [&](std::int64_t start, std::int64_t stop) {
      const Tensor band = slice(images, axis, start * slide.stride, slide.cover(stop));
      return work(to_rows(band, sweep), [&](const Tensor& y) {
        return slice(slice(y, 0, first, last), axis, start, stop);
      });
    };
    return join(in_pieces(counts[axis], bands, of_band), axis);
  };
  return join(in_pieces(x.size(0), pieces, of_images), 0);
}

/// Whether each channel has one filter of its own, small enough for `convolve_depthwise`.
inline bool fuses_depthwise(const Tensor& weight, const Sweep& sweep) {
  constexpr std::int64_t most_taps = 64;
  return weight.size(0) == sweep.groups && weight.size(1) == 1 &&
         sweep.window().product() <= most_taps;
}

/// A sum of shifted images, which fuses into one pass.
inline Tensor convolve_depthwise(const Tensor& x, const Tensor& weight, const Sweep& sweep) {
  TensorList taps;
  taps.push_back(padded(x, sweep));
  for (int axis = first_spatial_axis; axis < x.rank(); ++axis) {
    for (const Tensor& coarse : std::exchange(taps, {})) {
      for (const Tensor& tap : taps_along(coarse, axis, sweep.along(axis))) taps.push_back(tap);
    }
  }
  // The factors of one tap lie together, for an image whose channels do.
  const Tensor by_tap =
      apply_op({.op = Op::copy}, matrix_transpose(reshape(weight, {x.size(1), -1})));
  const Tensor factors = reshape(by_tap, Shape::filled(x.rank(), 1).with(0, -1).with(1, x.size(1)));
  Tensor total;
  std::int64_t index = 0;
  for (const Tensor& tap : taps) {
    const Tensor term = tap * slice(factors, 0, index, index + 1);
    total = index++ == 0 ? term : total + term;
  }
  return total;
}

/// Channels are innermost in the product, and so in the result.
inline Tensor convolve(const Tensor& x, const Tensor& weight, const Sweep& sweep) {
  const Shape shape = sweep.counts(x.shape()).with(1, weight.size(0));
  if (x.size() == 0 || weight.size() == 0) return zeros_like(literal_zeros(x, shape));
  if (fuses_depthwise(weight, sweep)) return convolve_depthwise(x, weight, sweep);
  const std::int64_t groups = sweep.groups;
  const std::int64_t outputs = weight.size(0) / groups;
  const Tensor filters =
      reshape(permute_dims(reshape(weight, {groups, outputs, weight.size(1), -1}), {0, 3, 2, 1}),
              {groups, -1, outputs});
  const auto product = [&](const Tensor& rows, const auto& part) {
    const Shape piece = move_axis(part(literal_zeros(x, shape)), 1, shape.rank() - 1).shape();
    return move_axis(reshape(move_axis(matmul(rows, filters), 0, 1), piece), shape.rank() - 1, 1);
  };
  return over_rows(x, sweep, false, product, side_by_side);
}

/// The transpose as a convolution with each filter turned around, and zeros where strides skip.
inline Tensor convolve_reversed(Tensor y, const Tensor& weight, Sweep sweep) {
  for (int axis = y.rank(); axis-- > first_spatial_axis;) {
    Slide& slide = sweep.along(axis);
    const std::int64_t stride = std::exchange(slide.stride, 1);
    y = among_zeros(y, axis, (y.size(axis) - 1) * stride + 1, 0, stride);
    slide.before = slide.reach() - 1 - slide.before;
    slide.after = slide.reach() - 1 - slide.after;
  }
  const std::int64_t inputs = weight.size(0) / sweep.groups;
  const Tensor filters = flip(reshape(weight, {sweep.groups, inputs, weight.size(1), -1}), -1);
  return convolve(y, reshape(move_axis(filters, 1, 2), sweep.window({-1, inputs})), sweep);
}

/// Whether `convolve_by_phases` applies, and has few enough phases and enough channels to pay.
inline bool suits_phases(const Tensor& weight, const Sweep& sweep) {
  constexpr std::int64_t most_phases = 16;
  constexpr std::int64_t fewest_channels = 8;
  std::int64_t phases = 1;
  for (const Slide& slide : sweep.slides) {
    phases *= slide.stride;
    if (phases > most_phases ||
        (slide.stride > 1 && (slide.dilation > 1 || slide.size < slide.stride)))
      return false;
  }
  return weight.size(1) >= fewest_channels;
}

/// Results that are a stride apart come from taps that are a stride apart. So each phase is a
/// transpose with no stride, and the phases are interleaved, with the channels innermost.
// NOLINTNEXTLINE(*-no-recursion): once for each spatial axis
inline Tensor convolve_by_phases(const Tensor& y, const Tensor& weight, const Sweep& sweep) {
  int axis = first_spatial_axis;
  while (axis < y.rank() && sweep.along(axis).stride == 1) ++axis;
  if (axis == y.rank()) return convolve_reversed(y, weight, sweep);
  const Slide& slide = sweep.along(axis);
  const int last = y.rank() - 1;
  const std::int64_t most_taps = (slide.size - 1) / slide.stride + 1;
  TensorList phases;
  for (std::int64_t phase = 0; phase < slide.stride; ++phase) {
    const Tensor taps = slice(weight, axis, phase, slide.size, slide.stride);
    Sweep dense = sweep;
    dense.along(axis) = {.size = taps.size(axis), .after = taps.size(axis) - most_taps};
    phases.push_back(move_axis(convolve_by_phases(y, taps, dense), 1, last));
  }
  const Tensor whole = reshape(stack(phases, axis), phases[0].shape().with(axis - 1, -1));
  const Dims none = Dims::filled(y.rank(), 0);
  const std::int64_t spare = whole.size(axis - 1) - slide.cover(y.size(axis));
  return pad(move_axis(whole, last, 1), none.with(axis, -slide.before),
             none.with(axis, -slide.after - spare));
}

inline Tensor convolve_transposed(const Tensor& y, const Tensor& weight, const Sweep& sweep) {
  const std::int64_t groups = sweep.groups;
  const Shape shape = sweep.image(y.shape()).with(1, groups * weight.size(1));
  check_shape("conv_transpose", shape);
  const Tensor zeros = literal_zeros(y, shape);
  if (zeros.size() == 0 || weight.size() == 0) return zeros_like(zeros);
  // Products with the skipped zeros cost less than columns only if the filters are that cheap.
  const std::int64_t longest_stride = fuses_depthwise(weight, sweep) ? 2 : 1;
  if (std::ranges::max(sweep.slides, {}, &Slide::stride).stride <= longest_stride) {
    return convolve_reversed(y, weight, sweep);
  }
  if (suits_phases(weight, sweep)) return convolve_by_phases(y, weight, sweep);
  // Bands of an image would overlap, so large ones are cut by channel.
  const std::int64_t pieces = pieces_for(zeros.spec(), sweep, y);
  const std::int64_t inputs = y.size(1) / groups;
  const auto of_images = [&](std::int64_t first, std::int64_t last) {
    const std::int64_t batch = last - first;
    const Tensor images = reshape(slice(y, 0, first, last), {batch, groups, inputs, -1});
    const auto of_channels = [&](std::int64_t start, std::int64_t stop) {
      const Tensor filters = reshape(slice(weight, 1, start, stop), {groups, inputs, -1});
      return from_batched_columns(matmul(matrix_transpose(filters), images),
                                  shape.with(0, batch * groups).with(1, stop - start), sweep);
    };
    return side_by_side(in_pieces(weight.size(1), pieces / y.size(0), of_channels), 1);
  };
  return reshape(side_by_side(in_pieces(y.size(0), pieces, of_images), 0), shape);
}

/// The gradient of `convolve` for its weight, where `y` is that of its result.
inline Tensor correlate(const Tensor& x, const Tensor& y, const Sweep& sweep) {
  const Shape shape = sweep.window({y.size(1), x.size(1) / sweep.groups});
  if (x.size() == 0 || y.size() == 0) return zeros_like(literal_zeros(x, shape));
  const std::int64_t outputs = y.size(1) / sweep.groups;
  const auto product = [&](const Tensor& rows, const auto& part) {
    const Tensor by_window =
        reshape(move_axis(part(y), 1, y.rank() - 1), {-1, sweep.groups, outputs});
    return matmul(matrix_transpose(rows), move_axis(by_window, 1, 0));
  };
  const Tensor sums =
      reshape(over_rows(x, sweep, true, product, added_up), {sweep.groups, -1, shape[1], outputs});
  return reshape(permute_dims(sums, {0, 3, 2, 1}), shape);
}

template <Tensor (*Compute)(const Tensor&, const Tensor&, const Sweep&)>
void decompose_bilinear(const Operation& operation, Inputs inputs, std::span<Tensor> result) {
  result[0] = Compute(*inputs[0], *inputs[1], Sweep::unpacked(operation.ints));
}

inline const Composite& conv_op();
inline const Composite& conv_transpose_op();

/// (x, gradient of the result)
inline const Composite& conv_weight_gradient_op() {
  static constexpr Composite op{"conv_weight_gradient", decompose_bilinear<correlate>};
  return op;
}

template <bool IsTransposed>
Tensor conv_gradient(const Backward& op, std::size_t input) {
  const Tensor& x = op.inputs[0];
  const Tensor& g = op.output_gradients[0];
  const auto run = [&](const Composite& composite, const Tensor& a, const Tensor& b) {
    return apply_op({.op = Op::composite, .composite = &composite, .ints = op.operation.ints}, a,
                    b);
  };
  if (input == 0) return run(IsTransposed ? conv_op() : conv_transpose_op(), g, op.inputs[1]);
  return run(conv_weight_gradient_op(), IsTransposed ? g : x, IsTransposed ? x : g);
}

/// (x, weight)
inline const Composite& conv_op() {
  static constexpr Composite op{"conv", decompose_bilinear<convolve>, conv_gradient<false>};
  return op;
}

/// (x, weight)
inline const Composite& conv_transpose_op() {
  static constexpr Composite op{"conv_transpose", decompose_bilinear<convolve_transposed>,
                                conv_gradient<true>};
  return op;
}

}  // namespace rt::detail
