#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/compile/fusion.hpp>
#include <rt/compile/lower.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// A byte of a buffer. Until memory is planned, buffers are named by the task that fills them.
struct Address {
  static constexpr std::uint32_t no_task = UINT32_MAX;  ///< Becomes a null address.

  std::uint32_t buffer = 0;
  std::int64_t offset = 0;
};

/// One launch with everything but its addresses settled.
struct Step {
  std::optional<Matmul> product{};  ///< If set, it stands in place of the kernel.
  Kernel kernel{};
  Shape sizes{};
  AxisSet serial = 0;
  List<Access> accesses{};
  List<Address> addresses{};
  /// If set, it stands in place of the kernel, and the addresses are its buffers.
  std::shared_ptr<const Subprogram> program{};
  std::string_view program_name{};
  std::size_t program_inputs = 0;

  [[nodiscard]] bool writes(std::size_t address) const {
    if (program) return address == 0 || address >= Subprogram::first_input + program_inputs;
    return product ? address == 2 : kernel.parameters[address].role == Kernel::Role::output;
  }
};

/// Writes the kernel of a fused group.
class GroupWriter {
 public:
  GroupWriter(std::span<const Task> tasks, const Nest& nest)
      : tasks_(tasks), builder_(nest.kind), step_{.sizes = nest.sizes, .serial = nest.serial} {}

  void compute(TaskId id, bool is_stored) {
    const Task& task = tasks_[id];
    std::array<ir::Value, 3> args{};
    for (std::size_t i = 0; i < task.inputs.size(); ++i)
      args.at(i) = value_of(task.inputs[i], task);
    const ir::Value value = emit_primitive(task.op(), task.spec.dtype, args);
    known_.push_back({{id, {}}, value, true});
    if (!is_stored) return;
    builder_.write(value);
    bind({id, over_domain(Layout::dense(task.spec.shape), task.domain())});
  }

  Step finish() && {
    step_.kernel = std::move(builder_).finish();
    step_.serial = coalesce(step_.sizes, step_.serial, step_.accesses);
    return std::move(step_);
  }

 private:
  /// A task of the group, or one view of a task outside it.
  struct Known {
    View view;
    ir::Value value;
    bool is_computed = false;
  };

  ir::Value value_of(const View& input, const Task& reader) {
    using Role = Kernel::Role;
    const Task& source = tasks_[input.task];
    if (source.op() == Op::constant)
      return builder_.constant_bits(source.spec.dtype, source.payload);
    const View load{input.task, over_domain(input.layout, reader.domain())};
    for (const Known& known : known_) {
      if (known.is_computed ? known.view.task == load.task : known.view == load) return known.value;
    }
    bind(load);
    Role role = source.is_literal() ? Role::literal : Role::input;
    if (source.op() == Op::iota) role = Role::counter;
    known_.push_back({load, builder_.read(source.spec.dtype, role), false});
    return known_.back().value;
  }

  /// A value with one element a row lacks the last axis, and so gets stride 0 along it.
  void bind(const View& view) {
    const Task& source = tasks_[view.task];
    const int element = source.op() == Op::iota ? 1 : size_of(source.spec.dtype);
    step_.accesses.push_back(access_of(view.layout.strides));
    step_.addresses.push_back({view.task, view.layout.offset * element});
  }

  std::span<const Task> tasks_;
  ir::Builder builder_;
  Step step_;
  List<Known> known_;
};

inline Step fused_step(std::span<const Task> tasks, Group group, std::span<const char> is_stored) {
  if (group.nest.kind == Kernel::Kind::reduce) {  // Such a kernel ends with its reduction.
    auto* const found = std::ranges::find_if(
        group.members, [&](TaskId id) { return is_reduction(tasks[id].op()); });
    std::rotate(found, found + 1, group.members.end());
  }
  GroupWriter writer(tasks, group.nest);
  for (const TaskId id : group.members) writer.compute(id, is_stored[id] != 0);
  return std::move(writer).finish();
}

[[gnu::cold]] inline Step control_step(std::span<const Task> tasks, TaskId id) {
  const Task& task = tasks[id];
  Step step{.program = task.program,
            .program_name = task.operation.name(),
            .program_inputs = task.inputs.size()};
  step.addresses.push_back({id, 0});
  step.addresses.push_back({Address::no_task, 0});
  for (const View& input : task.inputs) {
    step.addresses.push_back(
        {input.task, input.layout.offset * size_of(tasks[input.task].spec.dtype)});
  }
  const std::size_t first_output = step.addresses.size();
  while (step.addresses.size() < first_output + task.operation.composite->outputs) {
    step.addresses.push_back({Address::no_task, 0});
  }
  for (TaskId result = id + 1; result < tasks.size() && tasks[result].op() == Op::result;
       ++result) {
    step.addresses[first_output + tasks[result].payload].buffer = result;
  }
  return step;
}

inline void add_unfused_steps(std::span<const Task> tasks, TaskId id, List<Step>& steps) {
  const Task& task = tasks[id];
  if (task.op() == Op::result) return;
  if (task.program) return steps.push_back(control_step(tasks, id));
  if (task.op() == Op::matmul) {
    Step step{describe_matmul(task.inputs[0].layout, task.inputs[1].layout, task.spec)};
    for (const View& input : task.inputs) {
      step.addresses.push_back({input.task, input.layout.offset * size_of(task.spec.dtype)});
    }
    step.addresses.push_back({id, 0});
    steps.push_back(std::move(step));
    return;
  }
  List<Argument> arguments;
  for (const View& input : task.inputs)
    arguments.push_back({tasks[input.task].spec.dtype, input.layout});
  const auto add_step = [&](const Piece& piece) {
    Step step{{}, make_kernel(piece.kernel), piece.sizes, piece.serial};
    for (std::size_t i = 0; i < piece.parameters; ++i) {
      const std::size_t argument = piece.arguments.at(i);
      step.accesses.push_back(piece.accesses.at(i));
      step.addresses.push_back(
          {argument < arguments.size() ? task.inputs[argument].task : id, piece.offsets.at(i)});
    }
    steps.push_back(std::move(step));
  };
  lower(task.operation, arguments, task.spec, add_step, task.corners);
}

/// The launches that compute a cluster's tasks, in order.
inline List<Step> make_steps(std::span<const Task> tasks) {
  Fusion fusion = Fuser::run(tasks);
  List<Step> steps;
  for (Group& group : fusion.groups) {
    if (tasks[group.members[0]].is_fusable()) {
      steps.push_back(fused_step(tasks, std::move(group), fusion.is_stored));
    } else {
      add_unfused_steps(tasks, group.members[0], steps);
    }
  }
  return steps;
}

}  // namespace rt::detail
