#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <rt/io.hpp>
#include <rt/onnx/model.hpp>

/// Gives a model's inputs from arguments of the form NAME=FILE.npy, or AXIS=SIZE for a named axis.
/// An input with no file gets random floats or integer ones, and an axis with no size has size 1.
inline rt::onnx::Tensors make_inputs(rt::AbstractContext& ctx, const rt::onnx::Model& model,
                                     std::span<const std::string> arguments) {
  rt::onnx::Tensors inputs;
  std::map<std::string, std::int64_t> sizes;
  for (const rt::onnx::Port& port : model.inputs()) {
    for (const auto& axis : port.shape.value_or(std::vector<rt::onnx::Dimension>()))
      sizes[axis.name] = 1;
  }
  for (const std::string& argument : arguments) {
    const std::size_t sign = argument.find('=');
    const std::string name = argument.substr(0, sign);
    const std::string value = sign == std::string::npos ? "" : argument.substr(sign + 1);
    if (value.ends_with(".npy")) {
      inputs[name] = rt::load_npy(ctx, value);
    } else if (!sizes.contains(name) ||
               std::from_chars(value.data(), value.data() + value.size(), sizes[name]).ec !=
                   std::errc()) {
      rt::fail(rt::Code::invalid_argument, argument,
               " is neither NAME=FILE.npy nor AXIS=SIZE for an axis of an input");
    }
  }
  for (const rt::onnx::Port& port : model.inputs()) {
    if (inputs.contains(port.name)) continue;
    rt::Shape shape;
    for (const auto& axis : port.shape.value_or(std::vector<rt::onnx::Dimension>())) {
      shape.push_back(axis.size.value_or(sizes[axis.name]));
    }
    inputs[port.name] =
        rt::is_floating(port.dtype) ? ctx.normal(shape, port.dtype) : ctx.ones(shape, port.dtype);
  }
  return inputs;
}
