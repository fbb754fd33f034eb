#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <rt/onnx/messages.hpp>
#include <rt/onnx/operators.hpp>
#include <rt/onnx/program.hpp>
#include <rt/onnx/schedule.hpp>
#include <rt/onnx/tensor_reader.hpp>

namespace rt::detail::onnx {

/// How deep subgraphs and calls of functions may nest.
constexpr int deepest_nesting = 32;

/// Makes a Program of a model's bytes. It reads no weight until all else has been checked.
class Loader {
 public:
  static std::unique_ptr<Program> load(AbstractContext& context, Bytes bytes,
                                       TensorReader& reader) {
    const ModelMessage model = ModelMessage::decode(bytes);
    if (!model.graph || !model.has_opsets) {
      fail(Code::invalid_argument, "it has no ", model.graph ? "opset" : "graph",
           ", so it is truncated or not an ONNX model");
    }
    Loader loader(model);
    Program& program = *loader.program_;
    const GraphMessage graph = GraphMessage::decode(*model.graph);
    program.main.opset = model.opset;
    program.main.is_from_pytorch = model.producer == "pytorch";
    loader.link_body(program.main, graph, 0);
    loader.describe_ports(graph);
    loader.check_supported();
    program.anchor = context.zeros({});
    loader.read_tensors(reader);
    for (const Bytes entry : model.metadata) program.metadata.emplace(decode_entry(entry));
    return std::move(loader.program_);
  }

 private:
  using FunctionName = std::tuple<Bytes, Bytes, Bytes>;

  /// The names that a graph can see, innermost last.
  struct Scopes {
    Function& function;
    std::vector<std::unordered_map<Bytes, Slot>> levels{};

    Slot declare(Bytes name) {
      if (name.empty()) return absent;
      if (!levels.back().emplace(name, function.slots).second) {
        fail(Code::invalid_argument, "two values are named \"", printable(name), '"');
      }
      return static_cast<Slot>(function.slots++);
    }

    [[nodiscard]] Slot find(Bytes name) const {
      if (name.empty()) return absent;
      for (const auto& level : std::views::reverse(levels)) {
        if (const auto found = level.find(name); found != level.end()) return found->second;
      }
      fail(Code::invalid_argument, "nothing computes the value \"", printable(name), '"');
    }
  };

  /// What a graph or a function comes to, with the calls in it expanded.
  struct Extent {
    std::size_t nodes = 0;
    int depth = 0;

    void add_inner(const Extent& inner) {
      nodes += inner.nodes;
      depth = std::max(depth, inner.depth + 1);
      check_depth(depth);
      if (nodes <= most_entries) return;
      fail(Code::invalid_argument, "its functions expand to more than ", most_entries, " nodes");
    }
  };

  struct LocalFunction {
    Bytes bytes;
    const Function* linked = nullptr;
  };

  explicit Loader(const ModelMessage& model) : opset_(model.opset) {
    for (const Bytes bytes : model.functions) {
      const FunctionMessage function = FunctionMessage::decode(bytes);
      functions_[{function.domain, function.name, function.overload}] = {bytes};
    }
  }

  static void check_depth(int depth) {
    if (depth <= deepest_nesting) return;
    fail(Code::invalid_argument, "its graphs and functions nest more than ", deepest_nesting,
         " deep, or a function calls itself");
  }

  void count(std::size_t entries) {
    entries_ += entries;
    if (entries_ <= most_entries) return;
    fail(Code::invalid_argument, "it has more than ", most_entries, " nodes, names and attributes");
  }

  // NOLINTBEGIN(*-no-recursion): only as deep as `deepest_nesting`

  /// Also gives the slots of outer graphs that it uses.
  std::pair<const Graph*, std::vector<Slot>> link(const GraphMessage& message, Scopes& names,
                                                  int depth) {
    check_depth(depth);
    count(1 + message.nodes.size() + message.initializers.size() + message.input_names.size() +
          message.output_names.size());
    Graph& graph = program_->graphs.emplace_back();
    graph.owner = &names.function;
    const auto first = static_cast<Slot>(names.function.slots);
    names.levels.emplace_back();
    for (const Bytes name : message.input_names) graph.inputs.push_back(names.declare(name));
    declare_initializers(message, names, graph);
    for (const Bytes bytes : message.nodes) {
      const NodeMessage node = NodeMessage::decode(bytes);
      count(node.inputs.size() + node.outputs.size() + node.attributes.size());
      for (const Bytes name : node.outputs) names.declare(name);
    }
    for (const Bytes bytes : message.nodes) {
      graph.nodes.push_back(link_node(NodeMessage::decode(bytes), names, depth));
    }
    for (const Bytes name : message.output_names) graph.outputs.push_back(names.find(name));
    for (const Bytes bytes : message.outputs)
      graph.declared_outputs.push_back(PortMessage::decode(bytes).spec());
    names.levels.pop_back();
    sort_nodes(graph.nodes);
    std::vector<Slot> outer = prune(graph, first);
    measure(graph);
    return {&graph, std::move(outer)};
  }

