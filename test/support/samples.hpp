#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include <rt/ops/reduction.hpp>

#include "support/array.hpp"

/// The inputs that each family of ops is tried on.
namespace rt::test {

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed = 1) : engine_(seed) {}

  std::int64_t below(std::int64_t bound);
  bool one_in(std::int64_t cases) { return below(cases) == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[engine_() % choices.size()];
  }

  /// Floats have a magnitude from 1/4 to 4. Integers are small, or from anywhere in their range.
  Number ordinary(DType dtype);
  Array ordinary(DType dtype, const Shape& shape);
  /// Of any magnitude.
  Number spread(DType dtype);

 private:
  Number signed_fraction();

  std::mt19937_64 engine_;
};

/// The arguments of one call of an op.
struct Sample {
  std::vector<Array> inputs;
  Dims ints{};                          ///< Axes, bounds or a shape.
  DType dtype = float32;                ///< For an op that is told its result's dtype.
  Reduced reduced = dropdims;           ///< For a reduction.
  std::optional<std::size_t> number{};  ///< The input that is passed as a C++ number.
  bool is_special = false;              ///< Holds extremes or ties, where nothing is smooth.

  /// `ints[which]` as an axis of the first input, counted from the front.
  [[nodiscard]] int axis(int which = 0) const {
    return static_cast<int>(ints[which] < 0 ? ints[which] + inputs[0].shape.rank() : ints[which]);
  }
};
using Samples = std::vector<Sample>;

/// The shapes of the inputs, and the integer arguments.
struct Form {
  std::vector<Shape> shapes;
  Dims ints{};
};
/// A sample of ordinary values for each form.
Samples samples_of(DType dtype, const std::vector<Form>& forms);

Samples unary_samples(DType dtype);
Samples binary_samples(DType dtype);
Samples clip_samples(DType dtype);
Samples where_samples(DType dtype);
Samples cast_samples(DType dtype);
Samples bitcast_samples(DType dtype);

/// `ints` holds the axes.
Samples sum_samples(DType dtype);
Samples prod_samples(DType dtype);
Samples extreme_samples(DType dtype);
Samples search_samples(DType dtype);
Samples softmax_samples(DType dtype);
Samples matmul_samples(DType dtype);

/// The second input holds indices, and `ints` the axis.
Samples take_samples(DType dtype);
Samples take_along_axis_samples(DType dtype);
Samples scatter_samples(DType dtype);
/// `ints` holds the number of classes.
Samples one_hot_samples(DType dtype);

}  // namespace rt::test
