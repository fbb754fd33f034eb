#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "random_programs/program.hpp"

namespace rt::test {

using Arrays = std::vector<Array>;
using Function = std::function<Tensors(const Tensors&)>;

enum class Transform : std::uint8_t { gradient, jvp, vmap };

/// A random program, the transforms around it, and the data for two calls of it.
struct Scenario {
  explicit Scenario(std::uint64_t its_seed);

  /// A derivative is added to the results of what it differentiates.
  [[nodiscard]] Function function(const Variables& variables) const;
  /// Whether the last transform is a `vmap` that gives what a loop over the batch does.
  [[nodiscard]] bool equals_a_loop() const;
  [[nodiscard]] Function as_loop(const Variables& variables) const;

  [[nodiscard]] Variables variables(AbstractContext& context) const;
  [[nodiscard]] Tensors arguments(AbstractContext& context, const Arrays& inputs) const;
  /// The data and the traced ops.
  [[nodiscard]] std::string describe(AbstractContext& context) const;

  std::uint64_t seed;
  Features features;
  std::vector<Transform> transforms;  ///< From the inside out.
  Array stored;
  std::array<Arrays, 2> calls;
  bool passes_a_view = false;
};

}  // namespace rt::test
