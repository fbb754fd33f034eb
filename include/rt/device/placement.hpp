#pragma once

#include <rt/core/placement.hpp>
#include <rt/core/tensor.hpp>

namespace rt::placement {

/// Ops run on the first device by priority, and their inputs are copied there.
struct Silent {
  static const AbstractDevice& choose(const PlacementRequest& request) {
    return *request.devices.front();
  }
  static bool may_copy(const Tensor& /*input*/, const AbstractDevice& /*destination*/) {
    return true;
  }
};

/// The same, with a warning for each input that is elsewhere.
struct Warn : Silent {
  static constexpr bool warns = true;
};

/// Ops run on the first device, and an input that is elsewhere is an error unless it is int32.
struct SilentForInt32 {
  static const AbstractDevice& choose(const PlacementRequest& request) {
    return Silent::choose(request);
  }
  static bool may_copy(const Tensor& input, const AbstractDevice& /*destination*/) {
    return input.dtype() == int32;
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

}  // namespace rt::placement
