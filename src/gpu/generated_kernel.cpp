#include "generated_kernel.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/compile/legalize.hpp>
#include <rt/compile/single_op.hpp>

#include "prelude.hpp"
#include "source.hpp"

namespace rt::gpu {

Kernel second_pass_of(const Kernel& reduction) {
  const Instruction& step = reduction.code[reduction.code.back().args[0]];
  return make_kernel({.op = step.op, .input = step.dtype, .result = step.dtype});
}

GeneratedKernel::GeneratedKernel(Queue& queue, const Kernel& kernel)
    : queue_(queue), kernel_(ir::legalize(kernel)), is_indexed_(kernel_.is_indexed()) {}

// NOLINTNEXTLINE(misc-no-recursion): each pass is at least 32 times smaller than the last
void GeneratedKernel::launch(const Launch& launch) {
  Schedule schedule = make_schedule(kernel_, launch);
  if (schedule.chunks == 1) {
    run(schedule);
  } else {
    run_in_two_passes(schedule);
  }
}

void GeneratedKernel::run(Schedule& schedule) {
  const Module& module = module_for(schedule.variant);
  Arguments& arguments = schedule.arguments;
  if (!is_indexed_) {
    module.launch(schedule.blocks, block_threads, &arguments);
    return;
  }

  std::array<Fault, max_kernel_parameters> faults{};
  const Queue::Scratch reported(queue_, sizeof faults);
  arguments.faults = reported.data();
  queue_.clear(reported.data(), sizeof faults);
  module.launch(schedule.blocks, block_threads, &arguments);
  queue_.copy(faults.data(), reported.data(), sizeof faults, cudaMemcpyDeviceToHost);
  for (std::size_t i = 0; i < faults.size(); ++i) {
    const auto [found, index] = faults.at(i);
    if (found == 0) continue;
    fail_index(static_cast<std::int64_t>(index), arguments.parameters.at(i).indexed_size,
               kernel_.kind);
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
void GeneratedKernel::run_in_two_passes(Schedule& schedule) {
  const Shape sizes{schedule.chunks, schedule.arguments.items / schedule.chunks};
  const Queue::Scratch partials(queue_, Spec{kernel_.parameters.back().dtype, sizes}.bytes());
  std::byte*& output = schedule.arguments.parameters.at(kernel_.parameters.size() - 1).address;
  const std::array data{partials.data(), std::exchange(output, partials.data())};
  run(schedule);

  const std::array accesses{Access{{sizes[1], 1}, 0, 0}, Access{{0, 1}, 0, 0}};
  second_pass().launch({.sizes = sizes, .serial = 0b01, .accesses = accesses, .data = data});
}

const Module& GeneratedKernel::module_for(const Variant& variant) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = modules_.find(variant); known != modules_.end()) return known->second;
  constexpr const char* entry = "rt_kernel";
  const std::string source = prelude() + kernel_source(kernel_, variant, entry);
  return modules_.try_emplace(variant, queue_, source, entry).first->second;
}

GeneratedKernel& GeneratedKernel::second_pass() {
  const std::scoped_lock lock(mutex_);
  if (second_pass_ == nullptr) {
    second_pass_ = std::make_unique<GeneratedKernel>(queue_, second_pass_of(kernel_));
  }
  return *second_pass_;
}

}  // namespace rt::gpu
