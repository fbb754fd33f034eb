#pragma once

#include <algorithm>
#include <span>

#include <rt/core/abstract_function.hpp>
#include <rt/core/context.hpp>
#include <rt/core/variable.hpp>

namespace rt::detail {

/// The context that users hold. Like an op, it goes to the calling thread's innermost tape or
/// trace, so it stays valid while those come and go.
class ForwardingContext : public AbstractContext {
 public:
  explicit ForwardingContext(Runtime& owner) : AbstractContext(owner) {}

  [[nodiscard]] Kind kind() const override { return runtime().current().kind(); }

  /// An output may be the same handle as an input, and is left alone if the op fails.
  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) final {
    TensorList results(outputs.size());
    runtime().current().execute(operation, inputs, results);
    std::ranges::move(results, outputs.begin());
  }

  Tensor read(const Variable& variable) final { return variable.read(); }
  void assign(const Variable& variable, const Tensor& value) final { variable.assign(value); }
};

}  // namespace rt::detail
