#pragma once

#include <memory>
#include <utility>

#include <rt/core/context.hpp>
#include <rt/core/tensor.hpp>

namespace rt {
namespace detail {

struct VariableState {
  explicit VariableState(Tensor initial)
      : runtime(initial.state().runtime),
        spec(initial.spec()),
        device(&initial.device()),
        trace(initial.state().symbol.trace),
        value(std::move(initial)) {}

  Runtime* runtime;
  Spec spec;
  const AbstractDevice* device;
  std::uint64_t trace;  ///< The trace that made the variable and alone may use it, or 0.
  Tensor value;         ///< Guarded by the eager context.
};

}  // namespace detail

/// A shared handle to a tensor that can be replaced: the only mutable thing in rt. Its dtype, shape
/// and device are those of its first value. It stands wherever a tensor does, for its current
/// value.
class Variable {
 public:
  explicit Variable(const Tensor& initial)
      : state_(std::make_shared<detail::VariableState>(first_value(initial))) {}

  // No move operations, so that a handle is never empty.
  Variable(const Variable&) = default;
  Variable& operator=(const Variable&) = default;
  ~Variable() = default;

  [[nodiscard]] DType dtype() const { return state_->spec.dtype; }
  [[nodiscard]] const Shape& shape() const { return state_->spec.shape; }
  [[nodiscard]] const AbstractDevice& device() const { return *state_->device; }

  /// A snapshot, which later assignments leave alone.
  [[nodiscard]] Tensor read() const { return state_->runtime->current().read(*this); }
  /// The same, and an op that takes it runs on this variable's device unless a scope names one.
  operator Tensor() const {  // NOLINT(*-explicit-*)
    Tensor value = read();
    value.state().is_variable = true;
    return value;
  }

  /// Replaces the value for every handle. Gradients do not flow through an assignment.
  void assign(const Tensor& value) const {
    if (value.spec() != state_->spec) {
      fail(Code::invalid_argument, "assign: the variable is ", state_->spec, " and the value is ",
           value.spec(), "; a variable keeps its dtype and shape");
    }
    state_->runtime->current().assign(*this, value);
  }

  /// Whether there is another handle to this variable.
  [[nodiscard]] bool is_shared() const { return state_.use_count() > 1; }
  [[nodiscard]] detail::VariableState& state() const { return *state_; }

 private:
  // Dense, and inside a trace a traced value, which makes the variable local to that trace.
  static Tensor first_value(const Tensor& initial) {
    const bool is_kept = initial.state().dense || initial.state().promise != nullptr;
    const Op op = is_kept ? Op::stop_gradient : Op::copy;
    return apply_op({.op = op, .device = &initial.device()}, initial);
  }

  std::shared_ptr<detail::VariableState> state_;
};

}  // namespace rt
