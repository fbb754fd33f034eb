#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/eigen/lanes.hpp>
#include <rt/device/cpu/eigen/memory.hpp>

namespace rt::cpu::eigen {

/// Runs a program a tile at a time: each instruction goes over a whole tile of lanes, which stays
/// in the first-level cache, before the next begins.
class Interpreter final : public Routine {
 public:
  [[gnu::cold]] explicit Interpreter(const Program& program)
      : Routine(enter), streams_(program.streams), sections_(program.sections) {
    const detail::List<std::uint32_t> last_uses = program.last_uses();
    for (const Instruction& instruction : program.code) {
      if (lane_bytes(instruction.dtype) == 8) register_bytes_ = 8 * tile;
    }
    for (const Program::Section& section : sections_) {
      detail::List<std::size_t> free_registers;
      for (std::uint32_t id = section.begin; id < section.end; ++id) {
        Step step = translate(program, id, section);
        step.outlives_section = last_uses[id] >= section.end || is_reduction(step.op);
        if (step.op != Op::constant && !program.code[id].writes())
          step.place = take(free_registers, step);
        steps_.push_back(step);
        for (const std::uint32_t arg : program.code[id].inputs()) {
          const Step& source = steps_[arg];
          if (last_uses[arg] != id || source.outlives_section || source.op == Op::constant)
            continue;
          if (std::ranges::count(free_registers, source.place) == 0)
            free_registers.push_back(source.place);
        }
      }
    }
  }

  [[nodiscard]] std::size_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  static constexpr std::size_t tile = 256;

  struct Step {
    Op op = Op::constant;
    std::size_t bytes = 0;  ///< Of one lane.
    std::array<std::uint32_t, 3> args{};
    std::uint16_t stream = 0;
    std::int64_t offset = 0;  ///< From the current element of the stream, in bytes.
    std::size_t place = 0;    ///< The offset of its lanes in the scratch, or among the constants.
    bool outlives_section = false;
    Combine combine = Combine::add;
    std::uint64_t identity = 0;
    LaneFunction compute = nullptr;
    TrafficFunction move = nullptr;
  };

  static void enter(Block* block, const Routine* self) noexcept {
    static_cast<const Interpreter*>(self)->run_rows(*block);  // NOLINT(*-static-cast-downcast)
  }

  void run_rows(Block& block) const noexcept {
    const auto columns = static_cast<std::size_t>(block.columns);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      for (const Program::Section& section : sections_) {
        const auto steps = std::span(steps_).subspan(section.begin, section.end - section.begin);
        if (section.is_loop) {
          run_loop(steps, block, columns);
        } else {
          run_tile(steps, block, 0, 1);
        }
        for (const Step& step : steps) {
          if (!step.outlives_section || step.op == Op::constant) continue;
          std::byte* lanes = block.scratch + step.place;
          fill(lanes, 1, std::min(columns, tile), step.bytes, lane<std::uint64_t>(lanes, 0));
        }
      }
      for (std::size_t i = 0; i < streams_.size(); ++i) {
        Cursor& cursor = block.cursors.data()[i];
        cursor.data = detail::advance(cursor.data, cursor.row_step);
      }
    }
  }

  Step translate(const Program& program, std::uint32_t id, const Program::Section& section) {
    const Instruction& source = program.code[id];
    Step step{source.op, static_cast<std::size_t>(lane_bytes(source.dtype)), source.args,
              source.parameter};
    // A function may read arguments that it does not need, so those repeat the last real one.
    for (std::size_t i = std::max<std::size_t>(source.arity(), 1); i < 3; ++i)
      step.args.at(i) = step.args.at(i - 1);
    const Instruction& last = program.code[step.args[2]];
    if (source.op == Op::constant) {
      step.place = constants_.size();
      constants_.resize(step.place + tile * step.bytes);
      fill(&constants_[step.place], 0, tile, step.bytes, lane_bits(source));
    } else if (is_reduction(source.op)) {
      step.identity = identity_of(source.op, source.dtype);
      step.compute = lane_function(combiner_of(source.op), source.dtype, source.dtype);
    } else if (is_elementwise(source.op) || source.op >= Op::fma) {
      const bool is_small_constant = last.op == Op::constant && last.bits < 8 * step.bytes;
      step.compute = lane_function(source.op, last.dtype, source.dtype, is_small_constant);
    } else {
      const DType stored = streams_[source.parameter].dtype;
      if (touches_memory(source.op))
        step.offset = static_cast<std::int64_t>(source.bits) * size_of(stored);
      step.combine = source.combine();
      step.move = traffic_function(source, stored, source.args[0] < section.begin);
    }
    return step;
  }

