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
  Cluster(Plan plan, const Target& device, const List<AllocatorAttributes>& memory,
          OpRunner& runner)
      : plan_(std::move(plan)),
        device_(device),
        stack_scratch_(device.binds_steps() ? most_stack_scratch : 0),
        tensors_(runner.tensors()),
        monitor_(runner.monitor()),
        whole_(device.bind(plan_)) {
    for (std::size_t i = 0; i < memory.size(); ++i) {
      const Shape& shape = plan_.outputs[i].shape;
      outputs_.push_back({memory[i], dense_strides(shape), shape.product()});
    }
    for (const Step& step : plan_.steps) {
      Code& code = code_.emplace_back();
      if (step.has_kernel()) code.kernel = runner.kernels().get(device, step.kernel);
      if (!step.program) code.bound = device.bind(step, code.kernel.get());
    }
  }

  /// Each call has outputs and scratch memory of its own. If `is_forwarding`, the outputs that are
  /// already set are written over.
  [[gnu::noinline]] void run(Inputs inputs, std::span<Tensor> outputs,
                             bool is_forwarding = false) const {
    auto* const buffers = static_cast<std::byte**>(
        __builtin_alloca((plan_.first_output() + outputs.size()) * sizeof(std::byte*)));
    const bool is_logged = monitor_.logs_memory();
    alignas(64) std::array<std::byte, most_stack_scratch> stack;  // NOLINT(*-member-init)
    Tensor scratch;
    if (plan_.scratch_bytes > (is_logged ? 0 : stack_scratch_)) {
      scratch = tensors_.allocate({uint8, {plan_.scratch_bytes}}, device_);
    }
    std::byte** next = buffers;
    *next++ = scratch.has_value() ? scratch.state().data : stack.data();
    *next++ = nullptr;
    for (const Tensor* input : inputs) *next++ = input->state().data;

    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Spec& spec = plan_.outputs[i];
      const Output& output = outputs_[i];
      if (!is_forwarding || !outputs[i].has_value()) {
        outputs[i] =
            is_logged || output.memory != AllocatorAttributes{}
                ? tensors_.allocate(spec, device_, output.memory)
                : tensors_.allocate_dense(spec, output.strides, output.size, spec.dtype, device_);
      }
      *next++ = outputs[i].state().data;
    }
    launch_steps(buffers);
  }

  /// The same on the caller's buffers, after `launch_invariant_steps` with the same scratch block.
  void launch_steps(std::byte* const* buffers) const {
    launch_range(plan_.invariant_steps, code_.size(), buffers);
  }
  void launch_invariant_steps(std::byte* const* buffers) const {
    launch_range(0, plan_.invariant_steps, buffers);
  }

  /// See `BoundStep::repeat`.
  [[nodiscard]] bool repeat(const Repetition& turns) const {
    if (whole_) return whole_->repeat(turns);
    return code_.size() == plan_.invariant_steps + 1 && code_.back().bound &&
           code_.back().bound->repeat(turns);
  }

  void describe(PlanSummary& summary) const {
    summary.text +=
        join("cluster on ", device_.name(), ", with ", plan_.scratch_bytes, " bytes of scratch\n");
    describe_steps(summary, "  ");
    summary.scratch_bytes += plan_.scratch_bytes;
  }

  [[gnu::cold]] void describe_steps(PlanSummary& summary, const std::string& indent) const {
    for (const Step& step : plan_.steps) {
      const bool is_invariant = &step < plan_.steps.data() + plan_.invariant_steps;
      summary.text +=
          join(indent, is_invariant ? "once: " : "", detail::describe(step, plan_), '\n');
      if (step.program) step.program->describe(summary, indent + "  ");
      summary.kernels += step.program ? 0U : 1U;
    }
  }

 private:
  static constexpr std::size_t most_stack_scratch = 8 << 10;

  struct Output {
    AllocatorAttributes memory;
    Strides strides;
    std::int64_t size = 0;
  };

  struct Code {
    std::shared_ptr<CompiledKernel> kernel;
    Box<BoundStep> bound;
  };

  /// The steps of an eager composite, or of a loop, count as that one op. A real-time run is not
  /// watched.
  static bool is_inside_op() {
    return this_thread.solo != nullptr ||
           (this_thread.span != nullptr && this_thread.span->activity().kind == Activity::Kind::op);
  }

  void launch_range(std::size_t first, std::size_t end, std::byte* const* buffers) const {
    const bool is_watched = monitor_.is_watching() && !is_inside_op();
    if (whole_) return whole_->run(first, end, buffers, is_watched ? &monitor_ : nullptr);
    if (is_watched) return launch_watched(first, end, buffers);
    for (std::size_t i = first; i < end; ++i) launch(i, buffers);
  }

  [[gnu::cold, gnu::noinline]] void launch_watched(std::size_t first, std::size_t end,
                                                   std::byte* const* buffers) const {
    for (std::size_t i = first; i < end; ++i) {
      const std::string name = ops_of(plan_.steps[i]);
      const Span span(monitor_, {Activity::Kind::op, name, &device_});
      launch(i, buffers);
    }
  }

  /// On the stack, since a real-time run must not allocate.
  [[gnu::noinline]] static void run_program(const Step& step, std::byte* const* buffers) {
    auto* const data =
        static_cast<std::byte**>(__builtin_alloca(step.addresses.size() * sizeof(std::byte*)));
    std::byte** next = data;
    for (const Address& address : step.addresses) *next++ = address.in(buffers);
    step.program->run(data);
  }

  void launch(std::size_t index, std::byte* const* buffers) const {
    check_cancelled();
    const Code& code = code_[index];
    code.bound ? code.bound->run(buffers)
               : launch_unbound(plan_.steps[index], code.kernel.get(), buffers);
  }

  [[gnu::noinline]] void launch_unbound(const Step& step, CompiledKernel* kernel,
                                        std::byte* const* buffers) const {
    if (step.program) return run_program(step, buffers);
    std::array<std::byte*, max_kernel_parameters> data;  // NOLINT(*-member-init): filled below
    std::byte** next = data.data();
    for (const Address& address : step.addresses) *next++ = address.in(buffers);
    if (step.product) return device_.matmul(*step.product, data[0], data[1], data[2]);
    kernel->launch({step.sizes, step.serial, step.accesses, {data.data(), next}});
  }

  Plan plan_;
  const Target& device_;
  std::size_t stack_scratch_;
  TensorFactory& tensors_;
  Monitor& monitor_;
  Box<BoundPlan> whole_;
  List<Output> outputs_;
  List<Code> code_;
};

}  // namespace rt::detail
