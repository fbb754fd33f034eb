#include "support/each_way.hpp"

#include <cmath>
#include <cstddef>
#include <vector>

namespace rt::test {
namespace {

testing::AssertionResult each_way(
    const Unary& f, const Tensor& x,
    const std::function<testing::AssertionResult(const Tensor&)>& check) {
  if (auto result = check(f(x)); !result) return result << " (eager)";
  if (auto result = check(jit(f)(x)); !result) return result << " (compiled)";
  // Only a function's very first call is compiled at once.
  const auto lazy = jit([&](const Tensor& a, bool calls) { return calls ? f(a) : a; },
                        {.mode = Compilation::lazy});
  lazy(x, false);
  return check(lazy(x, true)) << " (not compiled)";
}

}  // namespace

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected) {
  bool is_near = actual.spec() == expected.spec();
  const double tolerance = expected.dtype() == float64 ? 1e-9 : 1e-4;
  const std::vector<double> left = astype(actual, float64).to_vector<double>();
  const std::vector<double> right = astype(expected, float64).to_vector<double>();
  for (std::size_t i = 0; is_near && i < left.size(); ++i) {
    is_near = std::abs(left[i] - right[i]) <= tolerance * (1 + std::abs(right[i]));
  }
  if (is_near) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_string(actual) << "\nis not close to\n"
                                     << to_string(expected);
}

testing::AssertionResult gives(const Unary& f, const Tensor& x,
                               std::initializer_list<double> values) {
  return each_way(f, x, [&](const Tensor& y) { return holds(y, values); });
}

testing::AssertionResult agrees(const Unary& f, const Tensor& x, const Tensor& expected) {
  return each_way(f, x, [&](const Tensor& y) { return is_close(y, expected); });
}

}  // namespace rt::test
