#pragma once

/// `jit(f).prepare(examples...)`, for threads that must not wait.

#include <initializer_list>
#include <memory>
#include <span>
#include <utility>

#include <rt/api.hpp>                // IWYU pragma: export
#include <rt/real_time/buffers.hpp>  // IWYU pragma: export
#include <rt/real_time/plan_state.hpp>

namespace rt {

/// A function compiled for one signature on the CPU, with all of its memory. It serves one thread
/// at a time, and owns copies of the function's variables and a random sequence of its own. Moving
/// or swapping plans allocates nothing; one that is moved from can only be assigned or destroyed.
class RealTimePlan {
 public:
  explicit RealTimePlan(std::unique_ptr<detail::PlanState> state) : state_(std::move(state)) {}

  /// The tensors among the function's arguments, and among its results, in order.
  [[nodiscard]] std::span<const Spec> inputs() const noexcept { return state_->inputs(); }
  [[nodiscard]] std::span<const Spec> outputs() const noexcept { return state_->outputs(); }

  /// Runs on the calling thread, with no allocation, lock or system call. An output may share
  /// memory with an input.
  [[nodiscard]] Status run(std::span<const InputBuffer> in,
                           std::span<const OutputBuffer> out) noexcept {
    return state_->run(in, out);
  }
  [[nodiscard]] Status run(std::initializer_list<InputBuffer> in,
                           std::initializer_list<OutputBuffer> out) noexcept {
    return state_->run(in, out);
  }

  /// Copies the function's variables into the plan. This and `store` may allocate and wait.
  void load() { state_->load(); }
  /// Assigns the plan's values to those variables that the function assigns.
  void store() const { state_->store(); }

 private:
  std::unique_ptr<detail::PlanState> state_;
};

template <class F>
struct detail::Preparer {
  RealTimePlan operator()(Runtime& runtime, const Traced& traced,
                          const FlatArguments& examples) const {
    return RealTimePlan(std::make_unique<PlanState>(runtime, traced, examples));
  }
};

}  // namespace rt
