#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <protozero/pbf_writer.hpp>

#include <rt/core/error.hpp>
#include <rt/core/shape.hpp>
#include <rt/io/fields.hpp>
#include <rt/io/printable.hpp>

/// The protobuf messages that describe a saved function, as docs/saving.md numbers their fields.
/// Records borrow their text, and keep nested graphs encoded, so that decoding never recurses.
namespace rt::detail::saved {

/// How deep the bodies of control ops and composites may nest.
constexpr int deepest_nesting = 32;
constexpr std::size_t largest_description = INT32_MAX;
/// A reader may skip a field from here on. It refuses any other that it does not know.
constexpr std::uint32_t first_optional_field = 100;

/// A graph numbers its values: its parameters, its captures, and then the results of each op.
using ValueIds = std::vector<std::uint64_t>;

struct OpRecord {
  std::string_view name{};
  ValueIds inputs{};
  std::vector<Spec> results{};
  Dims ints{};
  DType dtype = float32;
  std::uint64_t number = 0;   ///< The bits of a constant, or which variable.
  std::string_view device{};  ///< Empty for the device of its graph.
  std::string_view label{};   ///< The name that a user gave the op.
  std::vector<std::string_view> bodies{};
  bool has_gradient_rule = false;
};

struct GraphRecord {
  ValueIds captures{};  ///< Values of the graph around it.
  std::vector<std::string_view> ops{};
  ValueIds outputs{};
};

struct WeightRecord {
  Spec spec{};
  std::string_view device{};
};

struct FunctionRecord {
  std::vector<Spec> inputs{};
  std::vector<WeightRecord> tensors{};
  std::vector<WeightRecord> variables{};
  std::string_view graph{};

  /// In the order of their elements in the file.
  [[nodiscard]] std::vector<Spec> weight_specs() const {
    std::vector<Spec> specs;
    for (const auto* weights : {&tensors, &variables}) {
      for (const WeightRecord& weight : *weights) specs.push_back(weight.spec);
    }
    return specs;
  }
};

template <class... Parts>
[[noreturn]] void refuse_unknown(const Parts&... what) {
  fail(Code::unimplemented, "the file has ", what...,
       ", which this rt does not know; load it with a newer rt");
}

/// Writes one message. What is empty or zero is left out.
class Encoder {
 public:
  Encoder& add(std::uint32_t field, std::string_view bytes) {
    if (bytes.size() > largest_description) refuse_size();
    if (!bytes.empty()) writer().add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }
  Encoder& add(std::uint32_t field, std::uint64_t number) {
    if (number != 0) writer().add_uint64(field, number);
    return *this;
  }
  Encoder& add(std::uint32_t field, const ValueIds& ids) {
    writer().add_packed_uint64(field, ids.begin(), ids.end());
    return *this;
  }
  Encoder& add_ints(std::uint32_t field, const Dims& dims) {
    writer().add_packed_sint64(field, dims.begin(), dims.end());
    return *this;
  }
  Encoder& add(std::uint32_t field, const Spec& spec) {
    return add(field, Encoder().add(1, to_string(spec.dtype)).add_ints(2, spec.shape).finish());
  }
  Encoder& add(std::uint32_t field, const WeightRecord& weight) {
    return add(field, Encoder().add(1, weight.spec).add(2, weight.device).finish());
  }
  /// No element encodes to nothing, so none is left out.
  template <class T>
  Encoder& add_each(std::uint32_t field, const std::vector<T>& elements) {
    for (const T& element : elements) add(field, element);
    return *this;
  }

  std::string finish() {
    if (bytes_.size() > largest_description) refuse_size();
    return std::move(bytes_);
  }

 private:
  [[noreturn]] static void refuse_size() {
    fail(Code::resource_exhausted, "the ops of the function take more than 2 GiB to describe");
  }

  protozero::pbf_writer writer() { return protozero::pbf_writer(bytes_); }