  Node link_node(const NodeMessage& message, Scopes& names, int depth) {
    Node node{std::string(message.name), std::string(message.type)};
    for (const Bytes name : message.inputs) node.inputs.push_back(names.find(name));
    for (const Bytes name : message.outputs) node.outputs.push_back(names.find(name));
    node.declared_outputs = node.outputs.size();
    node.needs = node.inputs;
    for (const Bytes bytes : message.attributes) {
      const AttributeMessage attribute = AttributeMessage::decode(bytes);
      node.attributes.push_back(link_attribute(attribute));
      if (!attribute.graph) continue;
      const auto [graph, outer] = link(GraphMessage::decode(*attribute.graph), names, depth + 1);
      node.attributes.back().graph = graph;
      node.needs.insert(node.needs.end(), outer.begin(), outer.end());
    }
    const auto local = functions_.find({message.domain, message.type, message.overload});
    if (local != functions_.end()) {
      node.function = link_function(local->second, depth + 1);
    } else {
      choose_operator(node, message.domain, names.function.opset);
    }
    return node;
  }

  void link_body(Function& function, const GraphMessage& message, int depth) {
    Scopes names{function};
    function.body = link(message, names, depth).first;
    function.roles.resize(function.slots);
    find_roles(*function.body, function.roles);
  }

  const Function* link_function(LocalFunction& local, int depth) {
    if (local.linked != nullptr) return local.linked;
    const FunctionMessage message = FunctionMessage::decode(local.bytes);
    Function& function = program_->functions.emplace_back();
    function.opset = message.opset != 0 ? message.opset : opset_;
    function.is_from_pytorch = program_->main.is_from_pytorch;
    count(message.defaults.size());
    for (const Bytes bytes : message.defaults) {
      function.defaults.push_back(link_attribute(AttributeMessage::decode(bytes)));
    }
    link_body(function, message.body, depth);
    return local.linked = &function;
  }

  // NOLINTEND(*-no-recursion)

  void declare_initializers(const GraphMessage& message, Scopes& names, Graph& graph) {
    if (message.has_sparse_initializers) fail(Code::unimplemented, "rt lacks sparse initializers");
    const auto after_inputs = static_cast<Slot>(names.function.slots);
    for (const Bytes bytes : message.initializers) {
      const Bytes name = TensorMessage::decode(bytes).name;
      const auto input = names.levels.back().find(name);
      const bool is_input = input != names.levels.back().end() && input->second < after_inputs;
      const Slot slot = is_input ? input->second : names.declare(name);
      if (is_input && &names.function == &program_->main) defaults_.insert(slot);
      graph.initializers.push_back({slot, pending_.size()});
      pending_.push_back(bytes);
    }
  }

  Attribute link_attribute(const AttributeMessage& message) {
    count(message.texts.size());
    Attribute attribute{std::string(message.name),
                        std::string(message.reference),
                        message.integers,
                        {message.reals.begin(), message.reals.end()},
                        {message.texts.begin(), message.texts.end()}};
    if (message.is_sparse) missing_.insert("sparse constants");
    if (message.tensor) {
      attribute.source = pending_.size();
      pending_.push_back(*message.tensor);
    }
    return attribute;
  }

  /// If there is none, the node's type says what is missing.
  static void choose_operator(Node& node, Bytes domain, std::int64_t opset) {
    if (node.type.empty()) fail(Code::invalid_argument, "a node names no operator");
    node.op = domain.empty() ? find_operator(node.type) : nullptr;
    if (!domain.empty()) node.type = join(domain, '.', node.type);
    if (node.op == nullptr || (opset >= node.op->first_opset && opset <= newest_opset)) return;
    node.op = nullptr;
    node.type = opset > newest_opset ? join("opset ", opset, " (the newest is ", newest_opset, ')')
                                     : join(node.type, " of opset ", opset);
  }

