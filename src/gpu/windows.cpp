#include "windows.hpp"

#include <algorithm>
#include <numeric>

namespace rt::gpu {

std::optional<Windowed> Windowed::of(const Product& product) {
  // [batch, places..., taps..., channels]
  const auto& [sizes, strides, offset] = product.windows;
  const int axes = sizes.rank() / 2 - 1;
  if ((sizes.rank() != 4 && sizes.rank() != 6) || sizes.range(0, axes + 1).product() != product.m ||
      std::ranges::min(strides) < 0 || std::max(product.m, product.k) * product.n > INT32_MAX) {
    return std::nullopt;
  }
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  Windowed found{{product.dtype, narrow(sizes[0]), narrow(sizes.back()), narrow(product.n)},
                 {{sizes[0], 1, 1, sizes.back()}, {strides[0], 0, 0, strides.back()}}};
  for (int axis = 0; axis < axes; ++axis) {
    const int places = 1 + axis;
    const int taps = places + axes;
    const auto step = [&](int along) { return sizes[along] > 1 ? strides[along] : 0; };
    // Any common divisor of the two steps would serve as that between the image's elements.
    const std::int64_t unit = std::max<std::int64_t>(std::gcd(step(places), step(taps)), 1);
    const std::int64_t stride = sizes[places] > 1 ? step(places) / unit : 1;
    const std::int64_t dilation = sizes[taps] > 1 ? step(taps) / unit : 1;
    const std::int64_t covered = (sizes[places] - 1) * stride + (sizes[taps] - 1) * dilation + 1;
    const int place = 3 - axes + axis;
    found.image.shape[place] = covered;
    found.image.strides[place] = unit;
    if (stride == 0 || dilation == 0 || covered > INT32_MAX ||
        found.image.shape.product() > std::min<std::int64_t>(sizes.product(), INT32_MAX)) {
      return std::nullopt;
    }
    found.convolution.axes.at(static_cast<std::size_t>(place - 1)) = {
        narrow(covered), narrow(sizes[taps]), narrow(sizes[places]), narrow(stride),
        narrow(dilation)};
  }
  return found;
}

}  // namespace rt::gpu
