#pragma once

#include <span>
#include <vector>

#include <rt/core/context.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>

namespace rt {

/// A tensor or a variable to differentiate with respect to, borrowed for the call.
struct Source {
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
  /// An empty seed stands for ones.
  virtual std::vector<Tensor> gradient(const Tensor& target, std::span<const Source>,
                                       const Tensor& seed) = 0;

 protected:
  using AbstractContext::AbstractContext;
};

}  // namespace detail
}  // namespace rt
