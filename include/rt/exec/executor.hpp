#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt {

/// Runs a dataflow graph: each node starts when its last input arrives. Cheap nodes run on the
/// calling thread, and costly ones that are ready together share the pool. One executor may run
/// on many threads at once. Nothing recurses on the depth of the graph.
///
/// Values are numbered: first the arguments, and then the outputs of each node in turn.
template <class Entry, class Pool>
class Executor {
 public:
  using Entries = InlineVector<Entry, 4>;

  struct Node {
    std::vector<std::size_t> inputs;  ///< Arguments, or outputs of earlier nodes.
    std::size_t outputs = 1;
    std::function<void(std::span<Entry> inputs, std::span<Entry> outputs)> kernel;
    bool is_costly = false;
  };

  Executor(std::size_t arguments, std::vector<Node> nodes, const std::vector<std::size_t>& results)
      : nodes_(std::move(nodes)), edges_(arguments), arguments_(arguments) {
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      places_.push_back({slots_, edges_.size()});
      for (const std::size_t value : nodes_[index].inputs) connect(value, index);
      for (std::size_t i = 0; i < nodes_[index].outputs; ++i) edges_.emplace_back();
    }
    first_result_ = slots_;
    for (const std::size_t value : results) connect(value, nodes_.size());
  }

  /// Consumes the arguments. The first node to throw ends the run, with its exception.
  Entries run(std::span<Entry> arguments, Pool& pool) const {
    if (arguments.size() != arguments_) {
      fail(Code::invalid_argument, "executor: takes ", arguments_, " arguments, and got ",
           arguments.size());
    }
    Run state{detail::List<Entry>(slots_), std::vector<std::size_t>(nodes_.size())};
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      state.pending[index] = nodes_[index].inputs.size();
      if (state.pending[index] == 0) make_ready(index, state);
    }
    deliver(0, arguments, state);

    while (!state.cheap.empty() || !state.costly.empty()) {
      if (state.cheap.empty() && state.costly.size() > 1) {
        run_together(std::exchange(state.costly, {}), state, pool);
        continue;
      }
      std::vector<std::size_t>& ready = state.cheap.empty() ? state.costly : state.cheap;
      const std::size_t index = ready.back();
      ready.pop_back();
      Entries outputs = compute(index, state);
      deliver(places_[index].first_value, outputs, state);
    }

    Entries results;
    for (Entry& result : std::span(state.slots).subspan(first_result_)) {
      results.push_back(std::move(result));
    }
    return results;
  }

 private:
  struct Edge {
    std::size_t node;  ///< One past the last node, for a result.
    std::size_t slot;
  };

  struct Place {
    std::size_t first_slot;
    std::size_t first_value;
  };

  struct Run {
    detail::List<Entry> slots;  ///< One for each input of each node, and each result.
    std::vector<std::size_t> pending;
    std::vector<std::size_t> cheap{};
    std::vector<std::size_t> costly{};
  };

  void connect(std::size_t value, std::size_t node) {
    if (value >= edges_.size()) {
      fail(Code::invalid_argument, "executor: value ", value, " is read before it is made");
    }
    edges_[value].push_back({node, slots_++});
  }

  void make_ready(std::size_t index, Run& state) const {
    (nodes_[index].is_costly ? state.costly : state.cheap).push_back(index);
  }

  /// Runs a node, and lets go of its inputs.
  Entries compute(std::size_t index, Run& state) const {
    const Node& node = nodes_[index];
    const auto inputs =
        std::span(state.slots).subspan(places_[index].first_slot, node.inputs.size());
    Entries outputs(node.outputs);
    node.kernel(inputs, outputs);
    for (Entry& input : inputs) input = Entry();
    return outputs;
  }

  /// The last reader of a value gets the original, and the others get copies.
  void deliver(std::size_t first_value, std::span<Entry> values, Run& state) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const detail::List<Edge>& edges = edges_[first_value + i];
      for (const Edge& edge : edges) {
        state.slots[edge.slot] = &edge == &edges.back() ? std::move(values[i]) : values[i];
        if (edge.node < nodes_.size() && --state.pending[edge.node] == 0)
          make_ready(edge.node, state);
      }
    }
  }

  void run_together(const std::vector<std::size_t>& ready, Run& state, Pool& pool) const {
    detail::List<Entries> outputs(ready.size());
    detail::List<std::exception_ptr> errors(ready.size());
    pool.parallel_for(ready.size(), [&](std::size_t task, std::size_t /*worker*/) {
      try {
        outputs[task] = compute(ready[task], state);
      } catch (...) {
        errors[task] = std::current_exception();
      }
    });
    for (std::size_t task = 0; task < ready.size(); ++task) {
      if (errors[task]) std::rethrow_exception(errors[task]);
      deliver(places_[ready[task]].first_value, outputs[task], state);
    }
  }

  std::vector<Node> nodes_;
  detail::List<Place> places_;
  detail::List<detail::List<Edge>> edges_;  ///< The readers of each value.
  std::size_t arguments_;
  std::size_t slots_ = 0;
  std::size_t first_result_ = 0;
};

}  // namespace rt
