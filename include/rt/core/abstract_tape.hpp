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

/// A gradient or a tangent, or none. In a traced branch or loop that may depend on the data; see
/// autodiff/derivative.hpp.
struct Derivative {
  [[nodiscard]] bool has_value() const { return value.has_value(); }
  [[nodiscard]] bool is_certain() const { return value.has_value() && !exists.has_value(); }

  Tensor value{};
  /// If given, a `bool` on the value's device; where it is false, the value is zeros that stand for
  /// none. What a scan has stacked has one for each row.
  Tensor exists{};
};

using Derivatives = InlineVector<Derivative, 4>;

/// What `Tape` calls; autodiff/tape_context.hpp implements it.
class AbstractTape : public AbstractContext {
 public:
  virtual void watch(const Tensor&) = 0;
  virtual void stop() = 0;
  /// With no seeds at all, each is ones; an empty one is zeros. So is a gradient that there is not.
  virtual TensorList gradients(std::span<const Tensor> targets, std::span<const Tensor> seeds,
                               std::span<const Source>) = 0;
  /// The same for the transforms, with a seed for each target, and no zeros in place of none.
  virtual Derivatives derivatives(std::span<const Tensor> targets, const Derivative* seeds,
                                  std::span<const Source>) = 0;

 protected:
  using AbstractContext::AbstractContext;
};

}  // namespace detail
}  // namespace rt
