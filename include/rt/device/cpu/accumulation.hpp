#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/device/cpu/backend.hpp>

/// A `reduce` kernel that goes down the rows of its blocks, with a total for each column.
namespace rt::cpu {

/// Turns a `reduce` kernel into a map that combines an element from each of `rows` rows into the
/// output, in order. It has a set of the inputs for each row.
[[gnu::cold]] inline Kernel as_accumulation(const Kernel& kernel, std::size_t rows) {
  ir::Builder builder(Kernel::Kind::map);
  const std::size_t inputs = kernel.parameters.size() - 1;
  for (std::size_t i = 0; i < rows * inputs; ++i)
    builder.parameter(kernel.parameters[i % inputs].dtype, kernel.parameters[i % inputs].role);
  const DType dtype = kernel.code.back().dtype;
  const std::uint16_t output = builder.parameter(dtype, Kernel::Role::output);
  std::uint32_t total = 0;
  detail::List<std::uint32_t> values(kernel.code.size());
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t id = 0; id + 1 < kernel.code.size(); ++id) {
      Instruction step = kernel.code[id];
      for (std::uint32_t& arg : step.inputs()) arg = values[arg];
      if (touches_memory(step.op)) step.parameter += static_cast<std::uint16_t>(row * inputs);
      if (is_reduction(step.op)) {
        if (row == 0) total = builder.emit({Op::load, dtype, output}).id;
        total = builder.emit({combiner_of(step.op), dtype, 0, {total, step.args[0]}}).id;
      } else {
        values[id] = builder.emit(step).id;
      }
    }
  }
  builder.emit({Op::store, dtype, output, {total}});
  return std::move(builder).finish();
}

/// Takes `parts` equal runs of rows off a block, as a block in which such a map goes down them side
/// by side.
inline void take_parts(Block& block, std::size_t inputs, std::size_t parts, Block& taken) {
  taken.rows = block.rows / static_cast<std::int64_t>(parts);
  taken.columns = block.columns;
  taken.scratch = block.scratch;
  for (std::size_t i = 0; i < parts * inputs; ++i) {
    Cursor& cursor = block.cursors.at(i % inputs);
    taken.cursors.at(i) = cursor;
    cursor.data = detail::advance(cursor.data, taken.rows * cursor.row_step);
  }
  taken.cursors.at(parts * inputs) = block.cursors.at(inputs);
  block.rows %= static_cast<std::int64_t>(parts);
}

/// Sets the first `rows` rows of totals to the value that the reduction starts from.
inline void start_totals(const Instruction& reduction, const Cursor& result, std::int64_t rows,
                         std::int64_t columns) {
  const std::uint64_t identity = identity_of(reduction.op, reduction.dtype);
  const bool is_wide = size_of(reduction.dtype) == 8;
  const std::int64_t step = result.column_step;
  const bool is_zeros = identity == 0 && step == (is_wide ? 8 : 4);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::byte* totals = result.data + row * result.row_step;
    if (is_zeros) std::memset(totals, 0, static_cast<std::size_t>(columns * step));
    for (std::int64_t column = 0; column < columns && !is_zeros; ++column) {
      std::byte* total = totals + column * step;
      is_wide ? std::memcpy(total, &identity, 8) : std::memcpy(total, &identity, 4);
    }
  }
}

}  // namespace rt::cpu
