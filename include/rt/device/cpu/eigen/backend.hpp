#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <Eigen/Core>

#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/eigen/interpreter.hpp>
#include <rt/device/cpu/packing.hpp>

namespace rt {
namespace cpu::eigen {

/// The rows of a strip whose sums fit in registers at once: 16 narrow ones hold only half.
#if defined(__x86_64__) && !defined(__AVX__)
constexpr std::size_t rows_at_once = strip_rows / 2;
#else
constexpr std::size_t rows_at_once = strip_rows;
#endif

/// One panel of a strip. `b` can be read whole, and `c` has `columns`.
struct Panel {
  const std::byte* b;
  std::int64_t b_depth_step;
  std::byte* c;
  std::int64_t columns;
};

template <class T, std::size_t Rows>
void multiply_rows(const Strip& strip, std::int64_t first_row, const Panel& panel) {
  using Row = Eigen::Array<T, panel_bytes / sizeof(T), 1>;
  std::array<Row, Rows> sums;  // NOLINT(*-member-init)
#pragma GCC unroll 6
  for (Row& sum : sums) sum.setZero();
  for (std::int64_t k = 0; k < strip.depth; ++k) {
    const Eigen::Map<const Row> right(as<T>(panel.b + k * panel.b_depth_step));
    const std::int64_t offset =
        strip.a_offsets != nullptr ? strip.a_offsets[k] : k * strip.a_depth_step;
    const std::byte* const* row = strip.a.data() + first_row;
#pragma GCC unroll 6
    for (Row& sum : sums) sum += right * lane<T>(*row++ + offset, 0);
  }
  std::int64_t offset = first_row * strip.c_row_step;
#pragma GCC unroll 6
  for (const Row& sum : sums) {
    const Row spilled = sum;  // Indexing the sums themselves would keep them out of registers.
    T* result = as<T>(panel.c + offset);
    for (std::int64_t j = 0; j < panel.columns; ++j)
      result[j] = strip.accumulates != 0 ? result[j] + spilled.data()[j] : spilled.data()[j];
    offset += strip.c_row_step;
  }
}

template <class T>
void finish_panel(const Strip& strip, const Panel& panel, std::int64_t offset) {
  for (std::int64_t row = 0; row < strip.rows; ++row) {
    T* result = as<T>(panel.c + row * strip.c_row_step);
    for (std::int64_t j = 0; j < panel.columns; ++j) {
      T sum = result[j];
      if ((strip.finish & Tile::adds_bias) != 0) sum += as<T>(strip.bias + offset)[j];
      if ((strip.finish & Tile::rectifies) != 0) sum = extreme<true, T>(sum, 0);
      result[j] =
          (strip.finish & Tile::caps) != 0 ? extreme<false>(sum, lane<T>(&strip.cap, 0)) : sum;
    }
  }
}

template <class T>
[[gnu::flatten]] void multiply_strip(const Strip* strip) {
  constexpr auto group = static_cast<std::int64_t>(rows_at_once);
  constexpr std::int64_t bytes = sizeof(T);
  std::array<std::byte, deepest_strip * panel_bytes> padded;  // NOLINT(*-member-init)
  for (std::int64_t index = 0; index < strip->panels + (strip->edge > 0 ? 1 : 0); ++index) {
    Panel panel{strip->b + index * strip->b_panel_step, strip->b_depth_step,
                strip->c + index * panel_bytes,
                index < strip->panels ? panel_bytes / bytes : strip->edge};
    if (index == strip->panels && !strip->is_padded) {
      pack_panel<bytes>(panel.b, {{}, panel.b_depth_step / bytes, 1}, strip->depth, strip->edge,
                        padded.data());
      panel = {padded.data(), panel_bytes, panel.c, panel.columns};
    }
    std::int64_t row = 0;
    for (; row + group <= strip->rows; row += group)
      multiply_rows<T, rows_at_once>(*strip, row, panel);
    for (; row + 2 <= strip->rows; row += 2) multiply_rows<T, 2>(*strip, row, panel);
    if (row < strip->rows) multiply_rows<T, 1>(*strip, row, panel);
    if (strip->finish != 0) finish_panel<T>(*strip, panel, index * panel_bytes);
  }
}

}  // namespace cpu::eigen

/// The portable CPU back end. It is as vectorised as the flags that it is compiled with allow.
class EigenBackend {
 public:
  static std::string name() { return "Eigen"; }

  static std::unique_ptr<cpu::Routine> compile(const cpu::Program& program) {
    return std::make_unique<cpu::eigen::Interpreter>(program);
  }

  static cpu::StripFunction strip_function(cpu::Tile tile) {
    return tile.dtype == float32 ? cpu::eigen::multiply_strip<float>
                                 : cpu::eigen::multiply_strip<double>;
  }
};

}  // namespace rt
