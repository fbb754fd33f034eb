#pragma once

#include <cstdint>
#include <vector>

#include <rt/api.hpp>

#include "support/samples.hpp"

namespace rt::test {

using Tensors = std::vector<Tensor>;

/// What a program may do.
struct Features {
  bool has_control_flow = false;
  bool has_infinities = false;  ///< And NaNs. Any program may have -0.
  bool draws = false;
  bool assigns = false;
  bool may_fail = false;  ///< By an index that is out of range.
  bool compresses = false;
  bool is_differentiated = false;
  bool bounds_loops = false;

  /// Derivatives cannot be kept small, so they get all the bits there are.
  [[nodiscard]] DType real() const { return is_differentiated ? float64 : float32; }
  [[nodiscard]] DType any_dtype(Random& random) const;
  [[nodiscard]] Array small_numbers(Random& random, DType dtype, const Shape& shape) const;
};

struct Variables {
  Variable stored;
  Variable tally;  ///< An int64 scalar. An op that may fail adds to it, and so is never dropped.
};

/// Issues random ops. Its choices depend only on the seed and on shapes, so each run and each trace
/// issues the same ones.
///
/// Every finite float is a whole number, small enough that no contraction or order of summation
/// changes a result. So all ways of running a program must agree exactly.
class Program {
 public:
  /// The inputs and variables start as `small_numbers`.
  Program(std::uint64_t seed, const Features& features, Variables variables, const Tensors& inputs);

  Tensors run();

 private:
  static constexpr std::int64_t most_elements = 40'000;
  static constexpr int most_axes = 4;
  static constexpr int deepest_nesting = 3;
  /// Sums of `most_elements` such values, and of 256 of their products, are exact in float32.
  static constexpr double largest_value = 256;

  struct Value {
    Tensor tensor;
    double bound = largest_value;  ///< On the magnitude of its finite elements, if it is floating.
  };

  // program.cpp
  Value step();
  Value recent();
  Value partner(const Value& x);
  static Value shrunk(const Value& x);
  static Value converted(const Value& x, DType dtype);
  static Tensor conformed(const Value& x, const Spec& spec);
  static bool fit_together(const Shape& a, const Shape& b);

  // op_steps.cpp
  int any_axis(const Tensor& x) { return static_cast<int>(random_.below(x.rank())); }
  int row_axis(const Tensor& x) { return random_.one_in(3) ? any_axis(x) : x.rank() - 1; }
  Value unary(const Value& value);
  Value binary(const Value& value);
  Value select(const Value& value);
  Value inexact(const Value& value);
  Value view(const Value& value);
  Tensor repeated(const Tensor& x);
  Value reshaped(const Value& value);
  Value joined(const Value& value);
  Value reduce_over(const Value& value, const Axes& axes, Reduced reduced);
  Value reduce(const Value& value);
  Value rowwise(const Value& value);
  Value product(const Value& value);
  Value index(const Value& value);
  Value compressed(const Value& value);
  [[nodiscard]] Value drawn(const Tensor& like) const;
  Value source(const Value& value);
  Value effect(const Value& value);

  // control_steps.cpp
  Program body();
  [[nodiscard]] Tensors results(const Tensors& arguments, const std::vector<Spec>& specs) const;
  Tensor digit(const Value& value);
  Value keep_all(const Tensors& tensors);
  Value branch(const Value& value);
  Value loop(const Value& value);
  Value scanned(const Value& value);
  Value checkpointed(const Value& value);

  Random random_;
  Features features_;
  Variables variables_;
  std::vector<Value> values_;
  int depth_ = 0;
};

}  // namespace rt::test
