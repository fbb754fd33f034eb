#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <rt/compile/product.hpp>
#include <rt/device/cpu/epilogue.hpp>
#include <rt/device/cpu/packing.hpp>
#include <rt/device/cpu/resources.hpp>

namespace rt::cpu {

/// `total` things in `parts` runs, of which the first few are one longer than the rest.
struct EvenSplit {
  EvenSplit() = default;
  EvenSplit(std::int64_t total, std::int64_t its_parts)
      : parts(its_parts),
        least(parts == 1 ? total : total / parts),
        longer(total - least * parts) {}

  [[nodiscard]] std::int64_t start(std::int64_t part) const {
    return least * part + std::min(part, longer);
  }

  std::int64_t parts = 1;
  std::int64_t least = 0;
  std::int64_t longer = 0;
};

/// A matrix product in blocks. A task takes a block of `b` that fits the second-level cache, and
/// sweeps strips of `a` across it. Each element sums its depth in the same runs however the work is
/// shared out, so results do not vary with threads.
class BlockedProduct {
 public:
  /// `step` is null, or that of a plan whose product this is. It has `epilogue` unless it has no
  /// kernel or a `Finish`. All three outlive this object.
  [[gnu::noinline]] BlockedProduct(const Matmul& product, Resources& resources,
                                   const detail::Step* step = nullptr,
                                   const Epilogue* epilogue = nullptr)
      : product_(product),
        resources_(resources),
        row_walk_(step != nullptr ? if_listed(step->product->rows) : nullptr),
        depth_walk_(step != nullptr ? if_listed(step->product->depth) : nullptr),
        epilogue_(epilogue),
        bytes_(size_of(product.dtype)),
        width_(bytes_ == 4 ? panel_bytes / 4 : panel_bytes / 8),
        matrices_(product.batch.product()),
        strips_(product.m, divide_up(product.m, strip_rows)),
        source_(step != nullptr && step->product->is_packed ? Source::packed : unpacked_source()) {
    const std::int64_t deepest = source_ == Source::packed ? deepest_strip : deepest_block;
    depth_ = product.k <= deepest ? product.k : divide_up(product.k, divide_up(product.k, deepest));
    strip_.c_row_step = product.n * bytes_;
    share_out();
    choose_tiles(step != nullptr && step->finish ? take_finish(*step, *step->finish) : 0);
  }

  struct Operands {
    const std::byte* a;
    const std::byte* b;
    std::byte* c;  ///< Not used with an epilogue.
    const std::byte* bias = nullptr;
    std::byte* const* buffers = nullptr;  ///< For an epilogue, those of the plan.
  };

  [[gnu::always_inline]] void run(const Operands& operands) const {
    if (!is_one_row_) return is_one_sweep_ ? run_one_sweep(operands) : run_in_tasks(operands);
    Strip strip = strip_;
    strip.a[0] = operands.a;
    strip.b = operands.b;
    strip.c = operands.c;
    strip.bias = operands.bias;
    tiles_[0](&strip);
  }

 private:
  enum class Source : std::uint8_t { in_place, packed, packed_by_task };

  static constexpr std::int64_t deepest_block = 256;

  static constexpr std::int64_t first_level_cache = 32 << 10;
  static constexpr std::int64_t block_bytes = 128 << 10;
  static constexpr std::int64_t most_task_rows = 1026;
  static constexpr std::int64_t strips_packed_together = 3;  ///< More than a cache line of `a`.
  /// The multiply-adds from which more threads save more than they take.
  static constexpr double parallel_work = 250'000;

  /// The part of one matrix that a task computes.
  struct Region {
    const std::byte* a;  ///< The whole matrix.
    std::int64_t first_strip;
    std::int64_t end_strip;
    std::int64_t first_row;
    std::int64_t rows;
    std::array<std::int64_t, most_task_rows> row_offsets;  ///< If they are not evenly spaced.
  };

  static const detail::Layout* if_listed(const detail::Layout& walk) {
    return walk.shape.empty() ? nullptr : &walk;
  }

  /// Packing pays only if a block is read often, and does not stay close anyway.
  [[nodiscard]] Source unpacked_source() const {
    const bool is_cheap =
        product_.m <= strip_rows || product_.k * product_.n * bytes_ <= first_level_cache;
    return is_cheap && (product_.b.column_stride == 1 || product_.n == 1) ? Source::in_place
                                                                          : Source::packed_by_task;
  }

