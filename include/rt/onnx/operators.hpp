#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include <rt/onnx/operators/attention.hpp>
#include <rt/onnx/operators/control.hpp>
#include <rt/onnx/operators/creation.hpp>
#include <rt/onnx/operators/detection.hpp>
#include <rt/onnx/operators/elementwise.hpp>
#include <rt/onnx/operators/indexing.hpp>
#include <rt/onnx/operators/normalization.hpp>
#include <rt/onnx/operators/products.hpp>
#include <rt/onnx/operators/quantization.hpp>
#include <rt/onnx/operators/recurrent.hpp>
#include <rt/onnx/operators/reductions.hpp>
#include <rt/onnx/operators/resampling.hpp>
#include <rt/onnx/operators/sequences.hpp>
#include <rt/onnx/operators/shapes.hpp>
#include <rt/onnx/operators/signal.hpp>
#include <rt/onnx/operators/windows.hpp>

namespace rt::detail::onnx {

/// A newer one may have changed what an operator means.
constexpr std::int64_t newest_opset = 29;

/// The operators of the default domain.
inline constexpr auto operator_tables = std::to_array<std::span<const Operator>>(
    {attention_operators, control_operators, creation_operators, detection_operators,
     elementwise_operators, indexing_operators, normalization_operators, product_operators,
     quantization_operators, recurrent_operators, reduction_operators, resampling_operators,
     sequence_operators, shape_operators, signal_operators, window_operators});

/// Null if rt lacks it.
inline const Operator* find_operator(std::string_view name) {
  for (const std::span<const Operator> table : operator_tables) {
    const auto found = std::ranges::find(table, name, &Operator::name);
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

}  // namespace rt::detail::onnx
