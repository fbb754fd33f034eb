#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/core/abstract_function.hpp>
#include <rt/core/box.hpp>
#include <rt/core/cancellation_guard.hpp>
#include <rt/exec/function_cache.hpp>
#include <rt/exec/sole_signature.hpp>
#include <rt/graph/print.hpp>

namespace rt::detail {

/// The way that a call of one jitted function goes: through its cache, to compiled code.
class CompiledFunction final : public AbstractFunction {
 public:
  CompiledFunction(EagerContext& eager, const JitOptions& options)
      : runtime_(eager.runtime()), eager_(eager), mode_(options.mode), cache_(eager, options) {
    if (options.checks || mode_ != Compilation::strict) sole_.give_up();
  }

  std::shared_ptr<const void> call(const Call& call, TensorList& outputs) override {
    calls_.fetch_add(1, std::memory_order_relaxed);
    const std::shared_ptr<const Version> sole =
        this_thread.top == nullptr ? sole_.run(call, outputs) : nullptr;
    return sole != nullptr ? sole->rest_of_result : call_in_general(call, outputs);
  }

  [[nodiscard]] Runtime& runtime() const override { return *runtime_; }

  /// It serves any tensors, whichever handles these happen to be.
  [[gnu::cold]] Traced trace(const Call& call) override {
    Progress progress;
    progress.tells_tensors_apart = false;
    const std::shared_ptr<Version> version = cache_.find(call, progress);
    return {{version, &version->function},
            {progress.variables.begin(), progress.variables.end()},
            version->rest_of_result};
  }

  [[gnu::cold]] std::string graph(const Call& call) override {
    Progress progress;
    return to_string(cache_.find(call, progress)->function.graph);
  }

  [[gnu::cold]] PlanSummary plan(const Call& call) override {
    Progress progress;
    return cache_.find(call, progress)->compile().summary();
  }

  [[nodiscard]] JitStats stats() const override {
    JitStats stats = cache_.stats();
    stats.calls = calls_;
    stats.uncompiled_calls = uncompiled_calls_;
    return stats;
  }

 private:
  using Version = FunctionVersion;
  using Variables = std::span<const Variable* const>;

  /// A function is megamorphic past this many compilations, with fewer calls than this for each.
  static constexpr std::size_t free_compilations = 10;
  static constexpr std::size_t calls_that_repay = 50;

  struct Progress : FunctionCache::Lookup {
    List<Tensor> carried;  ///< From earlier stages, by node.
    List<std::uint64_t> keys;
  };

  class CallTask final : public AsyncQueue::Task {
   public:
    CallTask(std::shared_ptr<Version> version, Inputs arguments)
        : Task(version->name(), arguments), version_(std::move(version)) {}

   private:
    void compute(Inputs arguments, std::span<Tensor> outputs) override {
      const CancellationGuard guard(cancellation_.get());
      check_cancelled();
      version_->run(arguments, outputs);
    }

    std::shared_ptr<Version> version_;
    QueuedCancellation cancellation_;
  };

  struct CompileJob final : WorkQueue::Job {
    void run() noexcept override {
      try {
        version->compile_and_warm(borrowed(arguments));
      } catch (...) {  // NOLINT(*-empty-catch): its calls go on uncompiled
      }
    }

    std::shared_ptr<Version> version;
    TensorList arguments;
  };

  [[gnu::noinline]] std::shared_ptr<const void> call_in_general(const Call& call,
                                                                TensorList& outputs) {
    if (runtime_->current_trace() != 0) return call_inline(call, outputs);
    const CancellationGuard guard(cancellation_in_scope(*runtime_));
    check_cancelled();
    Progress progress;
    while (true) {
      const std::shared_ptr<Version> version = cache_.find(call, progress);
      const bool is_last = !version->function.is_partial;
      if (is_last && runtime_->current().kind() == AbstractContext::Kind::tape) {
        return call_on_tape(*version, call, progress, outputs);
      }
      run(version, call, progress, outputs);
      if (!sole_.has_given_up()) note(version, call);
      if (is_last) return version->rest_of_result;
      carry(version->function, outputs, progress);
      outputs = {};
    }
  }

  [[gnu::noinline]] void note(const std::shared_ptr<Version>& version, const Call& call) {
    if (cache_.compilations() > 1) return sole_.give_up();
    if (this_thread.top == nullptr)
      eager_.queues_ops() ? sole_.give_up() : sole_.note(version, call);
  }

  /// Inside another trace, the ops simply become part of that.
  [[gnu::cold]] static std::shared_ptr<const void> call_inline(const Call& call,
                                                               TensorList& outputs) {
    TensorList tensors;
    std::vector<Variable> variables;
    for (const Tensor* tensor : call.tensors) tensors.push_back(*tensor);
    for (const auto [position, variable] : call.variables) variables.push_back(*variable);
    return call.trace(tensors, variables, true, outputs);
  }

