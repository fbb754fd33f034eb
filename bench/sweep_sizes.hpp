// The sizes of the sweep's rows. Programs run in this folder, where the table is.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace bench {

using Sizes = std::vector<std::int64_t>;

/// Calls `add("mode/workload_small", sizes)`, and the same for large.
template <class Add>
void for_both_sizes(const std::string& name, const Add& add) {
  const auto table = nlohmann::json::parse(std::ifstream("sweep_sizes.json"));
  for (const char* size : {"small", "large"}) {
    add(name + '_' + size, table.at(name.substr(name.find('/') + 1)).at(size).get<Sizes>());
  }
}

}  // namespace bench
