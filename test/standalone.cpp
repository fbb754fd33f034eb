// A user's program: it includes one header, links nothing of rt's, and is built without Xbyak. It
// also covers what needs the type of a context, and so is out of the other tests' reach.
#include <cstdint>
#include <exception>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include <rt/rt.hpp>

#ifdef XBYAK_XBYAK_H_
#error "RT_NO_XBYAK must keep Xbyak out"
#endif

namespace {

void require(bool is_true, const std::string& claim) {
  if (!is_true) throw std::logic_error("not so: " + claim);
}

bool has(const rt::Tensor& x, const std::vector<float>& values) {
  return x.to_vector<float>() == values;
}

bool is_refused(const auto& call) {
  try {
    call();
    return false;
  } catch (const rt::Error&) {
    return true;
  }
}

void score_two_samples(rt::AbstractContext& ctx) {
  const rt::Tensor samples = ctx.tensor<float>({1, 0, 2, 3, 1, -1}, {2, 3});
  const rt::Tensor weights = ctx.tensor(std::vector<float>{1, 1, 2, 2, 0, 0}, {3, 2});
  const rt::Tensor scores = rt::relu(rt::matmul(samples, weights) - 2);
  require(scores.dtype() == rt::float32 && scores.shape() == rt::Shape{2, 2}, "scores are 2 by 2");
  require(has(rt::softmax(scores, -1), {0.5, 0.5, 0.5, 0.5}), "equal scores are equally likely");
  require(has(rt::slice(scores, 0, 1, 2), {3, 3}), "a slice picks a sample");
  require(has(rt::sum(samples, {1}), {3, 3}), "rows add up");
  require(rt::mean(samples, {0}, rt::keepdims).shape() == rt::Shape{1, 3}, "an axis can be kept");
  require(rt::astype(rt::sum(samples), rt::int32).item<std::int32_t>() == 6, "totals convert");
  require(is_refused([&] { rt::matmul(ctx.normal({4, 4}), weights); }), "sizes must agree");

  std::ostringstream printed;
  printed << scores;
  require(printed.str().ends_with("[3, 3]]"), "tensors print");
}

void follow_a_falling_body(rt::AbstractContext& ctx) {
  const auto depth = [](const rt::Tensor& time) { return 5 * rt::square(time); };
  const rt::Tensor now = ctx.scalar(2.0F);
  require(has(rt::grad(depth)(now), {20}), "speed is the first derivative");
  require(has(rt::grad(rt::grad(depth))(now), {10}), "gravity is the second");

  rt::Tape tape(ctx);
  tape.watch(now);
  require(has(tape.gradient(depth(now), std::vector{now}).at(0), {20}), "a tape agrees");
}

void fit_a_slope() {
  require(is_refused([] { return rt::Context<>({.threads = -1}); }), "threads are counted from 0");
  rt::Context<> ctx(rt::Options{.threads = 1});
  const rt::Variable slope(ctx.zeros({}));
  const auto descend = rt::jit([&](const rt::Tensor& x, const rt::Tensor& y, double rate) {
    rt::Tape tape(ctx);
    rt::Tensor error = rt::mean(rt::square(slope * x - y));
    slope.assign(slope - tape.gradient(error, slope) * rate);
    return error;
  });
  const rt::Tensor x = ctx.tensor<float>({2, -2}, {2});
  for (const float error : {256.0F, 64.0F, 16.0F}) {
    require(has(descend(x, x * 8, 0.0625), {error}), "each step halves the distance");
  }
  require(has(slope.read(), {7}), "the variable is updated");
  require(descend.stats().compilations == 1, "one signature compiles once");
}

void cross_devices() {
  // The allocator differs from that of `on<Cpu<>>` below, which matches by kind.
  rt::Context<rt::Devices<rt::Simulated<>, rt::Cpu<rt::HostBlocks>>, rt::placement::Explicit> ctx;
  const rt::Tensor remote = ctx.ones({3});
  const rt::Tensor local = (remote * 2).to("CPU:0");
  require(remote.device().type() == "SIM", "tensors start on the first device");
  require(is_refused([&] { rt::multiply(local, remote); }), "nothing is copied unasked");
  {
    const rt::Scope lenient = ctx.with_placement(rt::placement::Silent{});
    const rt::Scope here = ctx.on<rt::Cpu<>>();
    const rt::Tensor difference = local - remote;
    require(has(difference, {1, 1, 1}), "a scope allows copies");
    require(difference.device() == local.device(), "a scope picks the device");
  }
  require(is_refused([&] { rt::multiply(local, remote); }), "scopes end");
  ctx.synchronize();
}

}  // namespace

int main() try {
  rt::Context ctx;
  static_assert(
      std::is_same_v<decltype(ctx), rt::Context<rt::Devices<rt::Cpu<>>, rt::placement::Silent>>);
  score_two_samples(ctx);
  follow_a_falling_body(ctx);
  fit_a_slope();
  cross_devices();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
