#pragma once

#include <cstdint>
#include <vector>

#include "form.hpp"
#include "schedule.hpp"

namespace rt::gpu {

/// Positions in `Kernel::code`, ascending.
using Steps = std::vector<std::uint32_t>;

/// One visit to each element of an item.
struct Pass {
  Steps uniform;   ///< Computed once before it, since they are the same for the whole item.
  Steps recalled;  ///< Kept in registers by an earlier pass.
  Steps computed;
  Steps effects;  ///< Reductions, or else writes.
};

/// The order in which the instructions of a kernel run for one item.
struct Passes {
  Passes(const Form& form, const Variant& variant);

  /// One for each level of reductions, and then one that writes elements, if any are written.
  std::vector<Pass> over_elements;
  Pass once;  ///< Writes the outputs that take one value for each item.
  std::vector<bool> is_kept;
};

}  // namespace rt::gpu
