#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/cache/aliasing.hpp>
#include <rt/cache/signature.hpp>
#include <rt/core/abstract_function.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/eager_context.hpp>
#include <rt/graph/print.hpp>
#include <rt/graph/replay.hpp>

namespace rt::detail {

/// The cache behind one jitted function, and the way that a call goes through it.
class CompiledFunction final : public AbstractFunction {
 public:
  explicit CompiledFunction(EagerContext& eager) : runtime_(eager.runtime()), eager_(eager) {}

  std::shared_ptr<const void> call(const Call& call, TensorList& outputs) override {
    calls_.fetch_add(1, std::memory_order_relaxed);
    if (runtime_->current_trace() != 0) return call_inline(call, outputs);
    VariableList variables;
    const std::shared_ptr<const Version> version = find(call, variables);
    const Function& function = version->function;
    for (std::size_t slot = variables.size(); slot < function.variables.size(); ++slot) {
      variables.push_back(&function.variables[slot]);
    }
    if (runtime_->current().kind() == AbstractContext::Kind::tape) {
      run_on_tape(*version, call, variables, outputs);
    } else {
      run(version, call, variables, outputs);
    }
    return version->rest_of_result;
  }

  [[gnu::cold]] std::string graph(const Call& call) override {
    VariableList variables;
    return to_string(find(call, variables)->function.graph);
  }

  [[gnu::cold]] PlanSummary plan(const Call& call) override {
    VariableList variables;
    return find(call, variables)->executable.summary();
  }

  [[nodiscard]] JitStats stats() const override { return {versions_.compilations(), calls_}; }

 private:
  using VariableList = InlineVector<const Variable*, 8>;

  /// The function for one signature.
  struct Version {
    Function function;
    std::shared_ptr<const void> rest_of_result;
    List<PureGraph::Binding> parameters;
    std::vector<std::size_t> assigned;
    Executable executable;

    /// The states of the captured tensors and variables.
    IndexMap captures;
  };

  struct Aliases {
    Aliasing variables;
    Aliasing tensors;
  };

  /// Inside another trace, the ops simply become part of that.
  [[gnu::cold]] static std::shared_ptr<const void> call_inline(const Call& call,
                                                               TensorList& outputs) {
    std::vector<Tensor> tensors;
    std::vector<Variable> variables;
    for (const Tensor* tensor : call.tensors) tensors.push_back(*tensor);
    for (const Call::VariableArgument& argument : call.variables)
      variables.push_back(*argument.variable);
    return call.trace(tensors, variables, outputs);
  }

  /// Also lists the distinct variables that the version takes as arguments.
  ///
  /// Arguments are traced through stand-ins, so that a version serves any with the same specs. That
  /// fails for a variable that the function also captures, and for a watched tensor that is another
  /// argument or a capture too. Such a call gets a version of its own, traced with the same
  /// sharing.
  std::shared_ptr<const Version> find(const Call& call, VariableList& variables) {
    InlineVector<const void*, 4> states;
    for (const Call::VariableArgument& argument : call.variables)
      states.push_back(&argument.variable->state());
    Aliases aliases;
    if (!states.empty()) aliases.variables = {states, {}};
    std::shared_ptr<const Version> general = find(call, aliases, variables);
    if (!states.empty()) aliases.variables = {states, general->captures};
    if (general->function.watches_inputs) {
      states = {};
      for (const Tensor* tensor : call.tensors) states.push_back(&tensor->state());
      aliases.tensors = {states, general->captures};
    }
    if (!aliases.variables.has_captured() && !aliases.tensors.has_any()) return general;
    variables = {};
    return find(call, aliases, variables);
  }

