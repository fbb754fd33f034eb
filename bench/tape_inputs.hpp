// The inputs of tape_100, which computes `y = tanh(y * factor)` repeatedly and its gradient.
#pragma once

#include <vector>

namespace bench {

inline constexpr int tape_steps = 50;

// Fixed, because a random factor near zero drives the chain into slow subnormal numbers.
inline std::vector<float> tape_start() { return {0.3F, -0.8F, 1.1F, 0.6F}; }
inline std::vector<float> tape_factor() { return {0.9F, -1.2F, 0.7F, 1.1F}; }

}  // namespace bench