  std::string bytes_;
};

inline std::string encode(const OpRecord& op) {
  Encoder out;
  out.add(1, op.name).add(2, op.inputs).add_each(3, op.results).add_ints(4, op.ints);
  if (op.dtype != float32) out.add(5, to_string(op.dtype));
  out.add(6, op.number).add(7, op.device).add(8, op.label).add_each(9, op.bodies);
  return out.add(10, op.has_gradient_rule ? 1U : 0U).finish();
}

inline std::string encode(const GraphRecord& graph) {
  return Encoder().add(1, graph.captures).add_each(2, graph.ops).add(3, graph.outputs).finish();
}

inline std::string encode(const FunctionRecord& function) {
  Encoder out;
  out.add_each(1, function.inputs).add_each(2, function.tensors).add_each(3, function.variables);
  return out.add(4, function.graph).finish();
}

/// The fields of one message of a saved function.
class Decoder : public Fields {
 public:
  using Fields::Fields;

  /// The number of the next field that may not be skipped, or 0 at the end.
  std::uint32_t next_required() {
    for (; next(); skip()) {
      if (field() < first_optional_field) return field();
    }
    return 0;
  }

  [[noreturn]] void refuse_field() const { refuse_unknown(place()); }

  void append_to(ValueIds& ids) {
    for (const std::uint64_t id : as(Wire::length_delimited).get_packed_uint64()) ids.push_back(id);
  }
  void append_to(Dims& dims) {
    for (const std::int64_t n : as(Wire::length_delimited).get_packed_sint64()) dims.push_back(n);
  }
};

inline DType dtype_named(std::string_view name) {
  for (int index = 0; index <= static_cast<int>(float64); ++index) {
    if (to_string(static_cast<DType>(index)) == name) return static_cast<DType>(index);
  }
  if (name.empty()) fail(Code::invalid_argument, "a dtype is missing");
  refuse_unknown("the dtype \"", printable(name), '"');
}

inline Spec decode_spec(std::string_view bytes) {
  std::string_view dtype;
  Shape shape;
  Decoder in("a Spec", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: dtype = in.bytes(); break;
      case 2: in.append_to(shape); break;
      default: in.refuse_field();
    }
  }
  check_shape("a value", shape);
  return {dtype_named(dtype), shape};
}

inline WeightRecord decode_weight(std::string_view bytes) {
  std::string_view spec;
  std::string_view device;
  Decoder in("a Weight", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: spec = in.bytes(); break;
      case 2: device = in.bytes(); break;
      default: in.refuse_field();
    }
  }
  return {decode_spec(spec), device};
}

inline OpRecord decode_op(std::string_view bytes) {
  OpRecord op;
  Decoder in("an Op", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: op.name = in.bytes(); break;
      case 2: in.append_to(op.inputs); break;
      case 3: op.results.push_back(decode_spec(in.bytes())); break;
      case 4: in.append_to(op.ints); break;
      case 5: op.dtype = dtype_named(in.bytes()); break;
      case 6: op.number = in.number(); break;
      case 7: op.device = in.bytes(); break;
      case 8: op.label = in.bytes(); break;
      case 9: op.bodies.push_back(in.bytes()); break;
      case 10: op.has_gradient_rule = in.number() != 0; break;
      default: in.refuse_field();
    }
  }
  return op;
}

inline GraphRecord decode_graph(std::string_view bytes) {
  GraphRecord graph;
  Decoder in("a Graph", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: in.append_to(graph.captures); break;
      case 2: graph.ops.push_back(in.bytes()); break;
      case 3: in.append_to(graph.outputs); break;
      default: in.refuse_field();
    }
  }
  return graph;
}

inline FunctionRecord decode_function(std::string_view bytes) {
  FunctionRecord function;
  Decoder in("the Function", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: function.inputs.push_back(decode_spec(in.bytes())); break;
      case 2: function.tensors.push_back(decode_weight(in.bytes())); break;
      case 3: function.variables.push_back(decode_weight(in.bytes())); break;
      case 4: function.graph = in.bytes(); break;
      default: in.refuse_field();
    }
  }
  return function;
}

}  // namespace rt::detail::saved
