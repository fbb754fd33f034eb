#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <rt/compile/arena.hpp>
#include <rt/compile/in_place.hpp>
#include <rt/compile/invariants.hpp>
#include <rt/compile/steps.hpp>
#include <rt/compile/view_folder.hpp>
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
  /// The first few steps, which need not run again while the steady inputs stay the same.
  std::size_t invariant_steps = 0;
  /// The outputs that must have the address of the input that they replace.
  List<std::size_t> in_place{};
  bool is_eager = false;  ///< It is one eager op, whose kernels should serve other sizes too.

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

/// What an invariant step leaves for the others has uses to spare, and so is never given back.
inline List<std::size_t> count_uses(std::size_t tasks, const Plan& plan) {
  List<std::size_t> uses(tasks);
  List<bool> is_repeated(tasks);
  for (std::size_t i = plan.steps.size(); i-- > 0;) {
    for (const Address& address : plan.steps[i].addresses) {
      if (address.buffer == Address::no_task) continue;
      ++uses[address.buffer];
      is_repeated[address.buffer] |= i >= plan.invariant_steps;
      if (i < plan.invariant_steps && is_repeated[address.buffer]) ++uses[address.buffer];
    }
  }
  return uses;
}

/// Gives each intermediate value a place in the scratch block from its first step to its last.
inline void plan_memory(std::span<const Task> tasks, Plan& plan) {
  List<std::optional<Address>> homes = fixed_homes(tasks, plan);
  List<std::size_t> uses = count_uses(tasks.size(), plan);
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

/// Compiles a cluster whose parameters have these strides.
[[gnu::cold]] inline Plan make_plan(const Graph& cluster, std::span<const Strides> strides,
                                    const PlanOptions& options) {
  const List<Task> tasks = ViewFolder::run(cluster, strides, options);
  Plan plan{
      strides.size(), {}, make_steps(tasks, options.fuses_products || options.is_bound_whole)};
  if (!options.is_steady.empty())
    plan.invariant_steps = hoist_invariants(tasks, options.is_steady, plan.steps);
  plan.in_place = CopyRemover::run(tasks, options.carried_from, plan.steps, plan.invariant_steps);
  for (const NodeId output : cluster.outputs) plan.outputs.push_back(cluster[output].spec);
  plan_memory(tasks, plan);
  return plan;
}

/// The same for one primitive that has inputs, and a result that is not empty.
[[gnu::cold]] inline Plan plan_primitive(const Operation& operation,
                                         std::span<const Argument> arguments, const Spec& result) {
  Plan plan{arguments.size(), {&result, &result + 1}, {}};
  List<std::uint32_t> buffers;
  for (std::uint32_t i = 0; i <= arguments.size(); ++i) buffers.push_back(Plan::first_input + i);
  if (operation.op != Op::matmul) {
    add_lowered_steps(operation, arguments, result, {}, buffers, plan.steps);
    return plan;
  }
  Step& step = plan.steps.emplace_back();
  step.product =
      shared(new const Product{describe_matmul(arguments[0].layout, arguments[1].layout, result)});
  for (const std::uint32_t buffer : buffers) step.addresses.push_back({buffer});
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
  if (const Product* product = step.product.get()) {
    text = join("matmul", product->batch.empty() ? "" : to_string(product->batch),
                Dims{product->m, product->k}, Dims{product->k, product->n},
                product->is_packed ? " packed" : "", ops_of(step).substr(sizeof "matmul" - 1));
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
