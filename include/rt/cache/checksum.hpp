#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rt::detail {

/// CRC-64/XZ. It finds accidental damage, and is no defence against forgery.
inline std::uint64_t checksum(std::string_view bytes) {
  static constexpr std::array<std::uint64_t, 256> remainders = [] {
    std::array<std::uint64_t, 256> table{};
    for (std::size_t byte = 0; byte < table.size(); ++byte) {
      std::uint64_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) * 0xc96c5795d7870f42U);
      table[byte] = rest;
    }
    return table;
  }();
  std::uint64_t sum = UINT64_MAX;
  for (const char byte : bytes) {
    sum = remainders[(sum ^ static_cast<unsigned char>(byte)) & 0xff] ^ (sum >> 8);
  }
  return ~sum;
}

}  // namespace rt::detail
