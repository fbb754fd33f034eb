#pragma once

#include <algorithm>
#include <cstdint>

#include <rt/device/placement.hpp>

/// Sends large matrix products to the first device, and any other op to its largest input. Like
/// every policy it has no state, because a compiled function keeps its answers.
struct Offload {
  static constexpr std::int64_t smallest_offloaded = 4096;  // Elements.
  static constexpr std::int64_t largest_copied = 65'536;

  static const rt::AbstractDevice& choose(const rt::PlacementRequest& request) {
    // An input may be traced or pending, so its elements are out of reach. Its shape is not.
    const rt::Tensor* largest = nullptr;
    for (const rt::Tensor* input : request.inputs) {
      if (input->is_literal()) continue;  // The 2 in `x * 2` is on no device.
      if (largest == nullptr || input->size() > largest->size()) largest = input;
    }
    if (largest == nullptr) return *request.devices.back();
    if (request.op == "matmul" && largest->size() >= smallest_offloaded) {
      return *request.devices.front();
    }
    // An op with kernels of its own may be unable to run there.
    const bool can_stay = std::ranges::count(request.devices, &largest->device()) > 0;
    return can_stay ? largest->device() : *request.devices.front();
  }

  /// A large copy is more likely a mistake than a plan, so it takes an explicit `to`.
  static bool may_copy(const rt::Tensor& input, const rt::AbstractDevice& /*destination*/) {
    return input.size() <= largest_copied;
  }
};

static_assert(rt::Placement<Offload>);
