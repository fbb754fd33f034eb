#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <rt/compile/step.hpp>
#include <rt/compile/tasks.hpp>

namespace rt::detail {

/// Moves to the front the steps that depend only on the parameters that are steady from run to run,
/// and returns how many they are. None of them can fail, or writes an output.
[[gnu::cold]] inline std::size_t hoist_invariants(std::span<const Task> tasks,
                                                  std::span<const bool> is_steady,
                                                  List<Step>& steps) {
  List<bool> varies(tasks.size());
  for (std::size_t id = 0; id < tasks.size(); ++id) {
    const Task& task = tasks[id];
    const Op op = task.op();
    varies[id] = op == Op::parameter ? !is_steady[task.payload]
                                     : task.output || task.program || op == Op::result ||
                                           op == Op::gather || op == Op::scatter_add;
    for (const View& input : task.inputs) varies[id] |= varies[input.task];
  }
  List<Step> rest;
  std::size_t hoisted = 0;
  for (Step& step : steps) {
    bool is_invariant = true;
    for (const Address& address : step.addresses) {
      is_invariant &= address.buffer == Address::no_task || !varies[address.buffer];
    }
    if (is_invariant) {
      std::swap(steps[hoisted++], step);
      continue;
    }
    for (std::size_t i = 0; i < step.addresses.size(); ++i) {
      const TaskId id = step.addresses[i].buffer;
      if (id != Address::no_task && step.writes(i)) varies[id] = true;
    }
    rest.push_back(std::move(step));
  }
  for (std::size_t i = 0; i < rest.size(); ++i) steps[hoisted + i] = std::move(rest[i]);
  return hoisted;
}

}  // namespace rt::detail
