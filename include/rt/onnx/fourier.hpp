#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include <rt/ops.hpp>

/// The discrete Fourier transform of float64 rows, as matrix products of small factors.
namespace rt::detail::onnx {

struct Complex {
  Tensor re;
  Tensor im;

  template <class F>
  [[nodiscard]] Complex map(const F& f) const {
    return {f(re), f(im)};
  }
  [[nodiscard]] Complex reshaped(const Shape& shape) const {
    return {reshape(re, shape), reshape(im, shape)};
  }
  [[nodiscard]] Complex transposed() const { return map(matrix_transpose); }
  [[nodiscard]] Complex conjugate() const { return {re, -im}; }
  [[nodiscard]] Complex times(const Complex& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
};

/// exp(-2 pi i k / n), for integers `k`.
inline Complex roots_of_unity(const Tensor& k, std::int64_t n) {
  const Tensor angle =
      astype(remainder(k, n), float64) * (-2 * std::numbers::pi / static_cast<double>(n));
  return {cos(angle), sin(angle)};
}

inline Complex table_of_roots(AbstractContext& context, std::int64_t rows, std::int64_t columns,
                              std::int64_t n) {
  return roots_of_unity(expand_dims(context.arange(rows), 1) * context.arange(columns), n);
}

// NOLINTBEGIN(*-no-recursion): as deep as the logarithm of the length

inline Complex fourier(const Complex& x);

/// Bluestein's way for a prime length: a convolution with a chirp, at a power of two.
inline Complex fourier_by_chirp(const Complex& x) {
  AbstractContext& context = x.re.context();
  const std::int64_t n = x.re.size(1);
  const auto length = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * n)));
  const Complex chirp = roots_of_unity(square(context.arange(n)), 2 * n);
  const Tensor places = expand_dims(context.arange(length), 0);
  const Complex kernel =
      roots_of_unity(square(minimum(places, length - places)), 2 * n).conjugate();
  const Complex padded =
      x.times(chirp).map([&](const Tensor& part) { return pad(part, {0, 0}, {0, length - n}); });
  const Complex convolved = fourier(fourier(padded).times(fourier(kernel)).conjugate()).conjugate();
  return convolved.map([&](const Tensor& part) { return slice(part, 1, 0, n) / length; })
      .times(chirp);
}

/// Of each row of a matrix.
inline Complex fourier(const Complex& x) {
  constexpr std::int64_t longest_direct = 32;
  const std::int64_t rows = x.re.size(0);
  const std::int64_t n = x.re.size(1);
  if (n <= longest_direct) {
    const Complex table = table_of_roots(x.re.context(), n, n, n);
    return {matmul(x.re, table.re) - matmul(x.im, table.im),
            matmul(x.re, table.im) + matmul(x.im, table.re)};
  }
  auto a = static_cast<std::int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % a != 0) --a;
  if (a == 1) return fourier_by_chirp(x);
  const std::int64_t b = n / a;
  const Complex inner = fourier(x.reshaped({rows, a, b}).transposed().reshaped({rows * b, a}));
  const Complex turned =
      inner.reshaped({rows, b, a}).times(table_of_roots(x.re.context(), b, a, n));
  return fourier(turned.transposed().reshaped({rows * a, b}))
      .reshaped({rows, a, b})
      .transposed()
      .reshaped({rows, n});
}

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail::onnx
