#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "form.hpp"
#include "schedule.hpp"

namespace rt::gpu {

/// An address, or the bits of a number.
using Word = std::uint64_t;

/// Where a kernel reports the bad indices of one parameter. Starts as zeros.
struct Fault {
  std::uint64_t found;
  std::uint64_t index;  ///< The largest, as unsigned, so that the report does not vary.
};

/// The one argument of a generated kernel, word by word.
class Arguments {
 public:
  /// 4 KiB, the most that every GPU takes.
  static constexpr std::size_t capacity = 512;

  Arguments() {}  // NOLINT(*-member-init, *-equals-default): the words are written before use

  void add(Word word) { words_.at(size_++) = word; }
  void add(std::span<const Word> words) {
    for (const Word word : words) add(word);
  }
  /// The members of the prelude's `Arguments` that come after `faults`.
  void add(const Form& form, const Schedule& schedule);

  [[nodiscard]] std::span<const Word> words() const { return {words_.data(), size_}; }
  Word* data() { return words_.data(); }

 private:
  std::array<Word, capacity> words_;
  std::size_t size_ = 0;
};

/// What a kernel takes for a parameter: its address or, if it is a literal, the bits there.
Word word_for(const Kernel::Parameter& parameter, const std::byte* address);

/// The prelude's `Arguments`. `given` has a word for each parameter of the launch.
Arguments arguments_of(const Form& form, const Schedule& schedule, std::span<const Word> given,
                       Word faults = 0);

}  // namespace rt::gpu
