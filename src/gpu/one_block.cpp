#include "one_block.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include <rt/compile/plan.hpp>

#include "small_product.hpp"
#include "source.hpp"
#include "text.hpp"

namespace rt::gpu {
namespace {

using detail::join;
using detail::Plan;
using Role = Kernel::Role;

/// Each adds to NVRTC's time.
constexpr std::size_t most_steps = 24;
/// One multiprocessor issues this many instructions in about the time of a launch.
constexpr std::int64_t most_instructions = std::int64_t{1} << 19;
/// With the 8 KiB of `Team`, it stays below the 48 KiB that every GPU gives a block.
constexpr std::size_t most_shared_bytes = 32 << 10;
constexpr std::size_t words_for_buffer = 3;

bool is_quick(const detail::Step& step) {
  constexpr std::int64_t for_each_term = 8;
  const auto code = static_cast<std::int64_t>(step.kernel.code.size());
  if (!step.product) return step.sizes.product() <= most_instructions / code;
  const Matmul& product = *step.product;
  return product.batch.product() * product.m * product.n <=
         most_instructions / (for_each_term * product.k + code);
}

}  // namespace

std::optional<OneBlock> OneBlock::make(std::span<const detail::Step> steps,
                                       std::size_t scratch_bytes) {
  const auto fits = [](const detail::Step& step) {
    return !step.kernel.is_indexed() && is_quick(step);
  };
  if (steps.size() > most_steps || !std::ranges::all_of(steps, fits)) return std::nullopt;
  OneBlock block;
  if (scratch_bytes <= most_shared_bytes) block.shared_bytes_ = scratch_bytes;
  std::vector<std::string> calls;
  for (const detail::Step& step : steps) {
    const std::optional<Nest> nest = as_one_kernel(step);
    if (!nest) return std::nullopt;
    calls.push_back(block.add_step(nest->kernel, nest->loops, calls.size()));
  }
  if (1 + words_for_buffer * block.buffers_.size() + block.numbers_.size() >= Arguments::capacity) {
    return std::nullopt;
  }
  block.add_entry(calls);
  return block;
}

std::string OneBlock::add_step(const Kernel& kernel, const Loops& loops, std::size_t index) {
  const Form form(kernel);
  const Schedule schedule = make_schedule(form, loops.launch(), Grid::one_block);
  const std::string name = join("step", index);
  source_ += function_source(form, schedule.variant, name);

  std::string call = name + "({{";
  for (std::size_t i = 0; i < form.given; ++i) {
    call += data_for(form.kernel.parameters[i], loops.addresses[i]) + ", ";
  }
  for (const Word bits : form.numbers) call += number_for({{}, std::nullopt, bits}) + ", ";
  call += "}, nullptr";
  Arguments geometry;
  geometry.add(form, schedule);
  for (const Word word : geometry.words()) call += join(", ", static_cast<std::int64_t>(word));
  return call + "});";
}

std::string OneBlock::data_for(const Kernel::Parameter& parameter, Address address) {
  if (parameter.role == Role::literal) return number_for({parameter, address});
  if (parameter.role == Role::counter) return join("(void*)", address.offset, "ll");
  if (address.buffer == Plan::scratch_buffer && shared_bytes_ > 0) {
    return join("scratch + ", address.offset);
  }
  const auto place = std::ranges::find(buffers_, address.buffer) - buffers_.begin();
  if (std::cmp_equal(place, buffers_.size())) buffers_.push_back(address.buffer);
  return join("buffer", place, " + ", address.offset);
}

std::string OneBlock::number_for(const Number& number) {
  numbers_.push_back(number);
  return join("a.numbers[", numbers_.size() - 1, ']');
}

void OneBlock::add_entry(std::span<const std::string> calls) {
  Text text;
  text.line("struct Buffer { char *even, *odd; int64 move; };");
  text.line("struct Turns { int64 runs; Buffer buffers[", buffers_.size(), "]; void* numbers[",
            numbers_.size() + 1, "]; };");
  text.open(kernel_head(entry_name, most_threads, "Turns"));
  if (shared_bytes_ > 0) text.line("alignas(16) __shared__ char scratch[", shared_bytes_, "];");
  text.line("#pragma unroll 1");
  text.open("for (int run = 0; run < a.runs; ++run)");
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const std::string buffer = join("a.buffers[", i, ']');
    text.line("char* const buffer", i, " = (run % 2 == 0 ? +", buffer, ".even : +", buffer,
              ".odd) + run / 2 * ", buffer, ".move;");
  }
  for (const std::string& call : calls) {
    text.line(call);
    text.line("__syncthreads();");
  }
  text.close();
  text.close();
  source_ += std::move(text).finish();
}

bool OneBlock::can_repeat(const detail::Repetition& turns) const {
  return std::ranges::all_of(numbers_, [&](const Number& number) {
    if (!number.address) return true;
    const std::uint32_t buffer = number.address->buffer;
    return turns.moves[buffer] == 0 && turns.buffers[buffer] == turns.buffers[turns.count + buffer];
  });
}

Arguments OneBlock::arguments(std::byte* const* buffers) const {
  Arguments arguments;
  arguments.add(1);
  for (const std::uint32_t buffer : buffers_) {
    const auto address = std::bit_cast<Word>(buffers[buffer]);
    arguments.add(std::array<Word, words_for_buffer>{address, address, 0});
  }
  add_numbers(arguments, buffers);
  return arguments;
}

Arguments OneBlock::arguments(const detail::Repetition& turns, std::int64_t first,
                              std::int64_t runs) const {
  Arguments arguments;
  arguments.add(static_cast<Word>(runs));
  for (const std::uint32_t buffer : buffers_) {
    const std::ptrdiff_t move = turns.moves[buffer];
    for (const std::byte* start : {turns.buffers[buffer], turns.buffers[turns.count + buffer]}) {
      arguments.add(std::bit_cast<Word>(start) + static_cast<Word>(first / 2 * move));
    }
    arguments.add(static_cast<Word>(move));
  }
  add_numbers(arguments, turns.buffers);
  return arguments;
}

/// One more follows them, since an array may not be empty.
void OneBlock::add_numbers(Arguments& arguments, std::byte* const* buffers) const {
  for (const auto& [parameter, address, bits] : numbers_) {
    arguments.add(address ? word_for(parameter, address->in(buffers)) : bits);
  }
  arguments.add(0);
}

}  // namespace rt::gpu
