#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <rt/ops.hpp>

#include "support/checks.hpp"
#include "support/operands.hpp"

/// Whole vectors and tails, at each width that a back end has.
namespace rt::test {
namespace {

using In = const Tensor&;

bool has_avx512() {
  return std::ranges::any_of(targets(), [](const Target& each) { return each.name == "avx512"; });
}

TEST(Avx512, IsUsedOnlyWhenAskedForAndPresent) {
  const auto description = [](const ContextPtr& ctx) {
    return ctx->zeros({}).device().description();
  };
  const std::string usual = description(make_cpu());
  EXPECT_FALSE(mentions(usual, {"AVX-512"}));
  const ContextPtr asked = make_avx512();
  if (!asked) GTEST_SKIP() << "this build generates no x86 code";
  EXPECT_EQ(description(asked), has_avx512() ? "AVX-512, 2 threads" : usual);
  EXPECT_TRUE(holds(sum(asked->ones({99}) * 2), {198}));
}

TEST(Avx512, IsATargetOfTheOtherTests) {
  if (!has_avx512()) GTEST_SKIP() << "no test has run AVX-512 code, which this processor lacks";
  int targets_that_use_it = 0;
  on_each_target([&](AbstractContext& ctx) {
    if (mentions(ctx.zeros({}).device().description(), {"AVX-512"})) ++targets_that_use_it;
  });
  EXPECT_EQ(targets_that_use_it, 1);
}

std::vector<double> elements(In x) { return astype(x, float64).to_vector<double>(); }

void check_spaced(In source, const std::vector<double>& values, std::int64_t step,
                  std::int64_t length) {
  SCOPED_TRACE(detail::join(length, " of ", source.dtype(), ", ", step, " apart"));
  const Tensor x = slice(source, 0, 0, step * length, step);
  std::vector<double> raised;
  std::vector<double> paired;
  double total = 0;
  for (std::int64_t i = 0; i < length; ++i) {
    const double value = values[static_cast<std::size_t>(i * step)];
    raised.push_back(std::max(value, 2.0) + 1);
    paired.push_back(value);
    paired.push_back(raised.back());
    total += value;
  }
  const Tensor y = where(x < 2, 2, x) + 1;
  EXPECT_EQ(elements(y), raised);
  EXPECT_EQ(elements(stack({x, y}, 1)), paired);
  EXPECT_EQ(elements(sum(astype(x, widened(x.dtype())))), std::vector{total});
  EXPECT_EQ(elements(min(y)), std::vector{std::ranges::min(raised)});
  EXPECT_EQ(argmax(y).item<std::int64_t>(), std::ranges::max_element(raised) - raised.begin());
}

TEST(Vectors, TakeAnyLengthSpacingAndElementSize) {
  on_each_target([](AbstractContext& ctx) {
    for (const DType dtype : {int8, uint16, float16, int32, float32, uint64, float64}) {
      const Tensor source = astype(whole_numbers(ctx, {700}) + 3, dtype);
      const std::vector<double> values = elements(source);
      for (const std::int64_t step : {1, 2, 3}) {
        for (std::int64_t length = 1; length < 230; length += length < 33 ? 1 : 15)
          check_spaced(source, values, step, length);
      }
    }
  });
}

}  // namespace
}  // namespace rt::test
