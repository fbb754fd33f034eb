#pragma once

#include <cstddef>
#include <string>

#include <rt/graph/graph.hpp>
#include <rt/graph/print.hpp>

namespace rt::detail {

inline std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.spec().bytes(), '\0');
  tensor.state().runtime->download(tensor, bytes.data());
  return bytes;
}

/// The line of `text` that holds `position`.
inline std::string line_at(const std::string& text, std::size_t position) {
  const std::size_t first = position == 0 ? 0 : text.rfind('\n', position - 1) + 1;
  return text.substr(first, text.find('\n', first) - first);
}

/// How two traces differ, in words; empty if they have the same ops in the same order, on the same
/// variables and on captures with the same bits. May wait for a device, to read those.
[[gnu::cold]] inline std::string difference(const Function& before, const Function& after) {
  const std::string old_text = to_string(before.graph);
  const std::string new_text = to_string(after.graph);
  if (old_text != new_text) {
    std::size_t position = 0;
    while (old_text[position] == new_text[position]) ++position;
    return join('`', line_at(old_text, position), "` is now `", line_at(new_text, position), '`');
  }
  if (before.variables.size() != after.variables.size()) return "it uses other variables";
  for (std::size_t slot = before.variable_arguments; slot < before.variables.size(); ++slot) {
    if (&before.variables[slot].state() == &after.variables[slot].state()) continue;
    return join("variable ", slot, " is another one");
  }
  for (std::size_t i = 0; i < before.captures.size() && i < after.captures.size(); ++i) {
    const Tensor& old_value = before.captures[i];
    const Tensor& new_value = after.captures[i];
    if (&old_value.state() == &new_value.state() || bytes_of(old_value) == bytes_of(new_value)) {
      continue;
    }
    return join("capture ", i, ", ", old_value.spec(), ", has other elements");
  }
  return {};
}

}  // namespace rt::detail
