#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include <rt/core/tree.hpp>

/// Turns the arguments of a jitted function into its signature.
namespace rt::detail {

/// A value that its bytes describe wholly. A constant expression can make one from bytes only if
/// there is no pointer or reference anywhere in it.
template <class T>
concept PlainValue = std::is_function_v<std::remove_pointer_t<T>> || requires {
  typename std::bool_constant<(static_cast<void>(std::bit_cast<T>(std::array<char, sizeof(T)>{})),
                               true)>;
};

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
                  "pointer in them, and containers, tuples and structs of those (see "
                  "<rt/structs.hpp>); capture anything else");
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
