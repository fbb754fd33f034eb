#pragma once

/// Hugging Face's files of named tensors. See docs/files.md.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <rt/io/loading.hpp>
#include <rt/io/safetensors_header.hpp>

namespace rt {
namespace detail::safetensors {

constexpr std::size_t size_bytes = 8;
constexpr std::size_t largest_header = 100'000'000;

/// In the order of `DType`.
constexpr std::array<std::string_view, 13> dtype_names{
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

/// A tensor, and where its elements lie among the bytes after the header.
struct Extent {
  std::string_view name;
  Spec spec;
  std::uint64_t begin = 0;
};

/// Takes all that comes before the elements from the front of `rest`.
inline Header take_header(std::string_view& rest) {
  // The brace is the format's only signature: the size before it can look like anything.
  if (rest.size() <= size_bytes || rest[size_bytes] != '{') refuse_lfs_pointer(rest);
  const std::uint64_t size = from_little_endian(take_bytes(rest, size_bytes, "its header's size"));
  in_the_name_of("it is damaged, or not a safetensors file",
                 [&] { check_header_size(size, largest_header); });
  return HeaderParser::parse(take_bytes(rest, size, "its header"));
}

inline Extent checked_extent(std::string_view name, const Entry& entry) {
  if (!entry.dtype || !entry.shape || !entry.offsets || entry.offsets->rank() != 2) {
    fail(Code::invalid_argument, tensor_named(name),
         " needs a dtype, a shape and two data_offsets");
  }
  const auto* known = std::ranges::find(dtype_names, *entry.dtype);
  if (known == dtype_names.end()) {
    fail(Code::unimplemented, tensor_named(name), " has the dtype ", printable(*entry.dtype),
         ", which rt lacks; convert it before saving it");
  }
  const Spec spec{static_cast<DType>(known - dtype_names.begin()), *entry.shape};
  check_shape(tensor_named(name), spec.shape);
  const Dims& offsets = *entry.offsets;
  if (std::cmp_not_equal(offsets[1] - offsets[0], spec.bytes())) {
    fail(Code::invalid_argument, tensor_named(name), " is ", spec, " and takes ", spec.bytes(),
         " bytes, but its data_offsets are ", offsets);
  }
  return {name, spec, static_cast<std::uint64_t>(offsets[0])};
}

/// The tensors in the order of the file, which they fill with no overlap and no hole.
inline std::vector<Extent> checked_extents(const Header& header, std::uint64_t data_bytes) {
  std::vector<Extent> extents;
  extents.reserve(header.entries.size());
  for (const auto& [name, entry] : header.entries) extents.push_back(checked_extent(name, entry));
  std::ranges::sort(extents, {}, &Extent::begin);
  std::string_view previous;
  std::uint64_t covered = 0;
  const auto check_no_hole_before = [&](std::uint64_t next) {
    if (next <= covered) return;
    fail(Code::invalid_argument, "bytes ", covered, " to ", next, " of the data are in no tensor");
  };
  for (const auto& [name, spec, begin] : extents) {
    const std::uint64_t end = begin + spec.bytes();
    if (end > data_bytes) {
      fail(Code::invalid_argument, "the file is truncated: it has ", data_bytes,
           " bytes of data, and ", tensor_named(name), " ends at ", end);
    }
    if (begin == end) continue;
    if (begin < covered) {
      fail(Code::invalid_argument, tensor_named(name), " overlaps ", tensor_named(previous));
    }
    check_no_hole_before(begin);
    previous = name;
    covered = end;
  }
  check_no_hole_before(data_bytes);
  return extents;
}

inline std::map<std::string, Tensor> load(AbstractContext& context, const StoredTensors& stored) {
  std::string_view data = stored.bytes();
  const Header header = take_header(data);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, spec, begin] : checked_extents(header, data.size())) {
    tensors.emplace(name, stored.tensor(context, data.substr(begin, spec.bytes()), spec));
  }
  return tensors;
}

inline std::map<std::string, std::string> load_metadata(const StoredTensors& stored) {
  std::string_view bytes = stored.bytes();
  return take_header(bytes).metadata;
}

/// The widest dtypes come first, so that every tensor is aligned.
inline std::vector<Extent> lay_out(const std::map<std::string, Tensor>& tensors) {
  std::vector<Extent> extents;
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) fail(Code::invalid_argument, "the name ", name, " is reserved");
    if (!tensor.has_value()) {
      fail(Code::failed_precondition, tensor_named(name), " was never assigned, or was moved from");
    }
    extents.push_back({name, tensor.spec()});
  }
  std::ranges::sort(extents, {}, [](const Extent& each) {
    return std::pair(-size_of(each.spec.dtype), each.name);
  });
  std::uint64_t end = 0;
  for (Extent& each : extents) each.begin = std::exchange(end, end + each.spec.bytes());
  return extents;
}

