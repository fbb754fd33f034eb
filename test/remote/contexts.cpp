#include <memory>

#include <rt/remote.hpp>
#include <rt/rt.hpp>

#include "remote/workers.hpp"

namespace rt::test {

ContextPtr make_remote(const Options& options) {
  return std::make_unique<Context<Devices<Remote<>, Cpu<>>>>(options);
}

}  // namespace rt::test
