#pragma once

#include <optional>
#include <string>

#include <rt/device/allocator.hpp>

namespace rt {

/// How many devices of a type to start. A GPU count is a cap.
struct DeviceCount {
  std::string type;
  int count = 1;
};

/// Settings for each device that a full or partial name matches.
struct DeviceOptions {
  std::string name;
  MemoryOptions memory{};
  /// The application's own stream, for the device's kernels. It must outlive the context and all
  /// of its handles.
  std::optional<Stream> stream{};
  /// Lets a GPU's float32 products round their operands to 11 significant bits, for speed.
  bool allows_tf32 = false;
};

}  // namespace rt
