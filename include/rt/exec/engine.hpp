#pragma once

#include <cstddef>

#include <rt/core/workers.hpp>
#include <rt/exec/copier.hpp>
#include <rt/exec/op_runner.hpp>

namespace rt::detail {

/// What runs work that has been checked and placed, whether it is eager, queued or compiled.
struct Engine {
  Engine(Runtime& runtime, Monitor& watcher, Workers& threads, std::size_t kernel_cache_size)
      : monitor(watcher), workers(threads), runner(runtime, watcher, kernel_cache_size) {}

  Monitor& monitor;
  Workers& workers;
  OpRunner runner;
  TensorFactory& tensors = runner.tensors();
  Copier copier{runner};
};

}  // namespace rt::detail
