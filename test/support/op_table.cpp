#include "support/op_table.hpp"

#include <cmath>
#include <utility>

#include <rt/api.hpp>

#include "support/op_rows.hpp"
#include "support/reference.hpp"

namespace rt::test {
namespace {

using namespace rows;

template <class Compare>
OpCase comparison(const char* name, Domain domain, BinaryOp op) {
  const auto element = [](DType, Number a, Number b) -> Number { return Compare{}(a, b); };
  return binary(name, domain, op, element, exact, Smooth::nowhere, boolean);
}

template <class Combine>
OpCase bit_op(const char* name, BinaryOp op) {
  const auto element = [](DType dtype, Number a, Number b) {
    return from_word(dtype, Combine{}(to_word(a), to_word(b)));
  };
  return binary(name, bitwise, op, element, exact, Smooth::nowhere);
}

OpCase reduction(const char* name, Samples (*samples)(DType),
                 Tensor (*op)(const Tensor&, const Over&, Reduced),
                 Expected (*expected)(const Sample&), Tolerance tolerance) {
  const auto run = [op](In in) { return op(in[0], in.sample.ints, in.sample.reduced); };
  return {name, any, samples, run, expected, tolerance, smooth};
}

Number negated(DType dtype, Number x) { return is_floating(dtype) ? -x : fit(dtype, -x); }

// clang-format off
std::vector<OpCase> elementwise_rows() {
  using N = Number;
  return {
      unary("negative", numeric, negative, negated),
      unary("abs", numeric, abs, [](DType, N x) { return std::abs(x); }),
      unary("floor", numeric, floor, [](DType, N x) { return std::floor(x); }),
      unary("ceil", numeric, ceil, [](DType, N x) { return std::ceil(x); }),
      unary("trunc", numeric, trunc, [](DType, N x) { return std::trunc(x); }),
      unary("round", numeric, round, [](DType, N x) { return std::rint(x); }),
      unary("square", numeric, square, [](DType t, N x) { return reference::multiply(t, x, x); }),
      unary("sqrt", floating, sqrt, [](DType, N x) -> N { return std::sqrt(static_cast<double>(x)); },
            exact, positive),
      unary("rsqrt", floating, rsqrt,
            [](DType t, N x) { return reference::divide(t, 1, std::sqrt(static_cast<double>(x))); },
            exact, positive),
      unary("exp", floating, exp, [](DType, N x) { return std::exp(x); }, {2}),
      unary("log", floating, log, [](DType, N x) { return std::log(x); }, {2}, positive),
      unary("sin", floating, sin, [](DType, N x) { return std::sin(x); }, {2}),
      unary("cos", floating, cos, [](DType, N x) { return std::cos(x); }, {2}),
      unary("tanh", floating, tanh, [](DType, N x) { return std::tanh(x); }, {6}),
      // The error of exp, and then two roundings.
      unary("sigmoid", floating, sigmoid, [](DType, N x) { return 1 / (1 + std::exp(-x)); }, {4}),
      unary("relu", numeric, relu, [](DType t, N x) { return reference::maximum(t, x, 0); },
            exact),
      unary("isnan", any, isnan, [](DType, N x) -> N { return std::isnan(x); },
            exact, Smooth::nowhere, boolean),
      unary("logical_not", any, logical_not, [](DType, N x) -> N { return x == 0; },
            exact, Smooth::nowhere, boolean),

      binary("add", numeric, add, reference::add),
      binary("subtract", numeric, subtract, reference::subtract),
      binary("multiply", numeric, multiply, reference::multiply),
      binary("divide", numeric, divide, reference::divide, exact, smooth, real),
      binary("floor_divide", numeric, floor_divide, reference::floor_divide),
      // The bound that CUDA documents for powf.
      binary("pow", floating, pow, [](DType, N a, N b) { return std::pow(a, b); }, {4}, positive),
      binary("maximum", numeric, maximum, reference::maximum, exact),
      binary("minimum", numeric, minimum, reference::minimum, exact),
      binary("bitwise_left_shift", integer, bitwise_left_shift, reference::shift_left,
             exact, Smooth::nowhere),
      binary("bitwise_right_shift", integer, bitwise_right_shift, reference::shift_right,
             exact, Smooth::nowhere),
      bit_op<std::bit_and<>>("bitwise_and", bitwise_and),
      bit_op<std::bit_or<>>("bitwise_or", bitwise_or),
      bit_op<std::bit_xor<>>("bitwise_xor", bitwise_xor),
      comparison<std::equal_to<>>("equal", any, equal),
      comparison<std::not_equal_to<>>("not_equal", any, not_equal),
      comparison<std::less<>>("less", numeric, less),
      comparison<std::less_equal<>>("less_equal", numeric, less_equal),
      comparison<std::greater<>>("greater", numeric, greater),
      comparison<std::greater_equal<>>("greater_equal", numeric, greater_equal),

      row("clip", numeric, clip_samples,
          [](In in) { return clip(in[0], in.operand(1), in.operand(2)); },
          reference::clip, exact),
      row("where", any, where_samples,
          [](In in) { return where(in[0], in.operand(1), in.operand(2)); }, reference::where),
      row("astype", any, cast_samples,
          [](In in) { return astype(in[0], in.sample.dtype); }, reference::astype),
      row("bitcast", numeric, bitcast_samples, [](In in) { return bitcast(in[0], in.sample.dtype); },
          reference::bitcast, exact, Smooth::nowhere),
  };
}

std::vector<OpCase> reduction_rows() {
  return {
      reduction("sum", sum_samples, sum, reference::sum, summed),
      reduction("mean", sum_samples, mean, reference::mean, summed),
      reduction("prod", prod_samples, prod, reference::prod, {1}),
      reduction("max", extreme_samples, max, reference::max, exact),
      reduction("min", extreme_samples, min, reference::min, exact),
      row("argmax", any, search_samples,
          [](In in) { return argmax(in[0], in.sample.ints[0], in.sample.reduced); },
          reference::argmax, exact, Smooth::nowhere),
      row("argmin", any, search_samples,
          [](In in) { return argmin(in[0], in.sample.ints[0], in.sample.reduced); },
          reference::argmin, exact, Smooth::nowhere),
      // Rounding `x - max`, up to 8, moves its exponential by 4 ULPs; exp and the sum add theirs.
      row("softmax", floating, softmax_samples,
          [](In in) { return softmax(in[0], in.sample.ints[0]); }, reference::softmax, {12}),
      row("log_softmax", floating, softmax_samples,
          [](In in) { return log_softmax(in[0], in.sample.ints[0]); },
          reference::log_softmax, summed),
      row("matmul", numeric, matmul_samples,
          [](In in) { return matmul(in[0], in[1]); }, reference::matmul, summed),
  };
}

std::vector<OpCase> movement_rows() {
  return {
      row("stop_gradient", any, forms({{{Shape{}}}, {{{3, 5}}}}),
          [](In in) { return stop_gradient(in[0]); }, reference::identity, exact, Smooth::nowhere),
      row("reshape", any,
          forms({{{Shape{}}, {1, 1}}, {{{1}}}, {{{4, 6}}, {-1}}, {{{4, 6}}, {2, 2, 3, 2}},
                 {{{4, 6}}, {6, 4}}, {{{2, 3, 4}}, {-1, 4}}, {{{0, 3}}, {3, 0}}}),
          [](In in) { return reshape(in[0], in.sample.ints); }, reference::reshape),
      row("expand_dims", any, forms({{{Shape{}}, {0}}, {{{3, 5}}, {1}}, {{{3, 0}}, {-1}}}),
          [](In in) { return expand_dims(in[0], in.sample.ints[0]); }, reference::expand_dims),
      row("squeeze", any, forms({{{{1}}, {0}}, {{{1, 3, 1, 5}}, {0, -2}}, {{{0, 1}}, {1}}}),
          [](In in) { return squeeze(in[0], in.sample.ints); }, reference::squeeze),
      row("broadcast_to", any,
          forms({{{Shape{}}, {2, 9}}, {{{3, 1}}, {2, 3, 9}}, {{{9}}, {3, 9}}, {{{1, 2}}, {0, 2}}}),
          [](In in) { return broadcast_to(in[0], in.sample.ints); }, reference::broadcast_to),
      row("permute_dims", any,
          forms({{{Shape{}}}, {{{2, 3, 4}}, {2, 0, 1}}, {{{2, 3, 4}}, {1, 0, -1}},
                 {{{2, 0}}, {1, 0}}}),
          [](In in) { return permute_dims(in[0], in.sample.ints); }, reference::permute_dims),
      row("matrix_transpose", any, forms({{{{1, 3}}}, {{{2, 3, 4}}}, {{{0, 2}}}, {{{67, 35}}}}),
          [](In in) { return matrix_transpose(in[0]); }, reference::matrix_transpose),
      row("slice", any,
          forms({{{{9}}, {0, 0, 9, 1}}, {{{4, 9}}, {-1, 1, -1, 3}}, {{{4, 9}}, {0, -3, 4, 2}},
                 {{{4, 9}}, {1, 9, 9, 1}}, {{{4, 9}}, {0, 3, 1, 1}}, {{{2, 3, 4}}, {1, 1, 2, 7}},
                 {{{0, 3}}, {1, 1, 3, 1}}}),
          [](In in) {
            const Dims& ints = in.sample.ints;
            return slice(in[0], ints[0], ints[1], ints[2], ints[3]);
          }, reference::slice),
      row("flip", any, forms({{{{1}}, {0}}, {{{0}}, {0}}, {{{4, 9}}, {0}}, {{{2, 19}}, {-1}}}),
          [](In in) { return flip(in[0], in.sample.ints[0]); }, reference::flip),
      row("update_slice", any,
          forms({{{{9}, {9}}, {0, 0}}, {{{4, 9}, {2, 9}}, {0, 1}}, {{{4, 9}, {4, 3}}, {-1, -4}},
                 {{{4, 9}, {1, 2}}, {1, 7}}, {{{4, 9}, {0, 9}}, {0, 4}},
                 {{{3, 300}, {3, 257}}, {1, 5}}}),
          [](In in) { return update_slice(in[0], in[1], in.sample.ints[0], in.sample.ints[1]); },
          reference::update_slice),
      row("concat", any,
          forms({{{{9}, {1}}, {0}}, {{{4, 9}, {2, 9}}, {0}}, {{{4, 9}, {4, 3}}, {-1}},
                 {{{0, 9}, {3, 9}}, {0}}, {{{3, 300}, {3, 257}}, {1}}}),
          [](In in) { return concat(in.tensors, in.sample.ints[0]); }, reference::concat),
      row("take", any, take_samples,
          [](In in) { return take(in[0], in[1], in.sample.ints[0]); }, reference::take),
      row("take_along_axis", any, take_along_axis_samples,
          [](In in) { return take_along_axis(in[0], in[1], in.sample.ints[0]); },
          reference::take_along_axis),
      row("scatter_add", numeric, scatter_samples,
          [](In in) { return scatter_add(in[0], in[1], in[2], in.sample.ints[0]); },
          reference::scatter_add),
      row("one_hot", any, one_hot_samples,
          [](In in) { return one_hot(in[0], in.sample.ints[0], in.sample.dtype); },
          reference::one_hot, exact, Smooth::nowhere),
  };
}

template <int Value>
Expected constant(const Sample& sample) {
  return reference::filled(sample.dtype, sample.inputs[0].shape, Value);
}

std::vector<OpCase> creation_rows() {
  const auto shapes = forms({{{Shape{}}}, {{{2, 0}}}, {{{3, 5}}}, {{{257}}}});
  return {
      row("zeros", any, shapes,
          [](In in) { return in.context.zeros(in[0].shape(), in.sample.dtype); }, constant<0>),
      row("ones", any, shapes,
          [](In in) { return in.context.ones(in[0].shape(), in.sample.dtype); }, constant<1>),
      row("full", numeric, shapes,
          [](In in) { return in.context.full(in[0].shape(), 7, in.sample.dtype); }, constant<7>),
      row("zeros_like", any, shapes, [](In in) { return zeros_like(in[0]); }, constant<0>),
      row("ones_like", any, shapes, [](In in) { return ones_like(in[0]); }, constant<1>),
      row("full_like", numeric, shapes, [](In in) { return full_like(in[0], 7); }, constant<7>),
      row("arange", numeric, forms({{{}, {0}}, {{}, {1}}, {{}, {9}}, {{}, {128}}}),
          [](In in) { return in.context.arange(in.sample.ints[0], in.sample.dtype); },
          [](const Sample& sample) {
            return Expected{generate(sample.dtype, sample.ints, std::mem_fn(&Dims::back))};
          }, exact, Smooth::nowhere),
  };
}
// clang-format on

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    std::vector<OpCase> all;
    for (const auto rows : {elementwise_rows, reduction_rows, movement_rows, creation_rows,
                            array_rows, math_rows, spatial_rows, network_rows}) {
      for (OpCase& op : rows()) all.push_back(std::move(op));
    }
    return all;
  }();
  return cases;
}

}  // namespace rt::test
