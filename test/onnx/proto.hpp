#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include <protozero/pbf_writer.hpp>

/// Writes ONNX messages. Each function gives one field, and fields join by `+`.
namespace rt::test::proto {

using Text = std::string;
using Names = std::initializer_list<Text>;
using Sizes = std::vector<std::int64_t>;

enum Type : std::uint8_t {
  f32 = 1,
  i32 = 6,
  i64 = 7,
  text = 8,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12
};

inline Text field(std::uint32_t number, const Text& bytes) {
  Text out;
  protozero::pbf_writer(out).add_bytes(number, bytes);
  return out;
}

inline Text number(std::uint32_t its_field, std::int64_t value) {
  Text out;
  protozero::pbf_writer(out).add_int64(its_field, value);
  return out;
}

inline Text numbers(std::uint32_t its_field, const Sizes& values) {
  Text out;
  for (const std::int64_t value : values) out += number(its_field, value);
  return out;
}

inline Text names(std::uint32_t its_field, Names all) {
  Text out;
  for (const Text& name : all) out += field(its_field, name);
  return out;
}

template <class T>
Text raw(const std::vector<T>& values) {
  return {std::bit_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// `data` is the fields that hold or locate its elements.
inline Text initializer(const Text& name, Type type, const Sizes& shape, const Text& data) {
  return field(5, numbers(1, shape) + number(2, type) + field(8, name) + data);
}
inline Text floats(const Text& name, const Sizes& shape, const std::vector<float>& values) {
  return initializer(name, f32, shape, field(9, raw(values)));
}
inline Text integers(const Text& name, const Sizes& shape, const Sizes& values) {
  return initializer(name, i64, shape, numbers(7, values));
}
inline Text stored_in(const Text& location, const Text& offset = "0") {
  return number(14, 1) + field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset));
}

/// A size of -1 is named "n".
inline Text value(const Text& name, Type type, const Sizes& shape) {
  Text axes;
  for (const std::int64_t size : shape)
    axes += field(1, size < 0 ? field(2, "n") : number(1, size));
  return field(1, name) + field(2, field(1, number(1, type) + field(2, axes)));
}
inline Text input(const Text& name, Type type = f32, const Sizes& shape = {-1}) {
  return field(11, value(name, type, shape));
}
inline Text output(const Text& name, Type type = f32) { return field(12, value(name, type, {-1})); }

inline Text attribute(const Text& name, const Text& content) {
  return field(5, field(1, name) + content);
}
inline Text with_ints(const Text& name, const Sizes& values) {
  return attribute(name, numbers(8, values));
}
inline Text with_floats(const Text& name, const std::vector<float>& values) {
  return attribute(name, field(7, raw(values)));
}
inline Text with_text(const Text& name, const Text& word) {
  return attribute(name, field(4, word));
}
inline Text with_graph(const Text& name, const Text& graph) {
  return attribute(name, field(6, graph));
}
inline Text in_domain(const Text& name) { return field(7, name); }

inline Text bare_node(const Text& type, Names inputs, Names outputs, const Text& more = {}) {
  return names(1, inputs) + names(2, outputs) + field(4, type) + more;
}
inline Text node(const Text& type, Names inputs, Names outputs, const Text& more = {}) {
  return field(1, bare_node(type, inputs, outputs, more));
}

/// From x to y, in the domain "local".
inline Text function(const Text& name, Names bare_nodes, const Text& more = {}) {
  return field(25, field(1, name) + field(10, "local") + field(4, "x") + field(5, "y") +
                       names(7, bare_nodes) + more);
}

inline Text model(const Text& graph, std::int64_t opset = 18) {
  return number(1, 8) + field(7, graph) + field(8, number(2, opset));
}

}  // namespace rt::test::proto
