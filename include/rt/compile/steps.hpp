#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/compile/epilogue.hpp>
#include <rt/compile/fusion.hpp>
#include <rt/compile/lower.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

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
    const View home = task.home ? *task.home : View{id, Layout::dense(task.spec.shape)};
    bind({home.task, over_domain(home.layout, task.domain())});
  }

  /// Its axes are not yet coalesced.
  Step finish() && {
    step_.kernel = std::move(builder_).finish();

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

inline Step fused_step(std::span<const Task> tasks, Group& group, std::span<const char> is_stored) {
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

/// Appends the launches of one primitive, whose inputs and then result are in `buffers`. A part of
/// a concat that has no buffer is in its place already.
[[gnu::noinline]] inline void add_lowered_steps(const Operation& operation,
                                                std::span<const Argument> arguments,
                                                const Spec& result, std::span<const Dims> corners,
                                                std::span<const std::uint32_t> buffers,
                                                List<Step>& steps) {
  const auto add_step = [&](const Piece& piece) {
    Step step{.kernel = make_kernel(piece.kernel), .sizes = piece.sizes, .serial = piece.serial};
    for (std::size_t i = 0; i < piece.parameters; ++i) {
      step.accesses.push_back(piece.accesses.at(i));
      step.addresses.push_back({buffers[piece.arguments.at(i)], piece.offsets.at(i)});
    }
    if (step.addresses[0].buffer != Address::no_task) steps.push_back(std::move(step));
  };
  lower(operation, arguments, result, add_step, corners);
}

inline void add_unfused_steps(std::span<const Task> tasks, TaskId id, List<Step>& steps) {
  const Task& task = tasks[id];
  if (task.op() == Op::result) return;
  if (task.program) return steps.push_back(control_step(tasks, id));
  if (task.op() == Op::matmul) {
    Step step{task.product};
    for (const View& input : task.inputs) {
      step.addresses.push_back(
          {input.task, input.layout.offset * size_of(task.product->operand_dtype())});
    }
    step.addresses.push_back({id, 0});
    steps.push_back(std::move(step));
    return;
  }
  List<Argument> arguments;
  List<TaskId> buffers;
  for (const View& input : task.inputs) {
    arguments.push_back({tasks[input.task].spec.dtype, input.layout});
    buffers.push_back(tasks[input.task].home ? Address::no_task : input.task);
  }
  buffers.push_back(id);
  add_lowered_steps(task.operation, arguments, task.spec, task.corners, buffers, steps);
}

/// The parameter through which a map alone reads the whole of a product, in order; or else the
/// number of its parameters. Of several products it takes the latest.
inline std::size_t parameter_for_epilogue(std::span<const Task> tasks, const Group& group,
                                          const Step& map) {
  const std::size_t none = map.addresses.size();
  std::size_t best = none;
  for (std::size_t i = 0; i < none && map.kernel.kind == Kernel::Kind::map; ++i) {
    const TaskId id = map.addresses[i].buffer;
    const Task& task = tasks[id];
    if (!task.product || task.output || !task.product->is_tiled() ||
        map.sizes.product() != task.spec.shape.product()) {
      continue;
    }
    std::size_t reads = 0;
    for (const TaskId member : group.members) {
      for (const View& input : tasks[member].inputs) {
        if (input.task == id && over_domain(input.layout, tasks[member].domain()).is_dense())
          ++reads;
      }
    }
    if (reads == task.readers && (best == none || id > map.addresses[best].buffer)) best = i;
  }
  return best;
}

/// The launches that compute a cluster's tasks, in order.
inline List<Step> make_steps(std::span<const Task> tasks, bool fuses_products) {
  Fusion fusion = Fuser::run(tasks);
  List<Step> steps;
  steps.reserve(fusion.groups.size());
  List<std::size_t> first_step_of(tasks.size());
  for (Group& group : fusion.groups) {
    first_step_of[group.members[0]] = steps.size();
    if (!tasks[group.members[0]].is_fusable()) {
      add_unfused_steps(tasks, group.members[0], steps);
      continue;
    }
    Step step = fused_step(tasks, group, fusion.is_stored);
    const std::size_t parameter =
        fuses_products ? parameter_for_epilogue(tasks, group, step) : step.addresses.size();
    if (parameter < step.addresses.size()) {
      Step& product = steps[first_step_of[step.addresses[parameter].buffer]];
      if (attach_product(step, parameter, product)) product.addresses = {};
    }
    if (!step.product) step.serial = coalesce(step.sizes, step.serial, step.accesses);
    steps.push_back(std::move(step));
  }
  drop_unaddressed(steps);
  return steps;
}

}  // namespace rt::detail
