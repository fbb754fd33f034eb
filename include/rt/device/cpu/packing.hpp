#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <rt/compile/launch.hpp>
#include <rt/device/cpu/backend.hpp>

/// Copies pieces of a matrix product's operands into the order in which its tile reads them.
namespace rt::cpu {

template <class T>
constexpr std::int64_t panel_width = panel_bytes / std::int64_t{sizeof(T)};

/// Transposes a square whose rows are 16 bytes long. Steps are between rows.
inline void transpose_square(const float* from, std::int64_t from_step, float* to,
                             std::int64_t to_step) {
  using Row [[gnu::vector_size(16)]] = float;
  const auto read = [&](std::int64_t index) {
    Row row;
    std::memcpy(&row, from + index * from_step, sizeof row);
    return row;
  };
  const auto write = [&](std::int64_t index, Row row) {
    std::memcpy(to + index * to_step, &row, sizeof row);
  };
  const Row upper_left = __builtin_shufflevector(read(0), read(1), 0, 4, 1, 5);
  const Row upper_right = __builtin_shufflevector(read(0), read(1), 2, 6, 3, 7);
  const Row lower_left = __builtin_shufflevector(read(2), read(3), 0, 4, 1, 5);
  const Row lower_right = __builtin_shufflevector(read(2), read(3), 2, 6, 3, 7);
  write(0, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
  write(1, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
  write(2, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
  write(3, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
}

inline void transpose_square(const double* from, std::int64_t from_step, double* to,
                             std::int64_t to_step) {
  to[0] = from[0];
  to[1] = from[from_step];
  to[to_step] = from[1];
  to[to_step + 1] = from[from_step + 1];
}

/// One panel of `b` with any strides, row by row, with zeros past its last column.
template <class T>
void pack_panel(const T* b, const Matmul::Operand& strides, std::int64_t depth,
                std::int64_t columns, T* packed) {
  constexpr std::int64_t width = panel_width<T>;
  constexpr std::int64_t side = 16 / sizeof(T);
  const std::int64_t across = strides.column_stride;
  const std::int64_t in_squares =
      strides.row_stride == 1 && columns == width ? depth / side * side : 0;
  for (std::int64_t j = 0; j < width; j += side) {
    for (std::int64_t k = 0; k < in_squares; k += side) {
      transpose_square(b + j * across + k, across, packed + k * width + j, width);
    }
  }
  for (std::int64_t k = in_squares; k < depth; ++k) {
    T* row = packed + k * width;
    if (columns < width) std::memset(row, 0, panel_bytes);
    for (std::int64_t j = 0; j < columns; ++j) row[j] = b[k * strides.row_stride + j * across];
  }
}

/// A block of `b`, panel after panel. A row-major block is read in memory order.
template <class T>
void pack_panels(const T* b, const Matmul::Operand& strides, std::int64_t depth,
                 std::int64_t columns, T* packed) {
  constexpr std::int64_t width = panel_width<T>;
  const std::int64_t contiguous = strides.column_stride == 1 ? columns / width * width : 0;
  for (std::int64_t k = 0; k < depth && contiguous > 0; ++k) {
    for (std::int64_t j = 0; j < contiguous; j += width) {
      std::memcpy(packed + j * depth + k * width, b + k * strides.row_stride + j, panel_bytes);
    }
  }
  for (std::int64_t j = contiguous; j < columns; j += width) {
    pack_panel(b + j * strides.column_stride, strides, depth, std::min(width, columns - j),
               packed + j * depth);
  }
}

/// Up to `Height` rows of `a`, column by column.
template <std::int64_t Height, class T>
void pack_rows(const T* a, const Matmul::Operand& strides, std::int64_t depth, std::int64_t rows,
               T* packed) {
  const bool is_contiguous = strides.row_stride == 1 && rows == Height;
  for (std::int64_t k = 0; k < depth; ++k, packed += Height) {
    const T* column = a + k * strides.column_stride;
    if (is_contiguous) {
      std::memcpy(packed, column, Height * sizeof(T));
    } else {
      for (std::int64_t i = 0; i < rows; ++i) packed[i] = column[i * strides.row_stride];
    }
  }
}

}  // namespace rt::cpu
