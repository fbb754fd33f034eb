#include "schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <utility>

namespace rt::gpu {
namespace {

using Role = Kernel::Role;

constexpr int warp_bits = 5;
/// Blocks loop over the items beyond this many.
constexpr std::int64_t most_blocks = 65535;
/// A reduction is cut into chunks until it has this many blocks, which fill any GPU.
constexpr std::int64_t enough_blocks = 1024;

// How many elements one lane reduces, one after the other:
constexpr std::int64_t least_run = 4;         // fewer do not pay for another lane,
constexpr std::int64_t least_chunk_run = 32;  // fewer do not pay for a second pass,
constexpr std::int64_t most_chunk_run = 256;  // and more would lose precision in a sum.

std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

int ceil_log2(std::int64_t count) {
  return std::countr_zero(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// The axes, slowest first. Other kernels keep the order of their outputs, but a reduction mostly
/// reads, so it follows its inputs through memory.
Axes walking_order(const Kernel& kernel, const Launch& launch) {
  Axes order = detail::all_axes(launch.sizes.rank());
  if (kernel.kind != Kernel::Kind::reduce) return order;
  const auto slowness = [&](std::int64_t axis) {
    std::int64_t widest = 0;
    for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
      if (kernel.parameters[i].role != Role::input) continue;
      widest = std::max(widest, std::abs(launch.accesses[i].stride(static_cast<int>(axis))));
    }
    return std::pair(widest == 0 ? std::numeric_limits<std::int64_t>::max() : widest, -axis);
  };
  std::ranges::sort(order, std::ranges::greater(), slowness);
  return order;
}

/// Copies the launch's axes into the arguments, parallel ones first. A reduction leaves axis 0 for
/// its chunks.
void lay_out_axes(Schedule& schedule, const Kernel& kernel, const Launch& launch,
                  const Axes& order) {
  Arguments& arguments = schedule.arguments;
  Variant& variant = schedule.variant;
  variant.parallel_rank = kernel.kind == Kernel::Kind::reduce ? 1 : 0;
  arguments.items = arguments.length = 1;
  for (const bool serial : {false, true}) {
    for (const std::int64_t entry : order) {
      const int axis = static_cast<int>(entry);
      if (detail::contains(launch.serial, axis) != serial) continue;
      const auto place = static_cast<std::size_t>(variant.rank());
      arguments.sizes.at(place) = launch.sizes[axis];
      for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
        if (kernel.parameters[i].role == Role::literal) continue;
        arguments.parameters.at(i).strides.at(place) = launch.accesses[i].stride(axis);
      }
      (serial ? arguments.length : arguments.items) *= launch.sizes[axis];
      ++(serial ? variant.serial_rank : variant.parallel_rank);
    }
  }
}

void bind_data(Arguments& arguments, const Kernel& kernel, const Launch& launch) {
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto [dtype, role] = kernel.parameters[i];
    Arguments::Parameter& bound = arguments.parameters.at(i);
    if (role == Role::literal) {
      std::memcpy(&bound.bits, launch.data[i], static_cast<std::size_t>(size_of(dtype)));
    } else if (role == Role::counter) {
      bound.bits = std::bit_cast<std::uint64_t>(launch.data[i]);
    } else {
      bound.address = launch.data[i];
    }
  }
  for (const Instruction& step : kernel.code) {
    if (step.op != Op::gather && step.op != Op::scatter_add) continue;
    Arguments::Parameter& indexed = arguments.parameters.at(step.parameter);
    indexed.indexed_stride = launch.accesses[step.parameter].indexed_stride;
    indexed.indexed_size = launch.accesses[step.parameter].indexed_size;
  }
}

/// Neighbouring threads take neighbouring elements: as lanes of one team if the fastest axis is
/// serial, and otherwise as lanes of different teams.
void form_teams(Arguments& arguments, bool fastest_is_serial) {
  if (!fastest_is_serial) arguments.spacing_bits = std::min(ceil_log2(arguments.items), warp_bits);
  arguments.lane_bits = std::min(ceil_log2(ceil_div(arguments.length, least_run)),
                                 block_bits - arguments.spacing_bits);
}

std::int64_t blocks_needed(const Arguments& arguments) {
  return ceil_div(arguments.items, block_threads >> arguments.lane_bits);
}

void cut_into_chunks(Schedule& schedule, std::size_t output) {
  Arguments& arguments = schedule.arguments;
  const std::int64_t lanes = std::int64_t{1} << arguments.lane_bits;
  const std::int64_t chunks_to_fill = ceil_div(enough_blocks, blocks_needed(arguments));
  const std::int64_t run = ceil_div(arguments.length, lanes * chunks_to_fill);
  arguments.chunk = lanes * std::clamp(run, least_chunk_run, most_chunk_run);
  schedule.chunks = arguments.sizes[0] = ceil_div(arguments.length, arguments.chunk);
  arguments.parameters.at(output).strides[0] = arguments.items;
  arguments.items *= schedule.chunks;
}

std::uint32_t per_item_outputs(const Kernel& kernel, const Launch& launch) {
  if (kernel.kind == Kernel::Kind::reduce) return 1U << (kernel.parameters.size() - 1);
  std::uint32_t outputs = 0;
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (kernel.parameters[i].role != Role::output) continue;
    if (launch.accesses[i].stride(launch.sizes.rank() - 1) == 0) outputs |= 1U << i;
  }
  return outputs;
}

/// Below 2^31, an offset fits an int32, and a loop may step past its end within a uint32.
bool needs_64_bits(const Schedule& schedule, std::size_t parameter_count) {
  const Arguments& arguments = schedule.arguments;
  std::int64_t largest = std::max(arguments.items, arguments.length);
  for (const auto& parameter : std::span(arguments.parameters).first(parameter_count)) {
    std::int64_t reach = 0;
    for (std::size_t axis = 0; axis < static_cast<std::size_t>(schedule.variant.rank()); ++axis) {
      reach += (arguments.sizes.at(axis) - 1) * std::abs(parameter.strides.at(axis));
    }
    largest = std::max(largest, reach);
  }
  return largest > std::numeric_limits<std::int32_t>::max();
}

}  // namespace

Schedule make_schedule(const Kernel& kernel, const Launch& launch) {
  Schedule schedule;
  const Axes order = walking_order(kernel, launch);
  lay_out_axes(schedule, kernel, launch, order);
  bind_data(schedule.arguments, kernel, launch);
  if (works_in_teams(kernel)) {
    form_teams(schedule.arguments, detail::contains(launch.serial, static_cast<int>(order.back())));
    schedule.variant.per_item_outputs = per_item_outputs(kernel, launch);
  }
  if (kernel.kind == Kernel::Kind::reduce) cut_into_chunks(schedule, kernel.parameters.size() - 1);
  schedule.variant.is_wide = needs_64_bits(schedule, kernel.parameters.size());
  schedule.blocks = static_cast<unsigned>(std::min(blocks_needed(schedule.arguments), most_blocks));
  return schedule;
}

}  // namespace rt::gpu