  void share_out() {
    const std::int64_t m = product_.m;

    const std::int64_t panels = divide_up(product_.n, width_);
    is_parallel_ = static_cast<double>(matrices_ * panels * width_ * std::max(m, strip_rows)) *
                       static_cast<double>(product_.k) >=
                   parallel_work;
    const bool packs = source_ == Source::packed_by_task;
    std::int64_t widest = std::max<std::int64_t>(block_bytes / (depth_ * panel_bytes), 1);
    // Nothing asks for a task's first block in advance, which shows if few strips follow.
    if (source_ == Source::packed && m > strip_rows / 2) {
      widest = std::clamp<std::int64_t>(strips_.parts, 1, widest);
    }
    std::int64_t tallest = packs ? most_task_rows : most_task_rows / 4;
    if (epilogue_ != nullptr) {
      widest = std::min<std::int64_t>(widest, 16);
      tallest = std::min(tallest, 2 * block_bytes / (std::min(widest, panels) * panel_bytes));
    }
    std::int64_t row_blocks = divide_up(strips_.parts, tallest / strip_rows);
    std::int64_t column_blocks = divide_up(panels, widest);
    if (is_parallel_) {
      const auto threads = static_cast<std::int64_t>(resources_.workers().size());
      const std::int64_t wanted = divide_up(threads, matrices_);
      // Threads that split the rows each read all of `b`, which a tall product repays: they then
      // write whole rows, as the next op will read them.
      const std::int64_t tall_share = packs ? 96 : 48;
      const bool is_tall = m >= std::min(2 * product_.n, tall_share * wanted);
      if (!is_tall) {
        column_blocks = std::min(panels, divide_up(column_blocks, wanted) * wanted);
      }
      const std::int64_t multiple = is_tall ? wanted : divide_up(wanted, column_blocks);
      row_blocks = std::min(strips_.parts, divide_up(row_blocks, multiple) * multiple);
    }
    row_blocks_ = {strips_.parts, row_blocks};
    column_blocks_ = {panels, column_blocks};
    is_one_sweep_ = !is_parallel_ && depth_ == product_.k && !packs && row_walk_ == nullptr &&
                    depth_walk_ == nullptr && epilogue_ == nullptr;
    alternates_ = matrices_ == 1 && strips_.parts == 1 && panels > 4 &&
                  product_.k * panels * panel_bytes > first_level_cache;
    is_one_row_ = is_one_sweep_ && matrices_ * m == 1 && !alternates_;
  }

  std::uint8_t take_finish(const detail::Step& step, const detail::Finish& finish) {
    if (step.sizes.rank() > 1) strip_.c_row_step = step.accesses.back().stride(0) * bytes_;
    strip_.cap = finish.cap.value_or(0);
    return (finish.bias ? Tile::adds_bias : 0) | (finish.rectifies ? Tile::rectifies : 0) |
           (finish.cap ? Tile::caps : 0);
  }

  void choose_tiles(std::uint8_t finish) {
    const Matmul::Operand& right = product_.b;
    const bool is_in_place = source_ == Source::in_place;
    Tile tile{product_.dtype, static_cast<std::uint8_t>(strips_.least),
              static_cast<std::uint8_t>(product_.n & (width_ - 1))};
    if (product_.m <= 3 && product_.n < (product_.m == 1 ? 4 : 2) * width_) {
      tile.chains = product_.m == 1 ? 4 : 2;
    }
    tile.finish = strip_.finish = finish;
    tile.is_listed = depth_walk_ != nullptr;
    tile.is_padded = !is_in_place;
    tile.prefetches = source_ == Source::packed && product_.m > strip_rows / 2;
    tiles_[0] = resources_.strip_function(tile);
    ++tile.rows;
    if (strips_.longer > 0) tiles_[1] = resources_.strip_function(tile);

    strip_.a_depth_step = product_.a.column_stride * bytes_;
    strip_.b_depth_step = is_in_place ? right.row_stride * bytes_ : panel_bytes;
    strip_.b_panel_step = panel_bytes * (source_ == Source::packed ? product_.k : 1);

    strip_.rows = strips_.least;
    strip_.depth = depth_;
    strip_.panels = (product_.n - tile.edge) * bytes_ / panel_bytes;
    strip_.edge = tile.edge;
    strip_.is_padded = tile.is_padded;
  }

  [[nodiscard]] std::int64_t batch_offset(const Matmul::Operand& operand,
                                          std::int64_t matrix) const {
    std::int64_t offset = 0;
    for (int axis = product_.batch.rank(); axis-- > 1; matrix /= product_.batch[axis]) {
      offset += matrix % product_.batch[axis] * operand.batch_strides[axis];
    }
    return (product_.batch.empty() ? 0 : offset + matrix * operand.batch_strides[0]) * bytes_;
  }

  [[nodiscard]] std::int64_t widest_bytes() const {
    return (column_blocks_.least + (column_blocks_.longer > 0 ? 1 : 0)) * panel_bytes;
  }
  /// A task's scratch memory has a packed block, and then its region and what the epilogue needs.
  [[nodiscard]] std::int64_t packed_bytes() const {
    return source_ == Source::packed_by_task ? widest_bytes() * depth_ : 0;
  }
  [[nodiscard]] std::int64_t region_bytes() const {
    return widest_bytes() * std::min(product_.m, (row_blocks_.least + 1) * strip_rows);
  }

