#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <rt/core/context.hpp>

/// Arrays on the host, with arithmetic that shares no code with the library.
namespace rt::test {

/// Holds any element of any dtype exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

constexpr Number infinity = std::numeric_limits<Number>::infinity();
constexpr Number not_a_number = std::numeric_limits<Number>::quiet_NaN();

using DTypes = std::vector<DType>;
/// The dtypes that a primitive of this domain takes.
DTypes dtypes_of(Domain domain);

/// The finite extremes of a dtype.
Number lowest(DType dtype);
Number highest(DType dtype);
/// The gap between the values of a floating dtype around `x`.
Number ulp(DType dtype, Number x);

/// A whole number in two's complement.
std::uint64_t to_word(Number whole);
/// The value that the low bits of `word` have in an integer dtype.
Number from_word(DType dtype, std::uint64_t word);
/// Floats round to nearest even, whole numbers wrap, and bools compare with 0.
Number fit(DType dtype, Number x);

struct Array {
  DType dtype = float32;
  Shape shape;
  std::vector<Number> values;  ///< In row-major order.

  /// Where an index of any shape that this one broadcasts to lies in `values`.
  [[nodiscard]] std::size_t position(const Dims& index) const;
  Number operator[](const Dims& index) const { return values[position(index)]; }
};

void for_each_index(const Shape& shape, const std::function<void(const Dims&)>& visit);
Array generate(DType dtype, const Shape& shape, const std::function<Number(const Dims&)>& element);
Shape broadcast(const Shape& a, const Shape& b);

/// The bytes of the elements.
std::vector<std::byte> encode(const Array& array);
Array decode(const Spec& spec, const std::vector<std::byte>& bytes);

Tensor upload(AbstractContext& context, const Array& array);
Array download(const Tensor& tensor);

/// How far a floating result may lie from the exact one. The default is correct rounding.
struct Tolerance {
  /// In the dtype of the arithmetic; a 16-bit result is rounded once more.
  double ulps = 0;
  bool ignores_sign_of_zero = false;
};

/// A result before it is rounded to its dtype.
struct Expected {
  Array exact;
  /// For each element, the magnitude at which ULPs are measured; if empty, the element's own.
  std::vector<Number> scale{};
};

/// Describes the first difference; empty if there is none. NaN matches NaN.
std::string mismatch(const Array& actual, const Expected& expected, Tolerance tolerance = {});

}  // namespace rt::test
