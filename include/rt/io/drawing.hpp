#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <rt/compile/fusion.hpp>
#include <rt/compile/view_folder.hpp>
#include <rt/control/body_call.hpp>
#include <rt/graph/partition.hpp>
#include <rt/graph/simplify.hpp>
#include <rt/io/dot.hpp>

namespace rt::detail {

// NOLINTBEGIN(*-no-recursion): only as deep as control ops nest

/// Draws one function, or one body of a control op, as the compiler's own passes arrange it.
class Drawing {
 public:
  [[gnu::cold]] static std::string of(const Function& function) {
    Dot dot;
    Drawing drawing(dot, function, function.graph.outputs, std::nullopt);
    std::vector<std::string> names;
    names.reserve(drawing.pure_.graph.outputs.size());
    for (std::size_t i = 0; i < function.graph.outputs.size(); ++i) {
      names.push_back(function.is_partial ? "to the next stage" : join("output ", i));
    }
    for (const std::size_t slot : drawing.pure_.assigned) {
      names.push_back(join("assign variable ", slot));
    }
    const std::string contents = drawing.draw(names);
    return dot.finish(function.is_partial ? "up to the first size that depends on data" : "",
                      contents);
  }

 private:
  static constexpr std::string_view terminal = "shape=ellipse";

  /// The control op whose body is being drawn.
  struct Owner {
    Dot::Id node;
    const AbstractDevice* device;
    std::size_t first_capture;  ///< Among its inputs, not counting the key.
  };

  /// The state of drawing one cluster.
  struct Tasks {
    const Part& part;
    List<Task> all;
    std::vector<std::optional<Dot::Id>> nodes{};
  };

  Drawing(Dot& dot, const Function& function, std::span<const NodeId> outputs,
          std::optional<Owner> owner)
      : dot_(dot),
        function_(function),
        owner_(owner),
        pure_(Simplifier::run(function.graph, outputs, function.variables.size(),
                              !function.is_partial)),
        nodes_(pure_.graph.nodes.size()) {}

  /// `names` has one for each output.
  std::string draw(std::span<const std::string> names) {
    const Graph& graph = pure_.graph;
    for (const Part& part : Partitioner::run(graph)) {
      if (part.op == Op::transfer) {
        add_transfer(part);
      } else if (part.op == Op::composite) {
        add_custom_kernel(part);
      } else {
        add_cluster(part);
      }
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Node& output = graph[graph.outputs[i]];
      const Dot::Id source = node_of(graph.outputs[i]);
      dot_.edge(source,
                dot_.node(place_on(output.device()), {names[i], to_string(output.spec)}, terminal));
    }
    for (const auto& [device, contents] : devices_)
      loose_ += dot_.box({device}, "#e8eef7", contents);
    return loose_;
  }

  /// A body is already inside the box of its op's device.
  std::string& place_on(const AbstractDevice* device) {
    if (device == nullptr || (owner_ && owner_->device == device)) return loose_;
    return devices_[device->name()];
  }

  [[nodiscard]] std::string name_of(Binding parameter) const {
    const auto [kind, index] = parameter;
    if (kind == Op::random_key) return "random key";
    if (kind == Op::read_variable) return join("variable ", index);
    if (kind == Op::parameter) return join("input ", index);
    return owner_ ? join("input ", owner_->first_capture + index) : join("captured ", index);
  }

  /// A parameter is drawn when something first reads it.
  Dot::Id node_of(NodeId id) {
    if (const std::optional<Dot::Id> known = nodes_[id]) return *known;
    const Node& node = pure_.graph[id];
    const Binding binding = pure_.parameters[node.payload];
    const Dot::Id added =
        dot_.node(place_on(node.device()), {name_of(binding), to_string(node.spec)}, terminal);
    if (owner_) dot_.edge(owner_->node, added, "", "style=dotted");
    nodes_[id] = added;
    return added;
  }

