#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>
#include <rt/core/memory.hpp>
#include <rt/core/shape.hpp>

namespace rt {

class Workers;
struct Operation;

/// The elements of one input or output, in row-major order.
struct Buffer {
  Spec spec;
  void* data = nullptr;

  template <Element T>
  [[nodiscard]] std::span<T> as() const {
    if (dtype_of<T>() != spec.dtype) {
      fail(Code::invalid_argument, "the kernel asked for ", dtype_of<T>(), " from ", spec);
    }
    return {static_cast<T*>(data), static_cast<std::size_t>(spec.shape.product())};
  }
};

/// One run of a custom kernel. On a device with memory of its own, the buffers are in that memory,
/// and the kernel queues its work on `stream`. They stay valid for that work; the rest does not.
struct KernelCall {
  const Operation& operation;
  std::span<const Buffer> inputs;
  std::span<const Buffer> outputs;
  Workers& workers;
  Stream stream{};

  template <Element T>
  [[nodiscard]] std::span<const T> input(std::size_t index) const {
    return at(inputs, index).as<T>();
  }
  template <Element T>
  [[nodiscard]] std::span<T> output(std::size_t index) const {
    return at(outputs, index).as<T>();
  }

 private:
  static const Buffer& at(std::span<const Buffer> buffers, std::size_t index) {
    if (index < buffers.size()) return buffers[index];
    fail(Code::invalid_argument, "the kernel asked for buffer ", index, " of ", buffers.size());
  }
};

/// The code of an op for one type of device.
struct CustomKernel {
  std::string_view device_type;
  /// Writes every element of the outputs, from the inputs and attributes alone. It may throw, and
  /// may be called from many threads. It is not called if all outputs are empty.
  void (*run)(const KernelCall&) = nullptr;
  /// The memory of the first few inputs and outputs, where that is not the device's own.
  std::span<const AllocatorAttributes> input_memory{};
  std::span<const AllocatorAttributes> output_memory{};

  [[nodiscard]] AllocatorAttributes input(std::size_t index) const {
    return index < input_memory.size() ? input_memory[index] : AllocatorAttributes{};
  }
  [[nodiscard]] AllocatorAttributes output(std::size_t index) const {
    return index < output_memory.size() ? output_memory[index] : AllocatorAttributes{};
  }
};

}  // namespace rt
