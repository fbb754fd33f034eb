#pragma once

/// NumPy's files of one array. See docs/files.md.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include <rt/io/loading.hpp>
#include <rt/io/npy_header.hpp>
#include <rt/ops/manipulation.hpp>

namespace rt {
namespace detail::npy {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t largest_header = std::size_t{1} << 20;

/// Takes all that comes before the elements from the front of `rest`.
inline Header take_header(std::string_view& rest) {
  if (rest.empty() || !magic.starts_with(rest.substr(0, magic.size()))) {
    refuse_lfs_pointer(rest);
    fail(Code::invalid_argument, "it is not a .npy file: it begins with \"",
         printable(rest.substr(0, 16)), '"');
  }
  const std::string_view version =
      take_bytes(rest, magic.size() + 2, "its signature").substr(magic.size());
  const int major = static_cast<std::uint8_t>(version[0]);
  const int minor = static_cast<std::uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    fail(Code::unimplemented, "the file has version ", major, '.', minor,
         " of the format, and rt reads 1.0, 2.0 and 3.0");
  }
  const std::uint64_t size =
      from_little_endian(take_bytes(rest, major == 1 ? 2 : 4, "its header's size"));
  check_header_size(size, largest_header);
  return HeaderParser(take_bytes(rest, size, "its header")).parse();
}

inline Dims reversed(Dims dims) {
  std::ranges::reverse(dims);
  return dims;
}

/// Like NumPy, it ignores what follows the array.
inline Tensor load(AbstractContext& context, const StoredTensors& stored) {
  std::string_view rest = stored.bytes();
  const auto [spec, order, is_fortran] = take_header(rest);
  const std::string_view elements = take_bytes(rest, spec.bytes(), to_string(spec));
  if (!is_fortran) return stored.tensor(context, elements, spec, order);
  const Scope eagerly(context.runtime(), {.context = &context.runtime().eager()});
  return permute_dims(stored.tensor(context, elements, {spec.dtype, reversed(spec.shape)}, order),
                      reversed(all_axes(spec.shape.rank())));
}

/// In version 1.0, which has room for any of rt's shapes.
inline std::string preamble(const Spec& spec) {
  constexpr std::size_t alignment = 64;
  constexpr std::size_t before_text = magic.size() + 4;
  std::string text = header_text(spec);
  text.append(alignment - 1 - (before_text + text.size()) % alignment, ' ');
  text += '\n';
  return join(magic, '\1', '\0', little_endian(text.size(), 2), text);
}

}  // namespace detail::npy

/// The array in a .npy file, on the device where a new tensor would go. One in Fortran order gives
/// a transposed view.
[[nodiscard]] inline Tensor load_npy(AbstractContext& context, const std::filesystem::path& path,
                                     LoadOptions options = {}) {
  return detail::on_file("load_npy", path,
                         [&] { return detail::npy::load(context, {path, options}); });
}

/// The same from memory, which is not needed afterwards.
[[nodiscard]] inline Tensor load_npy_from_bytes(AbstractContext& context,
                                                std::span<const std::byte> bytes) {
  return detail::in_the_name_of(
      "load_npy", [&] { return detail::npy::load(context, detail::StoredTensors(bytes)); });
}

/// The file is replaced all at once, or not at all.
inline void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  detail::on_file("save_npy", path, [&] {
    const std::string preamble = detail::npy::preamble(tensor.spec());
    detail::AtomicFile file(path);
    std::string buffer;
    file.write(preamble);
    file.write(detail::bytes_of(tensor, buffer));
    file.commit();
  });
}

}  // namespace rt
