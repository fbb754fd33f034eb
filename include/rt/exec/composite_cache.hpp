#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <rt/cache/signature.hpp>
#include <rt/cache/thread_cache.hpp>
#include <rt/core/box.hpp>
#include <rt/exec/executable.hpp>
#include <rt/graph/graph_context.hpp>
#include <rt/graph/simplify.hpp>

namespace rt::detail {

/// The decompositions of eager composites, compiled for each layout of their inputs.
class CompositeCache {
 public:
  CompositeCache(Runtime& runtime, Engine& engine, std::size_t capacity)
      : recent_(capacity), runtime_(runtime), engine_(engine), shared_(capacity) {}

  /// The inputs are resolved, and on `device`.
  void run(const Operation& operation, Inputs inputs, const Target& device,
           std::span<Tensor> outputs) {
    ThreadCache::Claim claim(recent_);
    const Compiled& compiled = find(operation, inputs, device, claim);
    InlineVector<const Tensor*, 4> arguments;
    for (const Binding& binding : compiled.parameters) {
      arguments.push_back(inputs[binding.index]);
    }
    compiled.executable.run(arguments, outputs);
  }

  /// Makes a pending handle for each result. The inputs may be pending, and anywhere.
  void promise(const Operation& operation, Inputs inputs, const Target& device,
               std::span<Tensor> outputs) {
    ThreadCache::Claim claim(recent_);
    find(operation, inputs, device, claim).executable.promise(outputs);
  }

  void clear() {
    shared_.clear();
    recent_.clear();
  }

 private:
  struct Compiled {
    Signature signature;
    List<Binding> parameters;
    Executable executable;
  };

  [[gnu::noinline]] const Compiled& find(const Operation& operation, Inputs inputs,
                                         const Target& device, ThreadCache::Claim& claim) {
    Signature signature;
    signature.add_address(operation.composite);
    signature.add_tensor({operation.dtype, operation.ints}, &device);
    signature.add_address(operation.composite->decompose);
    signature.add(inputs.size() << 32 | operation.composite->outputs);
    for (const Tensor* input : inputs) {
      const TensorState& state = input->state();
      signature.add_tensor(state.spec, input->is_literal() ? nullptr : &device);
      signature.add_dims(state.dense || state.promise != nullptr ? Strides{} : state.strides);
    }
    const std::size_t hash = Signature::Hash{}(signature);
    const auto matches = [&](const Compiled& known) { return known.signature == signature; };
    if (const auto* known = claim.find<const Compiled>(nullptr, hash, matches)) return *known;
    const std::shared_ptr<void> compiled =
        shared_.get(signature, [&] { return compile(signature, operation, inputs, device); });
    claim.add(nullptr, hash, compiled);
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
    return shared(new Compiled{signature, pure.parameters, {pure.graph, strides, engine_}});
  }

  ThreadCache recent_;
  Runtime& runtime_;
  Engine& engine_;
  SignatureCache shared_;
};

}  // namespace rt::detail
