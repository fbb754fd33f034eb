#pragma once

#include <atomic>
#include <cstdint>

namespace rt::detail {

/// A moving average of a node's time, shared by all runs. Of two samples at once, one may be lost.
class CostEstimate {
 public:
  /// In nanoseconds: 10^8 and 8,000 cycles at 3 GHz.
  static constexpr std::uint32_t initial = 33'000'000;
  static constexpr std::uint32_t cheap = 2'700;

  [[nodiscard]] std::uint32_t nanoseconds() const {
    return std::atomic_ref(average_).load(std::memory_order_relaxed);
  }

  /// A new sample weighs a tenth.
  void add(std::int64_t sample) const {
    const std::int64_t average = (9 * std::int64_t{nanoseconds()} + sample) / 10;
    std::atomic_ref(average_).store(
        average < UINT32_MAX ? static_cast<std::uint32_t>(average) : UINT32_MAX,
        std::memory_order_relaxed);
  }

 private:
  mutable std::uint32_t average_ = initial;
};

}  // namespace rt::detail
