#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <protozero/pbf_reader.hpp>

#include <rt/core/error.hpp>

namespace rt::detail {

/// Walks the fields of one protobuf message. Bad wire data throws a `protozero::exception`.
class Fields {
 public:
  using Wire = protozero::pbf_wire_type;

  Fields(std::string_view name, std::string_view bytes)
      : name_(name), reader_(bytes.data(), bytes.size()) {}

  /// Moves to the next field, unless this was the last.
  bool next() { return reader_.next(); }
  [[nodiscard]] std::uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view bytes() {
    const protozero::data_view view = as(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::uint64_t number() { return as(Wire::varint).get_uint64(); }
  std::int64_t integer() { return static_cast<std::int64_t>(number()); }
  float real() { return as(Wire::fixed32).get_float(); }

  /// Calls `take` with each number in a repeated field, packed or not.
  template <class Take>
  void each_integer(const Take& take) {
    if (reader_.wire_type() == Wire::varint) return take(integer());
    for (const std::int64_t each : as(Wire::length_delimited).get_packed_int64()) take(each);
  }

  /// The bytes of a repeated field whose elements have the fixed-size type `element`.
  std::string_view fixed_elements(Wire element) {
    if (reader_.wire_type() != element) return bytes();
    const char* first = reader_.data().data();
    skip();
    return {first, element == Wire::fixed32 ? 4U : 8U};
  }

 protected:
  /// protozero only asserts this.
  protozero::pbf_reader& as(Wire type) {
    if (reader_.wire_type() == type) return reader_;
    fail(Code::invalid_argument, place(), " has the wrong type");
  }

  [[nodiscard]] std::string place() const { return join("field ", reader_.tag(), " of ", name_); }

 private:
  std::string_view name_;
  protozero::pbf_reader reader_;
};

}  // namespace rt::detail
