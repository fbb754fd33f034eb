#pragma once

#include <atomic>

namespace emulator {

/// What a test can see of the calls, and ask of them.
struct Counts {
  std::atomic<int> kernel_launches = 0;
  std::atomic<int> graph_launches = 0;
  std::atomic<int> node_updates = 0;
  std::atomic<int> library_products = 0;
  std::atomic<int> narrow_products = 0;  ///< Those of 16-bit floats.
  std::atomic<int> convolutions = 0;
  std::atomic<int> tf32_convolutions = 0;
  std::atomic<bool> refuses_convolutions = false;
  std::atomic<bool> refuses_graphs = false;
  std::atomic<bool> refuses_products = false;
};

Counts& counts();

}  // namespace emulator
