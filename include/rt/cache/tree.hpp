#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <rt/core/abstract_function.hpp>

/// The arguments and results of a jitted function are trees: ranges, tuples and optionals, with
/// tensors, variables and constants as leaves.
namespace rt::detail {

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
concept OptionalLike = requires(T value) {
  value.has_value();
  value.reset();
  *value;
};

template <class T>
concept Text = std::is_convertible_v<const T&, std::string_view>;

/// A value that its bytes describe wholly. A constant expression can make one from bytes only if
/// there is no pointer or reference anywhere in it.
template <class T>
concept PlainValue = std::is_function_v<std::remove_pointer_t<T>> || requires {
  typename std::bool_constant<(static_cast<void>(std::bit_cast<T>(std::array<char, sizeof(T)>{})),
                               true)>;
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

inline void add_bytes(FlatArguments& flat, const void* data, std::size_t size) {
  for (std::size_t offset = 0; offset < size; offset += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(data) + offset,
                size - offset < 8 ? size - offset : 8);
    flat.constants.push_back(word);
  }
}

/// Constants are compared by their bytes, so 0.0 and -0.0 differ and a NaN equals itself.
template <class T>
void add_leaf(FlatArguments& flat, const T& leaf) {
  if constexpr (std::is_same_v<T, Tensor>) {
    flat.tensors.push_back(&leaf);
  } else if constexpr (std::is_same_v<T, Variable>) {
    flat.variables.push_back({flat.tensors.size() + flat.variables.size(), &leaf});
  } else if constexpr (Text<T>) {
    const std::string_view text = leaf;
    flat.constants.push_back(text.size());
    add_bytes(flat, text.data(), text.size());
  } else if constexpr (!std::is_empty_v<T>) {
    static_assert(PlainValue<T>,
                  "rt::jit takes tensors, variables, text and trivially copyable values with no "
                  "pointer in them, and containers and tuples of those; capture anything else");
    T copy = leaf;
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&copy);
#endif
    add_bytes(flat, static_cast<const void*>(&copy), sizeof(T));
  }
}

template <class Tree>
void flatten(const Tree& tree, FlatArguments& flat) {
  static_assert(Text<Tree> || !std::is_array_v<Tree>,
                "pass rt::jit a std::array, and not a C array");
  const auto add = [&]<class Leaf>(Leaf& leaf) {
    // Tracing replaces the handles in a copy of the tree, and a copy of a span is not one.
    static_assert(!AnyOf<Leaf, Tensor, Variable>,
                  "pass tensors and variables to rt::jit in a container, and not in a span");
    add_leaf(flat, leaf);
  };
  walk(tree, add, [&](std::size_t length) { flat.constants.push_back(length); });
}

}  // namespace rt::detail
