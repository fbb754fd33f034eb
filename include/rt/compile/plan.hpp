#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <rt/compile/arena.hpp>
#include <rt/compile/steps.hpp>
#include <rt/compile/tasks.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// How one cluster runs. Its buffers are numbered: the scratch block, the null base of counters,
/// the inputs, and then the outputs.
struct Plan {
  static constexpr std::uint32_t scratch_buffer = 0;
  static constexpr std::uint32_t counter_buffer = 1;
  static constexpr std::uint32_t first_input = Subprogram::first_input;

  std::size_t inputs = 0;
  List<Spec> outputs;
  List<Step> steps;
  std::size_t scratch_bytes = 0;

  [[nodiscard]] std::size_t first_output() const { return first_input + inputs; }
};

/// Where the results of tasks are that do not go to the scratch block.
inline List<std::optional<Address>> fixed_homes(std::span<const Task> tasks, const Plan& plan) {
  List<std::optional<Address>> homes(tasks.size());
  const auto buffer = [](std::size_t index) { return Address{static_cast<std::uint32_t>(index)}; };
  for (std::size_t id = 0; id < tasks.size(); ++id) {
    const Task& task = tasks[id];
    if (task.op() == Op::iota) homes[id] = buffer(Plan::counter_buffer);
    if (task.op() == Op::parameter) homes[id] = buffer(Plan::first_input + task.payload);
    if (task.output) homes[id] = buffer(plan.first_output() + *task.output);
  }
  return homes;
}

/// Gives each intermediate value a place in the scratch block from its first step to its last.
inline void plan_memory(std::span<const Task> tasks, Plan& plan) {
  List<std::optional<Address>> homes = fixed_homes(tasks, plan);
  List<std::size_t> uses(tasks.size());
  for (const Step& step : plan.steps) {
    for (const Address& address : step.addresses) {
      if (address.buffer != Address::no_task) ++uses[address.buffer];
    }
  }

  ArenaPlanner arena;
  for (Step& step : plan.steps) {
    for (const Address& address : step.addresses) {
      if (address.buffer == Address::no_task || homes[address.buffer]) continue;
      const std::size_t offset = arena.take(tasks[address.buffer].spec.bytes());
      homes[address.buffer] = {Plan::scratch_buffer, static_cast<std::int64_t>(offset)};
    }
    for (Address& address : step.addresses) {
      const TaskId id = std::exchange(address.buffer, Plan::counter_buffer);
      if (id == Address::no_task) continue;
      const Address home = homes[id].value_or(Address{});
      if (--uses[id] == 0 && home.buffer == Plan::scratch_buffer) {
        arena.give_back(static_cast<std::size_t>(home.offset), tasks[id].spec.bytes());
      }
      address = {home.buffer, home.offset + address.offset};
    }
  }
  plan.scratch_bytes = arena.peak();
}

/// Compiles a cluster whose parameters have these strides, for no device in particular.
[[gnu::cold]] inline Plan make_plan(const Graph& cluster, std::span<const Strides> strides,
                                    bool is_real_time = false) {
  const List<Task> tasks = ViewFolder::run(cluster, strides, is_real_time);
  Plan plan{strides.size(), {}, make_steps(tasks)};
  for (const NodeId output : cluster.outputs) plan.outputs.push_back(cluster[output].spec);
  plan_memory(tasks, plan);
  return plan;
}

/// The ops of a step, as in "add tanh".
[[gnu::cold]] inline std::string ops_of(const Step& step) {
  std::string text(step.product ? "matmul" : step.program_name);
  for (const Instruction& instruction : step.kernel.code) {
    if (primitive(instruction.op).family == Family::internal) continue;
    text += join(text.empty() ? "" : " ", instruction.op);
  }
  return text.empty() ? "copy" : text;
}

/// A step as in `rows[64, 10] max subtract exp sum divide: in0 -> out0`.
[[gnu::cold]] inline std::string describe(const Step& step, const Plan& plan) {
  std::string text;
  if (const std::optional<Matmul>& product = step.product) {
    text = join("matmul", product->batch.empty() ? "" : to_string(product->batch),
                Dims{product->m, product->k}, Dims{product->k, product->n});
  } else if (step.program) {
    text = step.program_name;
  } else {
    constexpr std::array kinds{"map", "rows", "reduce", "scatter"};
    text =
        join(kinds.at(static_cast<std::size_t>(step.kernel.kind)), step.sizes, ' ', ops_of(step));
  }
  std::string reads;
  std::string writes;
  for (std::size_t i = 0; i < step.addresses.size(); ++i) {
    const auto [buffer, offset] = step.addresses[i];
    // A program's scratch memory and its key say nothing.
    if (buffer == Plan::counter_buffer || (step.program && i <= Plan::first_input)) continue;
    const bool is_written = step.writes(i);
    std::string name = " scratch";
    if (buffer >= Plan::first_input) name = join(" in", buffer - Plan::first_input);
    if (buffer >= plan.first_output()) name = join(" out", buffer - plan.first_output());
    (is_written ? writes : reads) += offset == 0 ? name : join(name, '+', offset);
  }
  return join(text, ':', reads, " ->", writes);
}

}  // namespace rt::detail
