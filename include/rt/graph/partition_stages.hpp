#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <rt/core/inline_vector.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

/// Whether an op is a part of its own, and so cuts the graph.
inline bool stands_alone(Op op) { return op == Op::transfer || op == Op::composite; }

/// When a node runs. The number grows with each cut on the way to it, so parts cannot form a cycle.
struct Stage {
  std::size_t number = 0;
  bool is_delayed = false;  ///< Its inputs would allow an earlier one.
};

/// Gives each node of a pure graph its earliest stage; or, if waiting holds less memory than its
/// value does, the latest that its readers allow. Each op with an effect has a later stage than the
/// one before it.
class Stager {
 public:
  [[gnu::cold]] static List<Stage> run(const Graph& graph) {
    List<Facts> facts(graph.nodes.size());
    List<Stage> stages(facts.size());
    std::size_t after_effects = 0;
    for (NodeId id = 0; id < stages.size(); ++id) {
      for (const NodeId input : graph[id].inputs) {
        ++facts[input].readers;
        stages[id].number = std::max(stages[id].number,
                                     stages[input].number + cuts(graph, graph[input], graph[id]));
      }
      if (!graph[id].operation.has_effect()) continue;
      stages[id].number = std::max(stages[id].number, after_effects);
      after_effects = stages[id].number + 1;
    }
    for (const NodeId output : graph.outputs) facts[output].is_output = true;
    for (NodeId id = 0; id < stages.size(); ++id) weigh(graph[id], facts[id], facts);
    for (auto id = static_cast<NodeId>(stages.size()); id-- > 0;) {
      if (facts[id].should_wait && facts[id].latest > stages[id].number) {
        stages[id] = {facts[id].latest, true};
      }
      for (const NodeId input : graph[id].inputs) {
        facts[input].latest =
            std::min(facts[input].latest, stages[id].number - cuts(graph, graph[input], graph[id]));
      }
    }
    return stages;
  }

 private:
  struct Facts {
    std::size_t readers = 0;
    std::size_t latest = SIZE_MAX;
    double burden = 0;  ///< One reader's share of the bytes that stay alive if it waits.
    bool is_output = false;
    bool should_wait = false;
  };

  /// A control op and its results stay inside a cluster.
  static std::size_t cuts(const Graph& graph, const Node& source, const Node& reader) {
    const bool leaves_kernel = source.op() == Op::result && !graph[source.inputs[0]].control;
    return stands_alone(reader.op()) || source.op() == Op::transfer || leaves_kernel ? 1 : 0;
  }

  /// Parameters and outputs are alive anyway, and numbers take no memory.
  static void weigh(const Node& node, Facts& own, const List<Facts>& facts) {
    if (node.op() == Op::parameter || node.operation.composite != nullptr ||
        node.device() == nullptr || own.is_output || own.readers == 0) {
      return;
    }
    double held = 0;
    for (const NodeId input : node.inputs) held += facts[input].burden;
    const auto bytes = static_cast<double>(node.spec.bytes());
    // A transfer may be there to free the memory of its source.
    own.should_wait =
        node.op() == Op::transfer ? held == 0 : node.op() != Op::result && held < bytes;
    own.burden =
        own.should_wait && own.readers == 1 ? held : bytes / static_cast<double>(own.readers);
  }
};

}  // namespace rt::detail
