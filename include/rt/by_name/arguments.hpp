#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <variant>

#include <rt/by_name/attributes.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/ops/creation.hpp>
#include <rt/ops/operand.hpp>
#include <rt/ops/reduction.hpp>

namespace rt::detail {

/// Owns the inputs and attributes of a call by name, and gives them out as the C++ ops take them.
/// Readers rely on a check against the op's signature.
class OpArguments {
 public:
  using Input = std::variant<Tensor, Variable, Scalar>;

  explicit OpArguments(Runtime& runtime) : runtime_(runtime) {}

  [[nodiscard]] AbstractContext& context() const { return runtime_->forwarder(); }

  template <class T>
  void add(T&& input) {
    inputs_.emplace_back() = std::forward<T>(input);
  }

  void set(AttributeSet key, const AttributeValue& value) {
    if (!has(key)) attributes_.push_back({key, value});
    for (Attribute& known : attributes_) {
      if (known.key == key) known.value = value;
    }
    given_ |= key;
  }

  void clear() {
    while (!inputs_.empty()) inputs_.pop_back();
    while (!attributes_.empty()) attributes_.pop_back();
    given_ = attribute::none;
  }

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }

  [[nodiscard]] Operand operand(std::size_t index) const {
    if (const auto* tensor = std::get_if<Tensor>(&inputs_[index])) return *tensor;
    if (const auto* variable = std::get_if<Variable>(&inputs_[index])) return *variable;
    const auto& number = std::get<Scalar>(inputs_[index]);
    const std::uint64_t bits = number.to_bits(number.kind());
    switch (number.kind()) {
      case bool_: return bits != 0;
      case int64: return static_cast<std::int64_t>(bits);
      case uint64: return bits;
      default: return std::bit_cast<double>(bits);
    }
  }

  /// The first input that is not a number, or else the input at `index`.
  [[nodiscard]] Operand leader_of(std::size_t index) const {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!std::holds_alternative<Scalar>(inputs_[i])) return operand(i);
    }
    return operand(index);
  }

  /// A number becomes a rank-0 tensor of `number_dtype`, beside the first input that has a device.
  [[nodiscard]] Tensor tensor(std::size_t index, DType number_dtype) const {
    if (const auto* given = std::get_if<Tensor>(&inputs_[index])) return *given;
    if (const auto* variable = std::get_if<Variable>(&inputs_[index])) return variable->read();
    return filled(*runtime_, {number_dtype, {}}, std::get<Scalar>(inputs_[index]), first_device());
  }
  /// The same, with a number as bool, int64 or float32.
  [[nodiscard]] Tensor tensor(std::size_t index) const {
    const Operand input = operand(index);
    return tensor(index, common_dtype(input, input));
  }

  [[nodiscard]] AttributeSet given() const { return given_; }
  [[nodiscard]] bool has(AttributeSet key) const { return (given_ & key) != 0; }

  [[nodiscard]] std::int64_t integer(AttributeSet key, std::int64_t fallback = 0) const {
    return has(key) ? static_cast<std::int64_t>(get(key).number.to_bits(int64)) : fallback;
  }
  [[nodiscard]] Dims list(AttributeSet key) const {
    if (!has(key)) return {};
    return get(key).type == AttributeType::list ? get(key).list : Dims{integer(key)};
  }
  [[nodiscard]] DType dtype(DType fallback = float32) const {
    return has(attribute::dtype) ? get(attribute::dtype).dtype : fallback;
  }
  [[nodiscard]] const AttributeValue& value() const { return get(attribute::value); }
  [[nodiscard]] Shape shape() const { return list(attribute::shape); }
  [[nodiscard]] Over over() const {
    return has(attribute::axes) ? Over(list(attribute::axes)) : Over();
  }
  [[nodiscard]] Reduced reduced() const {
    return integer(attribute::keepdims) != 0 ? keepdims : dropdims;
  }

 private:
  struct Attribute {
    AttributeSet key = attribute::none;
    AttributeValue value;
  };

  [[nodiscard]] const AttributeValue& get(AttributeSet key) const {
    for (const Attribute& known : attributes_) {
      if (known.key == key) return known.value;
    }
    fail(Code::internal, "an op read an attribute that its signature does not require");
  }

  [[nodiscard]] const AbstractDevice* first_device() const {
    for (const Input& input : inputs_) {
      if (const auto* given = std::get_if<Tensor>(&input)) return given->state().device;
      if (const auto* variable = std::get_if<Variable>(&input)) return &variable->device();
    }
    return nullptr;
  }

  RuntimeRef runtime_;
  InlineVector<Input, 3> inputs_;
  InlineVector<Attribute, 2> attributes_;
  AttributeSet given_ = attribute::none;
};

}  // namespace rt::detail
