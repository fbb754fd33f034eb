#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/core/shape_rules.hpp>
#include <rt/graph/graph.hpp>
#include <rt/graph/print.hpp>
#include <rt/graph/replay.hpp>
#include <rt/jit.hpp>

namespace rt {
namespace detail {

/// What the copies of one `rt::Function` share.
class FunctionState {
 public:
  FunctionState(Runtime& runtime, Function definition)
      : runtime_(runtime),
        definition_(std::move(definition)),
        compiled_(runtime.forwarder(), Body{this}) {
    const Graph& graph = definition_.graph;
    for (const Node& node : graph.nodes) {
      if (node.op() == Op::parameter) inputs_.push_back(node.spec);
    }
    for (const NodeId output : graph.outputs) outputs_.push_back(graph[output].spec);
  }
  FunctionState(const FunctionState&) = delete;
  FunctionState& operator=(const FunctionState&) = delete;

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }
  [[nodiscard]] const Function& definition() const { return definition_; }
  [[nodiscard]] std::span<const Spec> inputs() const { return inputs_; }
  [[nodiscard]] std::span<const Spec> outputs() const { return outputs_; }
  [[nodiscard]] JitStats stats() const { return compiled_.stats(); }

  /// `name` is what errors call the function.
  [[nodiscard]] std::vector<Tensor> call(std::string_view name,
                                         const std::vector<Tensor>& arguments) const {
    check_count(name, arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const TensorState& state = arguments[i].state();
      check_usable(name, state, *runtime_,
                   seen_from(runtime_->current_trace(), state.symbol.trace));
      if (arguments[i].spec() == inputs_[i]) continue;
      fail(Code::invalid_argument, name, ": input ", i, " is ", arguments[i].spec(), "; it takes ",
           describe_inputs());
    }
    return compiled_(arguments);
  }

  void check_count(std::string_view name, std::size_t count) const {
    if (count == inputs_.size()) return;
    fail(Code::invalid_argument, name, ": the input count is ", count, "; it takes ",
         describe_inputs());
  }

  /// As in "(float32[2], int32[])".
  [[nodiscard, gnu::cold]] std::string describe_inputs() const {
    std::string text;
    for (const Spec& spec : inputs_) text += join(text.empty() ? "" : ", ", spec);
    return join('(', text, ')');
  }

 private:
  /// The C++ function that `jit` traces.
  struct Body {
    const FunctionState* state;

    std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const {
      return state->issue_ops(arguments);
    }
  };

  [[nodiscard]] std::vector<Tensor> issue_ops(const std::vector<Tensor>& arguments) const {
    List<const Variable*> variables;
    for (const Variable& variable : definition_.variables) variables.push_back(&variable);
    const TensorList results =
        Replayer(*runtime_, borrowed(arguments), definition_.captures, variables, Placing::afresh)
            .run(definition_.graph);
    return {results.begin(), results.end()};
  }

  RuntimeRef runtime_;
  Function definition_;
  std::vector<Spec> inputs_;
  std::vector<Spec> outputs_;
  Jit<Body> compiled_;
};

}  // namespace detail

/// The graph that a `Trace` recorded. It is immutable, copies are cheap and share its compiled
/// code, and any thread may call it. It keeps its context alive.
class Function {
 public:
  // No move operations, so that a handle is never empty.
  Function(const Function&) = default;
  Function& operator=(const Function&) = default;
  ~Function() = default;

  [[nodiscard]] std::span<const Spec> inputs() const { return state_->inputs(); }
  [[nodiscard]] std::span<const Spec> outputs() const { return state_->outputs(); }
  /// Handles to the variables that it uses, in order of first use; if it was loaded, as saved.
  [[nodiscard]] std::vector<Variable> variables() const { return state_->definition().variables; }

  /// Acts as a jitted function does. The arguments have exactly the specs of `inputs()`.
  std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const {
    return state_->call("function", arguments);
  }

  [[nodiscard]] JitStats stats() const { return state_->stats(); }
  [[nodiscard]] const detail::FunctionState& state() const { return *state_; }

  /// One line for each op.
  friend std::string to_string(const Function& function) {
    return detail::to_string(function.state_->definition().graph);
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                      const Function& function) {
    return out << to_string(function);
  }

 private:
  friend class Trace;

  Function(detail::Runtime& runtime, detail::Function definition)
      : state_(std::make_shared<const detail::FunctionState>(runtime, std::move(definition))) {}

  std::shared_ptr<const detail::FunctionState> state_;
};

}  // namespace rt
