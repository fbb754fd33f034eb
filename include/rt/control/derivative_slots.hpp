#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <rt/autodiff/derivative.hpp>
#include <rt/control/subset.hpp>

namespace rt::detail {

/// Turns derivatives into the tensors that a body takes or gives, and back. One that never exists
/// takes no tensor, and one that may not takes a second for its flag. Use it inside
/// `Subset::settle`.
class DerivativeSlots {
 public:
  DerivativeSlots(Runtime& runtime, List<Spec> specs, const AbstractDevice& device)
      : runtime_(runtime),
        device_(device),
        specs_(std::move(specs)),
        present_(specs_.size()),
        flagged_(specs_.size()),
        ends_flagged_(specs_.size()) {}

  /// Makes room for what a loop's carries start with. Those are from `first` to `end`.
  void admit_first(std::span<const Derivative> all, std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
      if (all[i].has_value()) present_.add(i);
      if (lacks(all, i)) flagged_.add(i);
    }
  }

  /// Ends the attempt unless there is room for what a body has found.
  void require(std::span<const Derivative> all) {
    present_.require([&](std::size_t i) { return all[i].has_value(); });
    flagged_.require([&](std::size_t i) { return lacks(all, i); });
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (lacks(all, i)) ends_flagged_.add(i);
    }
  }

  /// Appends those from `first` to `end`.
  void pack(TensorList& list, std::span<const Derivative> all, std::size_t first,
            std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) {
      if (!present_.has(i)) continue;
      const auto [value, exists] = as_whole(all[i]);
      list.push_back(value.has_value() ? value : filled(runtime_, specs_[i], 0, &device_));
      if (!flagged_.has(i)) continue;
      list.push_back(
          exists.has_value() ? exists : filled(runtime_, {bool_, {}}, value.has_value(), &device_));
    }
  }

  /// The other way. Takes them from the front of `packed`.
  void unpack(Tensors& packed, std::span<Derivative> all, std::size_t first,
              std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) {
      all[i].value = present_.has(i) ? take_front(packed, 1)[0] : Tensor();
      all[i].exists = flagged_.has(i) ? take_front(packed, 1)[0] : Tensor();
    }
  }

  /// For the results of a loop that has had a turn: drops the flags that every turn sets.
  void drop_settled_flags(std::span<Derivative> all) const {
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!ends_flagged_.has(i)) all[i].exists = {};
    }
  }

 private:
  [[nodiscard]] bool lacks(std::span<const Derivative> all, std::size_t i) const {
    return present_.has(i) && !all[i].is_certain();
  }

  Runtime& runtime_;
  const AbstractDevice& device_;
  List<Spec> specs_;
  Subset present_;
  Subset flagged_;
  Subset ends_flagged_;
};

/// Appends the sequences by which a scan goes through the rows of a derivative.
inline void append_rows(TensorList& sequences, const Derivative& whole) {
  if (whole.has_value()) sequences.push_back(whole.value);
  if (whole.exists.has_value())
    sequences.push_back(broadcast_to(whole.exists, {whole.value.size(0)}));
}

/// Takes one of those rows from the front of a turn's arguments.
inline Derivative take_row(Tensors& arguments, const Derivative& whole) {
  Derivative row;
  if (whole.has_value()) row.value = take_front(arguments, 1)[0];
  if (whole.exists.has_value()) row.exists = take_front(arguments, 1)[0];
  return row;
}

}  // namespace rt::detail
