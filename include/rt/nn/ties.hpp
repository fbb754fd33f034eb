#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include <rt/nn/members.hpp>

namespace rt::nn {

/// One variable with all of its names, in order. It has several if it is tied.
struct Tie {
  Variable variable;
  std::vector<std::string> names{};
};

/// Each variable once, in the order of the first names.
inline std::vector<Tie> ties_of(const Parameters& variables) {
  std::vector<Tie> ties;
  std::map<const void*, std::size_t> positions;
  for (const auto& [name, variable] : variables) {
    const auto [position, is_new] = positions.emplace(&variable.state(), ties.size());
    if (is_new) ties.push_back({variable});
    ties[position->second].names.push_back(name);
  }
  return ties;
}

}  // namespace rt::nn
