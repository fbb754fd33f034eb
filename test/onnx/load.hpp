#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <rt/onnx/model.hpp>

/// The importer, compiled once for all of its tests.
namespace rt::test {

onnx::Model load_model(AbstractContext& context, const std::filesystem::path& path);
onnx::Model model_from(AbstractContext& context, std::string_view bytes,
                       const std::filesystem::path& data_folder = {});

/// A file that holds one `TensorProto`.
Tensor load_tensor(AbstractContext& context, const std::filesystem::path& path);

/// The names of the operators that rt has.
std::vector<std::string> operator_names();

}  // namespace rt::test
