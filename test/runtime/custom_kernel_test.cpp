#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

void copy_buffer(const KernelCall& call, std::size_t input, std::size_t output) {
  const auto& [spec, data] = call.inputs[input];
  if (call.stream != Stream{}) {
    return accelerator::copy(call.stream, call.outputs[output].data, data, spec.bytes());
  }
  std::memcpy(call.outputs[output].data, data, spec.bytes());
}

template <void (*Run)(const KernelCall&)>
constexpr std::array everywhere{CustomKernel{"CPU", Run}, CustomKernel{"SIM", Run},
                                CustomKernel{"GPU", Run}};

void like_first_input(const Operation& /*op*/, std::span<const Spec> in, std::span<Spec> out) {
  out[0] = in[0];
}

void run_swap(const KernelCall& call) {
  copy_buffer(call, 0, 1);
  copy_buffer(call, 1, 0);
}

constexpr Composite swap_op{
    .name = "swap",
    .gradient = [](const Backward& op,
                   std::size_t input) { return op.output_gradients[1 - input]; },
    .outputs = 2,
    .infer = [](const Operation&, std::span<const Spec> in,
                std::span<Spec> out) { std::ranges::reverse_copy(in, out.begin()); },
    .kernels = everywhere<run_swap>};

std::array<Tensor, 2> swapped(const Tensor& a, const Tensor& b) {
  std::array<Tensor, 2> results;
  a.context().execute({.op = Op::composite, .composite = &swap_op}, std::array{&a, &b}, results);
  return results;
}

void run_double(const KernelCall& call) {
  for (const float value : call.input<float>(0)) {
    if (value < 0) throw std::domain_error("a negative value");
  }
  std::ranges::transform(call.input<float>(0), call.output<float>(0).begin(),
                         [](float x) { return 2 * x; });
}

constexpr std::array on_cpu{CustomKernel{"CPU", run_double}};
constexpr std::array on_tpu{CustomKernel{"TPU", run_double}};
constexpr Composite cpu_double{.name = "cpu_double", .infer = like_first_input, .kernels = on_cpu};
constexpr Composite tpu_double{.name = "tpu_double", .infer = like_first_input, .kernels = on_tpu};
/// The two disagree, to show which one ran.
constexpr Composite double_or_triple{
    .name = "double_or_triple",
    .decompose = [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = *x[0] * 3; },
    .infer = like_first_input,
    .kernels = on_cpu};

/// Gives the size of its first input plus its second, which it reads on the host.
void run_count(const KernelCall& call) {
  call.output<std::int64_t>(0)[0] =
      call.inputs[0].spec.shape.product() + call.input<std::int64_t>(1)[0];
}

constexpr std::array second_on_host{AllocatorAttributes{}, AllocatorAttributes{.on_host = true}};
constexpr std::array count_kernels{
    CustomKernel{"SIM", run_count, second_on_host, std::span(second_on_host).last(1)},
    CustomKernel{"GPU", run_count, second_on_host, std::span(second_on_host).last(1)}};
constexpr Composite count_op{.name = "count",
                             .infer = [](const Operation&, std::span<const Spec>,
                                         std::span<Spec> out) { out[0] = {int64, {}}; },
                             .kernels = count_kernels};

template <class... Tensors>
Tensor call(const Composite& op, const Tensors&... inputs) {
  return apply_op({.op = Op::composite, .composite = &op}, inputs...);
}

class CustomKernels : public OnAccelerator {
 protected:
  /// The results of `f(x)`: eager and compiled, each in sync and in async mode.
  template <class F>
  std::vector<Tensor> each_way(const F& f, const Tensor& x) {
    std::vector<Tensor> results;
    for (const bool is_async : {false, true}) {
      const Scope scope = ctx().with_async(is_async);
      results.push_back(f(x));
      results.push_back(jit(f)(x));
    }
    return results;
  }
};

TEST_F(CustomKernels, RunBetweenOtherOpsOnDenseCopiesOfTheirInputs) {
  const auto f = [](const Tensor& x) {
    const auto [first, second] = swapped(flip(x, 0), x * 10);
    return swapped(x, first - second)[0] + swapped(x, x)[1];
  };
  for (const char* device : {"", "CPU"}) {
    const Scope scope = ctx().on(device);
    for (const Tensor& y : each_way(f, vec({1, 2}, "CPU"))) EXPECT_TRUE(holds(y, {9, 21}));
  }
}

