#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include <rt/control/body.hpp>

namespace rt::detail {

inline bool is_nonlinear_scatter(const Operation& operation) {
  return operation.op == Op::scatter_add && operation.combine() != Combine::add &&
         operation.combine() != Combine::replace;
}

/// While it lives, refuses any op that is not linear in what depends on the given tensors. It takes
/// custom kernels and control ops on trust.
class LinearityCheck final : public AbstractContext {
 public:
  LinearityCheck(std::string_view rule, Tensors variables)
      : AbstractContext(runtime_of(variables[0])),
        rule_(rule),
        scope_(runtime(), {.context = this}) {
    mark(variables);
  }

  [[nodiscard]] Kind kind() const override { return Kind::tape; }

  // NOLINTNEXTLINE(*-no-recursion): only as deep as composites nest
  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    std::size_t count = 0;
    for (const Tensor* input : inputs) count += depends(*input) ? 1U : 0U;
    parent().execute(operation, inputs, outputs);
    if (count == 0) return;
    if (operation.composite == nullptr && !is_linear(operation, inputs, count)) {
      fail(Code::invalid_argument, rule_,
           ": forward mode needs a gradient rule that is linear in "
           "the gradient, and this one applies ",
           operation.name(), " to it; use reverse mode");
    }
    if (operation.op == Op::composite && operation.composite->decompose != nullptr) {
      TensorList parts(outputs.size());
      operation.composite->decompose(operation, inputs, parts);
    }
    mark(outputs);
  }

  Tensor read(const Variable& variable) override { return parent().read(variable); }
  void assign(const Variable& variable, const Tensor& value) override {
    parent().assign(variable, value);
  }

 private:
  AbstractContext& parent() { return runtime().beneath(scope_.frame()); }

  [[nodiscard]] bool depends(const Tensor& x) const {
    return marks_.find(&x.state()) != IndexMap::absent;
  }

  void mark(Tensors tensors) {
    for (const Tensor& tensor : tensors) marks_.set(&tensor.state(), 0);
    append(marked_, tensors);
  }

  [[nodiscard]] bool is_linear(const Operation& operation, Inputs inputs, std::size_t count) const {
    switch (operation.op) {
      case Op::multiply:
      case Op::matmul: return count == 1;
      case Op::divide: return !depends(*inputs[1]);
      case Op::cast: return is_floating(operation.dtype);
      case Op::stop_gradient: return false;
      case Op::scatter_add: return !is_nonlinear_scatter(operation);
      case Op::copy:
      case Op::negative:
      case Op::add:
      case Op::subtract:
      case Op::where:
      case Op::sum: return true;
      default: return !is_elementwise(operation.op) && !is_reduction(operation.op);
    }
  }

  std::string_view rule_;
  IndexMap marks_;
  TensorList marked_;  ///< Keeps their addresses from being reused.
  Scope scope_;
};

}  // namespace rt::detail
