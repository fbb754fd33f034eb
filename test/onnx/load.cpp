#include "onnx/load.hpp"

#include <span>

#include <rt/onnx.hpp>

namespace rt::test {

onnx::Model load_model(AbstractContext& context, const std::filesystem::path& path) {
  return onnx::load(context, path);
}

onnx::Model model_from(AbstractContext& context, std::string_view bytes,
                       const std::filesystem::path& data_folder) {
  return onnx::load_from_bytes(context, std::as_bytes(std::span(bytes)),
                               {.data_folder = data_folder});
}

Tensor load_tensor(AbstractContext& context, const std::filesystem::path& path) {
  const detail::MappedFile file(path);
  return detail::onnx::TensorReader(context, &file, {})
      .read(detail::onnx::TensorMessage::decode(file.bytes()));
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto table : detail::onnx::operator_tables) {
    for (const detail::onnx::Operator& op : table) names.emplace_back(op.name);
  }
  return names;
}

}  // namespace rt::test
