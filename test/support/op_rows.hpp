#pragma once

#include <functional>
#include <vector>

#include "support/op_table.hpp"
#include "support/reference.hpp"

/// What the rows of the op table are written with.
namespace rt::test::rows {

using enum Domain;
using In = const Arguments&;
using BinaryOp = Tensor (*)(const Operand&, const Operand&);

constexpr Tolerance exact{};
/// In ULPs of the sum of the terms' magnitudes, which a lost or repeated term exceeds by far.
constexpr Tolerance summed{.ulps = 4, .ignores_sign_of_zero = true};
constexpr Smooth smooth = Smooth::almost_everywhere;
constexpr Smooth positive = Smooth::for_positive_inputs;

/// The general row. Function pointers keep the table quick to compile.
inline OpCase row(const char* name, Domain domain, const std::function<Samples(DType)>& samples,
                  Tensor (*run)(In), Expected (*expected)(const Sample&),
                  Tolerance tolerance = exact, Smooth where = smooth) {
  return {name, domain, samples, run, expected, tolerance, where};
}

inline std::function<Samples(DType)> forms(const std::vector<Form>& list) {
  return [list](DType dtype) { return samples_of(dtype, list); };
}

inline DType same(DType dtype) { return dtype; }
inline DType boolean(DType /*dtype*/) { return bool_; }
inline DType real(DType dtype) { return is_floating(dtype) ? dtype : float32; }

inline OpCase unary(const char* name, Domain domain, Tensor (*op)(const Tensor&),
                    Number (*element)(DType, Number), Tolerance tolerance = exact,
                    Smooth where = smooth, DType (*result)(DType) = same) {
  const auto expected = [=](const Sample& sample) {
    const Array& x = sample.inputs[0];
    return reference::map(result(x.dtype), x, std::bind_front(element, x.dtype));
  };
  const auto run = [op](In in) { return op(in[0]); };
  return {name, domain, unary_samples, run, expected, tolerance, where};
}

inline OpCase binary(const char* name, Domain domain, BinaryOp op,
                     Number (*element)(DType, Number, Number), Tolerance tolerance = exact,
                     Smooth where = smooth, DType (*result)(DType) = same) {
  const auto expected = [=](const Sample& sample) {
    const Array& a = sample.inputs[0];
    return reference::map(result(a.dtype), a, sample.inputs[1], std::bind_front(element, a.dtype));
  };
  const auto run = [op](In in) { return op(in.operand(0), in.operand(1)); };
  return {name, domain, binary_samples, run, expected, tolerance, where};
}

std::vector<OpCase> array_rows();
std::vector<OpCase> math_rows();
std::vector<OpCase> network_rows();
std::vector<OpCase> spatial_rows();

}  // namespace rt::test::rows
