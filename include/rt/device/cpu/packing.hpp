#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <rt/core/layout.hpp>
#include <rt/device/cpu/resources.hpp>
#include <rt/device/cpu/transpose.hpp>

/// Brings pieces of a matrix product's operands into the order in which its tile reads them.
namespace rt::cpu {

/// One panel of `b` with any strides, row by row, with zeros past its last column.
template <std::int64_t Bytes>
[[gnu::noinline]] void pack_panel(const std::byte* b, const Matmul::Operand& strides,
                                  std::int64_t depth, std::int64_t columns, std::byte* packed) {
  if (columns < panel_bytes / Bytes)
    std::memset(packed, 0, static_cast<std::size_t>(depth * panel_bytes));
  if (strides.row_stride == 1) {
    return transpose<Bytes>(b, strides.column_stride * Bytes, columns, depth, packed, panel_bytes);
  }
  const std::int64_t column_step = strides.column_stride * Bytes;
  for (std::int64_t k = 0; k < depth; ++k, packed += panel_bytes) {
    const std::byte* row = b + k * strides.row_stride * Bytes;
    for (std::int64_t j = 0; j < columns; ++j)
      std::memcpy(packed + j * Bytes, row + j * column_step, Bytes);
  }
}

/// A block of `b`, panel after panel. A row-major block is read in memory order.
template <std::int64_t Bytes>
void pack_panels(const std::byte* b, const Matmul::Operand& strides, std::int64_t depth,
                 std::int64_t columns, std::byte* packed) {
  constexpr std::int64_t width = panel_bytes / Bytes;
  constexpr std::int64_t rows_ahead = 8;
  const std::int64_t row_step = strides.row_stride * Bytes;
  const std::int64_t contiguous = strides.column_stride == 1 ? columns / width * width : 0;
  for (std::int64_t k = 0; k < depth && contiguous > 0; ++k) {
    for (std::int64_t j = 0; j < contiguous * Bytes; j += panel_bytes) {
      const std::byte* source = b + k * row_step + j;
      // Rows are too short and far apart for the processor to foresee.
      if (k + rows_ahead < depth) __builtin_prefetch(source + rows_ahead * row_step);
      std::memcpy(packed + j * depth + k * panel_bytes, source, panel_bytes);
    }
  }
  for (std::int64_t j = contiguous; j < columns; j += width) {
    pack_panel<Bytes>(b + j * strides.column_stride * Bytes, strides, depth,
                      std::min(width, columns - j), packed + j * depth * Bytes);
  }
}

/// Up to `Height` rows of `a`, column by column.
template <std::int64_t Height, std::int64_t Bytes>
void pack_rows(const std::byte* a, const Matmul::Operand& strides, std::int64_t depth,
               std::int64_t rows, std::byte* packed) {
  const std::int64_t row_step = strides.row_stride * Bytes;
  const std::int64_t column_step = strides.column_stride * Bytes;
  for (std::int64_t k = 0; k < depth; ++k, packed += Height * Bytes) {
    const std::byte* column = a + k * column_step;
    if (row_step == Bytes && rows == Height) {
      std::memcpy(packed, column, Height * Bytes);
    } else {
      for (std::int64_t i = 0; i < rows; ++i)
        std::memcpy(packed + i * Bytes, column + i * row_step, Bytes);
    }
  }
}

/// Writes where `count` elements of a layout lie, from the element `first` on, in bytes.
[[gnu::noinline]] inline void list_offsets(const detail::Layout& layout, std::int64_t first,
                                           std::int64_t count, std::int64_t bytes,
                                           std::int64_t* offsets) {
  const int last = layout.shape.rank() - 1;
  const std::int64_t step = layout.strides[last] * bytes;
  Dims index = layout.shape;
  for (int axis = last; axis >= 0; --axis) index[axis] = next_digit(first, layout.shape[axis]);
  while (count > 0) {
    std::int64_t offset = 0;
    for (int axis = 0; axis <= last; ++axis) offset += index[axis] * layout.strides[axis] * bytes;
    const std::int64_t run = std::min(count, layout.shape[last] - index[last]);
    for (std::int64_t i = 0; i < run; ++i, offset += step) *offsets++ = offset;
    count -= run;
    index[last] = 0;
    for (int axis = last - 1; axis >= 0 && ++index[axis] == layout.shape[axis]; --axis)
      index[axis] = 0;
  }
}

}  // namespace rt::cpu
