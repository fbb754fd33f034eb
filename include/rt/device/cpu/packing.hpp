#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <rt/compile/launch.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/transpose.hpp>

/// Copies pieces of a matrix product's operands into the order in which its tile reads them.
namespace rt::cpu {

template <class T>
constexpr std::int64_t panel_width = panel_bytes / std::int64_t{sizeof(T)};

/// One panel of `b` with any strides, row by row, with zeros past its last column.
template <class T>
void pack_panel(const T* b, const Matmul::Operand& strides, std::int64_t depth,
                std::int64_t columns, T* packed) {
  constexpr std::int64_t bytes = sizeof(T);
  if (columns < panel_width<T>)
    std::memset(packed, 0, static_cast<std::size_t>(depth * panel_bytes));
  if (strides.row_stride == 1) {
    return transpose<bytes>(as<std::byte>(b), strides.column_stride * bytes, columns, depth,
                            as<std::byte>(packed), panel_bytes);
  }
  for (std::int64_t k = 0; k < depth; ++k, packed += panel_width<T>) {
    for (std::int64_t j = 0; j < columns; ++j)
      packed[j] = b[k * strides.row_stride + j * strides.column_stride];
  }
}

/// A block of `b`, panel after panel. A row-major block is read in memory order.
template <class T>
void pack_panels(const T* b, const Matmul::Operand& strides, std::int64_t depth,
                 std::int64_t columns, T* packed) {
  constexpr std::int64_t width = panel_width<T>;
  constexpr std::int64_t rows_ahead = 8;
  const std::int64_t contiguous = strides.column_stride == 1 ? columns / width * width : 0;
  for (std::int64_t k = 0; k < depth && contiguous > 0; ++k) {
    for (std::int64_t j = 0; j < contiguous; j += width) {
      const T* source = b + k * strides.row_stride + j;
      // Rows are too short and far apart for the processor to foresee.
      if (k + rows_ahead < depth) __builtin_prefetch(source + rows_ahead * strides.row_stride);
      std::memcpy(packed + j * depth + k * width, source, panel_bytes);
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
