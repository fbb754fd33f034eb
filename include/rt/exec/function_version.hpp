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
#include <rt/exec/function_code.hpp>
#include <rt/graph/replay.hpp>
#include <rt/graph/sibling_products.hpp>

namespace rt::detail {

/// A jitted function as traced for one signature. It can run before it is compiled.
class FunctionVersion {
 public:
  /// What the versions of one function share, and may outlive it with.
  struct Family {
    std::string name;
    bool packs_weights = true;
    bool is_strict = true;  ///< Whether no call runs uncompiled.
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
    for (const auto [kind, index] : parameters())
      holds_values |= kind != Op::parameter && kind != Op::capture;
    for (const Node& node : pure_.graph.nodes) {
      if (node.op() == Op::parameter && parameters()[node.payload].kind == Op::carried) {
        carried_specs.push_back(node.spec);
      }
    }
  }
  FunctionVersion(const FunctionVersion&) = delete;
  FunctionVersion& operator=(const FunctionVersion&) = delete;
  ~FunctionVersion() { delete code_.load(); }

  [[nodiscard]] const Runtime& runtime() const { return eager_.runtime(); }
  [[nodiscard]] const std::string& name() const { return family_->name; }
  [[nodiscard]] std::span<const Binding> parameters() const { return pure_.parameters; }
  /// Its outputs end with the new values of these variables.
  [[nodiscard]] std::span<const std::size_t> assigned() const { return pure_.assigned; }
  [[nodiscard]] bool is_compiled() const { return is_published_.load(std::memory_order_acquire); }

  /// Threads that ask together compile once.
  [[gnu::noinline]] const Executable& compile() {
    const FunctionCode& code = build();
    if (!is_compiled() && !is_published_.exchange(true)) ++family_->compilations;
    return code.executable();
  }

  /// The packed form that can take the place of an argument in the calls from now on, or null.
  [[nodiscard]] const PackedWeight* replacer(std::size_t parameter) const {
    return is_compiled() ? code_.load(std::memory_order_relaxed)->replacer(parameter) : nullptr;
  }

  /// Compiles, and first rehearses the code, since kernels are generated as they are
  /// first launched. Calls go on uncompiled meanwhile.
  [[gnu::cold]] void compile_and_warm(Inputs arguments) {
    const CancellationGuard guard(&eager_.closing());
    check_cancelled();
    TensorList outputs(function.graph.outputs.size() + assigned().size());
    const FunctionCode& code = build();
    try {
      Solo rehearsal{.is_rehearsal = true};
      const SoloGuard solo(rehearsal);
      // The call that gave them has returned, so exposed memory may be gone.
      const auto is_gone = [](const Tensor* each) { return is_exposed(*each) || is_folded(*each); };
      if (std::ranges::none_of(arguments, is_gone)) code.run(arguments, outputs);
    } catch (...) {  // NOLINT(*-empty-catch): only the code is wanted, and not its result
    }
    compile();
  }

  /// Changes no variable.
  void run(Inputs arguments, std::span<Tensor> outputs) const {
    const Span span(eager_.engine().monitor, {Activity::Kind::call, name()});
    eager_.with_room([&] {
      is_compiled() ? code_.load(std::memory_order_relaxed)->run(arguments, outputs)
                    : interpret(arguments, outputs);
      if (!assigned().empty()) confirm_values(outputs);
    });
  }

  const Function function;
  const std::shared_ptr<const void> rest_of_result;
  IndexMap captured;          ///< The states of its captured tensors and variables.
  List<Spec> carried_specs;   ///< Of its carried parameters, in order.
  bool holds_values = false;  ///< Whether it has parameters besides arguments and captures.
  std::atomic<std::size_t> requests = 0;  ///< While it was not compiled.
  std::atomic<bool> is_queued = false;

 private:
  [[nodiscard]] PureGraph simplified(const Graph& stage) const {
    PureGraph pure =
        Simplifier::run(stage, stage.outputs, function.variables.size(), !function.is_partial);
    SiblingProducts::merge(pure.graph);
    return pure;
  }

  [[gnu::cold]] const FunctionCode& build() {
    if (const FunctionCode* built = code_) return *built;
    const std::scoped_lock lock(building_);
    if (const FunctionCode* built = code_) return *built;
    const Span span(eager_.engine().monitor, {Activity::Kind::compilation, name()});
    code_ = new FunctionCode(function, pure_, family_->packs_weights, eager_.engine());
    if (family_->is_strict) pure_.graph = {};
    return *code_;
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
  std::atomic<const FunctionCode*> code_ = nullptr;
  std::atomic<bool> is_published_ = false;
};

}  // namespace rt::detail
