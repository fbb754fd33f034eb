#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <rt/core/context.hpp>
#include <rt/core/layout.hpp>
#include <rt/io/mapped_file.hpp>

namespace rt {

struct LoadOptions {
  /// Tensors on the CPU stand on the file's pages, which are read on first use and shared between
  /// processes. While any of them lives, the file may be replaced or removed, but not written or
  /// truncated. Entries that are misaligned, big-endian or bool are copied all the same.
  bool shares_mapping = false;
};

namespace detail {

/// The bytes of a file of tensors, mapped or in the caller's memory.
class StoredTensors {
 public:
  explicit StoredTensors(std::span<const std::byte> bytes)
      : bytes_(bytes_at(bytes.data(), bytes.size())) {}
  StoredTensors(const std::filesystem::path& path, LoadOptions options)
      : file_(std::make_shared<MappedFile>(path)), bytes_(file_->bytes()), options_(options) {}

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

  /// A tensor on the current device, from a part of `bytes()` that has the size of `spec`.
  [[nodiscard]] Tensor tensor(AbstractContext& context, std::string_view part, const Spec& spec,
                              std::endian order = std::endian::little) const {
    if (options_.shares_mapping && is_usable_in_place(part, spec.dtype, order)) {
      const AbstractDevice& device = context.runtime().place({.op = Op::copy}, {}, nullptr);
      if (device.space() == MemorySpace::host) {
        return context.runtime().adopt({spec, std::bit_cast<void*>(part.data())},
                                       Layout::dense(spec.shape), device, file_);
      }
    }
    return tensor_from_bytes(context, part, spec, file_.get(), order);
  }

 private:
  static bool is_usable_in_place(std::string_view part, DType dtype, std::endian order) {
    return !part.empty() && dtype != bool_ && order == std::endian::native &&
           is_aligned(part.data(), dtype);
  }

  std::shared_ptr<const MappedFile> file_;  ///< Null for the caller's memory.
  std::string_view bytes_;
  LoadOptions options_;
};

/// Does `work` on the file at `path`, and puts the function's name and the path before each error.
template <class Work>
auto on_file(std::string_view function, const std::filesystem::path& path, const Work& work) {
  return in_the_name_of(join(function, " \"", path.string(), '"'), work);
}

/// Takes `count` bytes from the front of `rest`.
inline std::string_view take_bytes(std::string_view& rest, std::uint64_t count,
                                   std::string_view what) {
  if (count > rest.size()) {
    fail(Code::invalid_argument, "the file is truncated: it has ", rest.size(), " of the ", count,
         " bytes of ", what);
  }
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

inline void check_header_size(std::uint64_t bytes, std::uint64_t limit) {
  if (bytes <= limit) return;
  fail(Code::invalid_argument, "the header's ", bytes, " bytes are over the limit of ", limit);
}

}  // namespace detail
}  // namespace rt
