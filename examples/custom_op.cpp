// An op with a CPU kernel, a CUDA kernel and a gradient: y[t] = x[t] + decay * y[t - 1] along each
// row. Each step needs the one before, so no fused kernel of primitives can do it.
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include <rt/rt.hpp>

#include "check.hpp"

#ifdef RT_EXAMPLE_CUDA
#include <rt/device/cuda.hpp>
using Devices = rt::Devices<rt::Cuda<>, rt::Cpu<>>;   // Without a GPU, the CPU takes over.
void decayed_sum_on_gpu(const rt::KernelCall& call);  // NOLINT(*-internal-linkage): in the .cu file
#else
using Devices = rt::Devices<rt::Cpu<>>;
#endif

namespace {

void decayed_sum_on_cpu(const rt::KernelCall& call) {
  const std::span x = call.input<float>(0);
  const float decay = call.input<float>(1)[0];
  const std::span y = call.output<float>(0);
  const auto steps = static_cast<std::size_t>(call.inputs[0].spec.shape[1]);
  call.workers.parallel_for(x.size() / steps, [&](std::size_t row, std::size_t /*worker*/) {
    float sum = 0;
    for (std::size_t i = row * steps; i < (row + 1) * steps; ++i) y[i] = sum = x[i] + decay * sum;
  });
}

constexpr std::array kernels{
    rt::CustomKernel{"CPU", decayed_sum_on_cpu},
#ifdef RT_EXAMPLE_CUDA
    rt::CustomKernel{"GPU", decayed_sum_on_gpu},
#endif
};

void infer(const rt::Operation& /*op*/, std::span<const rt::Spec> in, std::span<rt::Spec> out) {
  if (in[0].dtype != rt::float32 || in[0].shape.rank() != 2 || in[1] != rt::Spec{rt::float32, {}}) {
    rt::fail(rt::Code::invalid_argument, "decayed_sum: takes a matrix and a scalar of float32");
  }
  out[0] = in[0];
}

// Written in ops, so it runs on any device, under jit, and can be differentiated again.
rt::Tensor gradient(const rt::Backward& op, std::size_t input) {
  const rt::Tensor reversed = rt::flip(op.output_gradients[0], 1);
  rt::Tensor of_x = rt::flip(rt::apply_op(op.operation, reversed, op.inputs[1]), 1);
  if (input == 0) return of_x;
  if (of_x.size() == 0) return {};  // Zero.
  return rt::sum(rt::slice(of_x, 1, 1, of_x.size(1)) * rt::slice(op.outputs[0], 1, 0, -1));
}

constexpr rt::Composite decayed_sum_op{
    .name = "decayed_sum", .gradient = gradient, .infer = infer, .kernels = kernels};

rt::Tensor decayed_sum(const rt::Tensor& x, const rt::Tensor& decay) {
  return rt::apply_op({.op = rt::Op::composite, .composite = &decayed_sum_op}, x, decay);
}

/// Compares the gradient of `f`, eager and compiled, with a finite difference along `direction`.
template <class F>
bool has_right_gradient(const F& f, const rt::Tensor& at, const rt::Tensor& direction) {
  const rt::Tensor rise = f(at + 0.002 * direction) - f(at - 0.002 * direction);
  const float expected = rise.item<float>() / 0.004F;
  const auto is_right = [&](const rt::Tensor& slopes) {
    return std::abs(rt::sum(slopes * direction).item<float>() / expected - 1) < 0.01F;
  };
  return is_right(rt::grad(f)(at)) && is_right(rt::jit(rt::grad(f))(at));
}

}  // namespace

int main() {
  rt::Context<Devices> ctx;
  for (const rt::AbstractDevice* device : ctx.devices()) {
    const rt::Scope scope = ctx.on(*device);
    const rt::Tensor decay = ctx.scalar(0.5F);
    const rt::Tensor pulses = ctx.tensor<float>({8, 0, 0, 0, 4, 1}, {2, 3});
    for (const rt::Tensor& y : {decayed_sum(pulses, decay), rt::jit(decayed_sum)(pulses, decay)}) {
      check(y.to_vector<float>() == std::vector<float>{8, 4, 2, 0, 4, 3}, "on " + device->name());
    }

    const rt::Tensor x = ctx.uniform({300, 6});
    const auto by_x = [&](const rt::Tensor& a) { return mean(square(decayed_sum(a, decay))); };
    const auto by_decay = [&](const rt::Tensor& a) { return mean(square(decayed_sum(x, a))); };
    check(has_right_gradient(by_x, x, ctx.uniform({300, 6}) * ctx.arange(6, rt::float32)), "d/dx");
    check(has_right_gradient(by_decay, decay, ctx.scalar(1.0F)), "d/ddecay");
  }
}
