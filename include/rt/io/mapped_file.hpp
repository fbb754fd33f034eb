#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <sys/mman.h>

#include <rt/compile/target.hpp>
#include <rt/core/context.hpp>
#include <rt/core/monitor.hpp>
#include <rt/io/bytes.hpp>
#include <rt/io/files.hpp>

/// Mapping a file, and taking tensors out of it. Errors leave the path to the caller.
namespace rt::detail {

/// A whole file, read-only. Reading a part that the file has lost meanwhile ends the process.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    const Descriptor file(open_to_read(path));
    size_ = checked_size(file);
    if (size_ == 0) return;
    void* start = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number, 0);
    if (start == MAP_FAILED) fail_with_errno("map the file");
    start_ = static_cast<char*>(start);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (start_ != nullptr) ::munmap(start_, size_);
  }

  [[nodiscard]] std::string_view bytes() const { return {start_, size_}; }

  /// Takes the pages of `part` out of the process, if they are this file's. They stay readable.
  void drop_pages(std::string_view part) const {
    // A fault maps the pages around its own too, up to a huge page.
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    const std::less<> is_before;
    if (is_before(part.data(), start_) || !is_before(part.data(), start_ + size_)) return;
    const auto offset = static_cast<std::size_t>(part.data() - start_);
    const std::size_t first = offset - offset % huge_page;
    ::madvise(start_ + first, std::min(offset + part.size(), size_) - first, MADV_DONTNEED);
  }

 private:
  char* start_ = nullptr;
  std::size_t size_ = 0;
};

/// Names the files that are most often found in the place of a model. A format with no signature
/// may begin like one of them by chance, so ask only once it has failed to parse.
inline void refuse_lfs_pointer(std::string_view bytes) {
  using Sign = std::pair<std::string_view, std::string_view>;
  constexpr std::string_view web_page =
      "an HTML page; download the raw file, not the page about it";
  constexpr std::array signs{
      Sign{"version https://git-lfs",
           "a Git LFS pointer, not the data; fetch that with \"git lfs pull\""},
      Sign{"<!DOCTYPE", web_page},
      Sign{"<!doctype", web_page},
      Sign{"<html", web_page},
      Sign{"<HTML", web_page},
      Sign{"<?xml", "an XML document, perhaps a server's error; download it again"},
      Sign{"PK\3\4",
           "a zip archive, such as .npz or a PyTorch checkpoint; unpack or convert it first"},
      Sign{"\x1f\x8b\x08", "compressed with gzip; unpack it first"}};
  if (bytes.empty()) fail(Code::invalid_argument, "the file is empty");
  const std::string_view start = bytes.substr(0, 64);
  const std::size_t blanks = std::min(start.find_first_not_of(" \t\r\n"), start.size());
  for (const auto& [sign, kind] : signs) {
    if (bytes.substr(sign[0] == '<' ? blanks : 0).starts_with(sign)) {
      fail(Code::invalid_argument, "the file is ", kind);
    }
  }
}

/// `stored` as rt keeps such elements. If that differs, they are in `buffer`.
inline std::string_view in_native_form(std::string_view stored, DType dtype, std::endian order,
                                       std::string& buffer) {
  const int width = size_of(dtype);
  if (dtype != bool_ && (order == std::endian::native || width == 1)) return stored;
  buffer = stored;
  if (dtype == bool_) {
    for (char& byte : buffer) byte = byte != 0 ? 1 : 0;
  } else {
    for (auto element = buffer.begin(); element != buffer.end(); element += width) {
      std::reverse(element, element + width);
    }
  }
  return buffer;
}

/// A tensor on the current device with a copy of row-major, perhaps misaligned `bytes`. Bools are
/// made 0 or 1. If the bytes lie in `file`, their pages are dropped piece by piece, so that about
/// one copy is ever resident.
inline Tensor tensor_from_bytes(AbstractContext& context, std::string_view bytes, const Spec& spec,
                                const MappedFile* file = nullptr,
                                std::endian order = std::endian::little) {
  constexpr std::size_t piece_bytes = std::size_t{4} << 20;
  check_shape("tensor", spec.shape);
  if (bytes.size() != spec.bytes()) {
    fail(Code::invalid_argument, spec, " takes ", spec.bytes(), " bytes, and has ", bytes.size());
  }
  Runtime& runtime = context.runtime();
  const Target& device = Target::of(runtime.place({.op = Op::copy}, {}, nullptr));
  std::string buffer;
  if (device.space() == MemorySpace::remote) {
    return runtime.upload(in_native_form(bytes, spec.dtype, order, buffer).data(), spec, {});
  }
  Tensor result = runtime.allocate(spec, device);
  for (std::size_t done = 0; done < bytes.size(); done += piece_bytes) {
    const std::string_view piece = bytes.substr(done, piece_bytes);
    const std::string_view elements = in_native_form(piece, spec.dtype, order, buffer);
    device.upload(result.state().data + done, elements.data(), elements.size());
    if (file != nullptr) file->drop_pages(piece);
  }
  if (!bytes.empty() && device.space() != MemorySpace::host) {
    runtime.monitor().count_copy(Lane::upload, bytes.size());
  }
  return result;
}

}  // namespace rt::detail
