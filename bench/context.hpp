#pragma once

#include <functional>

#include <rt/api.hpp>

namespace bench {

/// Calls `body` with a new CPU context that has the default options and empty caches.
void with_new_context(const std::function<void(rt::AbstractContext&)>& body);
/// The same, on the Eigen back end.
void with_eigen_context(const std::function<void(rt::AbstractContext&)>& body);

}  // namespace bench
