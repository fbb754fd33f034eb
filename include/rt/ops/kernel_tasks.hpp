#pragma once

#include <algorithm>
#include <cstddef>

#include <rt/core/workers.hpp>

namespace rt::detail {

/// Calls `body(item, worker)` for each item below `count`, which takes about `cost` steps. Items
/// are shared out in runs that are worth waking a thread for; `body` must not throw.
template <class Body>
void for_each_item(Workers& workers, std::size_t count, std::size_t cost, const Body& body) {
  const std::size_t share = 32768 / (cost + 1) + 1;
  const auto run = [&](std::size_t task, std::size_t worker) {
    const std::size_t end = std::min(count, (task + 1) * share);
    for (std::size_t item = task * share; item < end; ++item) body(item, worker);
  };
  if (count <= share) return run(0, 0);
  workers.parallel_for((count - 1) / share + 1, run);
}

}  // namespace rt::detail
