#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <rt/compile/step.hpp>
#include <rt/device/cpu/resources.hpp>

namespace rt::cpu {

/// Runs the kernel of a step on a piece of its product, while that is still in the cache.
class Epilogue {
 public:
  /// Rows count through the whole batch.
  struct Piece {
    std::int64_t first_row;
    std::int64_t rows;
    std::int64_t first_column;
    std::int64_t columns;
  };

  Epilogue(const detail::Step& step, const Routine& routine) : step_(step), routine_(routine) {}

  [[nodiscard]] std::int64_t scratch_bytes() const {
    return static_cast<std::int64_t>(routine_.scratch_bytes());
  }

  void run(std::byte* const* buffers, Piece piece, Cursor sums, std::byte* scratch) const {
    const Shape& sizes = step_.sizes;
    const int across = sizes.rank() - 1;
    while (piece.rows > 0) {
      Dims origin = sizes.with(across, piece.first_column);
      std::int64_t row = piece.first_row;
      for (int axis = across; axis-- > 0;) origin[axis] = next_digit(row, sizes[axis]);
      const std::int64_t rows = std::min(piece.rows, sizes[across - 1] - origin[across - 1]);
      Block block;  // NOLINT(*-member-init): a map that has no indices reads only these
      block.rows = rows;
      block.columns = piece.columns;
      block.scratch = scratch;
      for (std::size_t i = 0; i < step_.accesses.size(); ++i) {
        block.cursors.at(i) =
            cursor_at(step_.addresses[i].in(buffers), step_.accesses[i], origin,
                      size_of(step_.kernel.parameters[i].dtype), across - 1, across);
      }
      block.cursors.at(step_.product_parameter) = sums;
      routine_.run(block);
      sums.data += rows * sums.row_step;
      piece.first_row += rows;
      piece.rows -= rows;
    }
  }

 private:
  const detail::Step& step_;
  const Routine& routine_;
};

}  // namespace rt::cpu
