#include "schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace rt::gpu {
namespace {

using Kind = Kernel::Kind;
using Role = Kernel::Role;

constexpr int warp_bits = 5;
constexpr int sector_bits = 3;  ///< Eight floats are the least that memory delivers.
constexpr int pack_bytes = 16;
constexpr int widest_pack = 8;
constexpr int held_by_lane = 16;  ///< Elements of a row.
constexpr std::int64_t packs_across_tile = 8;
/// Blocks loop over the items beyond this many.
constexpr std::int64_t most_blocks = std::numeric_limits<std::int32_t>::max();
/// Work is cut up until it has this many threads, which fill any GPU.
constexpr std::int64_t enough_threads = std::int64_t{1} << 18;
/// One or two for each multiprocessor of a large GPU.
constexpr std::int64_t enough_tiles = 200;
/// Fewer for a scatter, where each of them reads every index of its item.
constexpr std::int64_t enough_owners = std::int64_t{1} << 15;

// How many elements one lane reduces, one after the other:
constexpr std::int64_t least_run = 4;         // fewer do not pay for another lane,
constexpr std::int64_t least_chunk_run = 32;  // fewer do not pay for a second pass,
constexpr std::int64_t most_run = 256;        // and more would lose precision in a sum.

std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

int ceil_log2(std::int64_t count) {
  return std::countr_zero(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

class Scheduler {
 public:
  Scheduler(const Form& form, const Launch& launch, Grid grid, Schedule& schedule)
      : form_(form),
        kind_(form.kernel.kind),
        launch_(launch),
        is_one_block_(grid == Grid::one_block),
        schedule_(schedule),
        variant_(schedule.variant),
        walks_(std::span(schedule.walks).first(form.given)) {}

  void run() {
    if (is_one_block_) schedule_.threads = most_threads;
    const Axes order = walking_order();
    lay_out_axes(order);
    if (!is_one_block_ && form_.contraction && tile_product(*form_.contraction)) return;
    const bool follows_serial = threads_follow_serial_axis(order);
    classify_parameters(!is_one_block_ && (kind_ == Kind::map || follows_serial));
    make_packs();
    if (kind_ == Kind::map && !is_one_block_) tile_if_transposed();
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      (axis < parallel_rank() ? schedule_.items : schedule_.length) *= schedule_.sizes.at(axis);
    }
    if (form_.works_in_teams()) form_teams(follows_serial);
    if (kind_ == Kind::rows && follows_serial && !is_one_block_) hold_rows();
    if (kind_ == Kind::reduce) cut_into_chunks();
    if (kind_ == Kind::scatter) share_among_owners();
    variant_.is_wide = needs_64_bits();
    if (!is_one_block_) {
      schedule_.blocks = static_cast<unsigned>(std::min(blocks_needed(), most_blocks));
    }
  }

 private:
  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(variant_.rank()); }
  [[nodiscard]] std::size_t parallel_rank() const {
    return static_cast<std::size_t>(variant_.parallel_rank);
  }
  [[nodiscard]] Role role(std::size_t i) const { return form_.kernel.parameters[i].role; }
  [[nodiscard]] std::int64_t blocks_needed() const {
    return ceil_div(schedule_.items, schedule_.threads >> schedule_.lane_bits);
  }

  /// The axes, slowest first. Other kernels keep the order of their outputs, but a reduction mostly
  /// reads, so it follows its inputs through memory.
  [[nodiscard]] Axes walking_order() const {
    Axes order = detail::all_axes(launch_.sizes.rank());
    if (kind_ != Kind::reduce) return order;
    const auto slowness = [&](std::int64_t axis) {
      std::int64_t widest = 0;
      for (std::size_t i = 0; i < form_.given; ++i) {
        if (role(i) != Role::input) continue;
        widest = std::max(widest, std::abs(launch_.accesses[i].stride(static_cast<int>(axis))));
      }
      return std::pair(widest == 0 ? std::numeric_limits<std::int64_t>::max() : widest, -axis);
    };
    std::ranges::sort(order, std::ranges::greater(), slowness);
    return order;
  }

  /// Parallel axes come first. Axis 0 is left for the chunks of a reduction, or the owners of a
  /// scatter, and only a map has no serial axis.
  void lay_out_axes(const Axes& order) {
    schedule_.sizes.fill(1);
    variant_.parallel_rank = kind_ == Kind::reduce || kind_ == Kind::scatter ? 1 : 0;
    for (const bool serial : {false, true}) {
      for (const std::int64_t entry : order) {
        const int axis = static_cast<int>(entry);
        if (detail::contains(launch_.serial, axis) != serial) continue;
        schedule_.sizes.at(rank()) = launch_.sizes[axis];
        for (std::size_t i = 0; i < form_.given; ++i) {
          if (role(i) != Role::literal)
            walks_[i].strides.at(rank()) = launch_.accesses[i].stride(axis);
        }
        ++(serial ? variant_.serial_rank : variant_.parallel_rank);
      }
    }
    if (kind_ != Kind::map) variant_.serial_rank = std::max(variant_.serial_rank, 1);
    for (std::size_t i = 0; i < form_.given; ++i) {
      if ((form_.indexed >> i & 1U) == 0) continue;
      walks_[i].indexed_stride = launch_.accesses[i].indexed_stride;
      walks_[i].indexed_size = launch_.accesses[i].indexed_size;
    }
  }

  /// Neighbouring threads take neighbouring elements: as lanes of one team if the fastest axis is
  /// serial, and otherwise as lanes of different teams.
  [[nodiscard]] bool threads_follow_serial_axis(const Axes& order) const {
    if (kind_ == Kind::reduce) {
      return launch_.serial == 0 ||
             detail::contains(launch_.serial, static_cast<int>(order.back()));
    }
    if (kind_ != Kind::rows) return false;
    const auto scattered_along = [&](std::size_t axis) {
      return std::ranges::count_if(
          walks_, [&](const Schedule::Walk& walk) { return std::abs(walk.strides.at(axis)) > 1; });
    };
    return rank() == 1 || scattered_along(rank() - 1) <= scattered_along(rank() - 2);
  }

  /// A map of one element counts as dense, to share the code of larger ones.
  void classify_parameters(bool may_pack) {
    const bool is_single = kind_ == Kind::map && launch_.sizes.product() == 1;
    const std::size_t first_inner = std::min(parallel_rank(), rank() - 1);
    int largest = 0;
    for (std::size_t i = 0; i < form_.given; ++i) {
      const auto inner = std::span(walks_[i].strides).first(rank()).subspan(first_inner);
      if (is_single && role(i) != Role::literal) inner.back() = 1;
      if ((form_.indexed >> i & 1U) != 0) continue;
      if (std::ranges::all_of(inner, [](std::int64_t stride) { return stride == 0; })) {
        variant_.uniform |= 1U << i;
      } else if (may_pack && inner.back() == 1 && role(i) != Role::counter) {
        variant_.dense |= 1U << i;
        largest = std::max(largest, size_of(form_.kernel.parameters[i].dtype));
      }
    }
    if (largest > 0) variant_.width = std::min(pack_bytes / largest, widest_pack);
  }

  void make_packs() {
    std::int64_t& size = schedule_.sizes.at(rank() - 1);
    schedule_.extent = std::exchange(size, ceil_div(size, variant_.width));
    for (Schedule::Walk& walk : walks_) {
      walk.step = walk.strides.at(rank() - 1);
      walk.strides.at(rank() - 1) *= variant_.width;
    }
  }

  /// Another axis along which an array is dense that is scattered along the last.
  [[nodiscard]] std::optional<std::size_t> transposed_axis() const {
    for (std::size_t i = 0; i < form_.given; ++i) {
      if (role(i) == Role::counter || std::abs(walks_[i].step) <= 1) continue;
      for (std::size_t axis = 0; axis + 1 < rank(); ++axis) {
        if (std::abs(walks_[i].strides.at(axis)) == 1) return axis;
      }
    }
    return std::nullopt;
  }

  /// Walks (..., tile, that axis, pack in the tile). Then a block covers 32 by 32 floats, and reads
  /// and writes whole cache lines with no need of shared memory.
  void tile_if_transposed() {
    const std::optional<std::size_t> axis = transposed_axis();
    if (!axis) return;
    const std::size_t last = rank() - 1;
    const auto rearrange = [&](std::span<std::int64_t> values, std::int64_t outer,
                               std::int64_t inner) {
      values[last] = outer;
      values[last + 1] = inner;
      const auto moved = values.subspan(*axis, last + 1 - *axis);
      std::ranges::rotate(moved, moved.begin() + 1);
    };
    const std::int64_t packs = schedule_.sizes.at(last);
    const std::int64_t across = std::min(packs, packs_across_tile);
    rearrange(schedule_.sizes, ceil_div(packs, across), across);
    for (Schedule::Walk& walk : walks_) {
      rearrange(walk.strides, walk.strides.at(last) * across, walk.strides.at(last));
    }
    ++variant_.parallel_rank;
    variant_.is_tiled = true;
  }

  /// Tiles shrink, and the depth gets more slices, until there are enough blocks.
  bool tile_product(const Contraction& product) {
    constexpr std::int64_t side = 4;
    if (parallel_rank() < 2 || variant_.serial_rank != 1) return false;
    const std::size_t depth = parallel_rank();
    const auto [m, n, k] = std::array{schedule_.sizes.at(depth - 2), schedule_.sizes.at(depth - 1),
                                      schedule_.sizes.at(depth)};
    std::uint32_t uniform = 0;
    std::uint32_t dense = 0;
    for (std::size_t i = 0; i < form_.given; ++i) {
      uniform |= walks_[i].strides.at(depth) == 0 ? 1U << i : 0;
    }
    const std::uint32_t factors = 1U << product.a | 1U << product.b;
    if (std::min({m, n, k}) < side || (uniform ^ factors) != (1U << form_.given) - 1 ||
        walks_[product.a].strides.at(depth - 1) != 0 ||
        walks_[product.b].strides.at(depth - 2) != 0 || needs_64_bits()) {
      return false;
    }
    for (const std::size_t i : {product.a, product.b}) {
      dense |= walks_[i].strides.at(depth) == 1 ? 1U << i : 0;
    }
    const std::int64_t matrices = launch_.sizes.product() / (m * n * k);
    int row_bits = std::min(ceil_log2(ceil_div(m, side)), usual_thread_bits);
    int column_bits = std::min(ceil_log2(ceil_div(n, side)), usual_thread_bits);
    const auto tiles = [&] {
      return matrices * ceil_div(m, side << row_bits) * ceil_div(n, side << column_bits);
    };
    const auto slice_bits = [&] { return usual_thread_bits - row_bits - column_bits; };
    while (slice_bits() < 0 || (tiles() < enough_tiles && row_bits + column_bits > 0 &&
                                side << (slice_bits() + 1) <= k)) {
      --(row_bits >= column_bits ? row_bits : column_bits);
    }
    if (tiles() > most_blocks) return false;
    variant_.multiplies = true;
    variant_.uniform = uniform;
    variant_.dense = dense;
    schedule_.lane_bits = slice_bits();
    schedule_.spacing_bits = column_bits;
    schedule_.blocks = static_cast<unsigned>(tiles());
    return true;
  }

  /// Teams are as small as fills the grid, since a warp needs no barrier.
  void form_teams(bool follows_serial) {
    const std::int64_t elements = schedule_.length * variant_.width;
    const std::int64_t wanted = is_one_block_ ? most_threads : enough_threads;
    if (!follows_serial) {
      // Few rows have no chunks to fill the grid with, so they take more lanes.
      const bool is_few = kind_ == Kind::rows && !is_one_block_ && schedule_.items * 64 < wanted;
      schedule_.spacing_bits =
          std::min(ceil_log2(schedule_.items), is_few ? sector_bits : warp_bits);
    }
    const int most =
        std::min({ceil_log2(ceil_div(elements, least_run)), ceil_log2(schedule_.length),
                  ceil_log2(schedule_.threads) - schedule_.spacing_bits});
    const int needed =
        std::max({follows_serial ? warp_bits : 0, ceil_log2(ceil_div(wanted, schedule_.items)),
                  ceil_log2(ceil_div(elements, most_run))});
    schedule_.lane_bits = std::min(needed, most);
  }

  /// Whether the kernel comes back to the elements of a row after a reduction.
  [[nodiscard]] bool revisits_rows() const {
    const std::vector<Instruction>& code = form_.kernel.code;
    std::vector<bool> follows_reduction;
    for (const Instruction& step : code) {
      const bool follows = std::ranges::any_of(
          step.inputs(), [&](std::uint32_t arg) { return follows_reduction[arg]; });
      const bool is_per_element = step.writes() && (variant_.uniform >> step.parameter & 1U) == 0;
      if (is_per_element || (follows && is_reduction(step.op))) return true;
      follows_reduction.push_back(follows || is_reduction(step.op));
    }
    return false;
  }

  /// Gives a row enough lanes to keep it in their registers. Such a block does not loop over items.
  void hold_rows() {
    const int slots = held_by_lane / variant_.width;
    const std::int64_t lanes = ceil_div(schedule_.length, slots);
    if (lanes > most_threads || schedule_.items > most_blocks || !revisits_rows()) return;
    variant_.slots = slots;
    schedule_.lane_bits = std::max(schedule_.lane_bits, ceil_log2(lanes));
    schedule_.threads = std::max(usual_threads, 1U << schedule_.lane_bits);
  }

  void cut_into_chunks() {
    schedule_.chunk = schedule_.length;
    if (is_one_block_) return;
    const std::int64_t lanes = std::int64_t{1} << schedule_.lane_bits;
    const std::int64_t chunks_to_fill = ceil_div(enough_threads, schedule_.items * lanes);
    const std::int64_t run = ceil_div(schedule_.length, lanes * chunks_to_fill);
    schedule_.chunk =
        lanes * std::clamp(run, least_chunk_run / variant_.width, most_run / variant_.width);
    schedule_.chunks = schedule_.sizes[0] = ceil_div(schedule_.length, schedule_.chunk);
    walks_.back().strides[0] = schedule_.items;
    schedule_.items *= schedule_.chunks;
  }

  /// Each owner applies, in order, the updates to the positions whose low bits are its number. So
  /// the result is that of one thread.
  void share_among_owners() {
    const Schedule::Walk& target = walks_[form_.kernel.code.back().parameter];
    const std::int64_t useful = std::min(
        {target.indexed_size, schedule_.length / least_run, enough_owners / schedule_.items});
    schedule_.sizes[0] = std::int64_t{1} << (ceil_log2(std::max<std::int64_t>(useful, 1) + 1) - 1);
    schedule_.items *= schedule_.sizes[0];
  }

  /// Below 2^31, an offset fits an int32, and a loop may step past its end within a uint32.
  [[nodiscard]] bool needs_64_bits() const {
    std::int64_t largest = std::max({schedule_.items, schedule_.length, schedule_.extent});
    for (const Schedule::Walk& walk : walks_) {
      std::int64_t reach = (variant_.width - 1) * std::abs(walk.step);
      for (std::size_t axis = 0; axis < rank(); ++axis) {
        reach += (schedule_.sizes.at(axis) - 1) * std::abs(walk.strides.at(axis));
      }
      largest = std::max(largest, reach);
    }
    return largest > std::numeric_limits<std::int32_t>::max();
  }

  const Form& form_;
  Kind kind_;
  const Launch& launch_;
  bool is_one_block_;
  Schedule& schedule_;
  Variant& variant_;
  std::span<Schedule::Walk> walks_;
};

}  // namespace

Schedule make_schedule(const Form& form, const Launch& launch, Grid grid) {
  Schedule schedule;
  Scheduler(form, launch, grid, schedule).run();
  return schedule;
}

}  // namespace rt::gpu
