#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <rt/core/index_map.hpp>
#include <rt/exec/eager_context.hpp>
#include <rt/graph/replay.hpp>

namespace rt::detail {

/// A jitted function as traced for one signature. It can run before it is compiled.
class FunctionVersion {
 public:
  /// What the versions of one function share, and may outlive it with.
  struct Family {
    std::string name;
    std::atomic<std::size_t> compilations = 0;
  };

  [[gnu::cold]] FunctionVersion(Function traced, std::shared_ptr<const void> rest,
                                std::shared_ptr<Family> family, EagerContext& eager)
      : function(std::move(traced)),
        rest_of_result(std::move(rest)),
        pure_(function.first_of_stage == 0 ? simplified(function.graph)
                                           : simplified(Stages::stage_of(function))),
        family_(std::move(family)),
        eager_(eager) {
    for (const Tensor& tensor : function.captures) captured.set(&tensor.state(), 0);
    for (const Variable& variable : function.variables) captured.set(&variable.state(), 0);
    for (const Node& node : pure_.graph.nodes) {
      if (node.op() == Op::parameter && parameters()[node.payload].kind == Op::carried) {
        carried_specs.push_back(node.spec);
      }
    }
  }
  FunctionVersion(const FunctionVersion&) = delete;
  FunctionVersion& operator=(const FunctionVersion&) = delete;
  ~FunctionVersion() { delete executable_.load(); }

  [[nodiscard]] const std::string& name() const { return family_->name; }
  [[nodiscard]] std::span<const Binding> parameters() const { return pure_.parameters; }
  /// Its outputs end with the new values of these variables.
  [[nodiscard]] std::span<const std::size_t> assigned() const { return pure_.assigned; }
  [[nodiscard]] bool is_compiled() const { return is_published_.load(std::memory_order_acquire); }

  /// Threads that ask together compile once.
  [[gnu::noinline]] const Executable& compile() {
    const Executable& executable = build();
    if (!is_compiled() && !is_published_.exchange(true)) ++family_->compilations;
    return executable;
  }

  /// Compiles, and first rehearses the code, since kernels are generated as they are
  /// first launched. Calls go on uncompiled meanwhile.
  [[gnu::cold]] void compile_and_warm(Inputs arguments) {
    const CancellationGuard guard(&eager_.closing());
    check_cancelled();
    TensorList outputs(function.graph.outputs.size() + assigned().size());
    const Executable& executable = build();
    try {
      Solo rehearsal{.is_rehearsal = true};
      const SoloGuard solo(rehearsal);
      // The call that gave them has returned, so exposed memory may be gone.
      if (!any_is_exposed(arguments)) launch(executable, arguments, outputs);
    } catch (...) {  // NOLINT(*-empty-catch): only the code is wanted, and not its result
    }
    compile();
  }

  /// Changes no variable.
  void run(Inputs arguments, std::span<Tensor> outputs) const {
    const Span span(eager_.engine().monitor, {Activity::Kind::call, name()});
    if (!is_compiled()) return interpret(arguments, outputs);
    launch(*executable_.load(std::memory_order_relaxed), arguments, outputs);
  }

  const Function function;
  const std::shared_ptr<const void> rest_of_result;
  IndexMap captured;                      ///< The states of its captured tensors and variables.
  List<Spec> carried_specs;               ///< Of its carried parameters, in order.
  std::atomic<std::size_t> requests = 0;  ///< While it was not compiled.
  std::atomic<bool> is_queued = false;

 private:
  [[nodiscard]] PureGraph simplified(const Graph& stage) const {
    return Simplifier::run(stage, stage.outputs, function.variables.size(), !function.is_partial);
  }

  [[gnu::cold]] const Executable& build() {
    if (const Executable* built = executable_) return *built;
    const std::scoped_lock lock(building_);
    if (const Executable* built = executable_) return *built;
    const Span span(eager_.engine().monitor, {Activity::Kind::compilation, name()});
    List<Strides> strides;
    for (const Node& node : pure_.graph.nodes) {
      if (node.op() != Op::parameter) continue;
      const auto [kind, index] = parameters()[node.payload];
      strides.push_back(kind == Op::capture ? function.captures[index].state().strides
                                            : dense_strides(node.spec.shape));
    }
    executable_ = new Executable(pure_.graph, strides, eager_.engine());
    return *executable_;
  }

  /// The executable takes a capture as it lay at the trace, and all else dense.
  void launch(const Executable& executable, Inputs arguments, std::span<Tensor> outputs) const {
    eager_.with_room([&] {
      if (std::ranges::all_of(arguments, [](const Tensor* each) { return each->state().dense; })) {
        return executable.run(arguments, outputs);
      }
      TensorList ready;
      for (const Tensor* argument : arguments) {
        const bool is_as_traced =
            parameters()[ready.size()].kind == Op::capture && argument->state().promise == nullptr;
        ready.push_back(is_as_traced ? *argument
                                     : eager_.engine().runner.dense(resolved(*argument)));
      }
      executable.run(borrowed(ready), outputs);
    });
  }

  /// Op by op, on the kernels of eager ops, which serve every shape and number.
  [[gnu::noinline]] void interpret(Inputs arguments, std::span<Tensor> outputs) const {
    const Scope eagerly(eager_.runtime(), {.context = &eager_, .execution = Execution::sync});
    const TensorList results = Replayer(eager_.runtime(), arguments, {}).run(pure_.graph);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = eager_.engine().runner.result_of_call(results[i]);
    }
  }

  PureGraph pure_;
  std::shared_ptr<Family> family_;
  EagerContext& eager_;
  std::mutex building_;
  std::atomic<const Executable*> executable_ = nullptr;
  std::atomic<bool> is_published_ = false;
};

}  // namespace rt::detail