  [[gnu::noinline]] void run_one_sweep(const Operands& operands) const {
    const auto [a, b, c, bias, buffers] = operands;
    Strip strip = strip_;
    strip.c = c;
    strip.bias = bias;
    const std::int64_t row_step = product_.a.row_stride * bytes_;
    for (std::int64_t matrix = 0; matrix < matrices_; ++matrix) {
      const std::byte* row = matrix == 0 ? a : a + batch_offset(product_.a, matrix);
      strip.b = matrix == 0 ? b : b + batch_offset(product_.b, matrix);
      for (std::int64_t index = 0; index < strips_.parts; ++index) {
        strip.rows = rows_of(index);
        for (std::int64_t i = 0; i < strip.rows; ++i, row = step_on(row, row_step))
          strip.a.data()[i] = row;
        alternates_ ? multiply_both_ways(strip) : multiply_strip(strip);
      }
    }
  }

  [[gnu::noinline]] void run_in_tasks(const Operands& operands) const {
    const std::int64_t scratch =
        packed_bytes() + (epilogue_ != nullptr ? region_bytes() + epilogue_->scratch_bytes() : 0);
    run_tasks(resources_, matrices_ * row_blocks_.parts * column_blocks_.parts, is_parallel_,
              static_cast<std::size_t>(scratch),
              [&](std::int64_t task, std::byte* memory) { run_task(task, operands, memory); });
  }

  [[gnu::noinline]] void run_task(std::int64_t task, const Operands& operands,
                                  std::byte* scratch) const {
    auto [a, b, c, bias, buffers] = operands;
    const std::int64_t column_block = next_digit(task, column_blocks_.parts);
    const std::int64_t row_block = next_digit(task, row_blocks_.parts);
    Region region;  // NOLINT(*-member-init): only the offsets in use are filled
    region.a = a + batch_offset(product_.a, task);
    region.first_strip = row_blocks_.start(row_block);
    region.end_strip = row_blocks_.start(row_block + 1);
    region.first_row = strips_.start(region.first_strip);
    region.rows = strips_.start(region.end_strip) - region.first_row;
    if (row_walk_ != nullptr) {
      list_offsets(*row_walk_, region.first_row, region.rows, bytes_, region.row_offsets.data());
    }
    const std::int64_t first_panel = column_blocks_.start(column_block);
    const std::int64_t panels = column_blocks_.start(column_block + 1) - first_panel;
    const std::int64_t first_column = first_panel * width_;
    const std::int64_t columns = std::min(panels * width_, product_.n - first_column);
    const std::int64_t first_result_row = task * product_.m + region.first_row;

    Strip strip = strip_;
    if (columns == panels * width_) strip.edge = 0;
    strip.panels = panels - (strip.edge != 0 ? 1 : 0);
    if (epilogue_ != nullptr) strip.c_row_step = panels * panel_bytes;
    strip.c = epilogue_ != nullptr
                  ? scratch + packed_bytes()
                  : c + first_result_row * strip.c_row_step + first_column * bytes_;
    strip.bias = step_on(bias, first_column * bytes_);
    b += batch_offset(product_.b, task) + (source_ == Source::packed
                                               ? first_panel * strip.b_panel_step
                                               : first_column * product_.b.column_stride * bytes_);
    multiply(strip, region, b, columns, scratch);
    if (epilogue_ == nullptr) return;
    epilogue_->run(buffers, {first_result_row, region.rows, first_column, columns},
                   {strip.c, strip.c_row_step, bytes_}, strip.c + region_bytes());
  }

  /// Goes through the depth, a block of `b` at a time.
  void multiply(Strip& strip, const Region& region, const std::byte* b, std::int64_t columns,
                std::byte* packed) const {
    std::array<std::int64_t, deepest_strip> depth_offsets;  // NOLINT(*-member-init)
    std::byte* const c = strip.c;
    const std::int64_t depth_step =

        source_ == Source::packed ? panel_bytes : product_.b.row_stride * bytes_;
    for (std::int64_t first = 0; first < product_.k; first += depth_) {
      strip.depth = std::min(depth_, product_.k - first);
      const bool is_last = first + depth_ >= product_.k;
      strip.accumulates = first;
      strip.finish = is_last ? strip_.finish : 0;
      strip.b = b + first * depth_step;
      if (source_ == Source::packed_by_task) {
        (bytes_ == 4 ? pack_panels<4> : pack_panels<8>)(strip.b, product_.b, strip.depth, columns,
                                                        packed);
        strip.b = packed;
        strip.b_panel_step = strip.depth * panel_bytes;
      } else if (source_ == Source::packed) {
        // The next block: further down these panels, or else at the top of those beside them.
        strip.ahead = is_last ? divide_up(columns, width_) * strip.b_panel_step - first * depth_step
                              : depth_ * depth_step;
        strip.ahead_step = divide_up(panel_bytes, region.end_strip - region.first_strip);
      }
      if (depth_walk_ != nullptr) {
        list_offsets(*depth_walk_, first, strip.depth, bytes_, depth_offsets.data());
        strip.a_offsets = depth_offsets.data();
      }
      sweep(strip, region, region.a + (depth_walk_ != nullptr ? 0 : first * strip_.a_depth_step));
      strip.c = c;
    }
  }

