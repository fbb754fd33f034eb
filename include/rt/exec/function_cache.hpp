#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/cache/aliasing.hpp>
#include <rt/cache/retraces.hpp>
#include <rt/cache/signature.hpp>
#include <rt/core/box.hpp>
#include <rt/exec/function_version.hpp>
#include <rt/graph/difference.hpp>

namespace rt::detail {

/// The versions of one jitted function, by signature.
///
/// Arguments are traced through stand-ins, so that a version serves any with the same specs. That
/// fails for a variable that the function also captures, and for a watched tensor that is another
/// argument or a capture too. Such a call gets a version of its own, traced with the same sharing.
class FunctionCache {
 public:
  /// What a call has learnt about itself so far.
  struct Lookup {
    Aliasing variable_aliases;
    Aliasing tensor_aliases;
    bool tells_tensors_apart = true;
    List<std::int64_t> sizes;  ///< From the stages that have run.
    /// Set by `find`: the variable for each slot of the version.
    InlineVector<const Variable*, 8> variables;
  };

  FunctionCache(EagerContext& eager, const JitOptions& options)
      : eager_(eager),
        checks_(options.checks),
        cache_size_(options.cache_size),
        cache_ops_(options.cache_ops),
        versions_(options.cache_size) {
    family_->name = options.name;
    family_->packs_weights = options.packs_weights;
    family_->is_strict = options.mode == Compilation::strict;
  }

  /// Empties `lookup.sizes` if the stages so far turn out to have been the wrong ones.
  std::shared_ptr<FunctionVersion> find(const Call& call, Lookup& lookup) {
    InlineVector<const void*, 4> states;
    for (const auto [position, variable] : call.variables) states.push_back(&variable->state());
    if (!states.empty()) lookup.variable_aliases.absorb({states, {}});
    while (true) {
      std::shared_ptr<FunctionVersion> version = find_as_known(call, lookup);
      bool has_learnt =
          !states.empty() && lookup.variable_aliases.absorb({states, version->captured});
      if (version->function.watches_inputs && lookup.tells_tensors_apart) {
        InlineVector<const void*, 4> tensors;
        for (const Tensor* tensor : call.tensors) tensors.push_back(&tensor->state());
        has_learnt |= lookup.tensor_aliases.absorb({tensors, version->captured});
      }
      if (!has_learnt) return version;
      lookup.sizes = {};
    }
  }

  [[nodiscard]] std::size_t compilations() const { return family_->compilations; }

  [[nodiscard]] JitStats stats() const {
    JitStats stats = retraces_.stats();
    stats.compilations = compilations();
    stats.cached = versions_.size();
    return stats;
  }

 private:
  /// The spec and device of each variable argument, read once; no device if it has no value.
  using Descriptions = InlineVector<const VariableState*, 4>;

  std::shared_ptr<FunctionVersion> find_as_known(const Call& call, Lookup& lookup) {
    Signature signature;
    const auto [request, placement] = eager_.settings();
    signature.add_address(request.device);
    signature.add_address(placement.choose);
    signature.add_address(placement.may_copy);
    signature.add(lookup.sizes.size() << 1 | (placement.warns ? 1 : 0));
    const std::uint64_t scope = lookup.sizes.empty() ? Signature::Hash{}(signature) : 0;
    for (const std::int64_t size : lookup.sizes) signature.add(static_cast<std::uint64_t>(size));
    const Descriptions described = add_arguments(call, lookup, signature);

    std::shared_ptr<FunctionVersion> version;
    bool is_new = false;
    do {
      version = std::static_pointer_cast<FunctionVersion>(versions_.get(signature, [&] {
        is_new = true;
        return trace(call, lookup, described, scope);
      }));
    } while (add_first_values(version->function, signature));
    if (checks_ && !is_new) check(call, lookup, described, *version);
    const Function& function = version->function;
    for (std::size_t slot = function.variable_arguments; slot < function.variables.size(); ++slot) {
      lookup.variables.push_back(&function.variables[slot]);
    }
    return version;
  }