inline std::string preamble(std::span<const Extent> extents,
                            const std::map<std::string, std::string>& metadata) {
  check_entry_count(extents.size() + metadata.size());
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[std::string(metadata_key)] = metadata;
  for (const auto& [name, spec, begin] : extents) {
    nlohmann::json& entry = header[std::string(name)];
    entry["dtype"] = dtype_names.at(static_cast<std::size_t>(spec.dtype));
    entry["shape"] = std::vector(spec.shape.begin(), spec.shape.end());
    entry["data_offsets"] = std::array{begin, begin + spec.bytes()};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::type_error& error) {
    fail(Code::invalid_argument, "names and metadata must be UTF-8: ", error.what());
  }
  while (text.size() % size_of(float64) != 0) text += ' ';
  check_header_size(text.size(), largest_header);
  return little_endian(text.size(), size_bytes) + text;
}

}  // namespace detail::safetensors

/// The tensors in a safetensors file by name, on the device where a new tensor would go.
[[nodiscard]] inline std::map<std::string, Tensor> load_safetensors(
    AbstractContext& context, const std::filesystem::path& path, LoadOptions options = {}) {
  return detail::on_file("load_safetensors", path,
                         [&] { return detail::safetensors::load(context, {path, options}); });
}

/// The same from memory, which is not needed afterwards.
[[nodiscard]] inline std::map<std::string, Tensor> load_safetensors_from_bytes(
    AbstractContext& context, std::span<const std::byte> bytes) {
  return detail::in_the_name_of("load_safetensors", [&] {
    return detail::safetensors::load(context, detail::StoredTensors(bytes));
  });
}

/// Reads only the header, and so serves for a file with any dtypes.
[[nodiscard]] inline std::map<std::string, std::string> load_safetensors_metadata(
    const std::filesystem::path& path) {
  return detail::on_file("load_safetensors_metadata", path,
                         [&] { return detail::safetensors::load_metadata({path, {}}); });
}
[[nodiscard]] inline std::map<std::string, std::string> load_safetensors_metadata_from_bytes(
    std::span<const std::byte> bytes) {
  return detail::in_the_name_of("load_safetensors_metadata", [&] {
    return detail::safetensors::load_metadata(detail::StoredTensors(bytes));
  });
}

/// The file is replaced all at once, or not at all. The same tensors always give the same bytes.
inline void save_safetensors(const std::filesystem::path& path,
                             const std::map<std::string, Tensor>& tensors,
                             const std::map<std::string, std::string>& metadata = {}) {
  detail::on_file("save_safetensors", path, [&] {
    const auto extents = detail::safetensors::lay_out(tensors);
    const std::string preamble = detail::safetensors::preamble(extents, metadata);
    detail::AtomicFile file(path);
    std::string buffer;
    file.write(preamble);
    for (const auto& each : extents) {
      file.write(detail::bytes_of(tensors.at(std::string(each.name)), buffer));
    }
    file.commit();
  });
}

}  // namespace rt
