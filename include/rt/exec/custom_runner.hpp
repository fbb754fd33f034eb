#pragma once

#include <cstddef>
#include <span>

#include <rt/core/abstract_function.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/core/thread_state.hpp>
#include <rt/core/workers.hpp>
#include <rt/exec/op_runner.hpp>

namespace rt::detail {

/// Comes before a kernel with an effect, which follows those that are queued.
[[gnu::cold]] inline void begin_effect(Runtime& runtime) {
  if (this_thread.solo != nullptr) fail(Code::aborted, "a rehearsal ends at its first effect");
  runtime.drain();
  ++this_thread.effects;
}

/// Runs an op's own kernel for `device`, on resolved inputs that are where the kernel needs them.
[[gnu::noinline]] inline void run_custom_kernel(const Operation& operation, Inputs inputs,
                                                const Target& device, std::span<Tensor> outputs,
                                                OpRunner& runner, Workers& workers) {
  const CustomKernel& kernel = *operation.kernel_for(device);
  const List<Spec> specs = inferred_specs(operation, inputs);
  TensorList held;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    held.push_back(runner.dense_on(*inputs[i], Target::of(device.home(kernel.input(i)))));
  }
  bool has_work = operation.has_effect();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    held.push_back(runner.tensors().allocate(specs[i], device, kernel.output(i)));
    has_work |= held.back().size() > 0;
  }
  List<Buffer> buffers;
  bool uses_host_memory = false;
  for (const Tensor& tensor : held) {
    buffers.push_back({tensor.spec(), tensor.state().data});
    uses_host_memory |= tensor.device() != device;
  }

  const std::span<const Buffer> all = buffers;
  const KernelCall call{operation, all.first(inputs.size()), all.last(outputs.size()), workers};
  if (operation.has_effect()) begin_effect(*held.back().state().runtime);
  if (has_work && device.lanes() == nullptr) {
    device.synchronize();
    kernel.run(call);
  } else if (has_work) {
    device.lanes()->call(kernel, call);
    // Nothing else orders the host's use of its memory after the queued work.
    if (uses_host_memory) device.lanes()->record(Lane::compute, false)->wait();
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = held[inputs.size() + i];
}

}  // namespace rt::detail
