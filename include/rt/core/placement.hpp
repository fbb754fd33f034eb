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

namespace detail {

template <class P>
constexpr bool chooses_devices = requires(const PlacementRequest& request) {
  { P::choose(request) } -> std::same_as<const AbstractDevice&>;
};

template <class P>
constexpr bool allows_copies = requires(const Tensor& input, const AbstractDevice& device) {
  { P::may_copy(input, device) } -> std::same_as<bool>;
};

}  // namespace detail

/// Decides where an op runs when nothing else says, and whether an input may be copied there.
/// `choose` returns one of `devices`, or `first_input`. The answers depend only on the arguments,
/// because a compiled function keeps them. A policy with `static constexpr bool warns = true` has
/// each such copy reported to the log.
template <class P>
concept Placement = detail::chooses_devices<P> && detail::allows_copies<P>;

namespace detail {

/// A placement policy, with its type erased.
struct PlacementRules {
  const AbstractDevice& (*choose)(const PlacementRequest&) = nullptr;
  bool (*may_copy)(const Tensor& input, const AbstractDevice& destination) = nullptr;
  bool warns = false;
};

template <class P>
concept Warns = requires { requires P::warns; };

/// Checks the policy. A constraint in its place would bury the reason in notes.
template <class P>
constexpr PlacementRules rules_of() {
  static_assert(chooses_devices<P>, "an rt::Placement needs a static choose(request)");
  static_assert(allows_copies<P>, "an rt::Placement needs a static may_copy(input, device)");
  if constexpr (Placement<P>) {
    return {
        [](const PlacementRequest& request) -> const AbstractDevice& { return P::choose(request); },
        [](const Tensor& input, const AbstractDevice& to) { return P::may_copy(input, to); },
        Warns<P>};
  }
  return {};
}

}  // namespace detail
}  // namespace rt
