#pragma once

#include <concepts>
#include <cstddef>

#include <rt/control/body.hpp>

namespace rt::detail {

/// Those of a control op's values that have something more: a gradient, a tangent or a batch axis.
///
/// The set is found by trying. A body that meets a new member is abandoned, and is traced again.
class Subset {
 public:
  explicit Subset(std::size_t size) : has_(size) {}

  /// Calls `attempt` until it has met no new member.
  template <class Attempt>
  static auto settle(const Attempt& attempt) {
    while (true) {
      try {
        return attempt();
      } catch (const Grown&) {  // NOLINT(*-empty-catch)
      }
    }
  }

  [[noreturn]] static void try_again() { throw Grown{}; }  // NOLINT(*-exception-baseclass)

  [[nodiscard]] bool has(std::size_t index) const { return has_[index]; }
  void add(std::size_t index) { has_[index] = true; }

  /// Ends the attempt unless each value for which `is_member` holds is known.
  template <std::predicate<std::size_t> IsMember>
  void require(const IsMember& is_member) {
    bool has_grown = false;
    for (std::size_t i = 0; i < has_.size(); ++i) {
      if (has_[i] || !is_member(i)) continue;
      has_[i] = has_grown = true;
    }
    if (has_grown) try_again();
  }

 private:
  struct Grown {};

  List<bool> has_;
};

}  // namespace rt::detail
