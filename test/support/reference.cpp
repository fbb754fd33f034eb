#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace rt::test::reference {
namespace {

using Numbers = std::vector<Number>;

/// Floats compute in float64, which rounds to each narrower dtype as the exact result would.
template <class Operator>
Number arithmetic(DType dtype, Number a, Number b) {
  if (is_floating(dtype)) return Operator{}(static_cast<double>(a), static_cast<double>(b));
  return from_word(dtype, Operator{}(to_word(a), to_word(b)));
}

Dims joined(Dims first, const Dims& second) {
  for (const std::int64_t value : second) first.push_back(value);
  return first;
}

std::int64_t from_front(Number index, std::int64_t size) {
  return static_cast<std::int64_t>(index < 0 ? index + size : index);
}

/// The shape of the first input without the axes in `ints`, or with 1 in their place.
Shape reduced_shape(const Sample& sample, Reduced reduced) {
  Shape marked = sample.inputs[0].shape;
  for (int i = 0; i < sample.ints.rank(); ++i) marked[sample.axis(i)] = -1;
  Shape shape;
  for (const std::int64_t size : marked) {
    if (size >= 0 || reduced == keepdims) shape.push_back(std::abs(size));
  }
  return shape;
}

struct Estimate {
  Number exact = 0;
  Number scale = 0;
};

/// Applies `f` to the elements that reduce to each result, in order.
Expected reduce(const Sample& sample, DType result,
                const std::function<Estimate(const Numbers&)>& f) {
  const Array& x = sample.inputs[0];
  const Array kept{result, reduced_shape(sample, keepdims), {}};
  std::vector<Numbers> groups(static_cast<std::size_t>(kept.shape.product()));
  for_each_index(x.shape,
                 [&](const Dims& index) { groups[kept.position(index)].push_back(x[index]); });
  Expected expected{{result, reduced_shape(sample, sample.reduced), {}}};
  for (const Numbers& group : groups) {
    const Estimate estimate = f(group);
    expected.exact.values.push_back(estimate.exact);
    expected.scale.push_back(estimate.scale);
  }
  return expected;
}

DType accumulator_of(DType dtype) {
  if (is_floating(dtype)) return dtype;
  return is_unsigned_integer(dtype) ? uint64 : int64;
}

/// The rounding error of a sum grows with the magnitudes of its terms, whatever cancels. Roundings
/// of random terms mostly cancel too, but equal terms all round one way, by up to half a ULP each:
/// an eighth of the four that a sum is allowed.
Estimate total_of(DType dtype, const Numbers& terms) {
  Estimate total;
  for (const Number term : terms) {
    total.exact = is_floating(dtype) ? total.exact + term : add(dtype, total.exact, term);
    total.scale += std::abs(term);
  }
  if (std::ranges::adjacent_find(terms, std::not_equal_to<>()) == terms.end()) {
    total.scale *= std::max(static_cast<Number>(terms.size()) / 8, 1.0L);
  }
  return total;
}

/// The place of the first NaN, or else of the first element that is largest when times `sign`.
std::size_t first_extreme(const Numbers& values, int sign) {
  std::size_t best = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) return i;
    if (sign * values[i] > sign * values[best]) best = i;
  }
  return best;
}

Expected extreme(const Sample& sample, int sign) {
  return reduce(sample, sample.inputs[0].dtype, [&](const Numbers& values) {
    Number best = values[0];
    for (const Number value : values) best = (sign > 0 ? maximum : minimum)(float64, best, value);
    return Estimate{best};
  });
}

Expected search(const Sample& sample, int sign) {
  return reduce(sample, int64, [&](const Numbers& values) {
    return Estimate{static_cast<Number>(first_extreme(values, sign))};
  });
}

}  // namespace

Expected map(DType result, const Array& x, const std::function<Number(Number)>& f) {
  return {generate(result, x.shape, [&](const Dims& index) { return f(x[index]); })};
}

Expected map(DType result, const Array& a, const Array& b,
             const std::function<Number(Number, Number)>& f) {
  return {generate(result, broadcast(a.shape, b.shape),
                   [&](const Dims& index) { return f(a[index], b[index]); })};
}

