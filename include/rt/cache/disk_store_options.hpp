#pragma once

#include <cstdint>
#include <string>

namespace rt {

/// Where devices keep what is slow to make between runs. See `DiskStore`.
struct DiskStoreOptions {
  bool enabled = true;
  /// If it is empty, $XDG_CACHE_HOME/rt or else $HOME/.cache/rt.
  std::string folder{};
  /// The most bytes that the entries take, each counted in whole blocks of 4 KiB.
  std::uint64_t limit = std::uint64_t{256} << 20;

  bool operator==(const DiskStoreOptions&) const = default;
};

}  // namespace rt
