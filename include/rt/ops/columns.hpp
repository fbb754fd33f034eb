#pragma once

#include <cstdint>
#include <string_view>

#include <rt/ops/sweep.hpp>

/// Between an image and a matrix with a row or a column for each of its windows.
namespace rt::detail {

/// Merging a window's axes may copy. It happens early only to leave two axes for `vmap`.
constexpr int highest_window_rank = max_rank - 2;

/// In this process, or on a worker.
inline bool is_on(std::string_view device_type, const Tensor& x) {
  return !x.is_literal() && (x.device().type() == device_type ||
                             x.device().name().contains(join("/device:", device_type, ':')));
}

/// Whether a product reads the rows of `to_rows`, or their transpose, where they lie in the image.
inline bool reads_rows_in_place(const Tensor& image, const Sweep& sweep, bool is_transposed) {
  const int rank = image.rank() + sweep.axes() + (sweep.groups > 1 ? 1 : 0);
  return rank <= highest_window_rank && is_floating(image.dtype()) &&
         (is_on("CPU", image) || (is_on("GPU", image) && sweep.groups == 1 && !is_transposed));
}

/// [groups, batch × windows, window × channels of a group], of an image that has its padding.
inline Tensor to_rows(const Tensor& image, const Sweep& sweep) {
  Tensor taps = move_axis(image, 1, image.rank() - 1);
  if (sweep.groups > 1) {
    Shape split = taps.shape().with(-1, sweep.groups);
    split.push_back(image.size(1) / sweep.groups);
    taps = move_axis(reshape(taps, split), image.rank() - 1, 0);
  }
  const int inner = taps.rank() - 1;
  const auto width = [&] { return taps.shape().range(inner, taps.rank()).product(); };
  for (int axis = image.rank(); axis-- > first_spatial_axis;) {
    if (taps.rank() >= highest_window_rank) {
      taps = reshape(taps, taps.shape().range(0, inner + 1).with(inner, width()));
    }
    const Slide& slide = sweep.along(axis);
    taps = move_axis(
        sliding_window(taps, inner - image.rank() + axis, slide.size, slide.stride, slide.dilation),
        taps.rank(), inner);
  }
  return reshape(taps, {sweep.groups, -1, width()});
}

/// [channels × window, batch × windows], of an image that has its padding.
inline Tensor to_columns(const Tensor& image, const Sweep& sweep) {
  Tensor taps = move_axis(image, 0, 1);
  const auto batch_axis = [&] { return taps.rank() - sweep.axes() - 1; };
  const auto height = [&] { return taps.shape().range(0, batch_axis()).product(); };
  int axis = -sweep.axes();
  for (const Slide& slide : sweep.slides) {
    if (taps.rank() == highest_window_rank) {
      taps = reshape(taps, taps.shape().range(batch_axis() - 1, taps.rank()).with(0, height()));
    }
    taps = move_axis(sliding_window(taps, axis++, slide.size, slide.stride, slide.dilation),
                     taps.rank(), batch_axis());
  }
  return reshape(taps, {height(), taps.shape().range(batch_axis(), taps.rank()).product()});
}

/// [batch, channels × window, windows], of an image that has its padding.
inline Tensor to_batched_columns(const Tensor& image, const Sweep& sweep) {
  const std::int64_t batch = image.size(0);
  const std::int64_t channels = image.size(1);
  const Tensor columns =
      to_columns(reshape(image, image.shape().with(0, 1).with(1, batch * channels)), sweep);
  return reshape(columns, {batch, sweep.window({channels}).product(), columns.size(1)});
}

/// The transpose of `padded` and `to_batched_columns`, for an image of this shape.
inline Tensor from_batched_columns(const Tensor& columns, const Shape& image, const Sweep& sweep) {
  const Shape counts = sweep.counts(image);
  Shape shape = sweep.window({image[0] * image[1]});
  for (const std::int64_t count : spatial_part(counts)) shape.push_back(count);
  Tensor sums = reshape(columns, shape);
  Shape covered = image;
  for (int axis = first_spatial_axis; axis < image.rank(); ++axis) {
    const Slide& slide = sweep.along(axis);
    covered[axis] = slide.cover(counts[axis]);
    // Each turn removes one axis in front, so the next spatial axis moves into the same place.
    sums = overlap_add(move_axis(sums, 1, sums.rank() - 1), sweep.axes(), covered[axis],
                       slide.stride, slide.dilation);
  }
  return unpadded(reshape(sums, covered), sweep);
}

}  // namespace rt::detail