  /// Draws again what earlier stages drew.
  class Rerun final : public Replayer {
   public:
    Rerun(Runtime& runtime, const Function& function, const Call& call, const Progress& progress)
        : Replayer(runtime, call.tensors, function.captures, progress.variables),
          keys_(progress.keys) {}

   private:
    void apply(const Graph& graph, NodeId id, Inputs inputs, std::span<Tensor> outputs,
               std::span<const bool> needed) override {
      if (graph[id].op() != Op::random_key || graph[id].payload >= keys_.size()) {
        return Replayer::apply(graph, id, inputs, outputs, needed);
      }
      outputs[0] = runtime().literal(uint64, keys_[graph[id].payload]);
    }

    std::span<const std::uint64_t> keys_;
  };

  /// A tape must see each op, so the traced ones run eagerly, those of earlier stages too. A
  /// failure undoes their assignments, and so has to be waited for.
  [[gnu::cold]] std::shared_ptr<const void> call_on_tape(const Version& version, const Call& call,
                                                         const Progress& progress,
                                                         TensorList& outputs) {
    const std::span<const std::size_t> assigned = version.assigned();
    const Scope mode(*runtime_,
                     {.execution = assigned.empty() ? Execution::inherited : Execution::sync});
    TensorList before;
    for (const std::size_t slot : assigned) {
      const Variable& variable = *progress.variables[slot];
      before.push_back(variable.state().is_initialized() ? eager_.read(variable) : Tensor());
    }
    try {
      outputs = Rerun(*runtime_, version.function, call, progress).run(version.function.graph);
    } catch (...) {
      const std::scoped_lock lock(eager_.variables_mutex());
      swap_values(version, progress.variables, before);
      throw;
    }
    return version.rest_of_result;
  }

  void run(const std::shared_ptr<Version>& version, const Call& call, Progress& progress,
           TensorList& outputs) {
    TensorList held(version->holds_values ? version->parameters().size() : 0);
    const InlineVector<const Tensor*, 8> arguments = bind(*version, call, progress, held);
    // Whether a variable gets its first value must be known when the call returns.
    const bool is_queued = eager_.queues_ops() && version->function.uninitialized.empty();
    if (!version->is_compiled()) consider_compiling(version, arguments, is_queued);
    if (!progress.variables.empty()) fold_or_unfold(*version, progress.variables, held);

    const std::size_t returned = version->function.graph.outputs.size();
    while (outputs.size() < returned + version->assigned().size()) outputs.emplace_back();
    if (is_queued) return enqueue(version, arguments, progress.variables, outputs);
    version->run(arguments, outputs);
    if (version->assigned().empty()) return;
    commit(*version, progress.variables, std::span(outputs).subspan(returned));
  }

