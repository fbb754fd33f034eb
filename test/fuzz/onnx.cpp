#include <rt/onnx.hpp>

#include "fuzz/target.hpp"

void rt::fuzz::load(AbstractContext& context, std::span<const std::byte> input) {
  const onnx::Model model = onnx::load_from_bytes(context, input);
  for (const onnx::Port& port : model.inputs()) require(!to_string(port).empty());
}
