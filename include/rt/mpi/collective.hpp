#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <rt/core/custom_kernel.hpp>

namespace rt::mpi {

/// How the ranks' elements are combined.
enum class Reduce : std::uint8_t { sum, mean, min, max };

inline std::string to_string(Reduce reduce) {
  constexpr std::array<std::string_view, 4> names{"sum", "mean", "min", "max"};
  return std::string(names.at(static_cast<std::size_t>(reduce)));
}

/// What every rank asks for at one point of the program.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, all_gather, reduce_scatter, broadcast };

  Kind kind = Kind::all_reduce;
  Reduce reduce = Reduce::sum;
  int root = 0;

  [[nodiscard]] constexpr std::string_view name() const {
    constexpr std::array<std::string_view, 4> names{"all_reduce", "all_gather", "reduce_scatter",
                                                    "broadcast"};
    return names.at(static_cast<std::size_t>(kind));
  }
  [[nodiscard]] bool reduces() const {
    return kind == Kind::all_reduce || kind == Kind::reduce_scatter;
  }
};

/// Carries collectives on the memory of one GPU; `nccl` makes one.
struct GpuTransport {
  int gpu = 0;
  int rank = 0;
  int size = 0;
  /// Queues a collective from the call's input to its output, which are not empty. It is asked for
  /// sums in 32 and 64 bits and for the extremes of such integers, and never for a mean.
  std::function<void(const Collective&, const KernelCall&)> run;
};

}  // namespace rt::mpi
