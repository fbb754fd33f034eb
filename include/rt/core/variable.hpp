#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include <rt/core/context.hpp>
#include <rt/core/tensor.hpp>

namespace rt {
namespace detail {

inline void check_assignable(const Spec& variable, const Tensor& value) {
  if (value.spec() == variable) return;
  fail(Code::invalid_argument, "assign: the variable is ", variable, " and the value is ",
       value.spec(), "; a variable keeps its dtype and shape");
}

[[noreturn]] inline void refuse_uninitialized() {
  fail(Code::failed_precondition, "the variable has no value yet; assign one first");
}

struct VariableState {
  explicit VariableState(Runtime& owner) : runtime(owner), trace(owner.current_trace()) {}

  /// While this is true, `spec` and `device` do not change.
  [[nodiscard]] bool is_initialized() const {
    return is_described_.load(std::memory_order_acquire);
  }

  void describe(const Spec& its_spec, const AbstractDevice& its_device) {
    spec = its_spec;
    device = &its_device;
    is_described_.store(true, std::memory_order_release);
  }

  /// Throws unless `replacement` may be swapped in.
  void check_replacement(const Tensor& replacement) const {
    if (!is_initialized()) return;
    check_assignable(spec, replacement);
    if (replacement.device() == *device) return;
    fail(Code::invalid_argument, "assign: the variable got its first value meanwhile, on ",
         device->name());
  }

  /// An empty replacement undoes the first assignment.
  // NOLINTNEXTLINE(bugprone-exception-escape): the handle is not empty where it is read
  void swap(Tensor& replacement) {
    if (!replacement.has_value()) {
      is_described_ = false;
    } else if (!is_initialized()) {
      describe(replacement.spec(), replacement.device());
    }
    std::swap(value, replacement);
  }

  RuntimeRef runtime;
  std::uint64_t trace;  ///< The trace that made the variable and alone may use it, or 0.
  Spec spec;
  const AbstractDevice* device = nullptr;
  Tensor value;  ///< Guarded by the eager context. It may be a stand-in; see `is_folded`.
  std::atomic<bool> stays_whole =
      false;  ///< Whether something has needed the elements of a stand-in.

 private:
  std::atomic<bool> is_described_ = false;
};

}  // namespace detail

/// A shared handle to a tensor that can be replaced: the only mutable thing in rt. Its dtype, shape
/// and device are those of its first value. It stands wherever a tensor does, for its current
/// value.
class Variable {
 public:
  explicit Variable(const Tensor& initial) : Variable(initial.context()) {
    // Dense, safe from the application's writes, and inside a trace a traced value.
    const bool is_kept = (initial.state().dense || initial.state().promise != nullptr) &&
                         !state_->runtime->is_exposed(initial);
    Tensor value = apply_op(
        {.op = is_kept ? Op::stop_gradient : Op::copy, .device = &initial.device()}, initial);
    state_->swap(value);
  }
  /// One that has no value until it is first assigned.
  explicit Variable(AbstractContext& context)
      : state_(std::make_shared<detail::VariableState>(context.runtime())) {}

  // No move operations, so that a handle is never empty.
  Variable(const Variable&) = default;
  Variable& operator=(const Variable&) = default;
  ~Variable() = default;

  [[nodiscard]] bool is_initialized() const {
    return state_->is_initialized() || state_->runtime->is_assigned_in_trace(*this);
  }

  // These throw if it has no value.
  [[nodiscard]] DType dtype() const { return spec().dtype; }
  [[nodiscard]] Shape shape() const { return spec().shape; }
  [[nodiscard]] const AbstractDevice& device() const {
    return state_->is_initialized() ? *state_->device : read().device();
  }

  /// A snapshot, which later assignments leave alone.
  [[nodiscard]] Tensor read() const { return state_->runtime->current().read(*this); }
  /// The same, and an op that takes it runs on this variable's device unless a scope names one.
  operator Tensor() const {  // NOLINT(*-explicit-*)
    Tensor value = read();
    value.state().is_variable = true;
    return value;
  }

  /// Replaces the value for every handle. Gradients do not flow through an assignment.
  void assign(const Tensor& value) const { state_->runtime->current().assign(*this, value); }

  /// Whether there is another handle to this variable.
  [[nodiscard]] bool is_shared() const { return state_.use_count() > 1; }
  [[nodiscard]] detail::VariableState& state() const { return *state_; }

 private:
  [[nodiscard]] Spec spec() const {
    return state_->is_initialized() ? state_->spec : read().spec();
  }

  std::shared_ptr<detail::VariableState> state_;
};

}  // namespace rt
