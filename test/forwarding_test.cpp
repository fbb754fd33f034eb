#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <span>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

/// The buffers of each `relay`: its input, and then its output.
std::vector<const void*>& addresses() {
  static std::vector<const void*> all;
  return all;
}

void run_relay(const KernelCall& call) {
  const auto& [spec, source] = call.inputs[0];
  void* destination = call.outputs[0].data;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  addresses().insert(addresses().end(), {source, destination});
  if (call.stream != Stream{})
    return accelerator::copy(call.stream, destination, source, spec.bytes());
  std::memcpy(destination, source, spec.bytes());
}

/// A copy that ends one cluster, and gives the next a buffer that nothing else holds.
Tensor relay(const Tensor& x) {
  static constexpr std::array kernels{CustomKernel{"CPU", run_relay},
                                      CustomKernel{"SIM", run_relay}};
  static constexpr Composite op{.name = "relay",
                                .infer = [](const Operation&, std::span<const Spec> in,
                                            std::span<Spec> out) { out[0] = in[0]; },
                                .kernels = kernels};
  return apply_op({.op = Op::composite, .composite = &op}, x);
}

using Unary = Tensor (*)(const Tensor&);

Tensor numbers(AbstractContext& ctx, const Shape& shape, DType dtype = float32) {
  std::vector<int> values(static_cast<std::size_t>(shape.product()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i % 11);
  return astype(ctx.tensor(values, shape), dtype);
}

/// Whether the cluster of `f` writes over its input. Also checks its result.
bool works_in_place(Unary f, const Tensor& x) {
  const Tensor expected = f(x);
  addresses().clear();
  EXPECT_TRUE(identical(jit([f](const Tensor& y) { return relay(f(relay(y))); })(x), expected));
  return addresses().at(1) == addresses().at(2);
}

TEST(Forwarding, AMapWritesOverItsInputAtAnyLength) {
  on_each_target([](AbstractContext& ctx) {
    for (const DType dtype : {float32, float64, float16, int8}) {
      for (const int size : {1, 7, 45, 300, 70'001}) {
        EXPECT_TRUE(
            works_in_place([](const Tensor& x) { return x * x + x; }, numbers(ctx, {size}, dtype)));
      }
    }
  });
}

TEST(Forwarding, ALaterStepWritesOverAnInputThatIsNoLongerRead) {
  on_each_target([](AbstractContext& ctx) {
    EXPECT_TRUE(works_in_place([](const Tensor& x) { return matrix_transpose(matmul(x, x)) + 1; },
                               numbers(ctx, {20, 20})));
  });
}

TEST(Forwarding, AnInputThatIsReadElsewhereOrAgainIsLeftAlone) {
  const std::array<Unary, 6> functions{
      [](const Tensor& x) { return x + matrix_transpose(x); },
      [](const Tensor& x) { return flip(x, 1) + 1; },
      [](const Tensor& x) { return x - slice(x, 0, 0, 1); },
      [](const Tensor& x) { return matmul(x, x); },
      [](const Tensor& x) { return x - expand_dims(max(x, {1}), 1); },
      [](const Tensor& x) { return take(x, 19 - x.context().arange(20)); }};
  on_each_target([&](AbstractContext& ctx) {
    for (const Unary f : functions) EXPECT_FALSE(works_in_place(f, numbers(ctx, {20, 20})));
  });
}

TEST(Forwarding, OtherReadersAndTheCallerStillSeeTheOldValue) {
  const auto f = [](const Tensor& x) {
    const Tensor shared = relay(x);
    const Tensor own = relay(x * 2);
    return std::vector{shared,    shared + 1,     x + 2,           own + 3,
                       own * own, relay(own + 4), matmul(own, own)};
  };
  on_each_target([&](AbstractContext& ctx) {
    const Tensor x = numbers(ctx, {20, 20});
    const std::vector<Tensor> actual = jit(f)(x);
    const std::vector<Tensor> expected = f(numbers(ctx, {20, 20}));
    for (std::size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(identical(actual[i], expected[i])) << i;
    EXPECT_TRUE(identical(x, numbers(ctx, {20, 20})));
  });
}

TEST(Forwarding, AKernelWithSeveralOutputsReadsEachInputBeforeReplacingIt) {
  const auto f = [](const Tensor& x) {
    const Tensor a = relay(x + 1);
    const Tensor b = relay(x * 3);
    const Tensor first = a + 1;
    const Tensor second = b * first;
    return std::vector{first, second, a - b + second};
  };
  on_each_target([&](AbstractContext& ctx) {
    const Tensor x = numbers(ctx, {301});
    const std::vector<Tensor> actual = jit(f)(x);
    const std::vector<Tensor> expected = f(x);
    for (std::size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(identical(actual[i], expected[i])) << i;
  });
}

}  // namespace
}  // namespace rt::test
