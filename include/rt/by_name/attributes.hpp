#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <rt/core/scalar.hpp>
#include <rt/core/shape.hpp>

namespace rt::detail {

/// One bit for each row of `attribute_kinds`.
using AttributeSet = unsigned;

enum class AttributeType : std::uint8_t { flag, integer, number, list, dtype };

/// A name has one type, whichever op takes it.
struct AttributeKind {
  std::string_view name;
  AttributeType type;
};

[[gnu::visibility("hidden")]] inline constexpr auto attribute_kinds = std::to_array<AttributeKind>({
    {"axes", AttributeType::list},
    {"axis", AttributeType::integer},
    {"shape", AttributeType::list},
    {"ints", AttributeType::list},
    {"size", AttributeType::integer},
    {"classes", AttributeType::integer},
    {"start", AttributeType::integer},
    {"stop", AttributeType::integer},
    {"step", AttributeType::integer},
    {"value", AttributeType::number},
    {"keepdims", AttributeType::flag},
    {"dtype", AttributeType::dtype},
});

/// The set with just this attribute; empty if there is no such name.
constexpr AttributeSet find_attribute(std::string_view name) {
  for (std::size_t i = 0; i < attribute_kinds.size(); ++i) {
    if (attribute_kinds[i].name == name) return 1U << i;
  }
  return 0;
}

namespace attribute {

constexpr AttributeSet none = 0;
constexpr AttributeSet axes = find_attribute("axes");
constexpr AttributeSet axis = find_attribute("axis");
constexpr AttributeSet shape = find_attribute("shape");
constexpr AttributeSet ints = find_attribute("ints");
constexpr AttributeSet size = find_attribute("size");
constexpr AttributeSet classes = find_attribute("classes");
constexpr AttributeSet start = find_attribute("start");
constexpr AttributeSet stop = find_attribute("stop");
constexpr AttributeSet step = find_attribute("step");
constexpr AttributeSet value = find_attribute("value");
constexpr AttributeSet keepdims = find_attribute("keepdims");
constexpr AttributeSet dtype = find_attribute("dtype");

}  // namespace attribute

inline std::string describe_type(AttributeType type) {
  constexpr std::array<std::string_view, 5> names{"a bool", "an integer", "a number",
                                                  "a list of integers", "a dtype"};
  return std::string(names.at(static_cast<std::size_t>(type)));
}

/// The value of an attribute, as it was given.
struct AttributeValue {
  AttributeType type = AttributeType::number;
  Scalar number = 0;
  DType dtype = float32;  ///< For a number, that of its C++ type.
  Dims list{};

  static AttributeValue of_number(Scalar number, DType dtype) {
    if (dtype == bool_) return {AttributeType::flag, number, dtype};
    return {is_floating(dtype) ? AttributeType::number : AttributeType::integer, number, dtype};
  }

  /// As in C++, an integer stands for a list of one.
  [[nodiscard]] bool fits(AttributeType wanted) const {
    if (type == AttributeType::integer && wanted == AttributeType::list) return true;
    return wanted == AttributeType::number ? type <= AttributeType::number : type == wanted;
  }
};

/// What an op takes.
struct OpSignature {
  static constexpr std::size_t any_count = SIZE_MAX;

  std::size_t inputs = 0;
  AttributeSet required = attribute::none;
  AttributeSet optional = attribute::none;

  [[nodiscard]] AttributeSet accepted() const { return required | optional; }

  /// As in "1 input, axis (an integer), keepdims (a bool, optional)".
  [[gnu::cold]] friend std::string to_string(const OpSignature& signature) {
    std::string text = signature.inputs == OpSignature::any_count
                           ? "any inputs"
                           : join(signature.inputs, signature.inputs == 1 ? " input" : " inputs");
    if (signature.accepted() == 0) return text + " and no attributes";
    for (const AttributeKind& kind : attribute_kinds) {
      const AttributeSet key = find_attribute(kind.name);
      if ((signature.accepted() & key) == 0) continue;
      text += join(", ", kind.name, " (", describe_type(kind.type),
                   (signature.optional & key) != 0 ? ", optional)" : ")");
    }
    return text;
  }
};

}  // namespace rt::detail
