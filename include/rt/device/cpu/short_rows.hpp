#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/compile/builder.hpp>
#include <rt/compile/launch.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/program.hpp>

namespace rt::cpu {

/// Reductions over many short, contiguous rows. Along such a row a vector is part empty, and
/// combining its lanes costs more than filling them; so each lane takes a whole row.
struct ShortRows {
  std::uint32_t length = 0;  ///< 0 for any other launch.
  std::uint32_t moving = 0;  ///< Bit `i` is set if parameter `i` moves along the row.

  friend bool operator==(const ShortRows&, const ShortRows&) = default;

  static ShortRows of(const Kernel& kernel, const Launch& launch) {
    // Each length has code of its own, which must be small and do enough work to pay for itself.
    constexpr std::int64_t longest = 40;
    constexpr std::int64_t most_instructions = 1024;
    constexpr std::int64_t fewest_rows = 128;
    const int last = launch.sizes.rank() - 1;
    const std::int64_t length = launch.sizes[last];
    if (launch.serial != 1U << last || length < 2 || length > longest ||
        launch.sizes.product() < fewest_rows * length || launch.sizes[last - 1] < 8 ||
        length * std::ssize(kernel.code) > most_instructions || kernel.is_indexed()) {
      return {};
    }
    ShortRows rows{static_cast<std::uint32_t>(length)};
    for (std::size_t i = 0; i < launch.accesses.size(); ++i) {
      const std::int64_t stride = launch.accesses[i].stride(last);
      // Narrow elements move one by one across rows, but as whole vectors along them.
      const auto [dtype, role] = kernel.parameters[i];
      const bool is_slower = size_of(dtype) < 4 && role != Kernel::Role::counter && length >= 8;
      if (stride != 0 && (stride != 1 || is_slower)) return {};
      if (stride == 1) rows.moving |= 1U << i;
    }
    return rows;
  }
};

/// Rewrites a legal kernel over short rows as a map, each of whose elements is one of those rows.
/// The `bits` of a load, a store or an `iota` then say how many elements further on it is.
class RowUnroller {
 public:
  [[gnu::cold]] static Kernel run(const Kernel& kernel, ShortRows rows) {
    RowUnroller pass(kernel, rows);
    for (const auto [dtype, role] : kernel.parameters) pass.builder_.parameter(dtype, role);
    detail::List<std::size_t> stages;  // How many reductions come before each, one after another.
    for (const Instruction& step : kernel.code) {
      std::size_t stage = 0;
      for (const std::uint32_t arg : step.inputs())
        stage = std::max(stage, stages[arg] + (is_reduction(kernel.code[arg].op) ? 1 : 0));
      stages.push_back(stage);
    }
    for (std::size_t stage = 0; std::ranges::count(stages, stage) > 0; ++stage) {
      for (std::uint32_t first = 0; first < rows.length; first += together) {
        for (std::size_t id = 0; id < stages.size(); ++id) {
          if (stages[id] == stage) pass.repeat(id, first, std::min(first + together, rows.length));
        }
      }
    }
    return std::move(pass.builder_).finish();
  }

 private:
  /// The neighbours that go through each instruction in turn, and so can share their loads.
  static constexpr std::uint32_t together = 4;

  RowUnroller(const Kernel& kernel, ShortRows rows)
      : code_(kernel.code), rows_(rows), values_(code_.size() * rows.length) {}

  /// A reduction has one value, which is its total so far.
  std::uint32_t& value(std::size_t id, std::uint32_t column) {
    return values_[id * rows_.length + (is_reduction(code_[id].op) ? 0 : column)];
  }

  /// The builder merges the repeats of what is the same along the row.
  void repeat(std::size_t id, std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t column = first; column < end; ++column) {
      Instruction step = code_[id];
      for (std::uint32_t& arg : step.inputs()) arg = value(arg, column);
      if (is_reduction(step.op)) {
        step.args[1] =
            column > 0 ? value(id, 0)
                       : builder_.constant_bits(step.dtype, identity_of(step.op, step.dtype)).id;
        step.op = combiner_of(step.op);
      } else if (touches_memory(step.op) && (rows_.moving >> step.parameter & 1) != 0) {
        step.bits = column;
      }
      value(id, column) = builder_.emit(step).id;
    }
  }

  const std::vector<Instruction>& code_;
  ShortRows rows_;
  ir::Builder builder_{Kernel::Kind::map};
  detail::List<std::uint32_t> values_;
};

}  // namespace rt::cpu
