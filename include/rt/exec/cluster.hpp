#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <rt/compile/plan.hpp>
#include <rt/core/abstract_function.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/op_runner.hpp>

namespace rt::detail {

/// A plan with its kernels, ready to run on one device from any thread.
class Cluster {
 public:
  /// `memory` has the attributes of each output.
  Cluster(Plan plan, const Target& device, List<AllocatorAttributes> memory, OpRunner& runner)
      : plan_(std::move(plan)),
        device_(device),
        memory_(std::move(memory)),
        tensors_(runner.tensors()),
        monitor_(runner.monitor()) {
    for (const Step& step : plan_.steps) {
      kernels_.push_back(step.product ? nullptr : runner.kernels().get(device, step.kernel));
    }
  }

  /// Each call has outputs and scratch memory of its own.
  void run(Inputs inputs, std::span<Tensor> outputs) const {
    InlineVector<std::byte*, 8> buffers(plan_.first_output() + outputs.size());
    Tensor scratch;
    if (plan_.scratch_bytes > 0) {
      scratch = tensors_.allocate({uint8, {plan_.scratch_bytes}}, device_);
      buffers[Plan::scratch_buffer] = scratch.state().data;
    }
    std::byte** next = &buffers[Plan::first_input];
    for (const Tensor* input : inputs) *next++ = input->state().data;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = tensors_.allocate(plan_.outputs[i], device_, memory_[i]);
      *next++ = outputs[i].state().data;
    }
    if (monitor_.is_watching() && !is_inside_op()) return launch_watched(buffers.data());
    for (std::size_t i = 0; i < kernels_.size(); ++i)
      launch(plan_.steps[i], kernels_[i].get(), buffers.data());
  }

  void describe(PlanSummary& summary) const {
    summary.text +=
        join("cluster on ", device_.name(), ", with ", plan_.scratch_bytes, " bytes of scratch\n");
    for (const Step& step : plan_.steps)
      summary.text += join("  ", detail::describe(step, plan_), '\n');
    summary.kernels += plan_.steps.size();
    summary.scratch_bytes += plan_.scratch_bytes;
  }

 private:
  /// The steps of an eager composite count as that one op.
  static bool is_inside_op() {
    return this_thread.span != nullptr && this_thread.span->activity().kind == Activity::Kind::op;
  }

  [[gnu::cold, gnu::noinline]] void launch_watched(std::byte* const* buffers) const {
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const std::string name = ops_of(plan_.steps[i]);
      const Span span(monitor_, {Activity::Kind::op, name, &device_});
      launch(plan_.steps[i], kernels_[i].get(), buffers);
    }
  }

  void launch(const Step& step, CompiledKernel* kernel, std::byte* const* buffers) const {
    std::array<std::byte*, max_kernel_parameters> data;  // NOLINT(*-member-init): filled below
    std::byte** next = data.data();
    for (const auto [buffer, offset] : step.addresses) *next++ = advance(buffers[buffer], offset);
    if (step.product) return device_.matmul(*step.product, data[0], data[1], data[2]);
    kernel->launch({step.sizes, step.serial, step.accesses, {data.data(), next}});
  }

  Plan plan_;
  const Target& device_;
  List<AllocatorAttributes> memory_;
  TensorFactory& tensors_;
  Monitor& monitor_;
  List<std::shared_ptr<CompiledKernel>> kernels_;
};

}  // namespace rt::detail
