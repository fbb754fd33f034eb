#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rt::detail {

/// The keys of a context's random draws: SplitMix64, which can jump to any position.
class RandomSequence {
 public:
  explicit RandomSequence(std::uint64_t seed) : position_(mix(seed)) {}

  [[nodiscard]] std::uint64_t position() const { return position_; }
  void move_to(std::uint64_t position) { position_ = position; }

  std::uint64_t next() { return key(position_.fetch_add(gamma), 0); }

  /// The position of a sequence that is new, to give to `key`.
  static std::uint64_t start(std::uint64_t seed) { return mix(seed); }

  static std::uint64_t key(std::uint64_t position, std::size_t draw) {
    return mix(position + (draw + 1) * gamma);
  }

 private:
  static constexpr std::uint64_t gamma = 0x9e3779b97f4a7c15U;

  static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
  }

  std::atomic<std::uint64_t> position_;
};

}  // namespace rt::detail
