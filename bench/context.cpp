// The one file that compiles the runtime, so that a change to a workload rebuilds quickly.
#include "context.hpp"

#include <rt/rt.hpp>

namespace bench {

void with_new_context(const std::function<void(rt::AbstractContext&)>& body) {
  rt::Context<> ctx;
  body(ctx);
}

void with_eigen_context(const std::function<void(rt::AbstractContext&)>& body) {
  rt::Context<rt::Devices<rt::Cpu<rt::Caching<rt::HostBlocks>, rt::EigenBackend>>> ctx;
  body(ctx);
}

}  // namespace bench
