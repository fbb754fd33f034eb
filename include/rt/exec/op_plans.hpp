#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include <rt/cache/signature.hpp>
#include <rt/cache/thread_cache.hpp>
#include <rt/core/box.hpp>
#include <rt/exec/executable.hpp>
#include <rt/graph/graph_context.hpp>
#include <rt/graph/simplify.hpp>

namespace rt::detail {

/// Eager ops, compiled for the layouts of their inputs: the decomposition of each composite, and
/// the launches of primitives that recur.
class OpPlans {
 public:
  OpPlans(Runtime& runtime, Engine& engine, std::size_t capacity)
      : recent_(capacity), runtime_(runtime), engine_(engine), composites_(capacity) {}

  /// Runs an op that this thread has lately run on such inputs, and so needs no checks. Says
  /// whether it has.
  [[gnu::noinline]] bool run_known(const Operation& operation, Inputs inputs, const Target& device,
                                   std::span<Tensor> outputs) {
    for (const Tensor* input : inputs) {
      const TensorState& state = input->state();
      if (state.promise != nullptr || (state.device != &device && state.device != nullptr) ||
          !is_usable(state, runtime_, 0)) {
        return false;
      }
    }
    ThreadCache::Claim claim(recent_);
    const Compiled* known = find(signature_of(operation, inputs, device, outputs.size()), claim);
    if (known == nullptr) return false;
    known->run(inputs, outputs);
    claim.tally();
    return true;
  }

  /// The inputs are resolved, and on `device`.
  void run_composite(const Operation& operation, Inputs inputs, const Target& device,
                     std::span<Tensor> outputs) {
    ThreadCache::Claim claim(recent_);
    composite(operation, inputs, device, claim).run(inputs, outputs);
  }

  /// Makes a pending handle for each result of a composite. The inputs may be pending, and
  /// anywhere.
  void promise(const Operation& operation, Inputs inputs, const Target& device,
               std::span<Tensor> outputs) {
    ThreadCache::Claim claim(recent_);
    composite(operation, inputs, device, claim).executable->promise(outputs);
  }

  /// Notes a primitive that has passed its checks. A plan costs as much as several ops save, so
  /// only one in many gets it: those that recur soon do, and shapes that never recur cost little.
  void consider(const Operation& operation, Inputs inputs, const Spec& result,
                const Target& device) {
    constexpr std::uint64_t one_in = 16;
    if (hash_step(0, ++this_thread.unplanned_ops) % one_in == 0 && result.shape.product() > 0 &&
        device.binds_steps()) {
      plan(operation, inputs, result, device);
    }
  }

  void clear() {
    composites_.clear();
    recent_.clear();
  }

  void add_to(Counters& counters) const {
    counters.ops += recent_.tallies();
    counters.kernel_cache_hits += recent_.hits();
  }

 private:
  /// A composite has an executable, and a primitive a cluster.
  struct Compiled {
    Signature signature;
    List<Binding> parameters{};
    Box<Executable> executable{};
    Box<Cluster> cluster{};

    [[gnu::noinline]] void run(Inputs inputs, std::span<Tensor> outputs) const {
      if (cluster) return cluster->run(inputs, outputs);
      InlineVector<const Tensor*, 4> arguments;
      for (const Binding& binding : parameters) arguments.push_back(inputs[binding.index]);
      executable->run(arguments, outputs);
    }
  };

  [[gnu::noinline]] static Signature signature_of(const Operation& operation, Inputs inputs,
                                                  const Target& device, std::size_t outputs) {
    Signature signature;
    signature.add_address(operation.composite);
    if (operation.composite != nullptr) signature.add_address(operation.composite->decompose);
    signature.add_address(&device);
    signature.add(inputs.size() << 32 | outputs);
    signature.add_dims(operation.ints, static_cast<std::uint64_t>(operation.op) << 8 |
                                           static_cast<std::uint64_t>(operation.dtype));
    for (const Tensor* input : inputs) {
      const TensorState& state = input->state();
      const bool is_strided = !state.dense && state.promise == nullptr;
      signature.add_dims(state.spec.shape, static_cast<std::uint64_t>(state.spec.dtype) << 2 |
                                               (is_strided ? 2U : 0U) |
                                               (input->is_literal() ? 1U : 0U));
      if (is_strided) signature.add_dims(state.strides);
    }
    return signature;
  }

  static const Compiled* find(const Signature& signature, ThreadCache::Claim& claim) {
    const auto matches = [&](const Compiled& known) { return known.signature == signature; };
    return claim.find<const Compiled>(nullptr, Signature::Hash{}(signature), matches);
  }

  [[gnu::noinline]] const Compiled& composite(const Operation& operation, Inputs inputs,
                                              const Target& device, ThreadCache::Claim& claim) {
    const Signature signature =
        signature_of(operation, inputs, device, operation.composite->outputs);
    if (const Compiled* known = find(signature, claim)) return *known;
    const std::shared_ptr<void> compiled =
        composites_.get(signature, [&] { return compile(signature, operation, inputs, device); });
    claim.add(nullptr, Signature::Hash{}(signature), compiled);
    return *static_cast<const Compiled*>(compiled.get());
  }

  [[gnu::noinline]] std::shared_ptr<void> compile(const Signature& signature,
                                                  const Operation& operation, Inputs inputs,
                                                  const Target& device) {
    const Span span(engine_.monitor, {Activity::Kind::compilation, operation.name(), &device});
    const Graph body = GraphContext::decompose(runtime_, operation, inputs, device);
    const PureGraph pure = Simplifier::run(body, body.outputs);
    List<Strides> strides;
    for (const Binding& binding : pure.parameters) {
      strides.push_back(inputs[binding.index]->state().strides);
    }
    return shared(new Compiled{signature, pure.parameters,
                               Box(new Executable(pure.graph, strides, engine_, true))});
  }

  [[gnu::cold]] void plan(const Operation& operation, Inputs inputs, const Spec& result,
                          const Target& device) {
    const Signature signature = signature_of(operation, inputs, device, 1);
    ThreadCache::Claim claim(recent_);
    if (find(signature, claim) != nullptr) return;
    List<Argument> arguments;
    for (const Tensor* input : inputs) arguments.push_back(argument_of(*input));
    Box cluster(new Cluster(plan_primitive(operation, arguments, result), device,
                            List<AllocatorAttributes>(1), engine_.runner));
    claim.add(nullptr, Signature::Hash{}(signature),
              shared(new Compiled{signature, {}, {}, std::move(cluster)}));
  }

  ThreadCache recent_;
  Runtime& runtime_;
  Engine& engine_;
  SignatureCache composites_;
};

}  // namespace rt::detail
