// Shares ops between an accelerator and the CPU by a policy of its own, and logs each choice.
#include "custom_placement.hpp"

#include <iostream>
#include <string>
#include <string_view>

#include <rt/rt.hpp>

#include "check.hpp"

namespace {

bool is_on(const rt::Tensor& x, std::string_view device) { return x.device().name() == device; }

bool is_refused(const rt::Tensor& a, const rt::Tensor& b) {
  try {
    return !rt::matmul(a, b).has_value();
  } catch (const rt::Error& error) {
    std::cout << error.what() << '\n';
    return error.code() == rt::Code::invalid_argument;
  }
}

}  // namespace

int main() {
  std::string last_line;
  const auto sink = [&](rt::LogTopic /*topic*/, std::string_view line) {
    std::cout << "  " << line << '\n';
    last_line = line;
  };
  rt::Context<rt::Devices<rt::Simulated<>, rt::Cpu<>>, Offload> ctx(
      {.log = {.sink = sink, .placement = true}});

  const rt::Tensor small = ctx.ones({4, 4});
  const rt::Tensor large = ctx.ones({64, 64});
  check(is_on(large, "CPU:0"), "new tensors start on the CPU");
  check(is_on(rt::matmul(small, small), "CPU:0"), "a small product stays there");
  check(last_line == "matmul runs on CPU:0: the policy followed the first input", "as logged");

  const auto f = [](const rt::Tensor& x) { return rt::mean(rt::matmul(x * 2, x)); };
  for (const rt::Tensor& y : {f(large), rt::jit(f)(large)}) {
    check(is_on(y, "SIM:0") && y.item<float>() == 128, "a large one moves, and the rest follows");
  }

  const rt::Tensor huge = ctx.ones({2048, 64});
  check(is_refused(huge, large), "a huge input is not copied unasked");
  check(!is_refused(huge.to("SIM"), large), "but may be moved");

  const rt::Scope scope = ctx.with_placement(rt::placement::Silent{});
  check(is_on(small + 1, "SIM:0"), "a scope swaps the policy on this thread");
}
