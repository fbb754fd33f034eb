#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>

#include <rt/device/cpu/backend.hpp>

namespace rt::cpu {

/// The usual gathers and scatters, which wait for memory and so need no back end: one op, with
/// signed indices. One index for a whole row, as in an embedding, moves the row at once.
class IndexedMove final : public Routine {
 public:
  /// Null for any other program.
  [[gnu::cold]] static std::unique_ptr<Routine> of(const Program& program) {
    const Instruction& last = program.code.back();
    const bool scatters = last.op == Op::scatter_add;
    const Instruction& step = scatters ? last : program.code[last.args[0]];
    if (program.streams.size() != 3 || (step.op != Op::gather && !scatters)) return nullptr;
    const Instruction* index = &program.code[step.args[0]];
    if (index->op == Op::cast) index = &program.code[index->args[0]];
    const Instruction& other = scatters ? program.code[step.args[1]] : last;
    if (index->op != Op::load || other.op != (scatters ? Op::load : Op::store)) return nullptr;

    const Program::Stream& table = program.streams[step.parameter];
    const Program::Stream& indices = program.streams[index->parameter];
    const Program::Stream& values = program.streams[other.parameter];
    if ((indices.dtype != int64 && indices.dtype != int32) || values.dtype != table.dtype ||
        (scatters && step.combine() != Combine::add)) {
      return nullptr;
    }
    const bool is_by_rows = indices.stride == Stride::zero && table.stride == Stride::one &&
                            values.stride == Stride::one;
    const Mover mover = indices.dtype == int64
                            ? choose<std::int64_t>(table.dtype, scatters, is_by_rows)
                            : choose<std::int32_t>(table.dtype, scatters, is_by_rows);
    if (mover == nullptr) return nullptr;
    return std::unique_ptr<Routine>(new IndexedMove(
        mover, {step.parameter, index->parameter, other.parameter}, size_of(table.dtype)));
  }

  [[nodiscard]] std::size_t scratch_bytes() const override { return 0; }

 private:
  struct Row {
    Cursor table;
    Cursor indices;
    Cursor values;
    std::int64_t columns;
    std::int64_t bytes;  ///< Of an element.
    const Access& access;
    Fault& fault;
  };

  using Mover = void (*)(const Row&);

  IndexedMove(Mover mover, std::array<std::size_t, 3> streams, std::int64_t bytes)
      : Routine(enter), mover_(mover), streams_(streams), bytes_(bytes) {}

  template <class Index>
  static Mover choose(DType dtype, bool scatters, bool is_by_rows) {
    if (!scatters) {
      if (is_by_rows) return whole_row<Index, void>;
      if (size_of(dtype) < 4) return nullptr;
      return size_of(dtype) == 4 ? each_element<Index, std::uint32_t>
                                 : each_element<Index, std::uint64_t>;
    }
    if (dtype == float32) return is_by_rows ? whole_row<Index, float> : each_element<Index, float>;
    if (dtype != float64) return nullptr;
    return is_by_rows ? whole_row<Index, double> : each_element<Index, double>;
  }

  static void enter(Block* block, const Routine* routine) noexcept {
    const auto& self = static_cast<const IndexedMove&>(*routine);  // NOLINT(*-static-cast-downcast)
    const auto [table, indices, values] = self.streams_;
    Row row{block->cursors.at(table),
            block->cursors.at(indices),
            block->cursors.at(values),
            block->columns,
            self.bytes_,
            block->accesses[table],
            *block->fault};
    for (std::int64_t left = block->rows; left > 0; --left) {
      self.mover_(row);
      for (Cursor* cursor : {&row.table, &row.indices, &row.values})
        cursor->data = detail::advance(cursor->data, cursor->row_step);
    }
  }

  /// Adds the values to the table if `T` is floating, and else copies them from it.
  template <class Index, class T>
  static void each_element(const Row& row) {
    // Locals, since a store could change anything that is reached through a pointer.
    const auto size = static_cast<std::uint64_t>(row.access.indexed_size);
    const std::int64_t stride = row.access.indexed_stride;
    Cursor table = row.table;
    Cursor indices = row.indices;
    Cursor values = row.values;
    for (std::int64_t left = row.columns; left > 0; --left) {
      const std::int64_t index = *as<Index>(indices.data);
      const std::optional<std::int64_t> place = static_cast<std::uint64_t>(index) < size
                                                    ? index * stride
                                                    : row.fault.check(index, row.access);
      if constexpr (std::is_floating_point_v<T>) {
        if (place) as<T>(table.data)[*place] += *as<T>(values.data);
      } else if (place) {
        std::memcpy(values.data, as<T>(table.data) + *place, sizeof(T));
      }
      table.data = detail::advance(table.data, table.column_step);
      indices.data = detail::advance(indices.data, indices.column_step);
      values.data = detail::advance(values.data, values.column_step);
    }
  }

  template <class Index, class T>
  static void whole_row(const Row& row) {
    const std::optional<std::int64_t> place =
        row.fault.check(*as<Index>(row.indices.data), row.access);
    if (!place) return;
    std::byte* picked = row.table.data + *place * row.bytes;
    if constexpr (std::is_floating_point_v<T>) {
      add_row(as<T>(picked), as<T>(row.values.data), row.columns);
    } else {
      std::memcpy(row.values.data, picked, static_cast<std::size_t>(row.columns * row.bytes));
    }
  }

  /// In runs of a fixed length, which compilers vectorise at -O2.
  template <class T>
  [[gnu::noinline]] static void add_row(T* __restrict totals, const T* __restrict values,
                                        std::int64_t count) {
    constexpr std::int64_t run = 8;
    std::int64_t first = 0;
    for (; first + run <= count; first += run) {
      for (std::int64_t i = 0; i < run; ++i) totals[first + i] += values[first + i];
    }
    for (; first < count; ++first) totals[first] += values[first];
  }

  Mover mover_;
  std::array<std::size_t, 3> streams_;  ///< The table, the indices and the values.
  std::int64_t bytes_;
};

}  // namespace rt::cpu
