#pragma once

#include <cstdlib>
#include <iostream>
#include <string_view>

/// Ends the program unless a claim holds.
inline void check(bool holds, std::string_view claim) {
  std::cout << (holds ? "ok: " : "FAILED: ") << claim << '\n' << std::flush;
  if (!holds) std::_Exit(EXIT_FAILURE);
}
