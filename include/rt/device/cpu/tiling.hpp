#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>
#include <rt/device/cpu/resources.hpp>

namespace rt::cpu {

/// How a launch is cut into blocks: two of its axes become rows and columns, and the others are
/// counted through. It depends only on sizes and strides, so results do not vary with threads.
struct Tiling {
  static constexpr int none = -1;
  /// The elements in a block: enough to hide its overhead, and few enough to add up accurately.
  static constexpr std::int64_t block_elements = 16384;
  static constexpr std::int64_t rows_per_partial_sum = 128;
  static constexpr std::int64_t square_side = 64;

  int row_axis = none;
  int column_axis = 0;
  std::int64_t block_rows = 1;
  std::int64_t block_columns = 1;
  std::int64_t task_elements = block_elements;

  [[nodiscard]] std::int64_t rows(const Shape& sizes) const {
    return row_axis == none ? 1 : sizes[row_axis];
  }
  [[nodiscard]] std::int64_t row_blocks(const Shape& sizes) const {
    return divide_up(rows(sizes), block_rows);
  }
  [[nodiscard]] std::int64_t column_blocks(const Shape& sizes) const {
    return divide_up(sizes[column_axis], block_columns);
  }
  [[nodiscard]] bool is_outer(int axis) const { return axis != row_axis && axis != column_axis; }

  [[nodiscard]] std::int64_t blocks(const Shape& sizes) const {
    std::int64_t count = row_blocks(sizes) * column_blocks(sizes);
    for (int axis = 0; axis < sizes.rank(); ++axis) count *= is_outer(axis) ? sizes[axis] : 1;
    return count;
  }

  /// Whether a parameter lies down the rows. Blocks are then square, to reuse its cache lines.
  [[nodiscard]] bool is_transposed(const Access& access, const Shape& sizes) const {
    return rows(sizes) >= 8 && access.stride(row_axis) == 1 &&
           std::abs(access.stride(column_axis)) >= 8;
  }

  /// Each element of the launch stands for `weight` of them.
  static Tiling of(Kernel::Kind kind, const Launch& launch, std::int64_t weight) {
    const Shape& sizes = launch.sizes;
    Tiling tiling;
    if (weight > 1) tiling.task_elements = block_elements / weight / square_side * square_side;
    tiling.column_axis = kind == Kernel::Kind::reduce ? best_vector_axis(launch) : sizes.rank() - 1;
    const bool is_serial_row = detail::contains(launch.serial, tiling.column_axis);
    // Serial work across the columns goes down the rows; otherwise the rows are independent.
    const bool is_serial_down = launch.serial != 0 && !is_serial_row;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (axis == tiling.column_axis || detail::contains(launch.serial, axis) != is_serial_down)
        continue;
      if (tiling.row_axis == none ||
          sizes[axis] >= std::min<std::int64_t>(tiling.rows(sizes), 16)) {
        tiling.row_axis = axis;
      }
    }

    // Spaced columns share their cache lines with the next rows, which should still find them
    // there.
    const bool is_spaced = std::ranges::any_of(launch.accesses, [&](const Access& access) {
      return std::abs(access.stride(tiling.column_axis)) > 1;
    });
    std::int64_t widest = tiling.task_elements;
    if (is_serial_down) widest = is_spaced ? 512 : 4096;
    const bool is_square =
        launch.serial == 0 && std::ranges::any_of(launch.accesses, [&](const Access& access) {
          return tiling.is_transposed(access, sizes);
        });
    if (is_square) widest = square_side;
    if (is_serial_row && kind != Kernel::Kind::reduce) widest = INT64_MAX;
    tiling.block_columns = std::min(sizes[tiling.column_axis], widest);
    tiling.block_rows = std::max<std::int64_t>(tiling.task_elements / tiling.block_columns, 1);
    if (is_square) tiling.block_rows = square_side;
    if (is_serial_down) {
      tiling.block_rows = kind == Kernel::Kind::reduce ? rows_per_partial_sum : tiling.rows(sizes);
    }
    return tiling;
  }

 private:
  /// The axis along which the fewest loads are strided, if it is long enough to fill a vector.
  static int best_vector_axis(const Launch& launch) {
    int best = 0;
    int least_cost = INT32_MAX;
    for (int axis = 0; axis < launch.sizes.rank(); ++axis) {
      int cost = launch.sizes[axis] < 8 ? 2 : 0;
      for (const Access& access : launch.accesses) {
        cost += access.stride(axis) == 0 || access.stride(axis) == 1 ? 0 : 1;
      }
      if (cost <= least_cost) best = axis;
      least_cost = std::min(least_cost, cost);
    }
    return best;
  }
};

}  // namespace rt::cpu