Number add(DType dtype, Number a, Number b) { return arithmetic<std::plus<>>(dtype, a, b); }
Number subtract(DType dtype, Number a, Number b) { return arithmetic<std::minus<>>(dtype, a, b); }
Number multiply(DType dtype, Number a, Number b) {
  return arithmetic<std::multiplies<>>(dtype, a, b);
}

Number divide(DType dtype, Number a, Number b) {
  const DType real = is_floating(dtype) ? dtype : float32;
  return static_cast<double>(fit(real, a)) / static_cast<double>(fit(real, b));
}

Number floor_divide(DType dtype, Number a, Number b) {
  if (is_floating(dtype)) return std::floor(fit(dtype, divide(dtype, a, b)));
  if (b == 0) return 0;
  const Number remainder = std::fmod(a, b);
  return (a - remainder) / b - (remainder != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Number maximum(DType /*dtype*/, Number a, Number b) {
  return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
}
Number minimum(DType dtype, Number a, Number b) { return -maximum(dtype, -a, -b); }

Number shift_left(DType dtype, Number x, Number count) {
  return count < 0 || count > 63 ? 0 : from_word(dtype, to_word(x) << to_word(count));
}

Number shift_right(DType /*dtype*/, Number x, Number count) {
  return std::floor(std::ldexp(x, count < 0 || count > 63 ? -64 : -static_cast<int>(count)));
}

Expected astype(const Sample& sample) {
  const DType to = sample.dtype;
  const bool saturates = is_floating(sample.inputs[0].dtype) && is_integer(to);
  return map(to, sample.inputs[0], [&](Number x) {
    if (!saturates) return x;
    return std::isnan(x) ? 0 : std::clamp(std::trunc(x), lowest(to), highest(to));
  });
}

Expected bitcast(const Sample& sample) {
  return {decode({sample.dtype, sample.inputs[0].shape}, encode(sample.inputs[0]))};
}

Expected clip(const Sample& sample) {
  const std::vector<Array>& in = sample.inputs;
  const DType dtype = in[0].dtype;
  const Array raised = map(dtype, in[0], in[1], std::bind_front(maximum, dtype)).exact;
  return map(dtype, raised, in[2], std::bind_front(minimum, dtype));
}

Expected where(const Sample& sample) {
  const std::vector<Array>& in = sample.inputs;
  return {generate(in[1].dtype, broadcast(in[0].shape, broadcast(in[1].shape, in[2].shape)),
                   [&](const Dims& index) { return in[in[0][index] != 0 ? 1 : 2][index]; })};
}

Expected sum(const Sample& sample) {
  const DType dtype = accumulator_of(sample.inputs[0].dtype);
  return reduce(sample, dtype, std::bind_front(total_of, dtype));
}

Expected prod(const Sample& sample) {
  const DType dtype = accumulator_of(sample.inputs[0].dtype);
  return reduce(sample, dtype, [&](const Numbers& factors) {
    Number product = 1;
    for (const Number factor : factors) {
      product = is_floating(dtype) ? product * factor : multiply(dtype, product, factor);
    }
    // Each factor adds a rounding, relative to the product.
    return Estimate{product, product * static_cast<Number>(factors.size())};
  });
}

Expected mean(const Sample& sample) {
  const DType dtype = is_floating(sample.inputs[0].dtype) ? sample.inputs[0].dtype : float32;
  return reduce(sample, dtype, [&](const Numbers& terms) {
    const Estimate total = total_of(dtype, terms);
    const auto count = static_cast<Number>(terms.size());
    return Estimate{total.exact / count, total.scale / count};
  });
}

Expected max(const Sample& sample) { return extreme(sample, 1); }
Expected min(const Sample& sample) { return extreme(sample, -1); }
Expected argmax(const Sample& sample) { return search(sample, 1); }
Expected argmin(const Sample& sample) { return search(sample, -1); }

Expected log_softmax(const Sample& sample) {
  const Array& x = sample.inputs[0];
  if (x.values.empty()) return {x};
  Sample rows{.inputs = {x}, .ints = sample.ints, .reduced = keepdims};
  const Array shifted = map(x.dtype, x, max(rows).exact, std::minus<>()).exact;
  rows.inputs[0] = map(x.dtype, shifted, [](Number value) { return std::exp(value); }).exact;
  Expected result = map(x.dtype, shifted, sum(rows).exact,
                        [](Number value, Number total) { return value - std::log(total); });
  // The relative error of the sum is an absolute error of its logarithm.
  for (const Number value : result.exact.values) result.scale.push_back(1 - value);
  return result;
}

Expected softmax(const Sample& sample) {
  return map(sample.inputs[0].dtype, log_softmax(sample).exact,
             [](Number value) { return std::exp(value); });
}

Expected matmul(const Sample& sample) {
  Array a = sample.inputs[0];
  Array b = sample.inputs[1];
  const bool is_row = a.shape.rank() == 1;
  const bool is_column = b.shape.rank() == 1;
  if (is_row) a.shape = {1, a.shape[0]};
  if (is_column) b.shape = {b.shape[0], 1};
  Shape shape =
      broadcast(a.shape.range(0, a.shape.rank() - 2), b.shape.range(0, b.shape.rank() - 2));
  const int row = shape.rank();
  const std::int64_t rows = a.shape[a.shape.rank() - 2];
  const std::int64_t columns = b.shape.back();
  Numbers terms(static_cast<std::size_t>(a.shape.back()));
  // Each product that underflows may lose half of the smallest subnormal.
  const DType wide = widened(a.dtype);
  const Number least_scale = ulp(wide, 0) / ulp(wide, 1) * static_cast<Number>(terms.size()) / 4;

  Expected expected;
  expected.exact = generate(a.dtype, joined(shape, {rows, columns}), [&](const Dims& index) {
    const std::size_t a_start = a.position(index.with(row + 1, 0));
    const std::size_t b_start = b.position(index.with(row, 0));
    for (std::size_t k = 0; k < terms.size(); ++k) {
      const Number left = a.values[a_start + k];
      const Number right = b.values[b_start + k * static_cast<std::size_t>(columns)];
      terms[k] = is_floating(a.dtype) ? left * right : multiply(a.dtype, left, right);
    }
    const Estimate total = total_of(a.dtype, terms);
    expected.scale.push_back(std::max(total.scale, least_scale));
    return total.exact;
  });
  if (!is_row) shape.push_back(rows);
  if (!is_column) shape.push_back(columns);
  expected.exact.shape = shape;
  return expected;
}

Expected identity(const Sample& sample) { return {sample.inputs[0]}; }

Expected reshape(const Sample& sample) {
  Array x = sample.inputs[0];
  const std::int64_t size = x.shape.product();
  x.shape = sample.ints;
  for (std::int64_t& length : x.shape) {
    if (length == -1) length = size / -sample.ints.product();
  }
  return {x};
}

Expected expand_dims(const Sample& sample) {
  Array x = sample.inputs[0];
  const int rank = x.shape.rank();
  const int axis = static_cast<int>(from_front(sample.ints[0], rank + 1));
  x.shape = joined(joined(x.shape.range(0, axis), {1}), x.shape.range(axis, rank));
  return {x};
}

Expected squeeze(const Sample& sample) {
  return {{sample.inputs[0].dtype, reduced_shape(sample, dropdims), sample.inputs[0].values}};
}

Expected broadcast_to(const Sample& sample) {
  const Array& x = sample.inputs[0];
  return {generate(x.dtype, sample.ints, [&](const Dims& index) { return x[index]; })};
}

Array permuted(const Array& x, const Axes& axes) {
  Shape shape;
  for (const std::int64_t axis : axes) shape.push_back(x.shape[static_cast<int>(axis)]);
  return generate(x.dtype, shape, [&](const Dims& index) {
    Dims source = index;
    for (int i = 0; i < axes.rank(); ++i) source[static_cast<int>(axes[i])] = index[i];
    return x[source];
  });
}

Expected permute_dims(const Sample& sample) {
  Axes axes;
  while (axes.rank() < sample.ints.rank()) axes.push_back(sample.axis(axes.rank()));
  return {permuted(sample.inputs[0], axes)};
}

Expected matrix_transpose(const Sample& sample) {
  Axes axes = sample.inputs[0].shape;
  std::ranges::iota(axes, 0);
  std::swap(axes[axes.rank() - 2], axes[axes.rank() - 1]);
  return {permuted(sample.inputs[0], axes)};
}

Expected slice(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const int axis = sample.axis();
  const std::int64_t start = from_front(sample.ints[1], x.shape[axis]);
  const std::int64_t step = sample.ints[3];
  std::int64_t count = 0;
  while (start + count * step < from_front(sample.ints[2], x.shape[axis])) ++count;
  return {generate(x.dtype, x.shape.with(axis, count), [&](const Dims& index) {
    return x[index.with(axis, start + index[axis] * step)];
  })};
}

Expected flip(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const int axis = sample.axis();
  return {generate(x.dtype, x.shape, [&](const Dims& index) {
    return x[index.with(axis, x.shape[axis] - 1 - index[axis])];
  })};
}

Expected update_slice(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const Array& update = sample.inputs[1];
  const int axis = sample.axis();
  return {generate(x.dtype, x.shape, [&](const Dims& index) {
    const std::int64_t inside = index[axis] - from_front(sample.ints[1], x.shape[axis]);
    return inside >= 0 && inside < update.shape[axis] ? update[index.with(axis, inside)] : x[index];
  })};
}

Expected concat(const Sample& sample) {
  const Array& first = sample.inputs[0];
  const Array& second = sample.inputs[1];
  const int axis = sample.axis();
  const std::int64_t seam = first.shape[axis];
  return {generate(
      first.dtype, first.shape.with(axis, seam + second.shape[axis]), [&](const Dims& index) {
        return index[axis] < seam ? first[index] : second[index.with(axis, index[axis] - seam)];
      })};
}

Expected take(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const Array& indices = sample.inputs[1];
  const int axis = sample.axis();
  const int after = axis + indices.shape.rank();
  const Shape shape = joined(joined(x.shape.range(0, axis), indices.shape),
                             x.shape.range(axis + 1, x.shape.rank()));
  return {generate(x.dtype, shape, [&](const Dims& index) {
    const std::int64_t taken = from_front(indices[index.range(axis, after)], x.shape[axis]);
    return x[joined(joined(index.range(0, axis), {taken}), index.range(after, index.rank()))];
  })};
}

Expected take_along_axis(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const Array& indices = sample.inputs[1];
  const int axis = sample.axis();
  return {
      generate(x.dtype, broadcast(x.shape.with(axis, 1), indices.shape), [&](const Dims& index) {
        return x[index.with(axis, from_front(indices[index], x.shape[axis]))];
      })};
}

Expected scatter_add(const Sample& sample) {
  Array x = sample.inputs[0];
  const Array& indices = sample.inputs[1];
  const int axis = sample.axis();
  const DType wide = widened(x.dtype);
  for_each_index(broadcast(x.shape.with(axis, 1), indices.shape), [&](const Dims& index) {
    const Dims target = index.with(axis, from_front(indices[index], x.shape[axis]));
    x.values[x.position(target)] = fit(wide, add(wide, x[target], sample.inputs[2][index]));
  });
  return {x};
}

Expected one_hot(const Sample& sample) {
  const Array& indices = sample.inputs[0];
  return {generate(sample.dtype, joined(indices.shape, sample.ints), [&](const Dims& index) {
    const Number hot = indices[index.range(0, indices.shape.rank())];
    return from_front(hot, sample.ints[0]) == index.back() ? 1 : 0;
  })};
}

Expected filled(DType dtype, const Shape& shape, Number value) {
  return {generate(dtype, shape, [&](const Dims&) { return value; })};
}

}  // namespace rt::test::reference
