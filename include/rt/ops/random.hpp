#pragma once

#include <cstdint>
#include <span>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>

/// Each draw takes the context's next key, and element `i` depends only on that key and on `i`.
namespace rt {
namespace detail {

/// 64 random bits for each element. Different `lane`s are independent.
inline Tensor random_bits(const Tensor& key, const Shape& shape, std::uint64_t lane) {
  const Tensor counter = bitcast(reshape(key.context().arange(shape.product()), shape), uint64);
  return apply_op({.op = Op::threefry}, key, lane == 0 ? counter : counter | lane << 60);
}

/// The `count` bits of `bits` from bit `first` up, as a float in [0, 1).
inline Tensor fraction(const Tensor& bits, int first, int count, DType dtype) {
  const std::uint64_t range = std::uint64_t{1} << count;
  const Tensor whole =
      astype(bitwise_right_shift(bits, first) & (range - 1), count < 32 ? int32 : int64);
  return astype(whole, dtype) * (1 / static_cast<double>(range));
}

inline void draw_uniform(const Operation& draw, Inputs key, std::span<Tensor> result) {
  // No more bits than the significand holds, so that nothing rounds up to 1.
  int precision = draw.dtype == float64 ? 53 : 24;
  if (size_of(draw.dtype) == 2) precision = draw.dtype == float16 ? 11 : 8;
  const Tensor bits = random_bits(*key[0], draw.ints, 0);
  result[0] = astype(fraction(bits, 0, precision, widened(draw.dtype)), draw.dtype);
}

/// The Box-Muller transform.
inline void draw_normal(const Operation& draw, Inputs key, std::span<Tensor> result) {
  constexpr double turn = 6.283185307179586;
  const DType dtype = widened(draw.dtype);
  const bool is_double = dtype == float64;
  const Tensor bits = random_bits(*key[0], draw.ints, 0);
  const Tensor area = is_double ? fraction(bits, 0, 53, dtype) + 0x1p-54  // Never 0.
                                : fraction(bits, 0, 31, dtype) + 0x1p-32;
  const Tensor angle = is_double ? fraction(random_bits(*key[0], draw.ints, 1), 0, 53, dtype)
                                 : fraction(bits, 32, 24, dtype);
  const Tensor radius = sqrt(log(area) * -2);
  result[0] = astype(radius * cos(angle * turn), draw.dtype);
}

[[gnu::visibility("hidden")]] inline constexpr Composite uniform_op{"uniform", draw_uniform};
[[gnu::visibility("hidden")]] inline constexpr Composite normal_op{"normal", draw_normal};

inline Tensor draw(Runtime& runtime, const Composite& distribution, const Shape& shape,
                   DType dtype) {
  require_floating(distribution.name, dtype);
  check_shape(distribution.name, shape);
  return apply_op({.op = Op::composite, .dtype = dtype, .composite = &distribution, .ints = shape},
                  apply(runtime, {.op = Op::random_key}, {}));
}

}  // namespace detail

inline Tensor AbstractContext::uniform(const Shape& shape, DType dtype) {
  return detail::draw(runtime(), detail::uniform_op, shape, dtype);
}

inline Tensor AbstractContext::normal(const Shape& shape, DType dtype) {
  return detail::draw(runtime(), detail::normal_op, shape, dtype);
}

}  // namespace rt