  /// The value of each parameter. `held` keeps those that nothing else does.
  InlineVector<const Tensor*, 8> bind(const Version& version, const Call& call, Progress& progress,
                                      TensorList& held) {
    const std::span<const Binding> parameters = version.parameters();
    if (!progress.variables.empty()) {
      const std::scoped_lock lock(eager_.variables_mutex());
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const auto [kind, index] = parameters[i];
        if (kind == Op::read_variable) held[i] = progress.variables[index]->state().value;
      }
    }
    while (progress.keys.size() < version.function.draws) {
      progress.keys.push_back(eager_.random().next());
    }
    InlineVector<const Tensor*, 8> arguments(parameters.size());
    std::size_t carried = 0;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto [kind, index] = parameters[i];
      if (kind == Op::parameter || kind == Op::capture) {
        arguments[i] =
            kind == Op::capture ? &version.function.captures[index] : call.tensors[index];
        continue;
      }
      arguments[i] = &held[i];
      if (kind == Op::random_key) held[i] = runtime_->literal(uint64, progress.keys[index]);
      if (kind == Op::carried) held[i] = carried_value(progress, index, version, carried++);
    }
    return arguments;
  }

  /// A large weight that nothing else holds gives way to its packed form, until something needs its
  /// elements. One at a time, so that a model never takes twice its memory.
  [[gnu::noinline]] void fold_or_unfold(const Version& version, Variables variables,
                                        TensorList& held) {
    for (std::size_t i = 0; i < held.size(); ++i) {
      const auto [kind, index] = version.parameters()[i];
      if (kind != Op::read_variable) continue;
      const PackedWeight* weight = version.replacer(i);
      if (is_folded(held[i]) ? weight == nullptr || !weight->find(held[i])
                             : weight != nullptr && !variables[index]->state().stays_whole &&
                                   is_worth_folding(held[i])) {
        VariableState& state = variables[index]->state();
        eager_.with_room(
            [&] { is_folded(held[i]) ? unfold(state, held[i]) : fold(state, held[i], *weight); });
      }
    }
  }

  /// Its two references are the variable's and the call's.
  static bool is_worth_folding(const Tensor& value) {
    constexpr std::size_t least_bytes = 256 << 10;
    const TensorState& state = value.state();
    return state.dense && state.references == 2 && state.spec.bytes() >= least_bytes &&
           (state.base == nullptr || state.base->references == 1) && !is_exposed(value);
  }

  // Another thread may have assigned the variable since `value` was read.

  [[gnu::cold]] void fold(VariableState& state, Tensor& value, const PackedWeight& weight) {
    const Tensor stand_in = weight.stand_in_for(value);
    const std::scoped_lock lock(eager_.variables_mutex());
    if (&state.value.state() == &value.state() && !state.stays_whole)
      state.value = value = stand_in;
  }

  [[gnu::cold]] void unfold(VariableState& state, Tensor& value) {
    const std::scoped_lock lock(eager_.variables_mutex());
    value = &state.value.state() == &value.state() ? eager_.whole_value(state)
                                                   : unfolded(value, eager_.engine().runner);
  }

  [[gnu::noinline]] static Tensor carried_value(const Progress& progress, std::size_t node,
                                                const Version& version, std::size_t position) {
    if (node < progress.carried.size() && progress.carried[node].has_value() &&
        progress.carried[node].spec() == version.carried_specs[position]) {
      return progress.carried[node];
    }
    fail(Code::failed_precondition, version.name(),
         ": a function with a size that depends on data is traced again for each such size, and "
         "this one did not issue the same ops each time");
  }

  /// Takes the outputs of a stage that is not the last.
  [[gnu::noinline]] static void carry(const Function& stage, TensorList& outputs,
                                      Progress& progress) {
    progress.sizes.push_back(outputs[0].item<std::int64_t>());
    const List<Tensor> earlier =
        std::exchange(progress.carried, List<Tensor>(stage.graph.nodes.size()));
    for (const NodeId id : stage.still_held) {
      if (id < earlier.size()) progress.carried[id] = earlier[id];
    }
    for (std::size_t i = 1; i < outputs.size(); ++i) {
      progress.carried[stage.graph.outputs[i]] = std::move(outputs[i]);
    }
  }

  /// A queued call needs the specs that only compiled code has, though its kernels are still
  /// generated on the queue. And only compiled code goes through the caller's rendezvous.
  [[gnu::noinline]] void consider_compiling(const std::shared_ptr<Version>& version,
                                            Inputs arguments, bool is_queued) {
    const std::size_t requests = ++version->requests;
    const std::size_t compilations = cache_.compilations();
    const bool is_first_call = calls_ == 1;
    const bool is_megamorphic =
        compilations > free_compilations && calls_ < calls_that_repay * compilations;
    const std::size_t usual = mode_ == Compilation::lazy && !is_first_call ? 2 : 1;
    const bool is_due = requests >= (is_megamorphic ? calls_that_repay : usual);
    if (mode_ == Compilation::strict || is_queued || eager_.engine().rendezvous ||
        (mode_ == Compilation::lazy && is_due)) {
      version->compile();
      return;
    }
    ++uncompiled_calls_;
    WorkQueue& background = eager_.background();
    if (mode_ != Compilation::background || !is_due || background.is_full() ||
        version->is_queued.exchange(true)) {
      return;
    }
    auto job = Box(new CompileJob());
    job->version = version;
    for (const Tensor* argument : arguments) job->arguments.push_back(*argument);
    background.post(std::move(job));
  }

  /// The variables get pending values, which turn out to be the old ones if the call fails.
  [[gnu::noinline]] void enqueue(const std::shared_ptr<Version>& version, Inputs arguments,
                                 Variables variables, std::span<Tensor> outputs) {
    auto task = Box(new CallTask(version, arguments));
    version->compile().promise(outputs);
    const std::span<Tensor> values = outputs.last(version->assigned().size());
    const std::scoped_lock lock(eager_.variables_mutex());
    for (const std::size_t slot : version->assigned()) {
      task->fallbacks.push_back(eager_.whole_value(variables[slot]->state()));
    }
    eager_.queue().submit(std::move(task), outputs);
    swap_values(*version, variables, values);
  }

  /// Gives each assigned variable its new value, once nothing can fail any more.
  void commit(const Version& version, Variables variables, std::span<Tensor> values) {
    const std::scoped_lock lock(eager_.variables_mutex());
    check_values(version, variables, values);
    swap_values(version, variables, values);
  }

  /// Another thread may have given a variable its first value meanwhile.
  static void check_values(const Version& version, Variables variables,
                           std::span<const Tensor> values) {
    if (version.function.uninitialized.empty()) return;
    for (std::size_t i = 0; i < values.size(); ++i) {
      variables[version.assigned()[i]]->state().check_replacement(values[i]);
    }
  }

  static void swap_values(const Version& version, Variables variables, std::span<Tensor> values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      variables[version.assigned()[i]]->state().swap(values[i]);
    }
  }

  RuntimeRef runtime_;  // First, so that the kernels go before their devices.
  EagerContext& eager_;
  Compilation mode_;
  FunctionCache cache_;
  SoleSignature sole_;
  std::atomic<std::size_t> calls_ = 0;
  std::atomic<std::size_t> uncompiled_calls_ = 0;
};

}  // namespace rt::detail
