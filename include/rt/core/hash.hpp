#pragma once

#include <bit>
#include <cstdint>

namespace rt::detail {

/// Folds one more word into a hash, for tables that go on to compare whole keys.
constexpr std::uint64_t hash_step(std::uint64_t hash, std::uint64_t word) {
  return std::rotl((hash ^ word) * 0x9e3779b97f4a7c15U, 29);
}

}  // namespace rt::detail
