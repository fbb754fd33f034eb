#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include <rt/compile/legalize.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/compile/transcendental.hpp>
#include <rt/core/append_only_map.hpp>
#include <rt/core/box.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/monitor.hpp>
#include <rt/device/cpu/accumulation.hpp>
#include <rt/device/cpu/bound_steps.hpp>
#include <rt/device/cpu/indexed_move.hpp>
#include <rt/device/cpu/resources.hpp>
#include <rt/device/cpu/short_rows.hpp>
#include <rt/device/cpu/tiling.hpp>
#include <rt/device/cpu/transpose.hpp>

namespace rt::cpu {

/// Runs a kernel on the CPU: cuts each launch into blocks, shares those among threads, and has the
/// back end make a routine for each pattern of strides that turns up.
class TiledKernel final : public CompiledKernel {
 public:
  TiledKernel(const Kernel& kernel, Resources& resources)
      : TiledKernel(ir::expand_transcendentals(ir::legalize(kernel)), resources, 1) {}

  // NOLINTBEGIN(*-no-recursion): rounds of partial results shrink, and unrolled rows are a map

  [[gnu::flatten, gnu::noinline]] void launch(const Launch& launch) override {
    if (is_plain_map_ && launch.sizes.rank() == 1 && launch.sizes[0] <= Tiling::block_elements &&
        launch_one_row(launch)) {
      return;
    }
    launch_in_blocks(launch);
  }

  /// Null unless the step is a few plain blocks, for one thread.
  [[gnu::cold]] detail::Box<detail::BoundStep> record(const detail::Step& step) {
    constexpr std::int64_t most_blocks = 32;
    const std::array<std::byte*, max_kernel_parameters> data{};
    const Launch launch{
        step.sizes, step.serial, step.accesses, {data.data(), step.accesses.size()}};
    const Tiling tiling = Tiling::of(kernel_.kind, launch, weight_);
    const bool is_whole_rows =
        launch.serial == 1U << tiling.column_axis && tiling.column_blocks(step.sizes) == 1;
    if (!(is_plain_map_ || is_whole_rows) || kernel_.is_indexed() || is_parallel(step.sizes) ||
        tiling.blocks(step.sizes) > most_blocks || transposed_inputs(launch, tiling) != 0 ||
        ShortRows::of(kernel_, launch).length > 0) {
      return nullptr;
    }
    const Job job{launch, tiling, variant(launch, tiling.column_axis, 0)};
    if (scratch_bytes(job) > StackScratch::size) return nullptr;
    detail::Box recorded(
        new RecordedLaunch(*job.variant.routine, step.accesses.size(), job.variant.streams));
    for (std::int64_t index = 0; index < tiling.blocks(step.sizes); ++index) {
      Block block{};
      locate(job, index, block);
      recorded->add(block, step.addresses.data());
    }
    return recorded;
  }

  const Routine& routine_along_last_axis(const detail::Step& map) {
    return *variant({map.sizes, 0, map.accesses, {}}, map.sizes.rank() - 1, 0).routine;
  }

 private:
  /// The cost, in instructions times elements, from which more threads save more than they take.
  static constexpr std::int64_t parallel_work = 200'000;
  static constexpr std::size_t staging_bytes = 8 * Tiling::square_side * Tiling::square_side;
  /// The top bits of a variant's key say how many rows it accumulates at a time, if any.
  static constexpr int accumulation_shift = 56;
  /// Rows that are accumulated together read and write their totals once.
  static constexpr std::size_t grouped_rows = 4;

  struct Variant {
    std::unique_ptr<Routine> routine;
    std::size_t streams;
    std::size_t scratch_bytes;
  };

  /// All that a task needs to find its blocks.
  struct Job {
    const Launch& launch;
    const Tiling& tiling;
    const Variant& variant;
    bool is_accumulation = false;
    /// How far apart the last parameter keeps the results of blocks that reduce the same elements.
    std::int64_t partial_step = 0;
    const Variant* grouped = nullptr;  ///< If it accumulates `grouped_rows` at a time.
    /// Bit `i` is set if input `i` is transposed into scratch memory, a block at a time.
    unsigned staged = 0;
    std::size_t stash_bytes = whole_cache_lines(8 * static_cast<std::size_t>(tiling.block_columns));
  };

