#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include <rt/onnx/fourier.hpp>
#include <rt/onnx/operators/shapes.hpp>

/// Spectra. A last axis of one or two holds the real and imaginary parts.
namespace rt::detail::onnx {

/// The spectrum along the last axis but one, in float64.
inline Tensor spectrum(const Tensor& x, bool is_inverse) {
  require(x.size(-1) == 1 || x.size(-1) == 2, "the last axis of ", x.shape(),
          " is not of size 1 or 2");
  const std::int64_t length = bounded("the length", x.size(-2), 1);
  const std::vector<Tensor> parts = unstack(
      reshape(astype(x, float64), {x.size() / (length * x.size(-1)), length, x.size(-1)}), 2);
  const Complex rows{parts[0], parts.size() == 2 ? parts[1] : zeros_like(parts[0])};
  const Complex found = is_inverse ? fourier(rows.conjugate()).conjugate() : fourier(rows);
  const Tensor both = reshape(stack({found.re, found.im}, 2), x.shape().with(-1, 2));
  return is_inverse ? both / length : both;
}

/// Cut off, or filled up with zeros.
inline Tensor with_length(const Tensor& x, std::int64_t length) {
  const Dims none = Dims::filled(x.rank(), 0);
  return pad(x, none, none.with(-2, bounded("the length", length, 1) - x.size(-2)));
}

inline Tensor first_half(const Tensor& x) { return slice(x, -2, 0, x.size(-2) / 2 + 1); }

/// The real signal that has this half of a spectrum.
inline Tensor real_signal(const Tensor& half, std::int64_t length) {
  const Tensor kept = with_length(half, length / 2 + 1);
  const Tensor conjugating =
      slice(half.context().tensor<double>({1, -1}, {2}), 0, 0, half.size(-1));
  const Tensor mirrored = flip(slice(kept, -2, 1, length - length / 2), -2) * conjugating;
  return slice(spectrum(concat({kept, mirrored}, -2), true), -1, 0, 1);
}

inline Values transform(Call& in) {
  require_rank(in[0], 2);
  const std::int64_t otherwise = in.opset() < 20 ? 1 : -2;
  const int axis = checked_axis("axis", in.has(2) ? in.integer(2) : in.integer("axis", otherwise),
                                in[0].shape());
  require(axis < in[0].rank() - 1, "the last axis holds the parts of a number");
  const Tensor x = moveaxis(in[0], axis, -2);
  const bool is_half = in.flag("onesided");
  Tensor y;
  if (is_half && in.flag("inverse")) {
    y = real_signal(x, bounded("the length", in.has(1) ? in.integer(1) : 2 * (x.size(-2) - 1), 1));
  } else {
    y = spectrum(in.has(1) ? with_length(x, in.integer(1)) : x, in.flag("inverse"));
    if (is_half) y = first_half(y);
  }
  return {astype(moveaxis(y, -2, axis), x.dtype())};
}

inline Values transform_frames(Call& in) {
  require_rank(in[0], 2, 3);
  const Tensor x = astype(in[0].rank() == 2 ? expand_dims(in[0], 2) : in[0], float64);
  const std::int64_t step = bounded("frame_step", in.integer(1), 1);
  std::int64_t length = in.has(2) ? in[2].size() : x.size(1);
  if (in.has(3)) length = in.integer(3);
  require(length >= 1 && length <= x.size(1), "a frame of ", length, " does not fit the signal ",
          x.shape());
  const Tensor starts = in.context().arange((x.size(1) - length) / step + 1) * step;
  Tensor frames = take(x, expand_dims(starts, 1) + in.context().arange(length), 1);
  if (in.has(2)) frames *= reshape(in[2], {length, 1});
  const Tensor y = spectrum(frames, false);
  return {astype(in.flag("onesided", true) ? first_half(y) : y, in[0].dtype())};
}

/// `first - second * cos(angle) + third * cos(2 * angle)`
inline Values cosine_window(Call& in, double first, double second, double third) {
  const std::int64_t size = in.integer(0);
  const Tensor places = in.context().arange(size, float64);
  const Tensor angle =
      places * (2 * std::numbers::pi) / (in.flag("periodic", true) ? size : size - 1);
  return {astype(first - cos(angle) * second + cos(angle * 2) * third,
                 in.dtype("output_datatype", float32))};
}

inline Values hamming_window(Call& in) {
  if (in.opset() < 29) return cosine_window(in, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(in, in.real("alpha", 0.54), in.real("beta", 0.46), 0);
}

/// Triangles between bins that are evenly spaced in mels.
inline Values mel_weights(Call& in) {
  const std::int64_t bands = bounded("num_mel_bins", in.integer(0), 0);
  const std::int64_t length = bounded("dft_length", in.integer(1), 0);
  const auto number = [&](std::size_t input) { return astype(reshape(in[input], {}), float64); };
  const Tensor low = log1p(number(3) / 700);
  const Tensor mels =
      in.context().arange(bands + 2, float64) * ((log1p(number(4) / 700) - low) / (bands + 2)) +
      low;
  const Tensor edges = floor(expm1(mels) * 700 * (length + 1) / number(2));
  const Tensor left = slice(edges, 0, 0, bands);
  const Tensor peak = slice(edges, 0, 1, bands + 1);
  const Tensor right = slice(edges, 0, 2, bands + 2);
  const Tensor bin = expand_dims(in.context().arange(length / 2 + 1, float64), 1);
  const Tensor slope =
      where(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return {astype(where(bin == peak, 1, maximum(slope, 0)), in.dtype("output_datatype", float32))};
}

// clang-format off
inline constexpr auto signal_operators = std::to_array<Operator>({
    {"BlackmanWindow", [](Call& in) { return cosine_window(in, 0.42, 0.5, 0.08); }, {.settings = 0b1}},
    {"DFT", transform, {.settings = 0b110}},
    {"HammingWindow", hamming_window, {.settings = 0b1}},
    {"HannWindow", [](Call& in) { return cosine_window(in, 0.5, 0.5, 0); }, {.settings = 0b1}},
    {"MelWeightMatrix", mel_weights, {.settings = 0b11}},
    {"STFT", transform_frames, {.settings = 0b1010, .statistics = 0b100}},
});
// clang-format on

}  // namespace rt::detail::onnx
