#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <rt/compile/step.hpp>
#include <rt/compile/tasks.hpp>

namespace rt::detail {

/// A slice update or a scatter begins with a copy of its target. Where nothing reads the target
/// after that, the two share their memory and the copy goes, so an update costs only its own size.
class CopyRemover {
 public:
  /// The first `invariant_steps` run only once. Gives the outputs that must have the same address
  /// as the input that they are `carried_from`.
  [[gnu::cold]] static List<std::size_t> run(std::span<const Task> tasks,
                                             std::span<const std::size_t> carried_from,
                                             List<Step>& steps, std::size_t& invariant_steps) {
    CopyRemover pass(tasks, steps);
    List<std::size_t> in_place;
    for (std::size_t i = steps.size(); i-- > 0;) {
      Step& step = steps[i];
      const bool may_go = pass.is_whole_copy(step) &&
                          pass.uses_[step.addresses[0].buffer].last == i &&
                          pass.uses_[step.addresses[1].buffer].first == i;
      pass.rename(step);
      if (!may_go) continue;
      const TaskId source = step.addresses[0].buffer;
      const TaskId copy = step.addresses[1].buffer;
      const Task& task = tasks[source];
      const std::size_t output = tasks[copy].output.value_or(SIZE_MAX);
      if (task.op() == Op::parameter) {
        if (output >= carried_from.size() || carried_from[output] != task.payload) continue;
        in_place.push_back(output);
      } else if (!task.computes() || task.output ||
                 (pass.uses_[source].first < invariant_steps) != (i < invariant_steps)) {
        continue;
      } else {
        pass.uses_[source].home = copy;
      }
      step.addresses = {};
      if (i < invariant_steps) --invariant_steps;
    }
    drop_unaddressed(steps);
    return in_place;
  }

 private:
  struct Use {
    TaskId home = 0;  ///< The task whose memory it has.
    // The steps that write or read it:
    std::size_t first = SIZE_MAX;
    std::size_t last = 0;
  };

  CopyRemover(std::span<const Task> tasks, std::span<const Step> steps)
      : tasks_(tasks), uses_(tasks.size()) {
    for (TaskId id = 0; id < tasks.size(); ++id) uses_[id].home = id;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const Address& address : steps[i].addresses) {
        if (address.buffer == Address::no_task) continue;
        Use& use = uses_[address.buffer];
        use = {use.home, use.first < i ? use.first : i, i};
      }
    }
  }

  /// Whether a step copies all of one task, in order, to all of another.
  [[nodiscard]] bool is_whole_copy(const Step& step) const {
    if (step.product || step.kernel.code.size() != 2 || step.kernel.code[0].op != Op::load ||
        step.kernel.code[1].op != Op::store || step.sizes.rank() != 1) {
      return false;
    }
    for (std::size_t i = 0; i < 2; ++i) {
      const Task& task = tasks_[step.addresses[i].buffer];
      if (task.is_literal() || task.spec.shape.product() != step.sizes[0] ||
          step.accesses[i].stride(0) != 1)
        return false;
    }
    return true;
  }

  void rename(Step& step) {
    for (Address& address : step.addresses) {
      if (address.buffer != Address::no_task) address.buffer = uses_[address.buffer].home;
    }
  }

  std::span<const Task> tasks_;
  List<Use> uses_;
};

}  // namespace rt::detail
