#pragma once

#include <concepts>
#include <span>
#include <string_view>

#include <rt/core/device.hpp>

namespace rt {

class Tensor;

/// What a placement policy knows when it chooses a device for an op.
struct PlacementRequest {
  std::string_view op;
  std::span<const AbstractDevice* const> devices;  ///< Those that can run it, by priority.
  const AbstractDevice* first_input;               ///< Null if the op has no tensor input.
  /// They may be traced or pending, so only their dtypes, shapes and devices are there to read.
  std::span<const Tensor* const> inputs{};
};

/// Decides where an op runs when nothing else says, and whether an input may be copied there. The
/// answers depend only on the arguments, because a compiled function keeps them. A policy with
/// `static constexpr bool warns = true` has each such copy reported to the log.
template <class P>
concept Placement =
    requires(const PlacementRequest& request, const Tensor& input, const AbstractDevice& device) {
      { P::choose(request) } -> std::same_as<const AbstractDevice&>;
      { P::may_copy(input, device) } -> std::same_as<bool>;
    };

namespace detail {

/// A placement policy, with its type erased.
struct PlacementRules {
  const AbstractDevice& (*choose)(const PlacementRequest&) = nullptr;
  bool (*may_copy)(const Tensor& input, const AbstractDevice& destination) = nullptr;
  bool warns = false;
};

template <Placement P>
constexpr PlacementRules rules_of() {
  return {
      [](const PlacementRequest& request) -> const AbstractDevice& { return P::choose(request); },
      [](const Tensor& input, const AbstractDevice& to) { return P::may_copy(input, to); },
      requires {requires P::warns;
}
};  // namespace detail
}  // namespace rt

}  // namespace detail
}  // namespace rt
