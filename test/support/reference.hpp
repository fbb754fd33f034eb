#pragma once

#include <functional>
#include <vector>

#include "support/array.hpp"
#include "support/samples.hpp"

/// What each op should give, as plain loops.
namespace rt::test::reference {

Expected map(DType result, const Array& x, const std::function<Number(Number)>& f);
Expected map(DType result, const Array& a, const Array& b,
             const std::function<Number(Number, Number)>& f);

// One element, for operands of `dtype`.
Number add(DType dtype, Number a, Number b);
Number subtract(DType dtype, Number a, Number b);
Number multiply(DType dtype, Number a, Number b);
Number divide(DType dtype, Number a, Number b);
Number floor_divide(DType dtype, Number a, Number b);
Number maximum(DType dtype, Number a, Number b);
Number minimum(DType dtype, Number a, Number b);
Number shift_left(DType dtype, Number x, Number count);
Number shift_right(DType dtype, Number x, Number count);

Expected astype(const Sample& sample);
Expected bitcast(const Sample& sample);
Expected clip(const Sample& sample);
Expected where(const Sample& sample);

Expected sum(const Sample& sample);
Expected prod(const Sample& sample);
Expected mean(const Sample& sample);
Expected max(const Sample& sample);
Expected min(const Sample& sample);
Expected argmax(const Sample& sample);
Expected argmin(const Sample& sample);
Expected softmax(const Sample& sample);
Expected log_softmax(const Sample& sample);
Expected matmul(const Sample& sample);

Expected identity(const Sample& sample);
Expected reshape(const Sample& sample);
Expected expand_dims(const Sample& sample);
Expected squeeze(const Sample& sample);
Expected broadcast_to(const Sample& sample);
Expected permute_dims(const Sample& sample);
Expected matrix_transpose(const Sample& sample);
Expected slice(const Sample& sample);
Expected flip(const Sample& sample);
Expected update_slice(const Sample& sample);
Expected concat(const Sample& sample);
Expected take(const Sample& sample);
Expected take_along_axis(const Sample& sample);
Expected scatter_add(const Sample& sample);
Expected one_hot(const Sample& sample);

/// `x` with axis `axes[i]` as its axis `i`.
Array permuted(const Array& x, const Axes& axes);
Expected filled(DType dtype, const Shape& shape, Number value);

}  // namespace rt::test::reference