  /// Takes each strip of `a` across one block of `b`.
  void sweep(Strip& strip, const Region& region, const std::byte* a) const {
    constexpr std::int64_t together = strips_packed_together * strip_rows;
    // Strides that are a multiple of a large power of two meet in a few cache sets.
    const bool packs = strip_.a_depth_step != 0 && strip_.a_depth_step % 512 == 0 &&
                       strip.panels > 1 && strip.depth <= deepest_block && row_walk_ == nullptr &&
                       depth_walk_ == nullptr;
    std::array<std::byte, together * deepest_block * 8> packed;  // NOLINT(*-member-init)
    const std::int64_t row_step = product_.a.row_stride * bytes_;
    const std::byte* next = a + region.first_row * row_step;
    strip.a_depth_step = packs ? together * bytes_ : strip_.a_depth_step;
    for (std::int64_t index = region.first_strip; index < region.end_strip; ++index) {
      const std::int64_t row = strips_.start(index);
      if (packs && (index - region.first_strip) % strips_packed_together == 0) {
        (bytes_ == 4 ? pack_rows<together, 4>
                     : pack_rows<together, 8>)(a + row * row_step, product_.a, strip.depth,
                                               std::min(together, product_.m - row), packed.data());
        next = packed.data();
      }
      strip.rows = rows_of(index);
      for (std::int64_t i = 0; i < strip.rows;
           ++i, next = step_on(next, packs ? bytes_ : row_step)) {
        strip.a.data()[i] =
            row_walk_ != nullptr ? a + region.row_offsets.data()[row - region.first_row + i] : next;
      }
      multiply_strip(strip);
      strip.ahead += strip.depth * strip.ahead_step;
    }
  }

  /// The address may point at nothing.
  static const std::byte* step_on(const std::byte* row, std::int64_t bytes) {
    return detail::advance(const_cast<std::byte*>(row), bytes);  // NOLINT(*-const-cast)
  }

  [[nodiscard]] std::int64_t rows_of(std::int64_t strip) const {
    return strips_.least + (strip < strips_.longer ? 1 : 0);
  }

  void multiply_strip(Strip& strip) const {
    (strip.rows == strips_.least ? tiles_[0] : tiles_[1])(&strip);
    strip.c = detail::advance(strip.c, strip.rows * strip.c_row_step);
  }

  /// Every other call takes the panels from last to first. A loop over one matrix then starts on
  /// the part that is still in the first-level cache.
  [[gnu::noinline]] void multiply_both_ways(Strip& strip) const {
    constexpr std::int64_t group = 4;
    bool& goes_back = detail::this_thread.sweeps_back;
    goes_back = !goes_back;
    if (!goes_back) return multiply_strip(strip);
    const Strip whole = strip;
    for (std::int64_t first = (whole.panels - 1) / group * group; first >= 0; first -= group) {
      strip.panels = std::min(group, whole.panels - first);
      strip.b = whole.b + first * whole.b_panel_step;
      strip.c = whole.c + first * panel_bytes;
      strip.bias = step_on(whole.bias, first * panel_bytes);
      multiply_strip(strip);
      strip.edge = 0;
    }
  }

  const Matmul& product_;
  Resources& resources_;
  const detail::Layout* row_walk_;
  const detail::Layout* depth_walk_;
  const Epilogue* epilogue_;
  std::int64_t bytes_;
  std::int64_t width_;  ///< The columns of a panel.
  std::int64_t matrices_;
  EvenSplit strips_;  ///< Of rows.
  Source source_;
  bool is_parallel_ = false;
  bool is_one_sweep_ = false;
  bool alternates_ = false;
  bool is_one_row_ = false;  ///< And one call of the tile.
  std::int64_t depth_ = 0;
  EvenSplit row_blocks_;     ///< Of strips.
  EvenSplit column_blocks_;  ///< Of panels.
  std::array<StripFunction, 2> tiles_{};
  Strip strip_{};  ///< Across all columns, through the first block.
};

}  // namespace rt::cpu
