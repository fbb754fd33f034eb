#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace rt {

enum class LogTopic : std::uint8_t { warning, placement, memory };

struct LogOptions {
  /// Gets each line, without a newline, one call at a time and on any thread. It must not use the
  /// context, and what it throws is ignored. If it is empty, lines go to `stderr`.
  std::function<void(LogTopic, std::string_view)> sink{};
  /// Logs the device of each op, and the reason for it.
  bool placement = false;
  /// Logs the memory of each tensor as it is taken and given back.
  bool memory = false;
};

}  // namespace rt
