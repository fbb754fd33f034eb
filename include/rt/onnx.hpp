#pragma once

/// Loads ONNX models. Needs protozero; link `rt::onnx`. A file that only calls a model can include
/// <rt/onnx/model.hpp>, which compiles much faster.

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <protozero/exception.hpp>

#include <rt/onnx/loader.hpp>
#include <rt/onnx/model.hpp>  // IWYU pragma: export

namespace rt::onnx {

struct LoadOptions {
  /// Where external data is. By default, the folder of the model's file.
  std::filesystem::path data_folder{};
  JitOptions jit{.name = "onnx"};
};

}  // namespace rt::onnx

namespace rt::detail::onnx {

inline rt::onnx::Model load_model(AbstractContext& context, Bytes bytes, TensorReader reader,
                                  const JitOptions& options) {
  const Scope now = eagerly(context);
  try {
    return {Loader::load(context, bytes, reader), options};
  } catch (const protozero::exception& error) {
    refuse_lfs_pointer(bytes);
    fail(Code::invalid_argument,
         "it is truncated, damaged or not an ONNX model: protobuf: ", error.what());
  } catch (const Error&) {
    refuse_lfs_pointer(bytes);
    throw;
  }
}

}  // namespace rt::detail::onnx

namespace rt::onnx {

/// The model in a file, on the device where a new tensor would go. The file is not needed after.
[[nodiscard]] inline Model load(AbstractContext& context, const std::filesystem::path& path,
                                const LoadOptions& options = {}) {
  return detail::in_the_name_of(detail::join("onnx::load \"", path.string(), '"'), [&] {
    const detail::MappedFile file(path);
    std::vector folders{options.data_folder};
    if (options.data_folder.empty()) {
      // A download cache keeps links to a model and its data in one folder, and the files in
      // another.
      std::error_code ignored;
      folders = {std::filesystem::absolute(path, ignored).parent_path(),
                 std::filesystem::canonical(path, ignored).parent_path()};
    }
    return detail::onnx::load_model(context, file.bytes(), {context, &file, folders}, options.jit);
  });
}

/// The same from memory, which is not needed after.
[[nodiscard]] inline Model load_from_bytes(AbstractContext& context,
                                           std::span<const std::byte> bytes,
                                           const LoadOptions& options = {}) {
  std::vector<std::filesystem::path> folders;
  if (!options.data_folder.empty()) folders = {options.data_folder};
  return detail::in_the_name_of("onnx::load_from_bytes", [&] {
    return detail::onnx::load_model(context, detail::bytes_at(bytes.data(), bytes.size()),
                                    {context, nullptr, folders}, options.jit);
  });
}

}  // namespace rt::onnx
