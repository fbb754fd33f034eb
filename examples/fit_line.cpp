#include <iostream>

#include <rt/rt.hpp>

int main() {
  rt::Context ctx;
  const rt::Tensor x = ctx.normal({256, 2});
  const rt::Tensor y = rt::matmul(x, ctx.tensor<float>({3, -1}, {2}));
  const rt::Variable w(ctx.zeros({2}));
  const auto step = rt::jit(ctx, [&] {  // Traced once, then run as fused machine code.
    rt::Tape tape(ctx);
    const rt::Tensor loss = rt::mean(rt::square(rt::matmul(x, w) - y));
    w.assign(w - 0.1 * tape.gradient(loss, w));
  });
  for (int i = 0; i < 100; ++i) step();
  std::cout << w << '\n';  // float32[2] on CPU:0: [ 3, -1]
}