  /// An accumulator is live through its whole loop, so it shares its register with nothing.
  std::size_t take(detail::List<std::size_t>& free_registers, const Step& step) {
    if (free_registers.empty() || is_reduction(step.op)) {
      scratch_bytes_ += register_bytes_;
      return scratch_bytes_ - register_bytes_;
    }
    const std::size_t place = free_registers.back();
    free_registers.pop_back();
    return place;
  }

  static void fill(std::byte* lanes, std::size_t first, std::size_t end, std::size_t bytes,
                   std::uint64_t bits) {
    if (bytes == 8) {
      for (std::size_t i = first; i < end; ++i) set_lane(lanes, i, bits);
      return;
    }
    std::array<std::uint32_t, chunk> same{};
    same.fill(static_cast<std::uint32_t>(bits));
    for (; first % chunk != 0 && first < end; ++first) set_lane(lanes, first, same[0]);
    for (; first < end; first += chunk) set_lane(lanes, first / chunk, same);
  }

  [[nodiscard]] const std::byte* lanes_of(std::uint32_t id, const Block& block) const {
    const Step& step = steps_[id];
    return (step.op == Op::constant ? constants_.data() : block.scratch) + step.place;
  }

  void run_loop(std::span<const Step> steps, Block& block, std::size_t columns) const {
    const std::size_t width = std::bit_ceil(std::min(columns, tile));
    for (const Step& step : steps) {
      if (is_reduction(step.op))
        fill(block.scratch + step.place, 0, width, step.bytes, step.identity);
    }
    for (std::size_t first = 0; first < columns; first += tile) {
      run_tile(steps, block, first, std::min(tile, columns - first));
    }
    for (const Step& step : steps) {
      if (!is_reduction(step.op)) continue;
      std::byte* totals = block.scratch + step.place;
      for (std::size_t half = width / 2; half > 0; half /= 2) {
        accumulate(step, totals, totals + half * step.bytes, half);
      }
    }
  }

  /// Combines exactly `count` values into the totals.
  static void accumulate(const Step& step, std::byte* totals, const std::byte* values,
                         std::size_t count) {
    const std::size_t whole = count / chunk * chunk;
    step.compute(totals, totals, values, values, whole);
    if (whole == count) return;
    std::array<std::byte, 8 * chunk> rest;  // NOLINT(*-member-init)
    totals += whole * step.bytes;
    values += whole * step.bytes;
    step.compute(rest.data(), totals, values, values, count - whole);
    std::memcpy(totals, rest.data(), (count - whole) * step.bytes);
  }

  void run_tile(std::span<const Step> steps, Block& block, std::size_t first,
                std::size_t count) const {
    for (const Step& step : steps) {
      std::byte* out = block.scratch + step.place;
      if (step.move != nullptr) {
        move(step, block, first, count);
      } else if (is_reduction(step.op)) {
        accumulate(step, out, lanes_of(step.args[0], block), count);
      } else if (step.op != Op::constant) {
        step.compute(out, lanes_of(step.args[0], block), lanes_of(step.args[1], block),
                     lanes_of(step.args[2], block), count);
      }
    }
  }

  void move(const Step& step, Block& block, std::size_t first, std::size_t count) const {
    const Cursor& cursor = block.cursors.data()[step.stream];
    const Program::Stream& stream = streams_[step.stream];
    const std::int64_t column_step =
        stream.stride == Stride::one ? size_of(stream.dtype) : cursor.column_step;
    const std::int64_t offset = static_cast<std::int64_t>(first) * column_step + step.offset;
    Traffic traffic{detail::advance(cursor.data, offset),
                    column_step,
                    count,
                    block.scratch + step.place,
                    nullptr,
                    nullptr,
                    nullptr,
                    step.combine};
    if (step.op == Op::store || step.op == Op::scatter_add) {
      traffic.lanes =
          const_cast<std::byte*>(lanes_of(step.args[1], block));  // NOLINT(*-const-cast): only read
    }
    if (step.op == Op::gather || step.op == Op::scatter_add) {
      traffic.indices = lanes_of(step.args[0], block);
      traffic.access = block.accesses + step.stream;
      traffic.fault = block.fault;
    }
    step.move(traffic);
  }

  detail::List<Program::Stream> streams_;
  detail::List<Program::Section> sections_;
  detail::List<Step> steps_;
  std::vector<std::byte> constants_;
  std::size_t register_bytes_ = 4 * tile;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace rt::cpu::eigen