TEST_F(CustomKernels, UseTheirGradientRuleToAnyOrder) {
  const auto f = [](const Tensor& x) { return sum(swapped(x * 5, x * x * x)[0]); };
  const auto slope = [&](const Tensor& x) { return sum(grad(f)(x)); };
  const Tensor x = vec({1, 2}, far);
  for (const Tensor& y : each_way(grad(f), x)) EXPECT_TRUE(holds(y, {3, 12}));
  for (const Tensor& y : each_way(grad(slope), x)) EXPECT_TRUE(holds(y, {6, 12}));
  EXPECT_TRUE(holds(grad(jit(f))(x), {3, 12}));
}

TEST_F(CustomKernels, WithoutARuleFailOnlyInTheBackwardPass) {
  const auto f = [](const Tensor& x) { return sum(call(cpu_double, x)); };
  const Tensor x = vec({1}, "CPU");
  const Words cause{"cpu_double", "gradient"};
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { grad(f)(x); }));
  EXPECT_TRUE(fails(Code::invalid_argument, cause, [&] { jit(grad(f))(x); }));
  EXPECT_TRUE(holds(grad([&](const Tensor& a) { return a * stop_gradient(f(a)); })(x), {2}));
}

TEST_F(CustomKernels, GoToTheFirstDeviceThatHasOne) {
  const auto f = [](const Tensor& x) { return call(cpu_double, x + 1); };
  for (const Tensor& y : each_way(f, vec({1}, far))) {
    EXPECT_EQ(home(y), "CPU:0");
    EXPECT_TRUE(holds(y, {4}));
  }
  EXPECT_TRUE(mentions(jit(f).plan(vec({1}, far)).text, {"kernel cpu_double on CPU:0"}));
  EXPECT_TRUE(fails(Code::not_found, {"tpu_double"}, [&] { call(tpu_double, vec({1}, far)); }));
  {
    const Scope scope = ctx().on(far);
    EXPECT_TRUE(
        fails(Code::invalid_argument, {"cpu_double", far, "CPU:0"}, [&] { f(vec({1}, far)); }));
  }
  start({.soft_placement = true});
  const Scope scope = ctx().on(far);
  EXPECT_EQ(home(f(vec({1}, far))), "CPU:0");
}

TEST_F(CustomKernels, ADeviceWithoutOneRunsTheDecomposition) {
  const auto f = [](const Tensor& x) { return call(double_or_triple, x); };
  for (const Tensor& y : each_way(f, vec({1}, far))) EXPECT_TRUE(holds(y, {3}));
  const Scope scope = ctx().on("CPU");
  for (const Tensor& y : each_way(f, vec({1}, far))) EXPECT_TRUE(holds(y, {2}));
}

TEST_F(CustomKernels, MayKeepArgumentsOnTheHost) {
  const Tensor extra = ctx().tensor<std::int64_t>({10}, {}, {.on_host = true});
  const Tensor x = vec({1, 2, 3}, far);
  const Scope scope = ctx().with_placement(placement::Explicit{});
  for (const Tensor& y : each_way([&](const Tensor& a) { return call(count_op, a, extra); }, x)) {
    EXPECT_EQ(y.producer().name(), far);
    EXPECT_EQ(home(y), "CPU:0");
    EXPECT_TRUE(holds(y + 1, {14}));
  }
  EXPECT_TRUE(fails(Code::invalid_argument, {"count", "input 1", ".to(\"CPU:0\")"},
                    [&] { call(count_op, x, extra.to(far)); }));
}

TEST_F(CustomKernels, WhatTheyThrowReachesTheCallerOrPoisonsTheResult) {
  const Tensor negative = vec({-1}, "CPU");
  EXPECT_THROW(call(cpu_double, negative), std::domain_error);
  EXPECT_TRUE(fails(Code::invalid_argument, {"float32", "int32"},
                    [&] { call(cpu_double, astype(negative, int32)); }));
  const Scope scope = ctx().with_async();
  const Tensor poisoned = call(cpu_double, negative);
  EXPECT_TRUE(fails(Code::internal, {"cpu_double", "a negative value"},
                    [&] { return poisoned.item<float>(); }));
}

TEST_F(CustomKernels, NeedAShapeRule) {
  static constexpr Composite shapeless{.name = "shapeless", .kernels = on_cpu};
  EXPECT_TRUE(fails(Code::invalid_argument, {"shapeless", "infer"},
                    [&] { call(shapeless, vec({1}, "CPU")); }));
}

}  // namespace
}  // namespace rt::test