  /// Each element of `legal` may be an unrolled row of `weight` elements.
  [[gnu::noinline]] TiledKernel(Kernel legal, Resources& resources, std::int64_t weight)
      : kernel_(std::move(legal)),
        resources_(resources),
        weight_(weight),
        is_plain_map_(kernel_.kind == Kernel::Kind::map && !kernel_.is_indexed() && weight == 1),
        parallel_elements_(parallel_work / std::ssize(kernel_.code)) {
    for (const Kernel::Parameter& parameter : kernel_.parameters) {
      element_bytes_.push_back(size_of(parameter.dtype));
    }
  }

  [[gnu::noinline]] void launch_in_blocks(const Launch& launch) {
    if (const ShortRows rows = ShortRows::of(kernel_, launch); rows.length > 0) {
      return derived(rows).launch_in_blocks(
          {launch.sizes.range(0, launch.sizes.rank() - 1), 0, launch.accesses, launch.data});
    }
    const Tiling tiling = Tiling::of(kernel_.kind, launch, weight_);
    if (kernel_.kind == Kernel::Kind::reduce) return reduce(launch, tiling);
    const unsigned staged = transposed_inputs(launch, tiling);
    run({launch, tiling, variant(launch, tiling.column_axis, 0, staged), false, 0, nullptr,
         staged});
  }

  /// If a result's elements lie in several blocks, each makes a partial result, and a second
  /// reduction combines those.
  void reduce(const Launch& launch, const Tiling& tiling) {
    const Shape& sizes = launch.sizes;
    const bool is_accumulation = !detail::contains(launch.serial, tiling.column_axis);
    std::int64_t results = 1;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (!detail::contains(launch.serial, axis)) results *= sizes[axis];
    }
    std::array<Access, max_kernel_parameters> accesses;  // NOLINT(*-member-init): copied next
    std::array<std::byte*, max_kernel_parameters> data{};
    std::ranges::copy(launch.accesses, accesses.begin());
    std::ranges::copy(launch.data, data.begin());
    const std::size_t count = launch.data.size();

    std::int64_t partials = 1;
    if (launch.serial != 0) {
      partials = is_accumulation ? tiling.row_blocks(sizes) : tiling.column_blocks(sizes);
    }
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (!tiling.is_outer(axis) || !detail::contains(launch.serial, axis)) continue;
      accesses.at(count - 1).stride(axis) = partials * results;
      partials *= sizes[axis];
    }
    const std::int64_t step = partials > 1 ? results * element_bytes_.back() : 0;
    const Temporary partial_results(resources_, static_cast<std::size_t>(partials * step),
                                    resources_.name());
    if (partials > 1) data.at(count - 1) = partial_results.data();
    const Launch first{sizes, launch.serial, {accesses.data(), count}, {data.data(), count}};
    const bool is_grouped = is_accumulation && launch.serial != 0 && gains_by_groups(sizes, tiling);
    run({first, tiling, variant(first, tiling.column_axis, is_accumulation ? 1 : 0),
         is_accumulation, step,
         is_grouped ? &variant(first, tiling.column_axis, grouped_rows) : nullptr});
    if (partials == 1) return;

