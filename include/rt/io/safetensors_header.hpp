#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <rt/core/shape.hpp>
#include <rt/io/printable.hpp>

/// The JSON at the head of a safetensors file.
namespace rt::detail::safetensors {

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t most_entries = 1'000'000;
constexpr int deepest_nesting = 16;

/// A tensor as the header describes it, with nothing checked but the types of the fields.
struct Entry {
  std::optional<std::string> dtype;
  std::optional<Shape> shape;
  std::optional<Dims> offsets;
};

struct Header {
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
};

inline std::string tensor_named(std::string_view name) {
  return join("the tensor \"", printable(name), '"');
}

inline void check_entry_count(std::size_t count) {
  if (count <= most_entries) return;
  fail(Code::invalid_argument, "the header is over the limit of ", most_entries, " entries");
}

/// Takes the events of nlohmann's SAX parser. A parsed document would hide repeated keys, and take
/// many times the header's size before anything could be checked.
class HeaderParser {
 public:
  static Header parse(std::string_view text) {
    HeaderParser parser;
    nlohmann::json::sax_parse(text, &parser);
    return std::move(parser.header_);
  }

  bool start_object(std::size_t /*size*/) { return enter(depth_ <= in_header); }
  bool start_array(std::size_t /*size*/) { return enter(depth_ == in_entry && list_ != nullptr); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }

  bool key(const std::string& text) {
    if (depth_ == in_header) begin_entry(text);
    if (depth_ == in_entry) begin_field(text);
    return true;
  }

  bool string(std::string& text) {
    if (depth_ != in_entry || text_ == nullptr) return unexpected();
    *text_ = std::move(text);
    return true;
  }

  bool number_unsigned(std::uint64_t number) {
    if (depth_ != in_list || list_ == nullptr || number > INT64_MAX) return unexpected();
    if (list_->rank() == max_rank) {
      fail(Code::invalid_argument, place(), " is over the limit of ", max_rank, " numbers");
    }
    list_->push_back(static_cast<std::int64_t>(number));
    return true;
  }

  /// Some writers give null for no metadata.
  bool null() { return (depth_ == in_header && entry_ == nullptr) || unexpected(); }
  bool boolean(bool /*value*/) { return unexpected(); }
  bool number_integer(std::int64_t /*negative*/) { return unexpected(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return unexpected(); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return unexpected(); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    fail(Code::invalid_argument, "the header is damaged: it is not valid JSON at byte ", position);
  }

 private:
  static constexpr int in_header = 1;
  static constexpr int in_entry = 2;
  static constexpr int in_list = 3;

  bool enter(bool is_expected) {
    if (!is_expected) unexpected();
    if (++depth_ > deepest_nesting) {
      fail(Code::invalid_argument, place(), " nests over the limit of ", deepest_nesting,
           " levels");
    }
    return true;
  }

  bool leave() {
    --depth_;
    return true;
  }

  void begin_entry(const std::string& name) {
    name_ = name;
    const bool is_metadata = name_ == metadata_key;
    if (is_metadata ? std::exchange(has_metadata_, true) : header_.entries.contains(name_)) {
      fail(Code::invalid_argument, "the header lists \"", printable(name_), "\" twice");
    }
    entry_ = is_metadata ? nullptr : &header_.entries[name_];
    check_entry_count(header_.entries.size() + header_.metadata.size());
  }

  void begin_field(const std::string& name) {
    field_ = name;
    text_ = nullptr;
    list_ = nullptr;
    if (entry_ == nullptr) {
      if (header_.metadata.contains(field_)) refuse_repeat();
      text_ = &header_.metadata[field_];
      check_entry_count(header_.entries.size() + header_.metadata.size());
    } else if (field_ == "dtype") {
      text_ = &first_of(entry_->dtype);
    } else if (field_ == "shape") {
      list_ = &first_of(entry_->shape);
    } else if (field_ == "data_offsets") {
      list_ = &first_of(entry_->offsets);
    }
  }

  template <class T>
  T& first_of(std::optional<T>& field) const {
    if (field) refuse_repeat();
    return field.emplace();
  }

  [[noreturn]] void refuse_repeat() const {
    fail(Code::invalid_argument, place(), " is given twice");
  }

  /// Throws, unless the value is in a field that the format does not define.
  bool unexpected() const {  // NOLINT(*-use-nodiscard): it gives what an event returns
    const bool is_field = depth_ >= in_entry;
    if (is_field && text_ == nullptr && list_ == nullptr) return true;
    const std::string_view field_type = text_ != nullptr ? "a string" : "a list of sizes";
    fail(Code::invalid_argument, place(), " is not ", is_field ? field_type : "a JSON object");
  }

  [[nodiscard]] std::string place() const {
    if (depth_ < in_header) return "the header";
    const std::string entry = entry_ == nullptr ? "the metadata" : tensor_named(name_);
    return join(depth_ == in_header ? "" : join('"', printable(field_), "\" of "), entry);
  }

  Header header_;
  int depth_ = 0;  ///< How many objects and arrays are open.
  bool has_metadata_ = false;
  std::string name_;
  std::string field_;
  Entry* entry_ = nullptr;  ///< Null in the metadata.
  /// Where the value of the field goes. Both are null for a field that is ignored.
  std::string* text_ = nullptr;
  Dims* list_ = nullptr;
};

}  // namespace rt::detail::safetensors
