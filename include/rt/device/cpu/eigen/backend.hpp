#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <Eigen/Core>

#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/eigen/interpreter.hpp>

namespace rt {
namespace cpu::eigen {

/// The rows of a strip whose sums fit in registers at once: 16 narrow ones hold only half.
#if defined(__x86_64__) && !defined(__AVX__)
constexpr std::size_t rows_at_once = strip_rows / 2;
#else
constexpr std::size_t rows_at_once = strip_rows;
#endif

template <class T, std::size_t Rows>
void multiply_rows(const Strip& strip, std::int64_t first_row, std::int64_t panel) {
  using Row = Eigen::Array<T, panel_bytes / sizeof(T), 1>;
  std::array<Row, Rows> sums;  // NOLINT(*-member-init)
#pragma GCC unroll 6
  for (Row& sum : sums) sum.setZero();
  const std::byte* a = strip.a + first_row * strip.a_row_step;
  const std::byte* b = strip.b + panel * strip.b_panel_step;
  for (std::int64_t k = 0; k < strip.depth; ++k) {
    const Eigen::Map<const Row> right(as<T>(b + k * strip.b_depth_step));
    std::int64_t offset = k * strip.a_depth_step;
#pragma GCC unroll 6
    for (Row& sum : sums) {
      sum += right * lane<T>(a + offset, 0);
      offset += strip.a_row_step;
    }
  }
  std::int64_t offset = first_row * strip.c_row_step + panel * panel_bytes;
#pragma GCC unroll 6
  for (Row& sum : sums) {
    Eigen::Map<Row> result(as<T>(strip.c + offset));
    if (strip.accumulates != 0) sum += result;
    result = sum;
    offset += strip.c_row_step;
  }
}

template <class T>
[[gnu::flatten]] void multiply_strip(const Strip* strip) {
  constexpr auto group = static_cast<std::int64_t>(rows_at_once);
  for (std::int64_t panel = 0; panel < strip->panels; ++panel) {
    std::int64_t row = 0;
    for (; row + group <= strip->rows; row += group)
      multiply_rows<T, rows_at_once>(*strip, row, panel);
    for (; row < strip->rows; ++row) multiply_rows<T, 1>(*strip, row, panel);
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

  static cpu::StripFunction strip_function(DType dtype, std::int64_t /*rows*/) {
    return dtype == float32 ? cpu::eigen::multiply_strip<float>
                            : cpu::eigen::multiply_strip<double>;
  }
};

}  // namespace rt
