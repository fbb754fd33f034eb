#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "form.hpp"
#include "loops.hpp"

namespace rt::gpu {

/// Small steps of a plan as one kernel of one block, with a barrier after each step. Sizes and
/// strides are part of its source; addresses and numbers are not.
class OneBlock {
 public:
  /// Nothing unless the steps, none of them a program, are few and small and have no indices.
  /// `scratch_bytes` are those of the plan if no other steps use them, and otherwise 0.
  static std::optional<OneBlock> make(std::span<const detail::Step> steps,
                                      std::size_t scratch_bytes);

  /// It needs `prelude` before it, and `most_threads`.
  [[nodiscard]] const std::string& source() const { return source_; }
  /// A literal is read once for all runs, and so must not move.
  [[nodiscard]] bool can_repeat(const detail::Repetition& turns) const;

  [[nodiscard]] Arguments arguments(std::byte* const* buffers) const;
  /// For `runs` of the turns, from an even one.
  [[nodiscard]] Arguments arguments(const detail::Repetition& turns, std::int64_t first,
                                    std::int64_t runs) const;

 private:
  /// A literal of a step, or else one of its constants.
  struct Number {
    Kernel::Parameter parameter;
    std::optional<Address> address;
    Word bits = 0;
  };

  OneBlock() = default;

  /// Gives the call that runs it.
  std::string add_step(const Kernel& kernel, const Loops& loops, std::size_t index);
  std::string data_for(const Kernel::Parameter& parameter, Address address);
  std::string number_for(const Number& number);
  void add_entry(std::span<const std::string> calls);
  void add_numbers(Arguments& arguments, std::byte* const* buffers) const;

  std::size_t shared_bytes_ = 0;  ///< If not 0, the scratch block is in shared memory.
  std::vector<std::uint32_t> buffers_;
  std::vector<Number> numbers_;
  std::string source_;
};

}  // namespace rt::gpu
