#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <rt/core/abstract_function.hpp>

/// What functions take and return are trees: ranges, tuples, optionals and adapted structs, with
/// tensors, variables and constants as leaves.
namespace rt::detail {

template <class T>
// NOLINTNEXTLINE(modernize-type-traits): the variable would be a hard error
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
concept OptionalLike = requires(T value) {
  value.has_value();
  value.reset();
  *value;
};

template <class T>
concept Text = std::is_convertible_v<const T&, std::string_view>;

/// <rt/structs.hpp> gives this `for_each(value, visit)`, for each struct that Hana knows.
template <class T>
struct Members {};

/// The same for one of rt's own structs, from pointers to its members.
template <auto... Pointers>
struct ListedMembers {
  static constexpr bool is_adapted = true;

  template <class Value, class Visit>
  static void for_each(Value& value, const Visit& visit) {
    (visit(value.*Pointers), ...);
  }
};

/// Calls `leaf` on each leaf in order, and `branch` with the length of each range or optional.
template <class Tree, class Leaf, class Branch>
void walk(Tree& tree, const Leaf& leaf, const Branch& branch) {
  using Plain = std::remove_const_t<Tree>;
  if constexpr (std::ranges::forward_range<Plain> && !Text<Plain>) {
    branch(static_cast<std::size_t>(std::ranges::distance(tree)));
    for (auto&& child : tree) walk(child, leaf, branch);
  } else if constexpr (TupleLike<Plain>) {
    std::apply([&](auto&... children) { (walk(children, leaf, branch), ...); }, tree);
  } else if constexpr (OptionalLike<Plain>) {
    branch(tree.has_value() ? 1 : 0);
    if (tree.has_value()) walk(*tree, leaf, branch);
  } else if constexpr (requires { Members<Plain>::is_adapted; }) {
    Members<Plain>::for_each(tree, [&](auto& member) { walk(member, leaf, branch); });
  } else {
    leaf(tree);
  }
}

/// Calls `visit` on each leaf of type `T`.
template <class T, class Tree, class Visit>
void for_each_leaf(Tree& tree, const Visit& visit) {
  const auto leaf = [&]<class Found>(Found& found) {
    if constexpr (std::is_same_v<std::remove_const_t<Found>, T>) visit(found);
  };
  walk(tree, leaf, [](std::size_t /*length*/) {});
}

template <class Tree>
TensorList tensors_of(const Tree& tree) {
  TensorList tensors;
  for_each_leaf<Tensor>(tree, [&](const Tensor& leaf) { tensors.push_back(leaf); });
  return tensors;
}

/// `tree` with the first few of `tensors` in place of its own.
template <class Tree>
Tree with_tensors(Tree tree, std::span<const Tensor> tensors) {
  const Tensor* next = tensors.data();
  for_each_leaf<Tensor>(tree, [&](Tensor& leaf) { leaf = *next++; });
  return tree;
}

/// A tree of values, in which a lone variable stands for its value.
template <class T>
using ValueOf =
    std::conditional_t<std::is_same_v<std::decay_t<T>, Variable>, Tensor, std::decay_t<T>>;

}  // namespace rt::detail
