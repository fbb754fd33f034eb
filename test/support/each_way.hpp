#pragma once

#include <functional>
#include <initializer_list>

#include "support/checks.hpp"

namespace rt::test {

using Unary = std::function<Tensor(const Tensor&)>;

/// Whether two floating tensors have one spec, and agree to about the square root of their
/// precision.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected);

/// Whether `f(x)` is exactly these values, or close to `expected`: eagerly, compiled, and as a
/// traced graph that runs op by op.
testing::AssertionResult gives(const Unary& f, const Tensor& x,
                               std::initializer_list<double> values);
testing::AssertionResult agrees(const Unary& f, const Tensor& x, const Tensor& expected);

}  // namespace rt::test
