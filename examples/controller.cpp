// Swings a pendulum up and holds it, at 1 kHz. Each tick linearises a model, of physics plus a
// small network, through one RK4 step, and derives its feedback gain from the Jacobians.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <thread>
#include <vector>

#include <rt/rt.hpp>

#include "check.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using State = std::array<double, 2>;  // The angle from upright, and its rate.

constexpr std::chrono::milliseconds period{1};
constexpr double dt = std::chrono::duration<double>(period).count();
constexpr double gravity = 9.81;  // For a length of 1 m.

/// The plant's friction, which the model's physics leaves out.
double friction(double rate) { return -0.2 * rate - 0.5 * std::tanh(rate); }

/// Stands in for the hardware.
void move_plant(State& state, double torque) {
  auto& [angle, rate] = state;
  rate += dt * (gravity * std::sin(angle) + friction(rate) + torque);
  angle += dt * rate;
}

struct Network {
  BOOST_HANA_DEFINE_STRUCT(Network, (rt::Tensor, hidden), (rt::Tensor, output));

  rt::Tensor operator()(const rt::Tensor& rate) const {
    return rt::matmul(rt::tanh(rt::matmul(rate, hidden)), output);
  }
};

Network learn_friction(rt::AbstractContext& ctx) {
  const rt::Tensor rates = 4 * ctx.normal({128, 1}, rt::float64);
  std::vector<double> measured = rates.to_vector<double>();
  std::ranges::transform(measured, measured.begin(), friction);
  const rt::Tensor wanted = ctx.tensor(measured, {128, 1});

  const auto loss = [&](const Network& net) { return rt::mean(rt::square(net(rates) - wanted)); };
  const auto descend = rt::jit([&](const Network& net) {
    const Network slope = rt::grad(loss)(net);
    return Network{net.hidden - 0.02 * slope.hidden, net.output - 0.02 * slope.output};
  });
  Network net{0.3 * ctx.normal({1, 16}, rt::float64), ctx.zeros({16, 1}, rt::float64)};
  for (int i = 0; i < 1000; ++i) net = descend(net);
  check(loss(net).item<double>() < 0.01, "the network has learnt the friction");
  return net;
}

/// The model's state after one tick, by the classical Runge-Kutta method.
rt::Tensor predict(const Network& net, const rt::Tensor& state, const rt::Tensor& torque) {
  const auto slope = [&](const rt::Tensor& x) {
    const rt::Tensor angle = rt::slice(x, 0, 0, 1);
    const rt::Tensor rate = rt::slice(x, 0, 1, 2);
    return rt::concat({rate, gravity * rt::sin(angle) + net(rate) + torque});
  };
  const rt::Tensor k1 = slope(state);
  const rt::Tensor k2 = slope(state + dt / 2 * k1);
  const rt::Tensor k3 = slope(state + dt / 2 * k2);
  const rt::Tensor k4 = slope(state + dt * k3);
  return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
}

}  // namespace

int main() {
  rt::Context ctx;
  const Network net = learn_friction(ctx);
  const rt::Tensor no_torque = ctx.zeros({1}, rt::float64);

  // A linear-quadratic regulator for next = a state + b torque. Its matrix of future costs lasts
  // between ticks, and takes one step of the Riccati recursion in each.
  const rt::Tensor state_cost = ctx.tensor<double>({400, 0, 0, 25}, {2, 2});
  const rt::Variable future_cost(100 * state_cost);
  const auto control = rt::jit([&](const rt::Tensor& state) {
    const auto of_state = [&](const rt::Tensor& x) { return predict(net, x, no_torque); };
    const auto of_torque = [&](const rt::Tensor& u) { return predict(net, state, u); };
    const rt::Tensor a = rt::jacobian(of_state)(state);
    const rt::Tensor b = rt::jacobian(of_torque)(no_torque);

    const auto cost_between = [&](const rt::Tensor& left, const rt::Tensor& right) {
      return rt::matmul(rt::matrix_transpose(left), rt::matmul(future_cost, right));
    };
    const rt::Tensor gain = cost_between(b, a) / (1 + cost_between(b, b));
    future_cost.assign(state_cost + cost_between(a, a - rt::matmul(b, gain)));
    return -rt::matmul(gain, state);
  });
  // Compiles, and takes all of its memory. A run makes no allocation, lock or system call.
  rt::RealTimePlan plan = control.prepare(ctx.zeros({2}, rt::float64));

  State state{2.5, 0};
  std::array<double, 1> torque{};
  std::vector<double> latencies(3000);
  Clock::time_point tick = Clock::now();
  for (double& latency : latencies) {
    std::this_thread::sleep_until(tick += period);
    const Clock::time_point start = Clock::now();
    const rt::Status status = plan.run({state}, {torque});
    latency = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    if (status != rt::Status::ok) check(false, rt::to_string(status));
    move_plant(state, torque[0]);
  }

  std::ranges::sort(latencies);
  const std::size_t ticks = latencies.size();
  std::cout << "latency of " << ticks << " runs: median " << latencies[ticks / 2]
            << " us, 99.9th percentile " << latencies[ticks * 999 / 1000 - 1] << " us\n"
            << "the angle went from 2.5 to " << state[0] << " rad\n";
  check(std::abs(state[0]) < 0.01 && std::abs(state[1]) < 0.01, "the pendulum stands upright");
}
