#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "support/checks.hpp"

/// Bad input gives an error that names the cause, eagerly and in `jit`, and harms nothing.
namespace rt::test {
namespace {

/// A float32[2, 3] of ones.
using Matrix = const Tensor&;

void expect_error(AbstractContext& ctx, Code code, Words words, Tensor (*call)(Matrix)) {
  const Tensor m = ctx.ones({2, 3});
  EXPECT_TRUE(fails(code, words, [&] { call(m), ctx.synchronize(); }))
      << "eager " << *words.begin();
  EXPECT_TRUE(fails(code, words, [&] { jit(call)(m), ctx.synchronize(); }))
      << "jit " << *words.begin();
  EXPECT_TRUE(holds(sum(m + 1), {12}));
}

class BadInput : public OnCpu {
 protected:
  void refuses(Words words, Tensor (*call)(Matrix)) {
    expect_error(ctx, Code::invalid_argument, words, call);
  }
};

Tensor ints(Matrix m) { return astype(m, int32); }
Tensor none(Matrix m) { return slice(m, 1, 0, 0); }

// clang-format off
TEST_F(BadInput, ShapesThatDoNotFit) {
  refuses({"add", "[2, 3]", "[3, 2]"}, [](Matrix m) { return m + matrix_transpose(m); });
  refuses({"where", "[2, 3]", "[2]"}, [](Matrix m) { return where(m > 0, sum(m, 1), 0); });
  refuses({"matmul", "[2, 3]", "inner"}, [](Matrix m) { return matmul(m, m); });
  refuses({"matmul", "no axes"}, [](Matrix m) { return matmul(m, sum(m)); });
  refuses({"matmul", "[2]", "[3]"},
          [](Matrix m) { return matmul(reshape(m, {2, 3, 1}), reshape(m, {3, 1, 2})); });
  refuses({"matmul", "broadcast"},
          [](Matrix m) { return matmul(reshape(ints(m), {2, 3, 1}), reshape(ints(m), {3, 1, 2})); });
  refuses({"reshape", "[2, 3]", "[4]"}, [](Matrix m) { return reshape(m, {4}); });
  refuses({"reshape", "-1"}, [](Matrix m) { return reshape(m, {4, -1}); });
  refuses({"reshape", "-1"}, [](Matrix m) { return reshape(m, {-1, -1}); });
  refuses({"broadcast_to", "[2, 3]", "[3]"}, [](Matrix m) { return broadcast_to(m, {3}); });
  refuses({"squeeze", "size 1"}, [](Matrix m) { return squeeze(m, {0}); });
  refuses({"update_slice", "[2, 3]"}, [](Matrix m) { return update_slice(m, m, 1, 1); });
  refuses({"rank"}, [](Matrix m) { return take_along_axis(m, argmax(m)); });
  refuses({"max", "empty"}, [](Matrix m) { return max(none(m), 1); });
  refuses({"argmin", "empty"}, [](Matrix m) { return argmin(none(m), 1); });
  refuses({"3 values", "[2, 2]"}, [](Matrix m) { return m.context().tensor<int>({1, 2, 3}, {2, 2}); });
}

TEST_F(BadInput, AxesThatDoNotExist) {
  refuses({"sum", "axis 2", "[2, 3]"}, [](Matrix m) { return sum(m, 2); });
  refuses({"mean", "repeats"}, [](Matrix m) { return mean(m, {1, -1}); });
  refuses({"softmax", "axis -3"}, [](Matrix m) { return softmax(m, -3); });
  refuses({"permute_dims", "[2, 3]"}, [](Matrix m) { return permute_dims(m, {0}); });
  refuses({"permute_dims", "repeats"}, [](Matrix m) { return permute_dims(m, {0, 0}); });
  refuses({"expand_dims", "axis 3"}, [](Matrix m) { return expand_dims(m, 3); });
  refuses({"flip", "axis"}, [](Matrix m) { return flip(m, INT64_MIN); });
  refuses({"slice", "step"}, [](Matrix m) { return slice(m, 0, 0, 2, 0); });
}

TEST_F(BadInput, WrongDTypes) {
  refuses({"exp", "floating", "int32"}, [](Matrix m) { return exp(ints(m)); });
  refuses({"softmax", "int32"}, [](Matrix m) { return softmax(ints(m)); });
  refuses({"add", "bool"}, [](Matrix m) { return (m > 0) + (m > 1); });
  refuses({"matmul", "bool"}, [](Matrix m) { return matmul(m > 0, matrix_transpose(m) > 0); });
  refuses({"bitwise_and", "float32"}, [](Matrix m) { return m & 1; });
  refuses({"where", "bool", "float32"}, [](Matrix m) { return where(m, 1, 2); });
  refuses({"indices", "float32"}, [](Matrix m) { return take(m, m); });
  refuses({"bitcast", "int64"}, [](Matrix m) { return bitcast(m, int64); });
  refuses({"int32", "uint64"}, [](Matrix m) { return ints(m) + astype(m, uint64); });
  refuses({"scatter_add", "int32"}, [](Matrix m) { return scatter_add(m, ints(m), ints(m)); });
  refuses({"uniform", "int32"}, [](Matrix m) { return m.context().uniform({2}, int32); });
}

TEST_F(BadInput, SizesThatCannotBe) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  refuses({"negative", "[2, -1]"}, [](Matrix m) { return m.context().zeros({2, -1}); });
  refuses({"arange", "negative"}, [](Matrix m) { return m.context().arange(-1); });
  refuses({"one_hot", "negative"}, [](Matrix m) { return one_hot(ints(m), -2); });
  refuses({"normal", "overflow"}, [](Matrix m) { return m.context().normal({huge, huge}); });
  refuses({"overflow"}, [](Matrix m) { return m.context().zeros({SIZE_MAX}); });
  refuses({"overflow"}, [](Matrix m) { return m.context().zeros({0, huge, huge}); });
  refuses({"add", "overflow"},
          [](Matrix m) { return broadcast_to(sum(m), {huge, 1}) + broadcast_to(sum(m), {huge}); });
  refuses({"8 dimensions"}, [](Matrix m) { return reshape(m, {1, 1, 1, 1, 1, 1, 1, 2, 3}); });
  refuses({"8 dimensions"},
          [](Matrix m) { return expand_dims(reshape(m, {1, 1, 1, 1, 1, 1, 2, 3}), 0); });
}

TEST_F(BadInput, NumbersThatDoNotFit) {
  refuses({"128", "int8"}, [](Matrix m) { return astype(m, int8) + 128; });
  refuses({"-129", "int8"}, [](Matrix m) { return astype(m, int8) + -129; });
  refuses({"-1", "uint64"}, [](Matrix m) { return astype(m, uint64) * -1; });
  refuses({"70000", "float16"}, [](Matrix m) { return astype(m, float16) * 70000; });
  refuses({"1e+39", "float32"}, [](Matrix m) { return m * 1e39; });
  refuses({"0.5", "int32"}, [](Matrix m) { return full_like(ints(m), 0.5); });
  refuses({"256", "uint8"}, [](Matrix m) { return m.context().arange(257, uint8); });
  refuses({"two numbers"}, [](Matrix /*m*/) { return add(1, 2); });
}

TEST_F(BadInput, IndicesOutOfRange) {
  on_each_target([](AbstractContext& on) {
    const auto rejects = [&](Words words, Tensor (*call)(Matrix)) {
      expect_error(on, Code::out_of_range, words, call);
    };
    rejects({"slice", "4", "[2, 3]"}, [](Matrix m) { return slice(m, 1, 0, 4); });
    rejects({"index 2"}, [](Matrix m) { return take(m, ints(m) * 2); });
    rejects({"index -4", "3"}, [](Matrix m) { return take_along_axis(m, ints(m) * -4); });
    rejects({"index"}, [](Matrix m) { return take(m, astype(m, uint64) * UINT64_MAX); });
    rejects({"index"}, [](Matrix m) { return take(m, astype(m, int64) * INT64_MIN); });
    rejects({"index 0"}, [](Matrix m) { return take(none(m), ints(m) * 0, 1); });
    rejects({"index 7", "3"}, [](Matrix m) { return scatter_add(m, ints(m) * 7, m); });
    rejects({"index 5"}, [](Matrix m) { return one_hot(ints(m) * 5, 5); });
    rejects({"index 99999"}, [](Matrix m) {
      return sum(take(m.context().zeros({99'999}), m.context().arange(100'000)));
    });
  });
}
// clang-format on

TEST_F(BadInput, ReadsAndAssignmentsOfTheWrongKind) {
  const Tensor x = vec({1, 2});
  const Variable v(x);
  EXPECT_TRUE(fails(Code::invalid_argument, {"item", "[2]"}, [&] { return x.item<float>(); }));
  EXPECT_TRUE(
      fails(Code::invalid_argument, {"int32", "float32"}, [&] { return x.to_vector<int>(); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"assign", "float32[2]", "float32[1]"},
                    [&] { v.assign(vec({1})); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"assign", "int32"}, [&] { v.assign(ints(x)); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { add(x, Tensor()); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"empty"}, [&] { jit(square)(Tensor()); }));
  EXPECT_TRUE(holds(v, {1, 2}));
}

TEST(NoMemory, NamesTheDeviceAndPassesWhenTensorsAreReleased) {
  const Shape third{memory_cap / 3};
  const ContextPtr ctx = make_capped();
  for (const AbstractDevice* device : ctx->devices()) {
    const Scope scope = ctx->on(*device);
    const Variable v(ctx->ones(third, uint8));
    const Variable calls(ctx->scalar(0));
    const auto step = jit(*ctx, [&] {
      calls.assign(calls + 1);
      v.assign(flip(v, 0) + 1);
      return v * 2;
    });
    Tensor hoard = ctx->ones({memory_cap / 2}, uint8);
    const auto expect_full = [&](const std::function<void()>& call) {
      EXPECT_TRUE(fails(Code::resource_exhausted, {"memory", device->name(), "bytes"}, call));
    };
    expect_full([&] { add(v, 1); });
    expect_full([&] { ctx->tensor(std::vector<std::uint8_t>(memory_cap), {memory_cap}); });
    expect_full(step);
    EXPECT_TRUE(holds(calls, {0}));
    EXPECT_TRUE(holds(max(v), {1}));

    hoard = Tensor();
    EXPECT_TRUE(holds(max(v + 1), {2}));
  }
}

TEST(NoMemory, ReleasedMemoryCountsEvenWhileItsWorkIsQueued) {
  const ContextPtr ctx = make_capped();
  Tensor x = ctx->zeros({memory_cap / 12});
  for (int i = 0; i < 100; ++i) x += 1;
  EXPECT_TRUE(holds(min(x), {100}));
}

TEST(NoMemory, ASizeBeyondAnyMachineIsRefused) {
  on_each_target([](AbstractContext& ctx) {
    expect_error(ctx, Code::resource_exhausted, {"memory"},
                 [](Matrix m) { return m.context().zeros({std::int64_t{1} << 58}); });
  });
}

}  // namespace
}  // namespace rt::test
