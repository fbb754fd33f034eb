#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/io/graph_reader.hpp>
#include <rt/jit.hpp>
#include <rt/remote/budget.hpp>
#include <rt/remote/messages.hpp>

namespace rt::detail::remote {

/// A client's function, checked as a file would be and compiled by the worker itself.
class ServedFunction {
 public:
  ServedFunction(Runtime& runtime, std::string_view description, const AbstractDevice& device,
                 Budget& budget)
      : charge_(budget.take(least_bytes + description.size() * growth)),
        description_(description),
        record_(saved::decode_function(description_)),
        device_(device),
        compiled_(runtime.forwarder(), Body{this, &runtime}, {.name = "remote function"}) {
    check_size(record_.inputs.size(), description.size());
    std::vector<Tensor> examples;
    examples.reserve(record_.inputs.size());
    for (const Spec& spec : record_.inputs) {
      examples.push_back(runtime.placeholder(spec, &device, {}));
    }
    const auto inspect = [&](Runtime&, const Traced& traced, const FlatArguments&) {
      const Graph& graph = traced.function->graph;
      results_ = result_specs(*traced.function);
      return is_one_cluster(graph) ? compiled_.plan(examples).scratch_bytes
                                   : bytes_of_values(graph);
    };
    scratch_bytes_ = compiled_.with_trace(inspect, examples);
  }
  ServedFunction(const ServedFunction&) = delete;
  ServedFunction& operator=(const ServedFunction&) = delete;

  [[nodiscard]] const AbstractDevice& device() const { return device_; }
  [[nodiscard]] const List<Spec>& results() const { return results_; }

  /// The caller has charged for the results.
  [[nodiscard]] std::vector<Tensor> call(std::vector<Tensor> arguments, Budget& budget) const {
    check_alike("call", "the function", record_.inputs, "the call", specs_of(arguments));
    std::vector<Budget::Charge> charges;
    charges.push_back(budget.take(scratch_bytes_));
    for (Tensor& argument : arguments) {
      if (argument.state().dense && argument.state().device == &device_) continue;
      charges.push_back(budget.take(argument.spec().bytes()));
      argument = moved(argument, device_);
    }
    return compiled_(arguments);
  }

 private:
  // What a compiled function is taken to need, for the length of its description.
  static constexpr std::size_t least_bytes = std::size_t{16} << 10;
  static constexpr std::size_t growth = 64;

  struct Body {
    const ServedFunction* function;
    Runtime* runtime;

    std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const {
      const TensorList results =
          saved::GraphReader(*runtime, function->device_, {})
              .read(saved::decode_graph(function->record_.graph), arguments, {});
      return {results.begin(), results.end()};
    }
  };

  // NOLINTBEGIN(*-no-recursion): to `deepest_nesting` at most

  static void for_each_node(const Graph& graph, const std::function<void(const Node&)>& take) {
    for (const Node& node : graph.nodes) {
      take(node);
      if (node.body) for_each_node(*node.body, take);
      if (!node.control) continue;
      for (const auto& body : node.control->bodies) for_each_node(body->graph, take);
    }
  }

  // NOLINTEND(*-no-recursion)

  /// Only then is its scratch block all that a call needs.
  static bool is_one_cluster(const Graph& graph) {
    bool is_cut = false;
    for_each_node(graph, [&](const Node& node) {
      is_cut |= node.op() == Op::transfer || (node.op() == Op::composite && !node.body);
    });
    return !is_cut;
  }

  static std::size_t bytes_of_values(const Graph& graph) {
    std::size_t bytes = 0;
    for_each_node(graph, [&](const Node& node) {
      bytes = std::min(bytes + node.spec.bytes(), SIZE_MAX / 2);
    });
    return bytes;
  }

  Budget::Charge charge_;
  std::string description_;
  saved::FunctionRecord record_;
  const AbstractDevice& device_;
  Jit<Body> compiled_;
  std::size_t scratch_bytes_ = 0;
  List<Spec> results_;
};

}  // namespace rt::detail::remote