  /// Notes the graph's extent and what it lacks. Its inner graphs have been measured.
  void measure(const Graph& graph) {
    Extent extent{graph.nodes.size()};
    for (const Node& node : graph.nodes) {
      if (node.function != nullptr) extent.add_inner(extents_[node.function->body]);
      if (node.function == nullptr && node.op == nullptr) missing_.insert(printable(node.type));
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph != nullptr) extent.add_inner(extents_[attribute.graph]);
        if (attribute.source)
          supported_dtype(TensorMessage::decode(pending_[*attribute.source]).type);
        if (node.type == "Cast" && attribute.name == "to" && !attribute.integers.empty()) {
          if (attribute.reference.empty()) supported_dtype(attribute.integers[0]);
        }
      }
    }
    for (const Initializer& each : graph.initializers) {
      supported_dtype(TensorMessage::decode(pending_[each.source]).type);
    }
    extents_[&graph] = extent;
  }

  DType supported_dtype(std::int64_t code) {
    const ElementType type = element_type(code);
    if (!type.dtype) missing_.insert(join("the dtype ", type.name));
    return type.dtype.value_or(float32);
  }

  /// Tools that expose an inner value as an output give only its name.
  rt::onnx::Port port_of(Bytes bytes, bool needs_type) {
    PortMessage value = PortMessage::decode(bytes);
    if (!value.is_tensor) missing_.insert("inputs and outputs that are not tensors");
    if (value.is_tensor && (needs_type || value.type != 0))
      value.port.dtype = supported_dtype(value.type);
    return value.port;
  }

  void describe_ports(const GraphMessage& graph) {
    const Graph& body = *program_->main.body;
    for (const Bytes bytes : graph.inputs) {
      const Slot slot = body.inputs[program_->inputs.size()];
      const rt::onnx::Port port = port_of(bytes, true);
      const bool has_default = defaults_.contains(slot);
      program_->positions[port.name] = program_->inputs.size();
      program_->inputs.push_back(
          {port, has_default, program_->main.roles[slot].is_setting && !is_floating(port.dtype)});
      if (!has_default) program_->required_inputs.push_back(port);
    }
    for (const Bytes bytes : graph.outputs) program_->outputs.push_back(port_of(bytes, false));
  }

  void check_supported() const {
    std::string all;
    for (const std::string& each : missing_) all += join(all.empty() ? "" : ", ", each);
    if (!missing_.empty()) fail(Code::unimplemented, "the model needs what rt lacks: ", all);
  }

  Tensor read_tensor(TensorReader& reader, std::size_t source) {
    const TensorMessage tensor = TensorMessage::decode(pending_[source]);
    return in_the_name_of(join("the tensor \"", printable(tensor.name), '"'),
                          [&] { return reader.read(tensor); });
  }

  void read_attributes(TensorReader& reader, std::vector<Attribute>& attributes) {
    for (Attribute& each : attributes) {
      if (each.source) each.tensor = read_tensor(reader, *each.source);
    }
  }

  /// Exporters store the constants of formulas as initializers too, so a scalar is no weight.
  void read_initializer(TensorReader& reader, Initializer& initializer, Role role) {
    Tensor value = read_tensor(reader, initializer.source);
    if (!is_floating(value.dtype()) || value.rank() == 0 || role.is_setting) {
      initializer.constant = std::move(value);
      return;
    }
    const Variable& weight = initializer.weight.emplace(value);
    std::string name(TensorMessage::decode(pending_[initializer.source]).name);
    // Subgraphs may use one name for different weights.
    if (program_->weights.contains(name)) name = join(name, '#', initializer.source);
    program_->weights.emplace(name, weight);
    if (!role.is_statistic) program_->parameters.emplace(name, weight);
  }

  void read_tensors(TensorReader& reader) {
    for (Function& function : program_->functions) read_attributes(reader, function.defaults);
    for (Graph& graph : program_->graphs) {
      for (Node& node : graph.nodes) read_attributes(reader, node.attributes);
      for (Initializer& each : graph.initializers) {
        read_initializer(reader, each, graph.owner->roles[each.slot]);
      }
    }
  }

  std::unique_ptr<Program> program_ = std::make_unique<Program>();
  std::int64_t opset_;
  std::map<FunctionName, LocalFunction> functions_;
  std::map<const Graph*, Extent> extents_;
  std::vector<Bytes> pending_;  ///< The tensors of the file.
  std::set<Slot> defaults_;     ///< The inputs that have an initializer.
  std::set<std::string> missing_;
  std::size_t entries_ = 0;
};

}  // namespace rt::detail::onnx
