#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <rt/compile/kernel.hpp>

namespace rt::gpu {

/// Any further constants of a kernel stay in its source.
constexpr std::size_t most_numbers = 64;

/// The one reduction of a `rows` kernel, if it sums the products of two float32 loads.
struct Contraction {
  std::uint32_t sum = 0;  ///< Its position in the code.
  std::size_t a = 0;
  std::size_t b = 0;
};

/// A kernel as the code generator takes it: legalized, and with its constants turned into literal
/// parameters, so that kernels which differ only in their numbers have the same source.
struct Form {
  explicit Form(const Kernel& original);

  /// Whether threads share the serial elements of an item. Otherwise each item has one thread.
  [[nodiscard]] bool works_in_teams() const {
    return kernel.kind == Kernel::Kind::rows || kernel.kind == Kernel::Kind::reduce;
  }

  std::size_t given;                   ///< How many parameters a launch has.
  std::vector<std::uint64_t> numbers;  ///< The bits of the parameters after those.
  Kernel kernel;
  std::uint32_t indexed = 0;  ///< Bit `i`: parameter `i` is gathered from or scattered to.
  std::optional<Contraction> contraction;
};

}  // namespace rt::gpu