    Shape grid{partials, results};
    std::array<Access, 2> walks{Access{{results, 1}, 0, 0}, Access{{0, 1}, 0, 0}};
    const detail::AxisSet serial = detail::coalesce(grid, 1, walks);
    derived({}).launch(
        {grid, serial, walks, std::array{partial_results.data(), launch.data.back()}});
  }

  // NOLINTEND(*-no-recursion)

  /// Whether an accumulation is large, and light enough to be waiting for memory.
  [[nodiscard]] bool gains_by_groups(const Shape& sizes, const Tiling& tiling) const {
    return is_parallel(sizes) && tiling.rows(sizes) >= 8 && kernel_.code.size() <= 16 &&
           grouped_rows * (element_bytes_.size() - 1) < max_kernel_parameters &&
           !kernel_.is_indexed();
  }

  [[nodiscard]] const Instruction& reduction() const {
    return kernel_.code[kernel_.code.back().args[0]];
  }

  /// This kernel with its rows unrolled; or, with no rows, the one that combines partial results.
  [[gnu::noinline]] TiledKernel& derived(ShortRows rows) {
    return *derived_.get(rows, 0, [&] {
      if (rows.length > 0)
        return detail::Box(
            new TiledKernel(RowUnroller::run(kernel_, rows), resources_, rows.length));
      const Instruction& step = reduction();
      return detail::Box(
          new TiledKernel(make_kernel({step.op, step.dtype, step.dtype}), resources_));
    });
  }

  [[nodiscard]] unsigned transposed_inputs(const Launch& launch, const Tiling& tiling) const {
    unsigned staged = 0;
    for (std::size_t i = 0; is_plain_map_ && i < launch.accesses.size(); ++i) {
      const bool can_stage =
          kernel_.parameters[i].role == Kernel::Role::input && element_bytes_[i] >= 4;
      if (can_stage && tiling.is_transposed(launch.accesses[i], launch.sizes)) staged |= 1U << i;
    }
    return staged;
  }

  [[nodiscard]] bool is_parallel(const Shape& sizes) const {
    // A row of a map costs a cache line, however short it is.
    const std::int64_t idle = is_plain_map_ && sizes.back() < 8 ? 4 : 1;
    return sizes.product() >= parallel_elements_ / idle;
  }

  [[nodiscard]] std::size_t scratch_bytes(const Job& job) const {
    const std::size_t stashes = job.variant.streams - element_bytes_.size();
    const std::size_t grouped = job.grouped != nullptr ? job.grouped->scratch_bytes : 0;
    return std::max(job.variant.scratch_bytes, grouped) + stashes * job.stash_bytes +
           static_cast<std::size_t>(std::popcount(job.staged)) * staging_bytes;
  }

  static Stride kind_of(std::int64_t stride) {
    if (stride == 0) return Stride::zero;
    if (stride == 1) return Stride::one;
    return stride == 2 ? Stride::two : Stride::other;
  }

  const Variant& variant(const Launch& launch, int column_axis, std::size_t accumulated_rows,
                         unsigned staged = 0) {
    std::uint64_t key = std::uint64_t{accumulated_rows} << accumulation_shift;
    for (std::size_t i = 0; i < launch.accesses.size(); ++i) {
      const std::int64_t stride =
          (staged >> i & 1) != 0 ? 1 : launch.accesses[i].stride(column_axis);
      key |= static_cast<std::uint64_t>(kind_of(stride)) << 2 * i;
    }
    return variants_.get(key, 0, [this, key] { return make_variant(key); });
  }

  [[gnu::cold]] Variant make_variant(std::uint64_t key) {
    const detail::Span compiling("generate code");
    const std::size_t rows = key >> accumulation_shift;
    const std::size_t last = kernel_.parameters.size() - 1;
    detail::List<Stride> strides;
    for (std::size_t i = 0; i < std::max<std::size_t>(rows, 1) * last; ++i)
      strides.push_back(static_cast<Stride>(key >> 2 * (i % last) & 3));
    strides.push_back(static_cast<Stride>(key >> 2 * last & 3));
    const Program program =
        Scheduler::run(rows > 0 ? as_accumulation(kernel_, rows) : kernel_, strides);
    std::unique_ptr<Routine> routine = IndexedMove::of(program);
    if (!routine) routine = resources_.make_routine(program);
    const std::size_t scratch = whole_cache_lines(routine->scratch_bytes());
    return {std::move(routine), program.streams.size(), scratch};
  }

  /// The short way for small work.
  bool launch_one_row(const Launch& launch) {
    const Variant& chosen = variant(launch, 0, 0);
    if (chosen.scratch_bytes > StackScratch::size) return false;
    StackScratch scratch;  // NOLINT(*-member-init)
    Block block;           // NOLINT(*-member-init): a map that has no indices reads only these
    block.rows = 1;
    block.columns = launch.sizes[0];
    block.scratch = scratch.bytes.data();
    for (std::size_t i = 0; i < launch.data.size(); ++i) {
      block.cursors.data()[i] = {launch.data[i], 0,
                                 launch.accesses[i].stride(0) * element_bytes_[i]};
    }
    chosen.routine->run(block);
    return true;
  }

  void run(const Job& job) {
    const Shape& sizes = job.launch.sizes;
    const std::int64_t blocks = job.tiling.blocks(sizes);
    const std::int64_t blocks_per_task =
        blocks == 1 ? 1 : divide_up(job.tiling.task_elements, divide_up(sizes.product(), blocks));

    std::mutex mutex;
    Fault first_fault;
    std::int64_t first_faulty_task = INT64_MAX;
    run_tasks(resources_, divide_up(blocks, blocks_per_task), is_parallel(sizes),
              scratch_bytes(job), [&](std::int64_t task, std::byte* scratch) {
                Fault fault;
                const std::int64_t end = std::min(blocks, (task + 1) * blocks_per_task);
                for (std::int64_t block = task * blocks_per_task; block < end; ++block) {
                  run_block(job, block, scratch, fault);
                }
                if (!fault.has_occurred) return;
                if (detail::Solo* solo = detail::this_thread.solo) {
                  solo->has_faulted = true;
                  return;
                }
                const std::scoped_lock lock(mutex);
                if (task < first_faulty_task) first_fault = fault;
                first_faulty_task = std::min(first_faulty_task, task);
              });
    if (first_fault.has_occurred) fail_index(first_fault.index, first_fault.size, kernel_.kind);
  }

  void run_block(const Job& job, std::int64_t index, std::byte* scratch, Fault& fault) const {
    Block block;  // NOLINT(*-member-init): only the cursors in use are filled
    block.scratch = scratch;
    block.accesses = job.launch.accesses.data();
    block.fault = &fault;
    locate(job, index, block);
    const std::size_t last = element_bytes_.size() - 1;
    if (job.is_accumulation) {
      // With no serial axis, each row has results of its own.
      start_totals(reduction(), block.cursors.at(last), job.launch.serial == 0 ? block.rows : 1,
                   block.columns);
    }
    if (job.grouped != nullptr) {
      Block parts;  // NOLINT(*-member-init): a kernel that has no indices reads only what is set
      take_parts(block, last, grouped_rows, parts);
      if (parts.rows > 0) job.grouped->routine->run(parts);
    }
    if (job.staged != 0) stage(job.staged, block, scratch + job.variant.scratch_bytes);
    if (block.rows > 0) job.variant.routine->run(block);
  }

  /// Fills in the size and the cursors of a block that has its scratch memory.
  [[gnu::noinline]] void locate(const Job& job, std::int64_t index, Block& block) const {
    const Launch& launch = job.launch;
    const Tiling& tiling = job.tiling;
    const Shape& sizes = launch.sizes;
    const std::int64_t column_block = next_digit(index, tiling.column_blocks(sizes));
    const std::int64_t row_block = next_digit(index, tiling.row_blocks(sizes));
    Dims origin = sizes;
    for (int axis = sizes.rank(); axis-- > 0;)
      origin[axis] = tiling.is_outer(axis) ? next_digit(index, sizes[axis]) : 0;
    const std::int64_t first_row = row_block * tiling.block_rows;
    if (tiling.row_axis != Tiling::none) origin[tiling.row_axis] = first_row;
    origin[tiling.column_axis] = column_block * tiling.block_columns;

    block.rows = std::min(tiling.block_rows, tiling.rows(sizes) - first_row);
    block.columns =
        std::min(tiling.block_columns, sizes[tiling.column_axis] - origin[tiling.column_axis]);
    const std::size_t parameters = element_bytes_.size();
    for (std::size_t i = 0; i < parameters; ++i) {
      block.cursors.at(i) = cursor_at(launch.data[i], launch.accesses[i], origin, element_bytes_[i],
                                      tiling.row_axis, tiling.column_axis);
    }
    for (std::size_t i = parameters; i < job.variant.streams; ++i) {
      const std::size_t offset = job.variant.scratch_bytes + (i - parameters) * job.stash_bytes;
      block.cursors.at(i) = {detail::advance(block.scratch, static_cast<std::int64_t>(offset)), 0,
                             0};
    }
    std::byte*& result = block.cursors.at(parameters - 1).data;
    result = detail::advance(result,
                             (job.is_accumulation ? row_block : column_block) * job.partial_step);
  }

  void stage(unsigned inputs, Block& block, std::byte* buffer) const {
    for (; inputs != 0; inputs &= inputs - 1, buffer += staging_bytes) {
      const auto input = static_cast<std::size_t>(std::countr_zero(inputs));
      const std::int64_t bytes = element_bytes_[input];
      const Cursor source =
          std::exchange(block.cursors.at(input), {buffer, Tiling::square_side * bytes, bytes});
      (bytes == 4 ? transpose<4> : transpose<8>)(source.data, source.column_step, block.columns,
                                                 block.rows, buffer, Tiling::square_side * bytes);
    }
  }

  Kernel kernel_;
  Resources& resources_;
  std::int64_t weight_;
  bool is_plain_map_;
  std::int64_t parallel_elements_;
  detail::List<std::int64_t> element_bytes_;
  detail::AppendOnlyMap<std::uint64_t, Variant, 1> variants_;
  detail::AppendOnlyMap<ShortRows, detail::Box<TiledKernel>, 1> derived_;
};

}  // namespace rt::cpu
