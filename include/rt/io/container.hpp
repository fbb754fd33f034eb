#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <zlib.h>

#include <rt/core/error.hpp>
#include <rt/core/shape.hpp>
#include <rt/io/bytes.hpp>

/// The outer layer of a saved function: a header, a description and the weights, each followed by
/// a checksum. See docs/saving.md.
namespace rt::detail::saved {

constexpr std::string_view magic = "\x89RTF\r\n\x1a\n";
constexpr std::uint32_t format_version = 1;
constexpr std::size_t header_bytes = 24;
constexpr std::size_t checksum_bytes = 4;
constexpr std::size_t weight_alignment = 64;

using ByteSink = std::function<void(std::string_view)>;

struct ByteSource {
  std::uint64_t size = 0;
  /// Gives the next bytes, which last until the next call. It is never asked for more than `size`.
  std::function<std::string_view(std::size_t)> read;
};

inline std::size_t padding_at(std::uint64_t offset) {
  return (weight_alignment - offset % weight_alignment) % weight_alignment;
}

/// The specs have passed `check_shape`.
inline std::uint64_t file_bytes(std::size_t description, std::span<const Spec> weights) {
  constexpr std::uint64_t largest = std::uint64_t{1} << 62;
  std::uint64_t size = header_bytes + description + 2 * checksum_bytes;
  for (const Spec& weight : weights) {
    size += padding_at(size) + weight.bytes() + checksum_bytes;
    if (size > largest) fail(Code::invalid_argument, "the weights exceed 2^62 bytes");
  }
  return size;
}

/// It runs through the file, so pieces that changed places are noticed too.
class Checksum {
 public:
  void add(const void* data, std::size_t size) {
    if (size > 0) crc_ = ::crc32_z(crc_, static_cast<const Bytef*>(data), size);
  }
  [[nodiscard]] std::string bytes() const { return little_endian(crc_, checksum_bytes); }

 private:
  uLong crc_ = 0;
};

class ContainerWriter {
 public:
  /// The description is under 4 GiB. `add_weight` must follow for each of the weights.
  ContainerWriter(ByteSink sink, std::string_view description, std::span<const Spec> weights)
      : sink_(std::move(sink)) {
    add_piece(join(magic, little_endian(format_version, 4), little_endian(description.size(), 4),
                   little_endian(file_bytes(description.size(), weights), 8)));
    add_piece(description);
  }

  void add_weight(std::string_view elements) {
    put(std::string(padding_at(offset_), '\0'));
    add_piece(elements);
  }

 private:
  void put(std::string_view bytes) {
    checksum_.add(bytes.data(), bytes.size());
    sink_(bytes);
    offset_ += bytes.size();
  }

  void add_piece(std::string_view bytes) {
    put(bytes);
    sink_(checksum_.bytes());
    offset_ += checksum_bytes;
  }

  ByteSink sink_;
  Checksum checksum_;
  std::uint64_t offset_ = 0;
};

/// Gives out only bytes whose checksum holds.
class ContainerReader {
 public:
  explicit ContainerReader(ByteSource source) : source_(std::move(source)) {
    description_ = read_piece(0, read_header(), "the description");
  }

  [[nodiscard]] std::string_view description() const { return description_; }

  /// Comes before the weights are read, so that no memory is taken for what is not there.
  void expect(std::span<const Spec> weights) const {
    const std::uint64_t needed = file_bytes(description_.size(), weights);
    if (needed == source_.size) return;
    fail(Code::invalid_argument, "the file is malformed: its weights need a file of ", needed,
         " bytes, and it has ", source_.size);
  }

  /// The elements last until the next call.
  std::string_view next_weight(const Spec& spec) {
    return read_piece(padding_at(offset_), spec.bytes(), join("the weight ", spec));
  }

 private:
  /// Gives the size of the description.
  std::size_t read_header() {
    const std::string_view start =
        source_.read(std::min<std::uint64_t>(source_.size, header_bytes + checksum_bytes));
    if (!magic.starts_with(start.substr(0, magic.size()))) {
      fail(Code::invalid_argument, "this is not a function that rt saved, or its start is damaged");
    }
    if (start.size() < header_bytes + checksum_bytes) {
      fail(Code::invalid_argument, "the file is truncated: it has only ", source_.size, " bytes");
    }
    verify(start, "the header");
    const std::uint64_t version = from_little_endian(start.substr(8, 4));
    const std::uint64_t size = from_little_endian(start.substr(16, 8));
    if (version == 0) fail(Code::invalid_argument, "the file is malformed: its version is 0");
    if (version > format_version) {
      fail(Code::unimplemented, "the file has format version ", version,
           ", and this rt reads up to ", format_version, "; load it with a newer rt");
    }
    if (size != source_.size) {
      fail(Code::invalid_argument, "the file is ", size > source_.size ? "truncated" : "damaged",
           ": it has ", source_.size, " bytes, and was saved with ", size);
    }
    return from_little_endian(start.substr(12, 4));
  }

  std::string_view read_piece(std::size_t padding, std::size_t size, std::string_view name) {
    const std::size_t whole = padding + size + checksum_bytes;
    if (whole > source_.size - offset_) {
      fail(Code::invalid_argument, "the file is malformed: ", name, " runs past its end");
    }
    const std::string_view bytes = source_.read(whole);
    verify(bytes, name);
    return bytes.substr(padding, size);
  }

  /// `piece` ends with its checksum.
  void verify(std::string_view piece, std::string_view name) {
    checksum_.add(piece.data(), piece.size() - checksum_bytes);
    offset_ += piece.size();
    if (piece.ends_with(checksum_.bytes())) return;
    fail(Code::invalid_argument, "the file is damaged: the checksum of ", name, " does not match");
  }

  ByteSource source_;
  Checksum checksum_;
  std::uint64_t offset_ = 0;
  std::string description_;
};

}  // namespace rt::detail::saved
