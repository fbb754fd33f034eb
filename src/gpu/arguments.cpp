#include "arguments.hpp"

#include <bit>
#include <cstring>

namespace rt::gpu {

static_assert(max_kernel_parameters * (4 + max_axes) + most_numbers + max_axes + 8 <=
              Arguments::capacity);

void Arguments::add(const Form& form, const Schedule& schedule) {
  const auto rank = static_cast<std::size_t>(schedule.variant.rank());
  const auto add_all = [&](std::span<const std::int64_t> numbers) {
    for (const std::int64_t number : numbers) add(static_cast<Word>(number));
  };
  add_all(
      std::to_array<std::int64_t>({schedule.items, schedule.length, schedule.chunk, schedule.extent,
                                   schedule.threads, schedule.lane_bits, schedule.spacing_bits}));
  add_all(std::span(schedule.sizes).first(rank));
  for (const Schedule::Walk& walk : std::span(schedule.walks).first(form.given)) {
    add_all(std::array{walk.indexed_stride, walk.indexed_size, walk.step});
    add_all(std::span(walk.strides).first(rank));
  }
}

Word word_for(const Kernel::Parameter& parameter, const std::byte* address) {
  if (parameter.role != Kernel::Role::literal) return std::bit_cast<Word>(address);
  Word bits = 0;
  std::memcpy(&bits, address, static_cast<std::size_t>(size_of(parameter.dtype)));
  return bits;
}

Arguments arguments_of(const Form& form, const Schedule& schedule, std::span<const Word> given,
                       Word faults) {
  Arguments arguments;
  arguments.add(given);
  arguments.add(form.numbers);
  arguments.add(faults);
  arguments.add(form, schedule);
  return arguments;
}

}  // namespace rt::gpu
