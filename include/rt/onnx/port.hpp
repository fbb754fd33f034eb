#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <rt/core/shape.hpp>
#include <rt/io/printable.hpp>

namespace rt::onnx {

/// One axis of a model's input or output.
struct Dimension {
  std::optional<std::int64_t> size{};  ///< Empty if it varies.
  std::string name{};                  ///< Such as "batch"; may be empty.
};

/// An input or an output, as the model declares it.
struct Port {
  std::string name;
  DType dtype = float32;
  std::optional<std::vector<Dimension>> shape{};  ///< Empty if even the rank varies.

  [[nodiscard]] bool accepts(const Spec& spec) const {
    if (spec.dtype != dtype) return false;
    if (!shape) return true;
    bool fits = shape->size() == static_cast<std::size_t>(spec.shape.rank());
    const std::int64_t* size = spec.shape.begin();
    for (std::size_t axis = 0; fits && axis < shape->size(); ++axis, ++size) {
      fits = (*shape)[axis].size.value_or(*size) == *size;
    }
    return fits;
  }

  /// As in `state: float32[2, batch, 128]`.
  friend std::string to_string(const Port& port) {
    std::string axes = port.shape ? "" : "...";
    for (const Dimension& axis : port.shape.value_or(std::vector<Dimension>())) {
      const std::string label = axis.name.empty() ? "?" : detail::printable(axis.name);
      axes += detail::join(axes.empty() ? "" : ", ", axis.size ? detail::join(*axis.size) : label);
    }
    return detail::join(detail::printable(port.name), ": ", port.dtype, '[', axes, ']');
  }
};

}  // namespace rt::onnx
