#pragma once

#include <concepts>

#include <rt/core/device.hpp>
#include <rt/core/tensor.hpp>

namespace rt {

/// Decides where an op runs when no scope says, and whether an input may be copied there. The
/// answers depend only on the arguments, because a compiled function keeps them.
template <class P>
concept Placement =
    requires(const PlacementRequest& request, const Tensor& input, const AbstractDevice& device) {
      { P::choose(request) } -> std::same_as<const AbstractDevice&>;
      { P::may_copy(input, device) } -> std::same_as<bool>;
    };

namespace placement {

/// Ops run on the first device by priority, and their inputs are copied there.
struct Silent {
  static const AbstractDevice& choose(const PlacementRequest& request) {
    return *request.devices.front();
  }
  static bool may_copy(const Tensor& /*input*/, const AbstractDevice& /*destination*/) {
    return true;
  }
};

/// Ops follow their inputs, and an input on another device is an error.
struct Explicit {
  static const AbstractDevice& choose(const PlacementRequest& request) {
    return request.first_input != nullptr ? *request.first_input : *request.devices.front();
  }
  static bool may_copy(const Tensor& /*input*/, const AbstractDevice& /*destination*/) {
    return false;
  }
};

}  // namespace placement

namespace detail {

template <Placement P>
constexpr PlacementRules rules_of() {
  return {
      [](const PlacementRequest& request) -> const AbstractDevice& { return P::choose(request); },
      [](const Tensor& input, const AbstractDevice& to) { return P::may_copy(input, to); }};
}

}  // namespace detail
}  // namespace rt
