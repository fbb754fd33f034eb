#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/by_name/arguments.hpp>
#include <rt/by_name/attributes.hpp>
#include <rt/by_name/op_table.hpp>
#include <rt/by_name/registry.hpp>

namespace rt {

/// One call of an op or a registered function, by name. It owns what it is given and keeps its
/// context alive. A method that throws leaves it as it was.
class OpCall {
 public:
  /// Throws with `Code::not_found` unless the name is one of `op_names(context)`.
  OpCall(AbstractContext& context, std::string_view name) : arguments_(context.runtime()) {
    resolve(name);
  }

  /// Appends an input. A variable is read at each `execute`.
  OpCall& input(Tensor tensor) {
    check_owner(tensor.state().runtime);
    arguments_.add(std::move(tensor));
    return *this;
  }
  OpCall& input(const Variable& variable) {
    check_owner(&*variable.state().runtime);
    arguments_.add(variable);
    return *this;
  }
  OpCall& input(Scalar number) {
    arguments_.add(number);
    return *this;
  }
  OpCall& inputs(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) check_owner(tensor.state().runtime);
    for (const Tensor& tensor : tensors) arguments_.add(tensor);
    return *this;
  }

  /// Sets an attribute, or replaces it.
  template <Element T>
  OpCall& attribute(std::string_view name, T number) {
    return set(name, detail::AttributeValue::of_number(number, dtype_of<T>()));
  }
  OpCall& attribute(std::string_view name, Scalar number) {
    return set(name, detail::AttributeValue::of_number(number, number.kind()));
  }
  OpCall& attribute(std::string_view name, DType dtype) {
    return set(name, {.type = detail::AttributeType::dtype, .dtype = dtype});
  }
  OpCall& attribute(std::string_view name, const Dims& list) {
    return set(name, {.type = detail::AttributeType::list, .list = list});
  }
  OpCall& attribute(std::string_view name, std::initializer_list<std::int64_t> list) {
    return attribute(name, Dims(list));
  }

  /// Executes as if inside `context.on(device)`.
  OpCall& on(const AbstractDevice& device) {
    request_ = {&context().own(device)};
    return *this;
  }
  OpCall& on(std::string_view device_name) {
    request_ = context().runtime().request(device_name);
    return *this;
  }

  /// Forgets the inputs, the attributes and the device.
  OpCall& reset() {
    arguments_.clear();
    request_ = {};
    return *this;
  }
  /// The same, and turns to another op.
  OpCall& reset(std::string_view name) {
    resolve(name);
    return reset();
  }

  /// Sends the op where the calling thread's ops are going: to a tape, a trace or a device. A
  /// registered name is looked up each time.
  std::vector<Tensor> execute() const {  // NOLINT(*-use-nodiscard): a function may only assign
    if (!request_.is_set()) return dispatch();
    const Scope scope(context().runtime(), {.request = request_});
    return dispatch();
  }

 private:
  [[nodiscard]] AbstractContext& context() const { return arguments_.context(); }
  [[nodiscard]] std::string_view op_name() const {
    return builtin_ != nullptr ? builtin_->name : registered_name_;
  }

  void resolve(std::string_view name) {
    const detail::NamedOp* builtin = detail::find_named_op(name);
    const detail::OpSignature signature =
        builtin != nullptr ? builtin->signature : look_up(name)->signature;
    if (builtin == nullptr) registered_name_ = name;
    builtin_ = builtin;
    signature_ = signature;
  }

  [[nodiscard]] std::shared_ptr<const detail::Registered> look_up(std::string_view name) const {
    if (auto found = detail::find_registered(context().runtime(), name)) return found;
    fail(Code::not_found, "no op or registered function is named \"", name,
         "\"; rt::op_names lists them");
  }

  void check_owner(const detail::Runtime* owner) const {
    if (owner == &context().runtime()) return;
    fail(Code::invalid_argument, op_name(), ": an input belongs to another context");
  }

  OpCall& set(std::string_view name, const detail::AttributeValue& value) {
    const detail::AttributeSet key = detail::find_attribute(name);
    check_known(signature_, key, name);
    if (!value.fits(first_of(key).type)) {
      refuse(signature_, "the attribute \"", name, "\" was given ",
             detail::describe_type(value.type));
    }
    arguments_.set(key, value);
    return *this;
  }

  [[nodiscard]] std::vector<Tensor> dispatch() const {
    if (builtin_ != nullptr) {
      check(signature_);
      std::vector<Tensor> outputs(1);
      outputs[0] = builtin_->call(arguments_);
      return outputs;
    }
    const std::shared_ptr<const detail::Registered> registered = look_up(registered_name_);
    const auto& [signature, function, composite] = *registered;
    if (function) function->state().check_count(op_name(), arguments_.input_count());
    check(signature);
    return function ? call_function(*function) : call_composite(*composite);
  }

  [[nodiscard]] std::vector<Tensor> call_function(const Function& function) const {
    std::vector<Tensor> tensors;
    tensors.reserve(function.inputs().size());
    for (const Spec& spec : function.inputs()) {
      tensors.push_back(arguments_.tensor(tensors.size(), spec.dtype));
    }
    return function.state().call(op_name(), tensors);
  }

  [[nodiscard]] std::vector<Tensor> call_composite(const Composite& composite) const {
    detail::TensorList tensors(arguments_.input_count());
    InlineVector<const Tensor*, 4> borrowed;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Operand input = arguments_.operand(i);
      const Operand beside = input.is_number() ? arguments_.leader_of(i) : input;
      tensors[i] = arguments_.tensor(i, detail::common_dtype(beside, input));
      borrowed.push_back(&tensors[i]);
    }
    const Operation operation{.op = Op::composite,
                              .dtype = arguments_.dtype(),
                              .composite = &composite,
                              .ints = arguments_.list(detail::attribute::ints)};
    std::vector<Tensor> outputs(composite.outputs);
    context().execute(operation, borrowed, outputs);
    return outputs;
  }

  void check(const detail::OpSignature& signature) const {
    if (signature.inputs != detail::OpSignature::any_count &&
        signature.inputs != arguments_.input_count()) {
      refuse(signature, "the input count is ", arguments_.input_count());
    }
    if (const detail::AttributeSet missing = signature.required & ~arguments_.given()) {
      refuse(signature, "the attribute \"", first_of(missing).name, "\" is missing");
    }
    // A name may have been registered anew since its attributes were set.
    if (const detail::AttributeSet extra = arguments_.given() & ~signature.accepted()) {
      check_known(signature, extra, first_of(extra).name);
    }
  }

  void check_known(const detail::OpSignature& signature, detail::AttributeSet key,
                   std::string_view name) const {
    if ((signature.accepted() & key) == 0) refuse(signature, "has no attribute \"", name, '"');
  }

  static const detail::AttributeKind& first_of(detail::AttributeSet set) {
    return detail::attribute_kinds.at(static_cast<std::size_t>(std::countr_zero(set)));
  }

  template <class... Parts>
  [[noreturn, gnu::cold]] void refuse(const detail::OpSignature& signature,
                                      const Parts&... fault) const {
    fail(Code::invalid_argument, op_name(), ": ", fault..., "; it takes ", signature);
  }

  detail::OpArguments arguments_;
  const detail::NamedOp* builtin_ = nullptr;  ///< Null for a registered name.
  std::string registered_name_;
  detail::OpSignature signature_;
  detail::DeviceRequest request_;
};

}  // namespace rt
