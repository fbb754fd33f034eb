#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <rt/core/inline_vector.hpp>
#include <rt/ops/padding.hpp>
#include <rt/ops/window.hpp>

/// The geometry that convolution, pooling and folding share. An image has the axes
/// [batch, channels, 1 to 3 spatial axes].
namespace rt::detail {

constexpr int first_spatial_axis = 2;
constexpr int most_spatial_axes = 3;

/// How a window moves along one axis. Negative padding crops.
struct Slide {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;

  /// The positions from a window's first element to its last.
  [[nodiscard]] std::int64_t reach() const { return (size - 1) * dilation + 1; }
  /// How far a window can move in a padded axis; negative if it does not fit.
  [[nodiscard]] std::int64_t room(std::int64_t length) const {
    return before + length + after - reach();
  }
  /// The positions that `count` windows cover.
  [[nodiscard]] std::int64_t cover(std::int64_t count) const {
    check_shape("window", {count, stride});
    return (count - 1) * stride + reach();
  }
};

/// How a window moves over an image. Once it is `fitted`, the last window on each axis ends where
/// the padding does, so the sizes of the image and the numbers of windows determine each other.
struct Sweep {
  InlineVector<Slide, most_spatial_axes> slides;
  std::int64_t groups = 1;

  [[nodiscard]] int axes() const { return static_cast<int>(slides.size()); }
  /// By an axis of the image.
  [[nodiscard]] const Slide& along(int axis) const {
    return slides[static_cast<std::size_t>(axis - first_spatial_axis)];
  }
  Slide& along(int axis) { return slides[static_cast<std::size_t>(axis - first_spatial_axis)]; }

  /// The shape of a window, after the axes `leading`.
  [[nodiscard]] Shape window(Shape leading = {}) const {
    for (const Slide& slide : slides) leading.push_back(slide.size);
    return leading;
  }
  /// `image`, with the number of windows on each spatial axis.
  [[nodiscard]] Shape counts(Shape image) const {
    for (int axis = first_spatial_axis; axis < image.rank(); ++axis) {
      image[axis] = along(axis).room(image[axis]) / along(axis).stride + 1;
    }
    return image;
  }
  /// The inverse of `counts`.
  [[nodiscard]] Shape image(Shape counts) const {
    for (int axis = first_spatial_axis; axis < counts.rank(); ++axis) {
      const Slide& slide = along(axis);
      counts[axis] = slide.cover(counts[axis]) - slide.before - slide.after;
    }
    return counts;
  }

  /// With `overhangs`, a last window that starts before the end of the image need not fit.
  [[nodiscard]] Sweep fitted(std::string_view op, const Shape& image,
                             bool overhangs = false) const {
    Sweep result = *this;
    int axis = first_spatial_axis;
    for (Slide& slide : result.slides) {
      const std::int64_t length = image[axis];
      const std::int64_t room = slide.room(length) + (overhangs ? slide.stride - 1 : 0);
      if (room < 0) {
        fail(Code::invalid_argument, op, ": a window that reaches over ", slide.reach(),
             " elements does not fit in axis ", axis, " of the shape ", image, "; add padding");
      }
      std::int64_t last = room - room % slide.stride;
      if (overhangs && last > 0 && last >= slide.before + length) last -= slide.stride;
      slide.after += last - slide.room(length);
      ++axis;
    }
    check_shape(op, result.counts(image));
    return result;
  }

  /// These two check a sweep that comes from a file. `rank` is that of the image.
  [[nodiscard]] bool is_well_formed(int rank) const {
    bool is_positive = groups > 0 && axes() > 0;
    for (const Slide& slide : slides)
      is_positive = is_positive && slide.size > 0 && slide.stride > 0 && slide.dilation > 0;
    return is_positive && rank == first_spatial_axis + axes();
  }
  [[nodiscard]] bool is_fitted_to(const Shape& image) const {
    if (!is_well_formed(image.rank())) return false;
    check_shape("window", image);
    return fitted("window", image).packed() == packed();
  }

