#include "stretch.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include <rt/core/cancellation_guard.hpp>

#include "small_product.hpp"

namespace rt::gpu {
namespace {

/// Keeps a kernel well below the time limit of a GPU that drives a display. It is even.
constexpr std::int64_t most_runs_in_launch = 4096;

}  // namespace

Stretch::Stretch(std::span<const detail::Step> steps, std::optional<OneBlock> block,
                 Modules& modules, Multiplier& multiplier)
    : steps_(steps), block_(std::move(block)), modules_(modules), multiplier_(multiplier) {
  if (runs_as_one_block()) return;
  for (const detail::Step& step : steps) {
    Part& part = parts_.emplace_back();
    if (std::optional<Nest> nest = as_one_kernel(step)) {
      part.kernel.emplace(nest->kernel);
      part.loops = std::move(nest->loops);
      continue;
    }
    if (step.has_kernel()) part.kernel.emplace(step.kernel);
    for (const Address& address : step.addresses) library_operands_.push_back(address);
  }
}

void Stretch::run(std::byte* const* buffers) {
  if (block_ && runs_as_one_block()) return launch_block(*block_, block_->arguments(buffers));
  replay_for(buffers).run(buffers);
}

void Stretch::run_step(std::size_t index, std::byte* const* buffers) {
  Script script(modules_);
  add_step(script, index, buffers);
  script.compile();
  script.run(buffers);
}

bool Stretch::repeat(const detail::Repetition& turns) {
  if (!block_ || !block_->can_repeat(turns)) return false;
  const OneBlock& block = *block_;
  for (std::int64_t first = 0; first < turns.runs; first += most_runs_in_launch) {
    detail::check_cancelled();
    const std::int64_t runs = std::min(most_runs_in_launch, turns.runs - first);
    launch_block(block, block.arguments(turns, first, runs));
  }
  return true;
}

void Stretch::launch_block(const OneBlock& block, Arguments arguments) {
  if (const std::scoped_lock lock(mutex_); block_module_ == nullptr) {
    block_module_ = modules_.get(std::array{block.source()})[0];
  }
  const CurrentGpu current(modules_.queue().gpu());
  block_module_->launch(1, most_threads, arguments);
}

Replay& Stretch::replay_for(std::byte* const* buffers) {
  std::string alignments;
  for (const Address& address : library_operands_) {
    alignments += static_cast<char>(Script::alignment_of(address, buffers));
  }
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Prepared>& known = by_alignments_[alignments];
  if (known == nullptr) {
    Script script(modules_);
    for (std::size_t i = 0; i < steps_.size(); ++i) add_step(script, i, buffers);
    script.compile();
    known = std::make_unique<Prepared>(modules_.queue(), std::move(script));
  }
  return known->replay;
}

void Stretch::add_step(Script& script, std::size_t index, std::byte* const* buffers) {
  const detail::Step& step = steps_[index];
  auto& [kernel, loops] = parts_[index];
  script.release_workspace();
  if (kernel && loops) return script.add(*kernel, *loops);

  const Product& product = *step.product;
  const std::size_t first = step.accesses.size();
  Matrices matrices{step.addresses[first], step.addresses[first + 1],
                    step.addresses[kernel ? first - 1 : 2]};
  if (!kernel) return multiplier_.add(script, product, matrices, buffers);

  // cuBLASLt's rectifier is left alone, since nothing says that it keeps a NaN.
  const std::optional<detail::Finish>& finish = step.finish;
  const bool is_dense = step.accesses.back().stride(0) == (step.sizes.rank() > 1 ? product.n : 1) &&
                        step.accesses.back().stride(step.sizes.rank() - 1) == 1;
  if (finish && finish->bias && !finish->rectifies && !finish->cap && is_dense &&
      multiplier_.add_with_bias(script, product, matrices, step.addresses[*finish->bias],
                                buffers)) {
    return;
  }
  Loops epilogue = Loops::of(step);
  matrices.c = epilogue.addresses[step.product_parameter] =
      script.reserve(Spec{product.dtype, step.sizes}.bytes());
  multiplier_.add(script, product, matrices, buffers);
  epilogue.serial = 0;
  epilogue.coalesce();
  script.add(*kernel, epilogue);
}

}  // namespace rt::gpu
