#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

/// Transposes between matrices whose rows are contiguous. Steps are between rows, in bytes.
namespace rt::cpu {

/// A square of elements of 4 or 8 bytes whose rows are 16 bytes long.
template <std::int64_t Bytes>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, std::int64_t from_step,
                                                    std::byte* to, std::int64_t to_step) {
  using Row [[gnu::vector_size(16)]] = std::uint32_t;
  const auto read = [&](std::int64_t index) {
    Row row;
    std::memcpy(&row, from + index * from_step, sizeof row);
    return row;
  };
  const auto write_halves = [&](std::int64_t index, Row upper, Row lower) {
    const Row left = __builtin_shufflevector(upper, lower, 0, 1, 4, 5);
    const Row right = __builtin_shufflevector(upper, lower, 2, 3, 6, 7);
    std::memcpy(to + index * to_step, &left, sizeof left);
    std::memcpy(to + (index + 1) * to_step, &right, sizeof right);
  };
  const Row first = read(0);
  const Row second = read(1);
  if constexpr (Bytes == 8) {
    write_halves(0, first, second);
  } else {
    const Row third = read(2);
    const Row fourth = read(3);
    write_halves(0, __builtin_shufflevector(first, second, 0, 4, 1, 5),
                 __builtin_shufflevector(third, fourth, 0, 4, 1, 5));
    write_halves(2, __builtin_shufflevector(first, second, 2, 6, 3, 7),
                 __builtin_shufflevector(third, fourth, 2, 6, 3, 7));
  }
}

/// `from` has `height` rows of `width` elements.
template <std::int64_t Bytes>
void transpose(const std::byte* from, std::int64_t from_step, std::int64_t height,
               std::int64_t width, std::byte* to, std::int64_t to_step) {
  constexpr std::int64_t side = 16 / Bytes;
  if (height < side || width < side) {
    for (std::int64_t i = 0; i < height; ++i) {
      for (std::int64_t j = 0; j < width; ++j)
        std::memcpy(to + j * to_step + i * Bytes, from + i * from_step + j * Bytes, Bytes);
    }
    return;
  }
  // The last square each way overlaps the one before.
  for (std::int64_t row = 0; row < height; row += side) {
    const std::int64_t i = std::min(row, height - side);
    for (std::int64_t column = 0; column < width; column += side) {
      const std::int64_t j = std::min(column, width - side);
      transpose_square<Bytes>(from + i * from_step + j * Bytes, from_step,
                              to + j * to_step + i * Bytes, to_step);
    }
  }
}

}  // namespace rt::cpu
