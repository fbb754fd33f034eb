#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "support/checks.hpp"
#include "support/op_table.hpp"

/// The tests that every row of the op table goes through.
namespace rt::test {
namespace {

using Ops = testing::TestWithParam<OpCase>;

TEST_P(Ops, MatchTheReference) {
  on_each_target([](AbstractContext& ctx) {
    check_case(GetParam(), ctx, Mode::eager);
    check_case(GetParam(), ctx, Mode::jit);
  });
}

INSTANTIATE_TEST_SUITE_P(Table, Ops, testing::ValuesIn(op_cases()),
                         testing::PrintToStringParamName());

/// Small whole numbers, whose sums and products are exact in any order.
Tensor whole_numbers(AbstractContext& ctx, const Shape& shape, DType dtype) {
  return astype(floor(ctx.uniform(shape) * 9) - 4, dtype);
}

/// Large operands are packed or staged, by rules that the small ones of the table do not reach.
TEST(LargeOperands, GiveTheSameProductInEveryLayout) {
  on_each_target([](AbstractContext& ctx) {
    for (const Dims& size : {Dims{128, 301, 70}, Dims{37, 256, 300}, Dims{1, 301, 260}}) {
      for (const DType dtype : {float32, float64}) {
        const Tensor a = whole_numbers(ctx, {size[0], size[1]}, dtype);
        const Tensor b = whole_numbers(ctx, {size[1], size[2]}, dtype);
        const Tensor exact = astype(matmul(astype(a, int32), astype(b, int32)), dtype);
        const auto by_columns = [](const Tensor& x) {
          return matrix_transpose(matrix_transpose(x) + 0);
        };
        for (const Tensor& left : {a, by_columns(a)}) {
          for (const Tensor& right : {b, by_columns(b)})
            EXPECT_TRUE(identical(matmul(left, right) + 0, exact)) << size;
        }
      }
    }
  });
}

TEST(LargeOperands, AreReadTransposed) {
  on_each_target([](AbstractContext& ctx) {
    constexpr std::int64_t rows = 131;
    constexpr std::int64_t columns = 70;
    for (const DType dtype : {int16, float32, int64}) {
      const Tensor x =
          matrix_transpose(reshape(ctx.arange(2 * rows * columns, dtype), {2, columns, rows}));
      const Tensor expected = reshape(ctx.arange(2, dtype) * (rows * columns), {2, 1, 1}) +
                              expand_dims(ctx.arange(rows, dtype), 1) +
                              ctx.arange(columns, dtype) * rows;
      EXPECT_TRUE(identical(maximum(x, flip(x, 0)), maximum(expected, flip(expected, 0)))) << dtype;
    }
  });
}

using Tensors = std::vector<Tensor>;
using Loss = std::function<Tensor(const Tensors&)>;

/// The gradient for each floating input.
Tensors gradients(const Loss& loss, const Tensors& inputs) {
  Tape tape(inputs[0].context());
  Tensors sources;
  for (const Tensor& input : inputs) {
    if (!is_floating(input.dtype())) continue;
    tape.watch(input);
    sources.push_back(input);
  }
  return tape.gradient(loss(inputs), sources);
}

/// One number that depends on each element differently, and has a second derivative.
Tensor score(const Tensor& y) {
  const Tensor weights = cos(reshape(y.context().arange(y.size(), float64), y.shape()));
  return sum(square(y + 1) * weights);
}

std::vector<Expected> central_differences(const Loss& loss, const Tensors& inputs) {
  constexpr Number step = 0x1p-20L;
  // The differences lose the digits that the loss has and the step lacks.
  const Number noise = std::abs(loss(inputs).item<double>()) / 100;
  std::vector<Expected> slopes;
  for (std::size_t which = 0; which < inputs.size(); ++which) {
    if (!is_floating(inputs[which].dtype())) continue;
    const Array x = download(inputs[which]);
    const auto loss_at = [&](std::size_t element, Number shift) {
      Array moved = x;
      moved.values[element] += shift;
      Tensors changed = inputs;
      changed[which] = upload(inputs[which].context(), moved);
      return loss(changed).item<double>();
    };
    Expected slope{x};
    for (std::size_t i = 0; i < x.values.size(); ++i) {
      slope.exact.values[i] = (loss_at(i, step) - loss_at(i, -step)) / (2 * step);
      slope.scale.push_back(1 + noise + std::abs(slope.exact.values[i]));
    }
    slopes.push_back(slope);
  }
  return slopes;
}

void check_gradients(const Loss& loss, const Tensors& inputs) {
  constexpr Tolerance seven_digits{.ulps = 0x1p29, .ignores_sign_of_zero = true};
  const std::vector<Expected> expected = central_differences(loss, inputs);
  const auto check = [&](std::string_view way, const Tensors& actual) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(mismatch(download(actual[i]), expected[i], seven_digits), "")
          << way << ", source " << i;
    }
  };
  check("eager", gradients(loss, inputs));
  check("inside jit", jit([&](const Tensors& traced) { return gradients(loss, traced); })(inputs));
  check("of a jitted function", gradients(jit(loss), inputs));
}

bool suits_differences(const Sample& sample) {
  return !sample.is_special && sample.dtype == float64 &&
         std::ranges::all_of(sample.inputs, [](const Array& x) { return x.values.size() <= 60; });
}

using Gradients = testing::TestWithParam<OpCase>;

TEST_P(Gradients, MatchFiniteDifferences) {
  const OpCase& op = GetParam();
  const ContextPtr ctx = make_cpu();
  Samples samples = op.samples(float64);
  std::erase_if(samples, std::not_fn(suits_differences));
  ASSERT_FALSE(samples.empty());

  for (Sample& sample : samples) {
    std::string description = to_string(sample.ints);
    Tensors inputs;
    for (Array& input : sample.inputs) {
      if (op.smooth == Smooth::for_positive_inputs) {
        for (Number& value : input.values) value = std::abs(value);
      }
      inputs.push_back(upload(*ctx, input));
      description += ' ' + to_string(inputs.back().spec());
    }
    SCOPED_TRACE(description);

    const Loss loss = [&](const Tensors& x) { return score(op.run({*ctx, sample, x})); };
    check_gradients(loss, inputs);

    SCOPED_TRACE("second order");
    const Loss score_of_gradients = [&](const Tensors& x) {
      Tensor total = ctx->scalar(0.0);
      for (const Tensor& gradient : gradients(loss, x)) total += score(gradient);
      return total;
    };
    check_gradients(score_of_gradients, inputs);
    if (HasFailure()) return;
  }
}

std::vector<OpCase> differentiable_cases() {
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [](const OpCase& op) { return op.smooth == Smooth::nowhere; });
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Table, Gradients, testing::ValuesIn(differentiable_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rt::test
