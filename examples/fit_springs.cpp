// Recovers the stiffness and damping of a chain of springs from its motion, by gradients through a
// simulation of 1,000 steps.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <utility>

#include <rt/rt.hpp>

#include "check.hpp"

namespace {

// Unit masses in a row. Spring i joins mass i to the one before it, or to a wall.
constexpr std::int64_t masses = 4;
constexpr std::int64_t steps = 1000;
constexpr double dt = 0.002;

struct Motion {
  BOOST_HANA_DEFINE_STRUCT(Motion, (rt::Tensor, position), (rt::Tensor, velocity));
};

/// Gives the positions at each step. `constants` has a row of stiffnesses and a row of dampings.
rt::Tensor simulate(const rt::Tensor& constants, const Motion& start) {
  const rt::Tensor stiffness = rt::reshape(rt::slice(constants, 0, 0, 1), {masses});
  const rt::Tensor damping = rt::reshape(rt::slice(constants, 0, 1, 2), {masses});
  const rt::Tensor zero = constants.context().zeros({1}, rt::float64);
  const auto before = [&](const rt::Tensor& x) {
    return rt::concat({zero, rt::slice(x, 0, 0, masses - 1)});
  };
  const auto after = [&](const rt::Tensor& x) {
    return rt::concat({rt::slice(x, 0, 1, masses), zero});
  };
  const auto step = [&](const Motion& now) {
    const rt::Tensor tension = stiffness * (now.position - before(now.position)) +
                               damping * (now.velocity - before(now.velocity));
    const rt::Tensor velocity = now.velocity + dt * (after(tension) - tension);
    const rt::Tensor position = now.position + dt * velocity;
    return std::pair(Motion{position, velocity}, position);  // The next state, and what to keep.
  };
  return rt::scan(step, start, steps).second;  // Under jit, `step` is traced once.
}

}  // namespace

int main() {
  rt::Context ctx;
  const rt::Tensor truth = ctx.tensor<double>({30, 18, 24, 12, 0.8, 0.4, 1.2, 0.6}, {2, masses});
  const Motion start{ctx.tensor<double>({1, -0.5, 0.5, -1}, {masses}),
                     ctx.zeros({masses}, rt::float64)};
  const rt::Tensor observed = rt::jit(simulate)(truth, start);

  // Fitting logarithms keeps the constants positive, and puts them on one scale.
  const auto loss = [&](const rt::Tensor& logarithms) {
    return rt::mean(rt::square(simulate(rt::exp(logarithms), start) - observed));
  };
  const rt::Tensor guess = rt::broadcast_to(ctx.tensor<double>({20, 1}, {2, 1}), {2, masses});
  const rt::Variable logarithms(rt::log(guess));
  const rt::Variable momentum(rt::zeros_like(guess));
  const rt::Variable variance(rt::zeros_like(guess));
  const auto improve = rt::jit(ctx, [&] {  // Adam, without its correction of bias.
    const auto [error, slope] = rt::value_and_grad(loss)(logarithms);
    momentum.assign(0.9 * momentum + 0.1 * slope);
    variance.assign(0.999 * variance + 0.001 * rt::square(slope));
    logarithms.assign(logarithms - 0.02 * momentum / (rt::sqrt(variance) + 1e-12));
    return error;
  });

  std::cout << "first loss " << improve().item<double>() << '\n';  // This call compiles.
  constexpr int updates = 400;
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < updates; ++i) improve();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - began;

  const rt::Tensor fitted = rt::exp(logarithms);
  std::cout << "last loss " << improve().item<double>() << '\n'
            << "fitted " << fitted << "\ntrue " << truth << '\n'
            << time.count() / updates << " us for each update, which is "
            << time.count() / updates / steps << " us for each simulated step and its gradient\n";
  check(rt::max(rt::abs(fitted / truth - 1)).item<double>() < 1e-3,
        "each constant is within 0.1% of the truth");
}
