#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include <rt/control/body.hpp>

namespace rt::detail {

/// Those of a control op's values that have something more: a gradient, a tangent or a batch axis.
/// Real zeros for the rest would waste work, and turn an infinite derivative into NaN.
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

  /// The same, where the members are the tensors that are not empty.
  void require(Tensors values) {
    require([&](std::size_t i) { return values[i].has_value(); });
  }

  /// Appends the members from `first` to `end`, with zeros for one that is empty.
  void pack(TensorList& list, Tensors values, Tensors like, std::size_t first,
            std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) {
      if (has_[i]) list.push_back(values[i].has_value() ? values[i] : zeros_like(like[i]));
    }
  }

  /// The other way. Takes them from the front of `packed`.
  void unpack(Tensors& packed, std::span<Tensor> values, std::size_t first, std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) {
      values[i] = has_[i] ? packed.front() : Tensor();
      packed = packed.subspan(has_[i] ? 1 : 0);
    }
  }

 private:
  struct Grown {};

  List<bool> has_;
};

}  // namespace rt::detail
