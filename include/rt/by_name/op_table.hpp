#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include <rt/api.hpp>
#include <rt/by_name/arguments.hpp>
#include <rt/by_name/attributes.hpp>

namespace rt::detail {

/// A public op under its C++ name.
struct NamedOp {
  std::string_view name;
  OpSignature signature;
  Tensor (*call)(const OpArguments&) = nullptr;
};

// The rows are written in this namespace, where an attribute goes by its bare name.
namespace attribute {

using Args = const OpArguments&;

template <Tensor (*F)(const Tensor&)>
constexpr NamedOp unary_op(std::string_view name) {
  return {name, {1}, [](Args a) { return F(a.tensor(0)); }};
}

template <Tensor (*F)(const Operand&, const Operand&)>
constexpr NamedOp binary_op(std::string_view name) {
  return {name, {2}, [](Args a) { return F(a.operand(0), a.operand(1)); }};
}

template <Tensor (*F)(const Tensor&, const Operand&, const Operand&)>
constexpr NamedOp ternary_op(std::string_view name) {
  return {name, {3}, [](Args a) { return F(a.tensor(0), a.operand(1), a.operand(2)); }};
}

template <Tensor (*F)(const Tensor&, DType)>
constexpr NamedOp conversion_op(std::string_view name) {
  return {name, {1, dtype}, [](Args a) { return F(a.tensor(0), a.dtype()); }};
}

template <auto F, AttributeSet Key>
constexpr NamedOp list_op(std::string_view name) {
  return {name, {1, Key}, [](Args a) { return F(a.tensor(0), a.list(Key)); }};
}

template <Tensor (*F)(const Tensor&, std::int64_t)>
constexpr NamedOp axis_op(std::string_view name) {
  return {name, {1, axis}, [](Args a) { return F(a.tensor(0), a.integer(axis)); }};
}

template <Tensor (*F)(const Tensor&, std::int64_t)>
constexpr NamedOp last_axis_op(std::string_view name) {
  return {name, {1, none, axis}, [](Args a) { return F(a.tensor(0), a.integer(axis, -1)); }};
}

template <Tensor (*F)(const Tensor&, const Tensor&, std::int64_t), std::int64_t DefaultAxis>
constexpr NamedOp gather_op(std::string_view name) {
  return {name, {2, none, axis}, [](Args a) {
            return F(a.tensor(0), a.tensor(1), a.integer(axis, DefaultAxis));
          }};
}

template <Tensor (*F)(const Tensor&, const Over&, Reduced)>
constexpr NamedOp reduction_op(std::string_view name) {
  return {name, {1, none, axes | keepdims}, [](Args a) {
            return F(a.tensor(0), a.over(), a.reduced());
          }};
}

template <Tensor (*Along)(const Tensor&, std::int64_t, Reduced), Tensor (*Flat)(const Tensor&)>
constexpr NamedOp search_op(std::string_view name) {
  const auto call = [](Args a) {
    const Tensor x = a.tensor(0);
    if (a.has(axis)) return Along(x, a.integer(axis), a.reduced());
    return a.reduced() == dropdims ? Flat(x) : rt::reshape(Flat(x), Shape::filled(x.rank(), 1));
  };
  return {name, {1, none, axis | keepdims}, call};
}

template <Tensor (AbstractContext::*F)(const Shape&, DType)>
constexpr NamedOp creation_op(std::string_view name) {
  return {name, {0, shape, dtype}, [](Args a) { return (a.context().*F)(a.shape(), a.dtype()); }};
}

template <Tensor (*F)(std::span<const Tensor>, std::int64_t)>
constexpr NamedOp joining_op(std::string_view name) {
  const auto call = [](Args a) {
    TensorList parts;
    while (parts.size() < a.input_count()) parts.push_back(a.tensor(parts.size()));
    return F(parts, a.integer(axis, 0));
  };
  return {name, {OpSignature::any_count, none, axis}, call};
}

/// Each signature is the input count, the required attributes and the optional ones.
constexpr auto op_rows() {
  return std::to_array<NamedOp>({
      unary_op<rt::abs>("abs"),
      binary_op<rt::add>("add"),
      {"arange",
       {0, size, dtype},
       [](Args a) { return a.context().arange(a.integer(size), a.dtype(int64)); }},
      search_op<rt::argmax, rt::argmax>("argmax"),
      search_op<rt::argmin, rt::argmin>("argmin"),
      conversion_op<rt::astype>("astype"),
      conversion_op<rt::bitcast>("bitcast"),
      binary_op<rt::bitwise_and>("bitwise_and"),
      binary_op<rt::bitwise_left_shift>("bitwise_left_shift"),
      binary_op<rt::bitwise_or>("bitwise_or"),
      binary_op<rt::bitwise_right_shift>("bitwise_right_shift"),
      binary_op<rt::bitwise_xor>("bitwise_xor"),
      list_op<rt::broadcast_to, shape>("broadcast_to"),
      unary_op<rt::ceil>("ceil"),
      ternary_op<rt::clip>("clip"),
      {"compress",
       {2, none, axis},
       [](Args a) {
         const Tensor x = a.tensor(0);
         return rt::compress(x, a.tensor(1), a.integer(axis, 0));
       }},
      joining_op<rt::concat>("concat"),
      unary_op<rt::cos>("cos"),
      binary_op<rt::divide>("divide"),
      binary_op<rt::equal>("equal"),
      unary_op<rt::exp>("exp"),
      axis_op<rt::expand_dims>("expand_dims"),
      axis_op<rt::flip>("flip"),
      unary_op<rt::floor>("floor"),
      binary_op<rt::floor_divide>("floor_divide"),
      {"full",
       {0, shape | value, dtype},
       [](Args a) { return a.context().full(a.shape(), a.value().number, a.dtype()); }},
      {"full_like",
       {1, value},
       [](Args a) { return rt::full_like(a.tensor(0), a.value().number); }},
      binary_op<rt::greater>("greater"),
      binary_op<rt::greater_equal>("greater_equal"),
      unary_op<rt::isnan>("isnan"),
      binary_op<rt::less>("less"),
      binary_op<rt::less_equal>("less_equal"),
      unary_op<rt::log>("log"),
      last_axis_op<rt::log_softmax>("log_softmax"),
      unary_op<rt::logical_not>("logical_not"),
      {"matmul", {2}, [](Args a) { return rt::matmul(a.tensor(0), a.tensor(1)); }},
      unary_op<rt::matrix_transpose>("matrix_transpose"),
      reduction_op<rt::max>("max"),
      binary_op<rt::maximum>("maximum"),
      reduction_op<rt::mean>("mean"),
      reduction_op<rt::min>("min"),
      binary_op<rt::minimum>("minimum"),
      binary_op<rt::multiply>("multiply"),
      unary_op<rt::negative>("negative"),
      creation_op<&AbstractContext::normal>("normal"),
      binary_op<rt::not_equal>("not_equal"),
      {"one_hot",
       {1, classes, dtype},
       [](Args a) { return rt::one_hot(a.tensor(0), a.integer(classes), a.dtype()); }},
      creation_op<&AbstractContext::ones>("ones"),
      unary_op<rt::ones_like>("ones_like"),
      list_op<rt::permute_dims, axes>("permute_dims"),
      binary_op<rt::pow>("pow"),
      reduction_op<rt::prod>("prod"),
      unary_op<rt::relu>("relu"),
      list_op<rt::reshape, shape>("reshape"),
      unary_op<rt::round>("round"),
      unary_op<rt::rsqrt>("rsqrt"),
      {"scalar",
       {0, value, dtype},
       [](Args a) { return a.context().full({}, a.value().number, a.dtype(a.value().dtype)); }},
      {"scatter_add",
       {3, none, axis},
       [](Args a) {
         const Tensor x = a.tensor(0);
         return rt::scatter_add(x, a.tensor(1), a.tensor(2, x.dtype()), a.integer(axis, -1));
       }},
      unary_op<rt::sigmoid>("sigmoid"),
      unary_op<rt::sin>("sin"),
      {"slice",
       {1, axis | start | stop, step},
       [](Args a) {
         return rt::slice(a.tensor(0), a.integer(axis), a.integer(start), a.integer(stop),
                          a.integer(step, 1));
       }},
      last_axis_op<rt::softmax>("softmax"),
      unary_op<rt::sqrt>("sqrt"),
      unary_op<rt::square>("square"),
      list_op<rt::squeeze, axes>("squeeze"),
      joining_op<rt::stack>("stack"),
      unary_op<rt::stop_gradient>("stop_gradient"),
      binary_op<rt::subtract>("subtract"),
      reduction_op<rt::sum>("sum"),
      gather_op<rt::take, 0>("take"),
      gather_op<rt::take_along_axis, -1>("take_along_axis"),
      unary_op<rt::tanh>("tanh"),
      unary_op<rt::trunc>("trunc"),
      creation_op<&AbstractContext::uniform>("uniform"),
      {"update_slice",
       {2, axis | start},
       [](Args a) {
         return rt::update_slice(a.tensor(0), a.tensor(1), a.integer(axis), a.integer(start));
       }},
      ternary_op<rt::where>("where"),
      creation_op<&AbstractContext::zeros>("zeros"),
      unary_op<rt::zeros_like>("zeros_like"),
  });
}

}  // namespace attribute

/// Sorted by name.
inline std::span<const NamedOp> named_ops() {
  static constexpr auto rows = attribute::op_rows();
  static_assert(std::ranges::is_sorted(rows, {}, &NamedOp::name), "keep the rows sorted by name");
  return rows;
}

/// Null if no op has the name.
inline const NamedOp* find_named_op(std::string_view name) {
  const std::span<const NamedOp> ops = named_ops();
  const auto found = std::ranges::lower_bound(ops, name, {}, &NamedOp::name);
  return found != ops.end() && found->name == name ? &*found : nullptr;
}

}  // namespace rt::detail
