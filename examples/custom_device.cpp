// Runs a function on a device of a new type, which measures the memory traffic that jit saves.
#include "custom_device.hpp"

#include <cstdint>
#include <iostream>
#include <vector>

#include <rt/rt.hpp>

#include "check.hpp"

int main() {
  rt::Context<rt::Devices<Board, rt::Cpu<>>> ctx;
  const auto polynomial = [](const rt::Tensor& x) { return (x * x + 3) * x - 1; };
  const rt::Tensor x = ctx.tensor(std::vector(1000, 2.0F), {1000});
  const std::vector expected(1000, 13.0F);
  check(x.device().name() == "BOARD:0", "tensors go to the first device in the list");
  check(x.device().memory().in_use >= 4000, "they take its memory");

  check(polynomial(x).to_vector<float>() == expected, "eager ops run there");
  const std::int64_t eager = board_traffic.exchange(0);
  check(rt::jit(polynomial)(x).to_vector<float>() == expected, "so do fused kernels");
  const std::int64_t fused = board_traffic.exchange(0);
  std::cout << "traffic: " << eager << " bytes eagerly, " << fused << " under jit\n";
  check(fused == 8000 && eager == 5 * fused, "jit reads x once, and writes only the result");

  const rt::Scope scope = ctx.on<rt::Cpu<>>();
  check(polynomial(x).to_vector<float>() == expected, "rt copies x to the CPU when asked");
  check(board_traffic == 0, "and then the board runs nothing");
}