  void add_transfer(const Part& part) {
    const Node& node = pure_.graph[part.outputs[0]];
    const Dot::Id source = node_of(node.inputs[0]);
    const std::string route =
        join(pure_.graph[node.inputs[0]].device()->name(), " to ", part.device->name());
    const Dot::Id copy = dot_.node(loose_, {"transfer", route, to_string(node.spec)},
                                   "shape=hexagon, fillcolor=\"#f8d7da\"");
    dot_.edge(source, copy);
    nodes_[part.outputs[0]] = copy;
  }

  void add_custom_kernel(const Part& part) {
    const Node& node = pure_.graph[pure_.graph[part.outputs[0]].inputs[0]];
    std::string specs;
    for (const NodeId id : part.outputs)
      specs += join(specs.empty() ? "" : ", ", pure_.graph[id].spec);
    const Dot::Id kernel =
        dot_.node(place_on(part.device), {name_of(node.operation), "custom kernel", specs},
                  "shape=component, fillcolor=\"#e6dcf5\"");
    for (const NodeId input : node.inputs) dot_.edge(node_of(input), kernel);
    for (const NodeId output : part.outputs) nodes_[output] = kernel;
  }

  /// A captured tensor is read as it lies, and that decides where a view needs a copy.
  [[nodiscard]] Strides strides_of(const Node& node) const {
    if (!owner_ && node.op() == Op::parameter) {
      const auto [kind, index] = pure_.parameters[node.payload];
      if (kind == Op::capture) return function_.captures[index].state().strides;
    }
    return dense_strides(node.spec.shape);
  }

  void add_cluster(const Part& part) {
    List<Strides> strides;
    for (const NodeId input : part.inputs) strides.push_back(strides_of(pure_.graph[input]));
    Tasks tasks{part, ViewFolder::run(part.graph, strides, {})};
    tasks.nodes.resize(tasks.all.size());
    for (const Group& group : Fuser::run(tasks.all).groups) {
      const Task& first = tasks.all[group.members[0]];
      std::string contents;
      for (const TaskId id : group.members) add_task(tasks, id, contents);
      if (first.is_fusable()) {
        constexpr std::array kinds{"map", "rows", "reduce"};
        const char* kind = kinds.at(static_cast<std::size_t>(group.nest.kind));
        contents = dot_.box({join("kernel: ", kind, group.nest.sizes)}, "#fff3cd", contents);
      }
      place_on(part.device) += contents;
    }
    for (TaskId id = 0; id < tasks.all.size(); ++id) {
      if (const std::optional<std::size_t> output = tasks.all[id].output) {
        nodes_[part.outputs[*output]] = node_of(tasks, id);
      }
    }
  }

  static std::string name_of(const Operation& operation) {
    return join(operation.name(), operation.ints.empty() ? "" : to_string(operation.ints));
  }

  /// With no more digits than its dtype has.
  static std::string number_of(const Task& constant) {
    const Scalar number = Scalar::from_bits(constant.spec.dtype, constant.payload);
    const bool is_short = widened(constant.spec.dtype) == float32;
    return is_short ? join(static_cast<float>(number.to_double())) : to_string(number);
  }

  /// As in "add(_, 1)", if the op takes a number.
  static std::string name_of(const Task& task, std::span<const Task> all) {
    std::string operands;
    bool has_number = false;
    for (const View& input : task.inputs) {
      const Task& source = all[input.task];
      const bool is_number = source.op() == Op::constant;
      has_number = has_number || is_number;
      operands += join(operands.empty() ? "" : ", ", is_number ? number_of(source) : "_");
    }
    return name_of(task.operation) + (has_number ? join('(', operands, ')') : "");
  }

  /// What no launch computes is drawn when something first reads it: a counter, or an empty value.
  Dot::Id node_of(Tasks& tasks, TaskId id) {
    const Task& task = tasks.all[id];
    if (task.op() == Op::parameter) return node_of(tasks.part.inputs[task.payload]);
    if (const std::optional<Dot::Id> known = tasks.nodes[id]) return *known;
    return tasks.nodes[id].emplace(dot_.node(
        place_on(tasks.part.device), {name_of(task.operation), to_string(task.spec)}, terminal));
  }

