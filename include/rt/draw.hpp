#pragma once

/// Pictures of compiled functions, as Graphviz DOT text: their ops, fused kernels, devices and
/// transfers. Neither <rt/api.hpp> nor <rt/rt.hpp> includes this.

#include <string>
#include <vector>

#include <rt/api.hpp>               // IWYU pragma: export
#include <rt/by_name/function.hpp>  // IWYU pragma: export
#include <rt/by_name/trace.hpp>
#include <rt/io/drawing.hpp>

namespace rt {

/// What a call with these arguments would do. Runs none of its ops.
template <class F, class... Args>
[[nodiscard]] std::string draw(const Jit<F>& function, const Args&... examples) {
  const auto use = [](detail::Runtime&, const detail::Traced& traced,
                      const detail::FlatArguments&) {
    return detail::Drawing::of(*traced.function);
  };
  return function.with_trace(use, examples...);
}

/// What a call in the present scope would do, with each argument where its parameter was traced.
[[nodiscard]] inline std::string draw(const Function& function) {
  Trace trace(function.state().runtime().forwarder());
  std::vector<Tensor> arguments;
  for (const detail::Node& node : function.state().definition().graph.nodes) {
    if (node.op() == Op::parameter) arguments.push_back(trace.parameter(node.spec, *node.device()));
  }
  // The trace numbers variables as it meets them, and they keep the order of `variables()`.
  for (const Variable& variable : function.variables()) {
    function.state().runtime().is_assigned_in_trace(variable);
  }
  return detail::Drawing::of(trace.finish(function(arguments)).state().definition());
}

}  // namespace rt
