#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/compile/launch.hpp>
#include <rt/device/cpu/packing.hpp>
#include <rt/device/cpu/resources.hpp>

namespace rt::cpu {

/// A matrix product in blocks. A task packs a block of `b` that fits the second-level cache, and
/// sweeps strips of `a` across it. Each element sums its depth in the same runs however the work is
/// shared out, so results do not vary with threads.
template <class T>
class BlockedProduct {
 public:
  BlockedProduct(const Matmul& product, Resources& resources)
      : product_(product),
        resources_(resources),
        depth_(divide_up(product.k, divide_up(product.k, deepest_block))) {
    const std::int64_t batch = product.batch.product();
    const double work = static_cast<double>(batch * product.n * std::max(product.m, strip_rows)) *
                        static_cast<double>(product.k);
    is_parallel_ = work >= parallel_work;

    const std::int64_t threads =
        is_parallel_ ? static_cast<std::int64_t>(resources.workers().size()) : 1;
    const std::int64_t wanted = divide_up(threads, batch);
    const std::int64_t panels = divide_up(product.n, width);
    const std::int64_t strips = divide_up(product.m, strip_rows);
    const std::int64_t needed = divide_up(panels, block_bytes / (depth_ * panel_bytes));
    // Threads that split the rows each pack all of `b`, which a tall product repays: they then
    // write whole rows, as the next op will read them.
    const bool is_tall = product.m >= std::min(2 * product.n, tall_share * wanted);
    column_blocks_ = is_tall ? needed : std::min(panels, divide_up(needed, wanted) * wanted);
    row_blocks_ = std::min(strips, is_tall ? wanted : divide_up(wanted, column_blocks_));
  }

  void run(const T* a, const T* b, T* c) {
    const std::int64_t m = product_.m;
    const std::int64_t n = product_.n;
    const std::int64_t panels = divide_up(n, width);
    const std::int64_t strips = divide_up(m, strip_rows);
    whole_strip_ = resources_.strip_function(product_.dtype, std::min(m, strip_rows));
    last_strip_ = resources_.strip_function(product_.dtype, m - (strips - 1) * strip_rows);
    const std::int64_t packed_panels = reads_in_place() ? 1 : divide_up(panels, column_blocks_);
    const std::int64_t blocks = row_blocks_ * column_blocks_;
    run_tasks(
        resources_, product_.batch.product() * blocks, is_parallel_,
        static_cast<std::size_t>(packed_panels * depth_ * panel_bytes),
        [&](std::int64_t task, std::byte* scratch) {
          const std::int64_t matrix = task / blocks;
          const Range rows = share(task % blocks / column_blocks_, row_blocks_, strip_rows, m);
          const Range columns = share(task % column_blocks_, column_blocks_, width, n);
          multiply(a + batch_offset(product_.a, matrix) + rows.first * product_.a.row_stride,
                   b + batch_offset(product_.b, matrix) + columns.first * product_.b.column_stride,
                   c + (matrix * m + rows.first) * n + columns.first, rows.count, columns.count,
                   as<T>(scratch));
        });
  }

 private:
  static constexpr std::int64_t bytes = sizeof(T);
  static constexpr std::int64_t width = panel_width<T>;
  static constexpr std::int64_t deepest_block = 256;
  static constexpr std::int64_t packed_rows = 3 * strip_rows;  ///< More than a cache line of `a`.
  static constexpr std::int64_t tall_share = 96;  ///< The rows over which packing hardly shows.
  static constexpr std::int64_t block_bytes = std::int64_t{128} << 10;
  /// The multiply-adds from which more threads save more than they take.
  static constexpr double parallel_work = 250'000;

  struct Range {
    std::int64_t first;
    std::int64_t count;
  };

  /// Part `index` of `total` elements, cut evenly into `parts` at multiples of `unit`.
  static Range share(std::int64_t index, std::int64_t parts, std::int64_t unit,
                     std::int64_t total) {
    const std::int64_t units = divide_up(total, unit);
    const auto start = [&](std::int64_t part) {
      return std::min(total, (units / parts * part + std::min(part, units % parts)) * unit);
    };
    return {start(index), start(index + 1) - start(index)};
  }

  [[nodiscard]] std::int64_t batch_offset(const Matmul::Operand& operand,
                                          std::int64_t matrix) const {
    std::int64_t offset = 0;
    for (int axis = product_.batch.rank(); axis-- > 0; matrix /= product_.batch[axis]) {
      offset += matrix % product_.batch[axis] * operand.batch_strides[axis];
    }
    return offset;
  }

