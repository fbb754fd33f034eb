#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include <rt/ops.hpp>

#include "support/checks.hpp"

/// The ops for which processors have no vector instruction, at the edges of their formulas.
namespace rt::test {
namespace {

using In = const Tensor&;
constexpr double inf = std::numeric_limits<double>::infinity();

template <class T>
Tensor tensor_of(AbstractContext& ctx, const std::vector<T>& values) {
  return ctx.tensor<T>(values, {values.size()});
}

template <class To, class From, class Function>
Tensor mapped(AbstractContext& ctx, const std::vector<From>& values, const Function& function) {
  std::vector<To> results;
  results.reserve(values.size());
  for (const From value : values) results.push_back(static_cast<To>(function(value)));
  return tensor_of(ctx, results);
}

/// Either sign, and any exponent up to `highest`.
std::vector<double> scattered(int lowest, int highest, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(4003);
  for (double& value : values) {
    value = std::uniform_real_distribution(-1.0, 1.0)(random);
    value = std::ldexp(value, std::uniform_int_distribution(lowest, highest)(random));
  }
  return values;
}

template <class Integer>
void check_casts(AbstractContext& ctx) {
  std::vector<Integer> whole{0, std::numeric_limits<Integer>::min(),
                             std::numeric_limits<Integer>::max()};
  for (int power = 0; power < 64; ++power) {
    const std::uint64_t leading = std::uint64_t{1} << power;
    // Beside the ties of both floats.
    for (const std::uint64_t tie :
         {leading >> 24, 3 * (leading >> 24), leading >> 53, 3 * (leading >> 53)}) {
      for (const std::uint64_t near : {leading + tie - 1, leading + tie, leading + tie + 1}) {
        whole.push_back(static_cast<Integer>(near));
        whole.push_back(static_cast<Integer>(-near));
      }
    }
  }
  const auto same = [](auto value) { return value; };
  EXPECT_TRUE(identical(astype(tensor_of(ctx, whole), float32), mapped<float>(ctx, whole, same)));
  EXPECT_TRUE(identical(astype(tensor_of(ctx, whole), float64), mapped<double>(ctx, whole, same)));

  constexpr bool is_signed = std::is_signed_v<Integer>;
  std::vector<double> reals = scattered(-3, is_signed ? 63 : 64, 1);
  for (double& real : reals) real = is_signed ? real : std::abs(real);
  const Tensor expected = mapped<Integer>(ctx, reals, same);
  EXPECT_TRUE(identical(astype(tensor_of(ctx, reals), expected.dtype()), expected));
  EXPECT_TRUE(
      identical(astype(mapped<float>(ctx, reals, same), expected.dtype()),
                mapped<Integer>(ctx, reals, [](double real) { return static_cast<float>(real); })));
}

TEST(RareOps, CastsOfLongIntegersRoundOnce) {
  on_each_target([](AbstractContext& ctx) {
    check_casts<std::int64_t>(ctx);
    check_casts<std::uint64_t>(ctx);
  });
}

TEST(RareOps, SineAndCosineOfAnyDoubleAreWithinOneUlp) {
  std::vector<double> angles = scattered(-30, 40, 2);
  angles.append_range(scattered(-1070, 1023, 3));
  for (const double turns : scattered(1, 32, 4))
    angles.push_back(std::round(turns) * std::numbers::pi / 2);
  on_each_target([&](AbstractContext& ctx) {
    const std::vector sines = sin(tensor_of(ctx, angles)).to_vector<double>();
    const std::vector cosines = cos(tensor_of(ctx, angles)).to_vector<double>();
    const auto ulps = [](double actual, long double expected) {
      const double magnitude = std::abs(static_cast<double>(expected));
      return std::abs(actual - expected) / (std::nextafter(magnitude, inf) - magnitude);
    };
    for (std::size_t i = 0; i < angles.size(); ++i) {
      ASSERT_LT(ulps(sines[i], sinl(angles[i])), 1) << angles[i];
      ASSERT_LT(ulps(cosines[i], cosl(angles[i])), 1) << angles[i];
    }
    const std::vector<double> special{0.0, -0.0, inf, -inf, std::nan("")};
    EXPECT_TRUE(identical(sin(tensor_of(ctx, special)), mapped<double>(ctx, special, sinl)));
    EXPECT_TRUE(identical(cos(tensor_of(ctx, special)), mapped<double>(ctx, special, cosl)));
  });
}

template <class T>
void check_remainders(AbstractContext& ctx) {
  std::vector<double> dividends = scattered(-30, 40, 5);
  std::vector<double> divisors = scattered(-30, 30, 6);
  // Quotients that round up to a whole number.
  for (std::size_t i = 0; i < 1000; ++i)
    dividends[i] = static_cast<T>(divisors[i]) * static_cast<double>(i);
  const std::vector<double> special{
      0.0, -0.0, 3, -1e30, std::numeric_limits<T>::denorm_min(), inf, -inf, std::nan("")};
  for (const double dividend : special) {
    dividends.insert(dividends.end(), special.size(), dividend);
    divisors.append_range(special);
  }
  const auto same = [](double value) { return value; };
  std::size_t next = 0;
  const Tensor expected = mapped<T>(ctx, dividends, [&](double dividend) {
    return std::fmod(static_cast<T>(dividend), static_cast<T>(divisors[next++]));
  });
  EXPECT_TRUE(
      identical(fmod(mapped<T>(ctx, dividends, same), mapped<T>(ctx, divisors, same)), expected));
}

TEST(RareOps, RemaindersAreExact) {
  on_each_target([](AbstractContext& ctx) {
    check_remainders<float>(ctx);
    check_remainders<double>(ctx);
  });
}

TEST(RareOps, PowersOfFloatsHaveTheSpecialCasesOfC) {
  const std::vector<double> special{0.0,  -0.0, 1,       -1,       2,   -2,   3,           -3,
                                    0.25, -0.5, 0x1p100, -0x1p100, inf, -inf, std::nan("")};
  on_each_target([&](AbstractContext& ctx) {
    const Tensor exponents = mapped<float>(ctx, special, [](double y) { return y; });
    for (const double x : special) {
      const Tensor expected = mapped<float>(ctx, special, [&](double y) { return std::pow(x, y); });
      EXPECT_TRUE(identical(pow(x, exponents), expected)) << x;
    }
  });
}

TEST(RareOps, QuotientsOfIntegersRoundDown) {
  on_each_target([](AbstractContext& ctx) {
    const Tensor a =
        tensor_of<std::int32_t>(ctx, {INT32_MIN, INT32_MIN, INT32_MAX - 1, -1, 7, -7, 0});
    const Tensor b = tensor_of<std::int32_t>(ctx, {-1, INT32_MAX, INT32_MAX, INT32_MAX, 0, 2, 0});
    EXPECT_TRUE(holds(floor_divide(a, b), {INT32_MIN, -2, 0, -1, 0, -4, 0}));
  });
}

TEST(RareOps, LeaveTheValuesAroundThemAlone) {
  // Powers of two keep every step exact, whatever is fused.
  const auto f = [](In x) {
    std::vector<Tensor> kept;
    for (int i = 1; i < 20; ++i) kept.push_back(x * i);
    Tensor y = pow(2, x) + pow(2, max(x, -1, keepdims)) + fmod(x * 0x1p60, 3);
    for (const Tensor& each : kept) y += each;
    return y - sum(y, -1, keepdims);
  };
  on_each_target([&](AbstractContext& ctx) {
    const auto compiled = jit(ctx, f);
    for (const DType dtype : {float32, float64}) {
      for (const std::int64_t length : {1, 3, 8, 21, 100}) {
        const Tensor x = reshape(astype(ctx.arange(3 * length) % 7, dtype), {3, length});
        EXPECT_TRUE(identical(compiled(x), f(x))) << length << " of " << dtype;
      }
    }
  });
}

}  // namespace
}  // namespace rt::test
