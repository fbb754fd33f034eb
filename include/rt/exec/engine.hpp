#pragma once

#include <memory>

#include <rt/core/workers.hpp>
#include <rt/exec/copier.hpp>
#include <rt/exec/op_runner.hpp>
#include <rt/exec/options.hpp>

namespace rt::detail {

/// What runs work that has been checked and placed, whether it is eager, queued or compiled.
struct Engine {
  Engine(Runtime& runtime, Monitor& watcher, Workers& threads, const Options& options)
      : runner(runtime, watcher, options.kernel_cache_size),
        owner(runtime),
        monitor(watcher),
        workers(threads),
        rendezvous(options.rendezvous) {}

  OpRunner runner;
  Runtime& owner;
  Monitor& monitor;
  Workers& workers;
  std::shared_ptr<Rendezvous> rendezvous;  ///< The caller's, if any.
  TensorFactory& tensors = runner.tensors();
  Copier copier{runner};
};

}  // namespace rt::detail
