#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include <rt/api.hpp>

#include "support/contexts.hpp"

namespace rt::test {

using Floats = std::vector<float>;
using Words = std::initializer_list<std::string_view>;

inline const std::string& home(const Tensor& x) { return x.device().name(); }

/// A float32 vector.
Tensor vector_of(AbstractContext& context, const Floats& values);

/// Whether the elements, of any dtype, are exactly these. NaN matches NaN, and 0 matches -0.
testing::AssertionResult holds(const Tensor& tensor, std::initializer_list<double> values);
/// Whether two tensors have the same dtype, shape and elements, down to the sign of zero.
testing::AssertionResult identical(const Tensor& actual, const Tensor& expected);
testing::AssertionResult mentions(std::string_view text, Words words);
/// Whether `call` throws an Error with this code, whose message has each of the words.
testing::AssertionResult fails(Code code, Words words, const std::function<void()>& call);

/// A fixture with the default context.
class OnCpu : public testing::Test {
 protected:
  [[nodiscard]] Tensor vec(const Floats& values) const { return vector_of(ctx, values); }

  ContextPtr owner = make_cpu();
  AbstractContext& ctx = *owner;
};

/// Calls `test` with a new context for each of `targets()`.
void on_each_target(const std::function<void(AbstractContext&)>& test, Settings settings = {});

/// Calls `body(0)` to `body(count - 1)` at once, each on a thread of its own.
void in_threads(int count, const std::function<void(int)>& body);

}  // namespace rt::test
