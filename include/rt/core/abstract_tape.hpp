#pragma once

#include <span>

#include <rt/core/abstract_function.hpp>
#include <rt/core/context.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>

namespace rt {

/// A tensor or a variable to differentiate with respect to, borrowed for the call.
struct Source {
  Source() = default;
  Source(const Tensor& source) : tensor(&source) {}      // NOLINT(*-explicit-*)
  Source(const Variable& source) : variable(&source) {}  // NOLINT(*-explicit-*)

  const Tensor* tensor = nullptr;
  const Variable* variable = nullptr;
};

namespace detail {

/// What `Tape` calls; autodiff/tape_context.hpp implements it.
class AbstractTape : public AbstractContext {
 public:
  virtual void watch(const Tensor&) = 0;
  virtual void stop() = 0;
  /// With no seeds at all, each is ones; an empty one is zeros. Unless it `fills_zeros`, a gradient
  /// that is zero is left empty.
  virtual TensorList gradients(std::span<const Tensor> targets, std::span<const Tensor> seeds,
                               std::span<const Source>, bool fills_zeros) = 0;

 protected:
  using AbstractContext::AbstractContext;
};

}  // namespace detail
}  // namespace rt