  std::shared_ptr<const Version> find(const Call& call, const Aliases& aliases,
                                      VariableList& variables) {
    Signature signature;
    const auto [request, placement] = eager_.settings();
    signature.add_address(request.device);
    signature.add_address(placement.choose);
    signature.add_address(placement.may_copy);
    signature.add(call.constants.size() << 32 | call.tensors.size() << 1 |
                  (placement.warns ? 1 : 0));
    for (const std::uint64_t word : call.constants) signature.add(word);
    for (std::size_t i = 0; i < call.tensors.size(); ++i) {
      const TensorState& state = call.tensors[i]->state();
      check_usable("jit", state, *runtime_, 0);
      signature.add_tensor(state.spec, state.device, aliases.tensors.first(i));
      if (aliases.tensors.first(i) == Aliasing::captured) signature.add_address(&state);
    }
    for (std::size_t i = 0; i < call.variables.size(); ++i) {
      const auto [position, variable] = call.variables[i];
      const VariableState& state = variable->state();
      check_usable(state, *runtime_, 0);
      signature.add_variable(position, state.spec, state.device, aliases.variables.first(i));
      if (aliases.variables.first(i) == Aliasing::captured) signature.add_address(&state);
      if (aliases.variables.first(i) == i) variables.push_back(variable);
    }
    return std::static_pointer_cast<const Version>(
        versions_.get(signature, [&] { return compile(call, aliases); }));
  }

  static std::vector<Tensor> tensor_stand_ins(const Call& call, const Aliasing& aliasing,
                                              GraphContext& context) {
    std::vector<Tensor> tensors;
    for (const Tensor* tensor : call.tensors) {
      const std::size_t first = aliasing.first(tensors.size());
      tensors.push_back(context.parameter(tensor->spec(), &tensor->device()));
      tensors.back() = first == Aliasing::captured ? *tensor : tensors[first];
      // The signature has its address, which the capture keeps from being reused.
      if (first == Aliasing::captured) context.note_watched(*tensor);
    }
    return tensors;
  }

  static std::vector<Variable> variable_stand_ins(const Call& call, const Aliasing& aliasing,
                                                  GraphContext& context) {
    std::vector<Variable> variables;
    for (const Call::VariableArgument& argument : call.variables) {
      const std::size_t first = aliasing.first(variables.size());
      if (first == variables.size()) {
        variables.push_back(context.variable_parameter(argument.variable->state()));
      } else {
        variables.push_back(first == Aliasing::captured ? *argument.variable : variables[first]);
      }
    }
    return variables;
  }

  static IndexMap captures_of(const Function& function) {
    IndexMap states;
    for (const Tensor& tensor : function.captures) states.set(&tensor.state(), 0);
    for (const Variable& variable : function.variables) states.set(&variable.state(), 0);
    return states;
  }

  [[gnu::noinline]] std::shared_ptr<void> compile(const Call& call, const Aliases& aliases) {
    const Span span(eager_.engine().monitor, {Activity::Kind::compilation, "jit"});
    GraphContext context(*runtime_);
    const std::vector<Tensor> tensors = tensor_stand_ins(call, aliases.tensors, context);
    const std::vector<Variable> variables = variable_stand_ins(call, aliases.variables, context);
    TensorList outputs;
    std::shared_ptr<const void> rest_of_result = call.trace(tensors, variables, outputs);
    Function function = std::move(context).finish(outputs);

    PureGraph pure = Simplifier::run(function.graph, &function);
    List<Strides> strides;
    for (const Node& node : pure.graph.nodes) {
      if (node.op() != Op::parameter) continue;
      const auto [kind, index] = pure.parameters[node.payload];
      strides.push_back(kind == Op::capture ? function.captures[index].state().strides
                                            : dense_strides(node.spec.shape));
    }
    IndexMap captures = captures_of(function);
    return std::make_shared<Version>(Version{std::move(function),
                                             std::move(rest_of_result),
                                             std::move(pure.parameters),
                                             std::move(pure.assigned),
                                             {pure.graph, strides, eager_.engine()},
                                             std::move(captures)});
  }

  class CallTask final : public AsyncQueue::Task {
   public:
    CallTask(EagerContext& eager, std::shared_ptr<const Version> version, Inputs arguments)
        : Task("jit", arguments), eager_(eager), version_(std::move(version)) {}

   private:
    void compute(Inputs arguments, std::span<Tensor> outputs) override {
      launch(eager_, *version_, arguments, outputs);
    }

    EagerContext& eager_;
    std::shared_ptr<const Version> version_;
  };

