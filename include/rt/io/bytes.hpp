#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <rt/core/tensor.hpp>

namespace rt::detail {

inline std::string_view bytes_at(const void* data, std::size_t size) {
  return {static_cast<const char*>(data), size};
}

inline bool is_aligned(const void* data, DType dtype) {
  return std::bit_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(size_of(dtype)) == 0;
}

inline std::string little_endian(std::uint64_t number, std::size_t bytes) {
  std::string text;
  for (; text.size() < bytes; number >>= 8) text += static_cast<char>(number & 0xffU);
  return text;
}

inline std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    number = number << 8 | static_cast<std::uint8_t>(bytes[i]);
  }
  return number;
}

/// The elements in row-major order: where they lie if they are dense and on the host, and otherwise
/// in `buffer`.
inline std::string_view bytes_of(const Tensor& tensor, std::string& buffer) {
  Runtime& runtime = *tensor.state().runtime;
  const Tensor& value = runtime.value_of(tensor);
  if (value.state().dense && !value.is_traced() && !value.is_literal() &&
      value.device().space() == MemorySpace::host) {
    return bytes_at(value.state().data, value.spec().bytes());
  }
  buffer.resize(value.spec().bytes());
  runtime.download(tensor, buffer.data());
  return buffer;
}

}  // namespace rt::detail
