#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/io/fields.hpp>
#include <rt/onnx/port.hpp>

/// The messages of onnx.proto, one level at a time. Strings and nested messages are views of the
/// file, so that decoding neither recurses nor copies.
namespace rt::detail::onnx {

using Bytes = std::string_view;

/// The most nodes, names, attributes and the like in one file.
constexpr std::size_t most_entries = std::size_t{1} << 22;

template <class T>
void add_entry(std::vector<T>& list, T entry) {
  if (list.size() == most_entries) {
    fail(Code::invalid_argument, "a list has more than ", most_entries, " entries");
  }
  list.push_back(std::move(entry));
}

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype{};
};

/// By its number in `TensorProto.DataType`.
inline ElementType element_type(std::int64_t code) {
  static constexpr auto types = std::to_array<ElementType>(
      {{"undefined"},      {"", float32},  {"", uint8},      {"", int8},         {"", uint16},
       {"", int16},        {"", int32},    {"", int64},      {"string"},         {"", bool_},
       {"", float16},      {"", float64},  {"", uint32},     {"", uint64},       {"complex64"},
       {"complex128"},     {"", bfloat16}, {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"},
       {"float8e5m2fnuz"}, {"uint4"},      {"int4"},         {"float4e2m1"},     {"float8e8m0"},
       {"uint2"},          {"int2"},       {"float6e2m3"},   {"float6e3m2"}});
  const auto index = static_cast<std::size_t>(code);
  return index < types.size() ? types.at(index) : ElementType{"unknown"};
}

inline DType dtype_from(std::int64_t code) {
  const ElementType type = element_type(code);
  if (!type.dtype) fail(Code::unimplemented, "rt has no dtype ", type.name);
  return *type.dtype;
}

/// A `StringStringEntryProto`.
inline std::pair<Bytes, Bytes> decode_entry(Bytes bytes) {
  std::pair<Bytes, Bytes> entry;
  for (Fields in("an entry", bytes); in.next();) {
    if (in.field() > 2) {
      in.skip();
    } else {
      Bytes& part = in.field() == 1 ? entry.first : entry.second;
      part = in.bytes();
    }
  }
  return entry;
}

struct TensorMessage {
  Bytes whole;
  Bytes name{};
  std::int64_t type = 0;
  Shape shape{};
  std::optional<Bytes> raw{};
  bool is_external = false;
  Bytes location{};
  Bytes offset{};
  Bytes length{};

  static TensorMessage decode(Bytes bytes) {
    TensorMessage tensor{bytes};
    for (Fields in("a tensor", bytes); in.next();) {
      switch (in.field()) {
        case 1: in.each_integer([&](std::int64_t size) { tensor.shape.push_back(size); }); break;
        case 2: tensor.type = in.integer(); break;
        case 8: tensor.name = in.bytes(); break;
        case 9: tensor.raw = in.bytes(); break;
        case 13: tensor.locate(decode_entry(in.bytes())); break;
        case 14: tensor.is_external = in.number() == 1; break;
        default: in.skip();
      }
    }
    check_shape("a tensor", tensor.shape);
    return tensor;
  }

 private:
  void locate(const std::pair<Bytes, Bytes>& entry) {
    if (entry.first == "location") location = entry.second;
    if (entry.first == "offset") offset = entry.second;
    if (entry.first == "length") length = entry.second;
  }
};

/// A single number is a list of one.
struct AttributeMessage {
  Bytes name;
  Bytes reference;  ///< In a function's body: the attribute of the call that this stands for.
  std::vector<std::int64_t> integers;
  std::vector<float> reals;
  std::vector<Bytes> texts;
  std::optional<Bytes> tensor;
  std::optional<Bytes> graph;
  bool is_sparse = false;

  static AttributeMessage decode(Bytes bytes) {
    AttributeMessage attribute;
    std::int64_t type = 0;
    const auto add_integer = [&](std::int64_t each) { attribute.integers.push_back(each); };
    for (Fields in("an attribute", bytes); in.next();) {
      switch (in.field()) {
        case 1: attribute.name = in.bytes(); break;
        case 2:
        case 7: attribute.add_reals(in.fixed_elements(Fields::Wire::fixed32)); break;
        case 3:
        case 8: in.each_integer(add_integer); break;
        case 4:
        case 9: add_entry(attribute.texts, in.bytes()); break;
        case 5: attribute.tensor = in.bytes(); break;
        case 6: attribute.graph = in.bytes(); break;
        case 20: type = in.integer(); break;
        case 21: attribute.reference = in.bytes(); break;
        case 22: attribute.is_sparse = true; [[fallthrough]];
        default: in.skip();
      }
    }
    // Writers that follow proto3 leave out a value of zero.
    if (type == 1 && attribute.reals.empty()) attribute.reals = {0};
    if (type == 2 && attribute.integers.empty()) attribute.integers = {0};
    if (type == 3 && attribute.texts.empty()) attribute.texts.emplace_back();
    return attribute;
  }

 private:
  void add_reals(Bytes bytes) {
    for (; bytes.size() >= sizeof(float); bytes.remove_prefix(sizeof(float))) {
      std::memcpy(&reals.emplace_back(), bytes.data(), sizeof(float));
    }
  }
};

inline Bytes normal_domain(Bytes domain) { return domain == "ai.onnx" ? Bytes() : domain; }

struct NodeMessage {
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
  std::vector<Bytes> attributes;
  Bytes name;
  Bytes type;
  Bytes domain;
  Bytes overload;

  static NodeMessage decode(Bytes bytes) {
    NodeMessage node;
    for (Fields in("a node", bytes); in.next();) {
      switch (in.field()) {
        case 1: add_entry(node.inputs, in.bytes()); break;
        case 2: add_entry(node.outputs, in.bytes()); break;
        case 3: node.name = in.bytes(); break;
        case 4: node.type = in.bytes(); break;
        case 5: add_entry(node.attributes, in.bytes()); break;
        case 7: node.domain = normal_domain(in.bytes()); break;
        case 8: node.overload = in.bytes(); break;
        default: in.skip();
      }
    }
    return node;
  }
};

/// The last field `wanted` of a message, which holds bytes.
inline std::optional<Bytes> find_field(std::string_view name, Bytes bytes, std::uint32_t wanted) {
  std::optional<Bytes> found;
  for (Fields in(name, bytes); in.next();) {
    if (in.field() == wanted) {
      found = in.bytes();
    } else {
      in.skip();
    }
  }
  return found;
}

inline Bytes name_of_value(Bytes value) { return find_field("a value", value, 1).value_or(""); }

/// A `ValueInfoProto`. The port's dtype is left to the caller.
struct PortMessage {
  rt::onnx::Port port;
  bool is_tensor = false;  ///< Or has no type.
  std::int64_t type = 0;

  static PortMessage decode(Bytes bytes) {
    const Bytes declared = find_field("a value", bytes, 2).value_or("");
    const std::optional<Bytes> tensor = find_field("a type", declared, 1);
    PortMessage value{{std::string(name_of_value(bytes))}, tensor || declared.empty()};
    for (Fields in("a type", tensor.value_or("")); in.next();) {
      switch (in.field()) {
        case 1: value.type = in.integer(); break;
        case 2: value.port.shape = decode_shape(in.bytes()); break;
        default: in.skip();
      }
    }
    return value;
  }

  /// With defaults for all that it leaves open.
  [[nodiscard]] Spec spec() const {
    Spec declared{element_type(type).dtype.value_or(float32), {}};
    for (const auto& axis : port.shape.value_or(std::vector<rt::onnx::Dimension>()))
      declared.shape.push_back(axis.size.value_or(0));
    return declared;
  }

 private:
  static rt::onnx::Dimension decode_dimension(Bytes bytes) {
    rt::onnx::Dimension axis;
    for (Fields in("a dimension", bytes); in.next();) {
      switch (in.field()) {
        case 1: axis.size = in.integer(); break;
        case 2: axis.name = in.bytes(); break;
        default: in.skip();
      }
    }
    if (axis.size < 0) axis.size.reset();  // Some exporters write -1 for a size that varies.
    return axis;
  }

  static std::vector<rt::onnx::Dimension> decode_shape(Bytes bytes) {
    std::vector<rt::onnx::Dimension> axes;
    for (Fields in("a shape", bytes); in.next();) {
      if (in.field() != 1) {
        in.skip();
      } else if (axes.size() < max_rank) {
        axes.push_back(decode_dimension(in.bytes()));
      } else {
        fail(Code::unimplemented, "an input or output has more than ", max_rank, " dimensions");
      }
    }
    return axes;
  }
};

/// A graph, or the body of a function.
struct GraphMessage {
  std::vector<Bytes> nodes;
  std::vector<Bytes> initializers;
  std::vector<Bytes> input_names;
  std::vector<Bytes> output_names;
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
  bool has_sparse_initializers = false;

  static GraphMessage decode(Bytes bytes) {
    GraphMessage graph;
    for (Fields in("a graph", bytes); in.next();) {
      switch (in.field()) {
        case 1: add_entry(graph.nodes, in.bytes()); break;
        case 5: add_entry(graph.initializers, in.bytes()); break;
        case 11: add_entry(graph.inputs, in.bytes()); break;
        case 12: add_entry(graph.outputs, in.bytes()); break;
        case 15: graph.has_sparse_initializers = true; [[fallthrough]];
        default: in.skip();
      }
    }
    for (const Bytes value : graph.inputs) graph.input_names.push_back(name_of_value(value));
    for (const Bytes value : graph.outputs) graph.output_names.push_back(name_of_value(value));
    return graph;
  }
};

/// Takes the version from an `OperatorSetIdProto`, if that is of the default domain.
inline void decode_opset(Bytes bytes, std::int64_t& opset) {
  if (!normal_domain(find_field("an opset", bytes, 1).value_or("")).empty()) return;
  for (Fields in("an opset", bytes); in.next();) {
    if (in.field() == 2) {
      opset = in.integer();
    } else {
      in.skip();
    }
  }
}

struct FunctionMessage {
  Bytes name;
  Bytes domain;
  Bytes overload;
  std::int64_t opset = 0;
  std::vector<Bytes> defaults;
  GraphMessage body;

  static FunctionMessage decode(Bytes bytes) {
    FunctionMessage function;
    for (Fields in("a function", bytes); in.next();) {
      switch (in.field()) {
        case 1: function.name = in.bytes(); break;
        case 4: add_entry(function.body.input_names, in.bytes()); break;
        case 5: add_entry(function.body.output_names, in.bytes()); break;
        case 7: add_entry(function.body.nodes, in.bytes()); break;
        case 9: decode_opset(in.bytes(), function.opset); break;
        case 10: function.domain = normal_domain(in.bytes()); break;
        case 11: add_entry(function.defaults, in.bytes()); break;
        case 13: function.overload = in.bytes(); break;
        default: in.skip();
      }
    }
    return function;
  }
};

struct ModelMessage {
  std::optional<Bytes> graph;
  Bytes producer;
  std::int64_t opset = 0;
  bool has_opsets = false;
  std::vector<Bytes> functions;
  std::vector<Bytes> metadata;

  static ModelMessage decode(Bytes bytes) {
    ModelMessage model;
    for (Fields in("the model", bytes); in.next();) {
      model.has_opsets |= in.field() == 8;
      switch (in.field()) {
        case 2: model.producer = in.bytes(); break;
        case 7: model.graph = in.bytes(); break;
        case 8: decode_opset(in.bytes(), model.opset); break;
        case 14: add_entry(model.metadata, in.bytes()); break;
        case 25: add_entry(model.functions, in.bytes()); break;
        default: in.skip();
      }
    }
    return model;
  }
};

}  // namespace rt::detail::onnx