  /// Views cost nothing, and are written on the edges that they are read along.
  void add_task(Tasks& tasks, TaskId id, std::string& contents) {
    const Task& task = tasks.all[id];
    const std::string name =
        task.op() == Op::result ? join("result ", task.payload) : name_of(task, tasks.all);
    const Dot::Id node = task.program ? add_control(tasks, id, contents)
                                      : dot_.node(contents, {name, to_string(task.spec)});
    tasks.nodes[id] = node;
    for (std::size_t i = task.program ? 1 : 0; i < task.inputs.size(); ++i) {
      const auto& [source, layout] = task.inputs[i];
      if (tasks.all[source].op() == Op::constant) continue;
      const bool is_whole = task.op() == Op::result ||
                            (layout.shape == tasks.all[source].spec.shape && layout.is_dense());
      std::string label = task.program ? join("input ", i - 1) : "";
      if (!is_whole) label += join(label.empty() ? "" : ", ", "view ", layout.shape);
      dot_.edge(node_of(tasks, source), node, label);
    }
  }

  /// The outputs of a body that the op computes, given which of its own are `needed`.
  static List<bool> live_outputs(const Control& control, std::size_t body, List<bool> needed) {
    if (control.kind == Control::Kind::branch) return needed;
    std::span<bool> carries = needed;
    if (control.kind == Control::Kind::while_loop) {
      constexpr std::array condition{true};
      if (body == 0) return {condition.data(), condition.data() + 1};
      need_parameters(*control.bodies[0], condition, needed);
    } else {
      carries = carries.first(static_cast<std::size_t>(control.attributes[2]));
    }
    while (need_parameters(*control.bodies.back(), needed, carries)) {
    }
    return needed;
  }

  static std::string_view body_name(const Control& control, std::size_t body) {
    if (control.bodies.size() == 1) return "body";
    if (control.kind == Control::Kind::branch) return body == 0 ? "if true" : "if false";
    return body == 0 ? "condition" : "body";
  }

  Dot::Id add_control(const Tasks& tasks, TaskId id, std::string& contents) {
    const Task& task = tasks.all[id];
    const Control& control = Control::of(task.operation);
    List<bool> needed(control.outputs);
    for (TaskId next = id + 1; next < tasks.all.size() && tasks.all[next].op() == Op::result;
         ++next) {
      needed[tasks.all[next].payload] = tasks.all[next].spec.shape.product() > 0;
    }
    std::string turns;
    if (control.kind == Control::Kind::scan) turns = join(control.attributes[0], " turns");
    std::string inside;
    const Dot::Id node = dot_.node(inside, {control.name, turns}, "shape=octagon");
    Owner owner{node, tasks.part.device, task.inputs.size() - 1};
    for (const auto& body : control.bodies) owner.first_capture -= body->captures.size();
    for (std::size_t i = 0; i < control.bodies.size(); ++i) {
      const Function& body = *control.bodies[i];
      const List<bool> live = live_outputs(control, i, needed);
      List<NodeId> outputs;
      std::vector<std::string> names;
      for (std::size_t output = 0; output < live.size(); ++output) {
        if (!live[output]) continue;
        outputs.push_back(body.graph.outputs[output]);
        names.push_back(join("output ", output));
      }
      const std::string drawn = Drawing(dot_, body, outputs, owner).draw(names);
      inside += dot_.box({body_name(control, i)}, "#f4faf4", drawn);
      owner.first_capture += body.captures.size();
    }
    contents += dot_.box({}, "#d9ecd9", inside);
    return node;
  }

  Dot& dot_;
  const Function& function_;
  std::optional<Owner> owner_;
  PureGraph pure_;
  std::vector<std::optional<Dot::Id>> nodes_;   ///< By node of the pure graph.
  std::map<std::string, std::string> devices_;  ///< The contents of each one's box, by name.
  std::string loose_;                           ///< What is in none of those boxes.
};

// NOLINTEND(*-no-recursion)

}  // namespace rt::detail
