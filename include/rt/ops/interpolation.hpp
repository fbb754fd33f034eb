#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <rt/ops/indexing.hpp>
#include <rt/ops/reduction.hpp>

/// What resizing, sampling and adaptive pooling share.
namespace rt {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

namespace detail {

/// Keys' cubic kernel with the coefficient `a`, at distances up to 1 and from 1 to 2.
template <class T>
T cubic_near(const T& distance, double a) {
  return (distance - 1) * (((a + 2) * distance - 1) * distance - 1);
}
template <class T>
T cubic_far(const T& distance, double a) {
  const T rest = distance - 2;
  return (distance - 1) * a * rest * rest;
}

/// The floating dtype in which elements of `dtype` are blended.
constexpr DType blending_dtype(DType dtype) {
  return size_of(dtype) > (is_floating(dtype) ? 4 : 2) ? float64 : float32;
}

/// Back from `blending_dtype`. Integers round to nearest, and saturate.
inline Tensor from_blend(const Tensor& x, DType dtype) {
  return astype(is_floating(dtype) ? x : round(x), dtype);
}

/// `compute(lines)`, for a function that gathers along the middle axis of [outer, length, inner].
/// Gathers are quick only for long runs, so if `inner` is short, `outer` goes last meanwhile.
template <class Compute>
Tensor with_long_runs(const Tensor& lines, const Compute& compute) {
  constexpr std::int64_t long_run = 16;
  if (lines.size(2) >= long_run || lines.size(0) < long_run) return compute(lines);
  return permute_dims(compute(unary(Op::copy, permute_dims(lines, {2, 1, 0}))), {2, 1, 0});
}

/// [axis] (x, places, weights) The last two are [taps, results]. A weight of 0 leaves its element
/// out, even an infinite one.
inline void blend_taps(const Operation& operation, Inputs inputs, std::span<Tensor> result) {
  constexpr std::int64_t most_fused_taps = 4;
  const Shape& shape = inputs[0]->shape();
  const int axis = static_cast<int>(operation.ints[0]);
  const Tensor lines = reshape(*inputs[0], {shape.range(0, axis).product(), shape[axis],
                                            shape.range(axis + 1, shape.rank()).product()});
  const Tensor all_weights = expand_dims(astype(*inputs[2], lines.dtype()), -1);
  const std::int64_t taps = inputs[1]->size(0);
  const Tensor total = with_long_runs(lines, [&](const Tensor& source) {
    const auto terms = [&](std::int64_t start, std::int64_t stop) {
      const Tensor weights = slice(all_weights, 0, start, stop);
      return where(weights == 0, 0, weights * take(source, slice(*inputs[1], 0, start, stop), 1));
    };
    if (taps > most_fused_taps) return sum(terms(0, taps), 1);
    Tensor fused = terms(0, 1);
    for (std::int64_t tap = 1; tap < taps; ++tap) fused += terms(tap, tap + 1);
    return squeeze(fused, 1);
  });
  result[0] = reshape(total, shape.with(axis, inputs[1]->size(1)));
}

/// A table from the host, on the device where an op on `x` runs.
template <class T>
Tensor table_beside(const Tensor& x, const std::vector<T>& values, const Shape& shape) {
  const Scope scope =
      x.context().on(x.state().runtime->place({.op = Op::copy}, std::array{&x}, nullptr));
  return x.context().tensor(values, shape);
}

/// Makes each result along an axis a weighted sum of neighbouring elements.
class Blend {
 public:
  /// At first every weight is 0.
  Blend(std::int64_t taps, std::int64_t results) : shape_{taps, results} {
    check_shape("resize", shape_);
    places_.resize(static_cast<std::size_t>(shape_.product()));
    weights_.resize(places_.size());
  }

  void set(std::int64_t result, std::int64_t tap, std::int64_t place, double weight) {
    const auto index = static_cast<std::size_t>(tap * shape_[1] + result);
    places_[index] = place;
    weights_[index] = weight;
  }

  /// `x` has a wide floating dtype.
  [[nodiscard]] Tensor of(const Tensor& x, int axis) const {
    static constexpr Composite op{"blend", blend_taps};
    const Tensor places = table_beside(x, places_, shape_);
    return apply_op({.op = Op::composite, .composite = &op, .ints = {axis}}, x, places,
                    table_beside(x, weights_, shape_));
  }

 private:
  Shape shape_;
  std::vector<std::int64_t> places_;
  std::vector<double> weights_;
};

}  // namespace detail
}  // namespace rt