  void run(const std::shared_ptr<const Version>& shared, const Call& call,
           const VariableList& variables, TensorList& outputs) {
    const Version& version = *shared;
    const Function& function = version.function;
    const std::size_t count = version.parameters.size();
    TensorList held(count);
    if (!variables.empty()) {
      const std::scoped_lock lock(eager_.variables_mutex());
      for (std::size_t i = 0; i < count; ++i) {
        const auto [kind, index] = version.parameters[i];
        if (kind == Op::read_variable) held[i] = variables[index]->state().value;
      }
    }
    const std::uint64_t draws = function.draws > 0 ? eager_.random().reserve(function.draws) : 0;
    InlineVector<const Tensor*, 8> arguments(count);
    for (std::size_t i = 0; i < count; ++i) {
      const auto [kind, index] = version.parameters[i];
      arguments[i] = &held[i];
      if (kind == Op::capture) arguments[i] = &function.captures[index];
      if (kind == Op::parameter) arguments[i] = call.tensors[index];
      if (kind == Op::random_key) {
        held[i] = runtime_->literal(uint64, RandomSequence::key(draws, index));
      }
    }

    const std::size_t returned = function.graph.outputs.size();
    outputs = TensorList(returned + version.assigned.size());
    if (eager_.queues_ops()) return enqueue(shared, arguments, variables, outputs);
    launch(eager_, version, arguments, outputs);
    if (!version.assigned.empty()) commit(version, variables, std::span(outputs).subspan(returned));
  }

  /// The executable takes a capture as it lay at the trace, and all else dense.
  static void launch(EagerContext& eager, const Version& version, Inputs arguments,
                     std::span<Tensor> outputs) {
    const Span span(eager.engine().monitor, {Activity::Kind::call, "jit"});
    eager.with_room([&] {
      if (std::ranges::all_of(arguments, [](const Tensor* each) { return each->state().dense; })) {
        return version.executable.run(arguments, outputs);
      }
      TensorList held(arguments.size());
      InlineVector<const Tensor*, 8> ready;
      for (const Tensor* argument : arguments) {
        const std::size_t i = ready.size();
        const bool is_as_traced =
            version.parameters[i].kind == Op::capture && argument->state().promise == nullptr;
        if (!is_as_traced) argument = &(held[i] = eager.engine().runner.dense(resolved(*argument)));
        ready.push_back(argument);
      }
      version.executable.run(ready, outputs);
    });
  }

  /// The variables get pending values, which turn out to be the old ones if the call fails.
  [[gnu::noinline]] void enqueue(const std::shared_ptr<const Version>& version, Inputs arguments,
                                 const VariableList& variables, std::span<Tensor> outputs) {
    auto task = std::make_unique<CallTask>(eager_, version, arguments);
    version->executable.promise(outputs);
    const std::scoped_lock lock(eager_.variables_mutex());
    for (const std::size_t slot : version->assigned) {
      task->fallbacks.push_back(variables[slot]->state().value);
    }
    eager_.queue().submit(std::move(task), outputs);
    swap_values(*version, variables, outputs.last(version->assigned.size()));
  }

  /// Gives each assigned variable its new value, once nothing can fail any more.
  void commit(const Version& version, const VariableList& variables, std::span<Tensor> values) {
    const std::scoped_lock lock(eager_.variables_mutex());
    swap_values(version, variables, values);
  }

  static void swap_values(const Version& version, const VariableList& variables,
                          std::span<Tensor> values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::swap(variables[version.assigned[i]]->state().value, values[i]);
    }
  }

  /// A tape must see each op, so the traced ones run eagerly. A failure undoes their assignments,
  /// and so has to be waited for.
  [[gnu::cold]] void run_on_tape(const Version& version, const Call& call,
                                 const VariableList& variables, TensorList& outputs) {
    const Scope mode(*runtime_, {.execution = version.assigned.empty() ? Execution::inherited
                                                                       : Execution::sync});
    TensorList before;
    for (const std::size_t slot : version.assigned) before.push_back(eager_.read(*variables[slot]));
    try {
      replay(version.function, runtime_->current(), call.tensors, variables, outputs);
    } catch (...) {
      commit(version, variables, before);
      throw;
    }
  }

  RuntimeRef runtime_;  // First, so that the kernels go before their devices.
  EagerContext& eager_;
  SignatureCache versions_;
  std::atomic<std::size_t> calls_ = 0;
};

}  // namespace rt::detail
