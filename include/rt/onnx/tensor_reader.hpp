#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <rt/io/bytes.hpp>
#include <rt/io/mapped_file.hpp>
#include <rt/onnx/messages.hpp>

namespace rt::detail::onnx {

/// Makes tensors of `TensorProto`s, whose elements may be in other files.
class TensorReader {
 public:
  /// External data is named relative to the first of `folders`, and must lie below one of them.
  TensorReader(AbstractContext& context, const MappedFile* model,
               std::vector<std::filesystem::path> folders)
      : context_(context), model_(model), folders_(std::move(folders)) {}

  Tensor read(const TensorMessage& tensor) {
    const Spec spec{dtype_from(tensor.type), tensor.shape};
    if (tensor.is_external) {
      return in_the_name_of(join("its data in \"", printable(tensor.location), '"'),
                            [&] { return read_external(tensor, spec); });
    }
    if (tensor.raw) return tensor_from_bytes(context_, *tensor.raw, spec, model_);
    return tensor_from_bytes(context_, listed_elements(tensor.whole, spec), spec);
  }

 private:
  /// The elements that a tensor holds in a field of numbers.
  static std::string listed_elements(Bytes tensor, const Spec& spec) {
    constexpr std::uint32_t floats = 4;
    constexpr std::uint32_t doubles = 10;
    std::uint32_t wanted = spec.dtype == int64 ? 7 : 5;
    if (spec.dtype == uint32 || spec.dtype == uint64) wanted = 11;
    if (spec.dtype >= float32) wanted = spec.dtype == float32 ? floats : doubles;

    std::string elements;
    const auto append = [&](std::int64_t value) {
      if (elements.size() > spec.bytes()) return;
      if (spec.dtype == bool_) value = value != 0 ? 1 : 0;
      const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
      elements.append(bytes.data(), static_cast<std::size_t>(size_of(spec.dtype)));
    };
    for (Fields in("a tensor", tensor); in.next();) {
      if (in.field() != wanted) {
        in.skip();
      } else if (in.field() == floats || in.field() == doubles) {
        elements +=
            in.fixed_elements(in.field() == floats ? Fields::Wire::fixed32 : Fields::Wire::fixed64);
      } else {
        in.each_integer(append);
      }
    }
    return elements;
  }

  static std::size_t count_in(Bytes text, std::size_t otherwise) {
    if (text.empty()) return otherwise;
    std::size_t count = 0;
    const char* last = std::to_address(text.end());
    const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, count);
    if (error == std::errc() && end == last) return count;
    fail(Code::invalid_argument, '"', printable(text), "\" is not an offset or a length");
  }

  Tensor read_external(const TensorMessage& tensor, const Spec& spec) {
    const std::filesystem::path path = confined(tensor.location);
    const MappedFile& file = files_.try_emplace(path, path).first->second;
    const Bytes all = file.bytes();
    const std::size_t offset = count_in(tensor.offset, 0);
    const std::size_t length = count_in(tensor.length, spec.bytes());
    if (all.starts_with("version https://git-lfs")) refuse_lfs_pointer(all);
    if (offset > all.size() || length > all.size() - offset) {
      fail(Code::invalid_argument, "the file is truncated: it has ", all.size(), " bytes, and ",
           length, " are wanted from ", offset);
    }
    return tensor_from_bytes(context_, all.substr(offset, length), spec, &file);
  }

  /// The file that `location` names, with its links followed.
  [[nodiscard]] std::filesystem::path confined(Bytes location) const {
    if (folders_.empty()) {
      fail(Code::failed_precondition, "a model in memory needs LoadOptions::data_folder for that");
    }
    const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
    const bool stays_below = !relative.empty() && relative.is_relative() &&
                             *relative.begin() != ".." && !location.contains('\0');
    if (stays_below) {
      std::error_code error;
      std::filesystem::path path = std::filesystem::canonical(folders_[0] / relative, error);
      if (error) fail_with_errno("open the file", error.value());
      for (const std::filesystem::path& folder : folders_) {
        const std::filesystem::path root = std::filesystem::canonical(folder, error);
        if (!error && std::ranges::mismatch(root, path).in1 == root.end()) return path;
      }
    }
    fail(Code::invalid_argument, "external data must lie below the model's folder");
  }

  AbstractContext& context_;
  const MappedFile* model_;
  std::vector<std::filesystem::path> folders_;
  std::map<std::filesystem::path, MappedFile> files_;
};

}  // namespace rt::detail::onnx