  /// As attributes of an op: `groups` and each slide's five numbers, two to an integer.
  [[nodiscard]] Dims packed() const {
    InlineVector<std::int64_t, std::size_t{2} * max_rank> numbers;
    numbers.push_back(groups);
    for (const auto& [size, stride, dilation, before, after] : slides) {
      for (const std::int64_t number : {size, stride, dilation, before, after})
        numbers.push_back(number);
    }
    Dims ints;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (i % 2 == 0) ints.push_back(0);
      ints[-1] |= i % 2 == 0 ? numbers[i] & UINT32_MAX : numbers[i] << 32;
    }
    return ints;
  }
  static Sweep unpacked(const Dims& ints) {
    int taken = 0;
    const auto next = [&]() -> std::int64_t {
      const int index = taken++;
      return static_cast<std::int32_t>(ints[index / 2] >> index % 2 * 32);
    };
    Sweep sweep{{}, next()};
    while (taken + 5 <= 2 * ints.rank())
      sweep.slides.push_back({next(), next(), next(), next(), next()});
    return sweep;
  }
};

/// The number of spatial axes.
inline int checked_image(std::string_view op, const Shape& shape) {
  const int axes = shape.rank() - first_spatial_axis;
  if (axes < 1 || axes > most_spatial_axes) {
    fail(Code::invalid_argument, op, ": needs [batch, channels, 1 to 3 spatial axes], and got ",
         shape, "; expand_dims adds a missing axis");
  }
  return axes;
}

inline Shape spatial_part(const Shape& image) {
  return image.range(first_spatial_axis, image.rank());
}

/// The largest magnitude of an option. Sums of two still fit in `Sweep::packed`.
constexpr std::int64_t largest_option = (1 << 30) - 1;

/// An option with an entry for each spatial axis. `given` may be empty, or have one for all.
inline Dims per_axis(std::string_view op, std::string_view name, const Dims& given,
                     const Dims& fallback, std::int64_t least) {
  if (given.rank() > 1 && given.rank() != fallback.rank()) {
    fail(Code::invalid_argument, op, ": the ", name, " ", given,
         " needs one entry, or one for each of ", fallback.rank(), " spatial axes");
  }
  Dims values = given.empty() ? fallback : given;
  if (given.rank() == 1) values = Dims::filled(fallback.rank(), given[0]);
  for (const std::int64_t value : values) {
    if (value >= least && value <= largest_option) continue;
    fail(Code::invalid_argument, op, ": the ", name, " ", values, " must lie between ", least,
         " and ", std::int64_t{largest_option});
  }
  return values;
}

/// From the `stride`, `padding`, `padding_after` and `dilation` of an op's options.
template <class Options>
Sweep sweep_of(std::string_view op, int axes, const Dims& window, const Options& options,
               const Dims& default_stride, std::int64_t least_padding = 0) {
  const Dims zeros = Dims::filled(axes, 0);
  const Dims ones = Dims::filled(axes, 1);
  const Dims sizes = per_axis(op, "window", window, zeros, 1);
  const Dims strides =
      per_axis(op, "stride", options.stride.empty() ? default_stride : options.stride, ones, 1);
  const Dims dilations = per_axis(op, "dilation", options.dilation, ones, 1);
  const Dims before = per_axis(op, "padding", options.padding, zeros, least_padding);
  const Dims after = per_axis(op, "padding_after", options.padding_after, before, least_padding);
  Sweep sweep;
  for (int i = 0; i < axes; ++i)
    sweep.slides.push_back({sizes[i], strides[i], dilations[i], before[i], after[i]});
  return sweep;
}

inline Operation sweeping(const Composite& composite, const Sweep& sweep) {
  return {.op = Op::composite, .composite = &composite, .ints = sweep.packed()};
}

inline Tensor padded(const Tensor& image, const Sweep& sweep, const Operand& value = 0) {
  Dims before{0, 0};
  Dims after{0, 0};
  for (const Slide& slide : sweep.slides) {
    before.push_back(slide.before);
    after.push_back(slide.after);
  }
  return pad(image, before, after, Border::constant, value);
}

/// The transpose of `padded`.
inline Tensor unpadded(const Tensor& image, Sweep sweep) {
  for (Slide& slide : sweep.slides) {
    slide.before = -slide.before;
    slide.after = -slide.after;
  }
  return padded(image, sweep);
}

/// For each element of a window along one axis, a view of that element of every window.
inline TensorList taps_along(const Tensor& x, int axis, const Slide& slide) {
  const std::int64_t starts = x.size(axis) - slide.reach() + 1;
  TensorList taps;
  for (std::int64_t offset = 0; offset < slide.reach(); offset += slide.dilation) {
    taps.push_back(slice(x, axis, offset, offset + starts, slide.stride));
  }
  return taps;
}

}  // namespace rt::detail