  /// Packing pays only if the block is read more than once.
  [[nodiscard]] bool reads_in_place() const {
    return product_.m <= strip_rows && product_.b.column_stride == 1;
  }

  void multiply(const T* a, const T* b, T* c, std::int64_t rows, std::int64_t columns,
                T* packed) const {
    const Matmul::Operand& right = product_.b;
    const std::int64_t in_place = reads_in_place() ? columns / width * width : 0;
    for (std::int64_t first = 0; first < product_.k; first += depth_) {
      const std::int64_t depth = std::min(depth_, product_.k - first);
      const T* block = b + first * right.row_stride;
      pack_panels(block + in_place * right.column_stride, right, depth, columns - in_place, packed);
      Strip strip{};
      strip.b = as<std::byte>(in_place > 0 ? block : packed);
      strip.b_depth_step = in_place > 0 ? right.row_stride * bytes : panel_bytes;
      strip.b_panel_step = in_place > 0 ? panel_bytes : depth * panel_bytes;
      strip.c_row_step = product_.n * bytes;
      strip.depth = depth;
      strip.panels = columns / width;
      strip.accumulates = first > 0 ? 1 : 0;
      const T* edge = packed + (strip.panels * width - in_place) * depth;
      sweep(strip, a + first * product_.a.column_stride, edge, c, rows, columns % width);
    }
  }

  /// Takes each strip of `a` across one block of `b`, whose partial panel is at `edge`.
  void sweep(Strip strip, const T* a, const T* edge, T* c, std::int64_t rows,
             std::int64_t edge_columns) const {
    const Matmul::Operand& left = product_.a;
    // Strides that are a multiple of a large power of two meet in a few cache sets.
    const bool packs =
        left.column_stride != 0 && left.column_stride * bytes % 512 == 0 && strip.panels > 1;
    std::array<T, packed_rows * deepest_block> packed;  // NOLINT(*-member-init)
    strip.a_row_step = (packs ? 1 : left.row_stride) * bytes;
    strip.a_depth_step = (packs ? packed_rows : left.column_stride) * bytes;
    for (std::int64_t row = 0; row < rows; row += strip_rows) {
      const T* source = a + row * left.row_stride;
      if (packs && row % packed_rows == 0) {
        pack_rows<packed_rows>(source, left, strip.depth, std::min(packed_rows, rows - row),
                               packed.data());
      }
      T* result = c + row * product_.n;
      strip.a = as<std::byte>(packs ? packed.data() + row % packed_rows : source);
      strip.c = as<std::byte>(result);
      strip.rows = std::min(strip_rows, rows - row);
      if (strip.panels > 0) function_for(strip)(&strip);
      if (edge_columns > 0) multiply_edge(strip, edge, result + strip.panels * width, edge_columns);
    }
  }

  [[nodiscard]] StripFunction function_for(const Strip& strip) const {
    return strip.rows == strip_rows ? whole_strip_ : last_strip_;
  }

  /// The last, partial panel goes through a whole one on the stack.
  void multiply_edge(Strip strip, const T* panel, T* c, std::int64_t columns) const {
    std::array<T, strip_rows * width> tile;  // NOLINT(*-member-init)
    const bool accumulates = strip.accumulates != 0;
    strip.b = as<std::byte>(panel);
    strip.b_depth_step = strip.c_row_step = panel_bytes;
    strip.c = as<std::byte>(tile.data());
    strip.panels = 1;
    strip.accumulates = 0;
    function_for(strip)(&strip);
    for (std::int64_t row = 0; row < strip.rows; ++row, c += product_.n) {
      const T* sums = tile.data() + row * width;
      for (std::int64_t j = 0; j < columns; ++j) c[j] = accumulates ? c[j] + sums[j] : sums[j];
    }
  }

  const Matmul& product_;
  Resources& resources_;
  std::int64_t depth_;
  bool is_parallel_ = false;
  std::int64_t row_blocks_ = 1;
  std::int64_t column_blocks_ = 1;
  StripFunction whole_strip_ = nullptr;
  StripFunction last_strip_ = nullptr;
};

inline void multiply(const Matmul& product, const void* a, const void* b, void* c,
                     Resources& resources) {
  const auto run = [&]<class T>(T /*element*/) {
    BlockedProduct<T>(product, resources)
        .run(static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(c));
  };
  product.dtype == float32 ? run(0.0F) : run(0.0);
}

}  // namespace rt::cpu
