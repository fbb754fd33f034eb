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
  /// Null if the op has no tensor input. It is not among `devices` if it cannot run the op.
  const AbstractDevice* first_input;
  /// They may be traced or pending, so only their dtypes, shapes and devices are there to read. One
  /// that `is_literal` is on no device.
  std::span<const Tensor* const> inputs{};
};

/// Decides where an op runs when nothing else says, and whether an input may be copied there.
/// `choose` returns one of `devices`, or `first_input`. The answers depend only on the arguments,
/// because a compiled function keeps them. A policy with `static constexpr bool warns = true` has
/// each such copy reported to the log.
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

template <class P>
concept Warns = requires { requires P::warns; };

template <Placement P>
constexpr PlacementRules rules_of() {
  return {
      [](const PlacementRequest& request) -> const AbstractDevice& { return P::choose(request); },
      [](const Tensor& input, const AbstractDevice& to) { return P::may_copy(input, to); },
      Warns<P>};
}

}  // namespace detail
}  // namespace rt
