#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include <rt/ops/operand.hpp>

#include "support/array.hpp"
#include "support/samples.hpp"

namespace rt::test {

/// A sample, with its inputs as tensors.
struct Arguments {
  AbstractContext& context;
  const Sample& sample;
  std::span<const Tensor> tensors;

  const Tensor& operator[](std::size_t input) const { return tensors[input]; }
  /// The tensor, or the C++ number that the sample puts in its place.
  [[nodiscard]] Operand operand(std::size_t input) const;
};

/// Where finite differences must agree with an op's gradient.
enum class Smooth : std::uint8_t { nowhere, almost_everywhere, for_positive_inputs };

/// One row of the table: an op, its inputs and its right answers.
struct OpCase {
  std::string name;
  Domain domain = Domain::any;
  std::function<Samples(DType)> samples;
  std::function<Tensor(const Arguments&)> run;
  std::function<Expected(const Sample&)> reference;
  Tolerance tolerance{};
  Smooth smooth = Smooth::nowhere;

  friend std::ostream& operator<<(std::ostream& out, const OpCase& op) { return out << op.name; }
};

const std::vector<OpCase>& op_cases();

enum class Mode : std::uint8_t { eager, jit };

/// Compares an op with its reference, for each dtype and sample, on dense and strided inputs.
/// Reports through GoogleTest.
void check_case(const OpCase& op, AbstractContext& context, Mode mode);

}  // namespace rt::test
