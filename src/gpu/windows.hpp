#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>

#include "loops.hpp"

namespace rt::gpu {

/// A convolution with no padding, whose image, filters and result have their channels innermost.
struct Convolution {
  struct Axis {
    int image = 1;
    int window = 1;
    int result = 1;
    int stride = 1;
    int dilation = 1;

    friend auto operator<=>(const Axis&, const Axis&) = default;
  };

  DType dtype = float32;
  int batch = 1;
  int channels = 1;
  int filters = 1;
  std::array<Axis, 2> axes{};

  friend auto operator<=>(const Convolution&, const Convolution&) = default;
};

/// A product over windows, as the convolution that it is.
struct Windowed {
  /// Nothing unless it has one or two spatial axes, and sizes that fit an `int`.
  static std::optional<Windowed> of(const Product& product);

  Convolution convolution;
  detail::Layout image;  ///< [batch, height, width, channels], from where the windows start.
};

}  // namespace rt::gpu
