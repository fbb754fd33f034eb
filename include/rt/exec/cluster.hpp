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
#include <rt/core/cancellation_guard.hpp>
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
      kernels_.push_back(step.product || step.program ? nullptr
                                                      : runner.kernels().get(device, step.kernel));
    }
  }

  /// Each call has outputs and scratch memory of its own. If `is_forwarding`, the outputs that are
  /// already set are written over.
  void run(Inputs inputs, std::span<Tensor> outputs, bool is_forwarding = false) const {
    InlineVector<std::byte*, 8> buffers(plan_.first_output() + outputs.size());
    Tensor scratch;
    if (plan_.scratch_bytes > 0) {
      scratch = tensors_.allocate({uint8, {plan_.scratch_bytes}}, device_);
      buffers[Plan::scratch_buffer] = scratch.state().data;
    }
    std::byte** next = &buffers[Plan::first_input];
    for (const Tensor* input : inputs) *next++ = input->state().data;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!is_forwarding || !outputs[i].has_value()) {
        outputs[i] = tensors_.allocate(plan_.outputs[i], device_, memory_[i]);
      }
      *next++ = outputs[i].state().data;
    }
    launch_steps(buffers.data());
  }

  /// The same, on the caller's buffers.
  void launch_steps(std::byte* const* buffers) const {
    if (monitor_.is_watching() && !is_inside_op()) return launch_watched(buffers);
    for (std::size_t i = 0; i < kernels_.size(); ++i)
      launch(plan_.steps[i], kernels_[i].get(), buffers);
  }

  void describe(PlanSummary& summary) const {
    summary.text +=
        join("cluster on ", device_.name(), ", with ", plan_.scratch_bytes, " bytes of scratch\n");
    describe_steps(summary, "  ");
    summary.scratch_bytes += plan_.scratch_bytes;
  }

  [[gnu::cold]] void describe_steps(PlanSummary& summary, const std::string& indent) const {
    for (const Step& step : plan_.steps) {
      summary.text += join(indent, detail::describe(step, plan_), '\n');
      if (step.program) step.program->describe(summary, indent + "  ");
      summary.kernels += step.program ? 0U : 1U;
    }
  }

 private:
  /// The steps of an eager composite, or of a loop, count as that one op. A real-time run is not
  /// watched.
  static bool is_inside_op() {
    return this_thread.solo != nullptr ||
           (this_thread.span != nullptr && this_thread.span->activity().kind == Activity::Kind::op);
  }

  [[gnu::cold, gnu::noinline]] void launch_watched(std::byte* const* buffers) const {
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const std::string name = ops_of(plan_.steps[i]);
      const Span span(monitor_, {Activity::Kind::op, name, &device_});
      launch(plan_.steps[i], kernels_[i].get(), buffers);
    }
  }

  /// On the stack, since a real-time run must not allocate.
  [[gnu::noinline]] static void run_program(const Step& step, std::byte* const* buffers) {
    auto* const data =
        static_cast<std::byte**>(__builtin_alloca(step.addresses.size() * sizeof(std::byte*)));
    std::byte** next = data;
    for (const auto [buffer, offset] : step.addresses) *next++ = advance(buffers[buffer], offset);
    step.program->run(data);
  }

  void launch(const Step& step, CompiledKernel* kernel, std::byte* const* buffers) const {
    check_cancelled();
    if (step.program) return run_program(step, buffers);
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