  Descriptions add_arguments(const Call& call, Lookup& lookup, Signature& signature) const {
    signature.add(call.constants.size() << 32 | call.tensors.size());
    for (const std::uint64_t word : call.constants) signature.add(word);
    for (std::size_t i = 0; i < call.tensors.size(); ++i) {
      const TensorState& state = call.tensors[i]->state();
      check_usable("jit", state, eager_.runtime(), 0);
      signature.add_tensor(state.spec, state.device, lookup.tensor_aliases.first(i));
      if (lookup.tensor_aliases.first(i) == Aliasing::captured) signature.add_address(&state);
    }
    Descriptions described;
    if (!lookup.variables.empty()) lookup.variables = {};
    for (std::size_t i = 0; i < call.variables.size(); ++i) {
      const auto [position, variable] = call.variables[i];
      const VariableState& state = variable->state();
      const std::size_t alias = lookup.variable_aliases.first(i);
      check_usable(state, eager_.runtime(), 0);
      described.push_back(state.is_initialized() ? &state : nullptr);
      signature.add_variable(position, described[i] != nullptr ? state.spec : Spec{},
                             described[i] != nullptr ? state.device : nullptr, alias);
      if (alias == Aliasing::captured) signature.add_address(&state);
      if (alias == i) lookup.variables.push_back(variable);
    }
    return described;
  }

  /// Says whether a captured variable has got a value since the trace, which outdates that.
  static bool add_first_values(const Function& function, Signature& signature) {
    bool has_any = false;
    for (const std::size_t slot : function.uninitialized) {
      const VariableState& state = function.variables[slot].state();
      if (slot < function.variable_arguments || !state.is_initialized()) continue;
      signature.add_address(&state);
      has_any = true;
    }
    return has_any;
  }

  [[gnu::cold]] Function trace_once(const Call& call, const Lookup& lookup,
                                    const Descriptions& described,
                                    std::shared_ptr<const void>& rest_of_result) {
    const Span span(eager_.engine().monitor, {Activity::Kind::compilation, "trace"});
    Stages stages(lookup.sizes);
    GraphContext context(eager_.runtime(), {.stages = &stages});
    TensorList tensors;
    for (const Tensor* tensor : call.tensors) {
      const std::size_t first = lookup.tensor_aliases.first(tensors.size());
      tensors.push_back(context.parameter(tensor->spec(), &tensor->device()));
      tensors.back() = first == Aliasing::captured ? *tensor : tensors[first];
      // The signature has its address, which the capture keeps from being reused.
      if (first == Aliasing::captured) context.note_watched(*tensor);
    }
    std::vector<Variable> variables;
    for (const VariableState* state : described) {
      const std::size_t index = variables.size();
      const std::size_t first = lookup.variable_aliases.first(index);
      if (first != index) {
        variables.push_back(first == Aliasing::captured ? *call.variables[index].variable
                                                        : variables[first]);
      } else {
        variables.push_back(state != nullptr
                                ? context.variable_parameter(state->spec, state->device)
                                : context.variable_parameter({}, nullptr));
      }
    }
    TensorList outputs;
    try {
      rest_of_result = call.trace(tensors, variables, false, outputs);
    } catch (...) {
      if (!stages.has_stopped()) throw;
    }
    return std::move(context).finish(outputs);
  }

  [[gnu::noinline]] std::shared_ptr<void> trace(const Call& call, const Lookup& lookup,
                                                const Descriptions& described,
                                                std::uint64_t scope) {
    std::shared_ptr<const void> rest;
    Function function = trace_once(call, lookup, described, rest);
    constexpr std::size_t fewest = 16;
    const std::size_t affordable = cache_ops_ / (function.graph.nodes.size() + 1);
    if (lookup.sizes.empty() && !function.is_partial)
      versions_.set_capacity(std::min(cache_size_, std::max(affordable, fewest)));
    auto version =
        shared(new FunctionVersion(std::move(function), std::move(rest), family_, eager_));
    retraces_.note(call, scope, !lookup.sizes.empty(), family_->name, eager_.engine().monitor);
    return version;
  }

  [[gnu::cold]] void check(const Call& call, const Lookup& lookup, const Descriptions& described,
                           const FunctionVersion& version) {
    std::shared_ptr<const void> rest;
    std::string change = difference(version.function, trace_once(call, lookup, described, rest));
    if (change.empty() && rest &&
        !std::ranges::equal(call.constants_of(rest.get()).constants,
                            call.constants_of(version.rest_of_result.get()).constants)) {
      change = "it returns another constant";
    }
    if (change.empty()) return;
    fail(Code::failed_precondition, family_->name,
         ": something that the function captures has changed since it was traced: ", change,
         "; pass it as an argument, or keep it in a Variable");
  }

  EagerContext& eager_;
  bool checks_;
  std::size_t cache_size_;
  std::size_t cache_ops_;
  std::shared_ptr<FunctionVersion::Family> family_ = shared(new FunctionVersion::Family());
  SignatureCache versions_;
  Retraces retraces_;
};

}  // namespace rt::detail
