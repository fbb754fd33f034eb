#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <rt/cache/compilation_cache.hpp>
#include <rt/cache/signature.hpp>
#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/device_set.hpp>
#include <rt/exec/executable.hpp>
#include <rt/exec/op_runner.hpp>
#include <rt/exec/random_sequence.hpp>
#include <rt/graph/graph_context.hpp>
#include <rt/graph/simplify.hpp>

namespace rt::detail {

/// Runs each op at once: checks it, places it, brings its inputs over, and launches its kernel.
class EagerContext final : public AbstractContext {
 public:
  EagerContext(Runtime& owner, const DeviceSet& devices, Workers& workers, std::uint64_t seed)
      : AbstractContext(owner),
        devices_(devices),
        workers_(workers),
        runner_(owner),
        random_(seed) {}

  [[nodiscard]] Kind kind() const override { return Kind::eager; }

  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    if (is_elementwise(operation.op) && is_well_formed(operation, inputs.size(), outputs.size())) {
      if (inputs.size() == 1 && run_flat<1>(operation, inputs, outputs[0])) return;
      if (inputs.size() == 2 && run_flat<2>(operation, inputs, outputs[0])) return;
      if (inputs.size() == 3 && run_flat<3>(operation, inputs, outputs[0])) return;
    }
    execute_in_general(operation, inputs, outputs);
  }

  Tensor read(const Variable& variable) override {
    check_usable(variable.state(), runtime(), 0);
    const std::scoped_lock lock(variables_mutex_);
    return runner_.tensors().alias(variable.state().value);
  }

  void assign(const Variable& variable, const Tensor& value) override {
    check_usable(variable.state(), runtime(), 0);
    const Operation operation{.op = Op::assign_variable, .device = &variable.device()};
    check_usable("assign", value.state(), runtime(), 0);
    const Target& device = devices_.place(operation, std::array{&value});
    Tensor replacement =
        value.is_literal() ? runner_.run({.op = Op::copy}, std::array{&value}, value.spec(), device)
                           : runner_.transfer(value, device);
    const std::scoped_lock lock(variables_mutex_);
    std::swap(variable.state().value, replacement);
  }

  /// Guards the value of every variable, so that a compiled call reads, and later replaces, all of
  /// its variables at one moment.
  std::mutex& variables_mutex() { return variables_mutex_; }
  RandomSequence& random() { return random_; }
  OpRunner& runner() { return runner_; }
  Workers& workers() { return workers_; }
  [[nodiscard]] DeviceSet::Settings settings() const { return devices_.settings(); }

 private:
  struct CompiledComposite {
    List<PureGraph::Binding> parameters;
    Executable executable;
  };

  template <std::size_t Arity>
  bool run_flat(const Operation& operation, Inputs inputs, Tensor& output) {
    std::array<const TensorState*, Arity> states{};
#pragma GCC unroll 3
    for (std::size_t i = 0; i < Arity; ++i) {
      states[i] = &inputs[i]->state();
      if (!is_usable(*states[i], runtime(), 0)) return false;
    }
    return runner_.run_flat(operation, states, devices_.place(operation, inputs), output);
  }

  [[gnu::noinline]] void execute_in_general(const Operation& operation, Inputs inputs,
                                            std::span<Tensor> outputs) {
    check_arity(operation, inputs.size(), outputs.size());
    for (const Tensor* input : inputs) check_usable(operation.name(), input->state(), runtime(), 0);
    const Op op = operation.op;
    const Spec spec = op == Op::composite ? Spec{} : result_spec(operation, inputs);
    if (is_view(op)) {
      outputs[0] = runner_.view(operation, *inputs[0]);
    } else if (op == Op::random_key) {
      outputs[0] = runner_.tensors().literal(uint64, RandomSequence::key(random_.reserve(1), 0));
    } else if (op == Op::transfer) {
      outputs[0] = runner_.transfer(*inputs[0], Target::of(own(*operation.device)));
    } else {
      const Target& device = devices_.place(operation, inputs);
      std::vector<Tensor> copies;
      const InlineVector<const Tensor*, 4> local = bring(inputs, device, copies);
      if (op == Op::composite) return run_composite(operation, local, device, outputs);
      outputs[0] = runner_.run(operation, local, spec, device);
    }
  }

  /// The inputs on `device`. `copies` keeps those that had to move.
  InlineVector<const Tensor*, 4> bring(Inputs inputs, const Target& device,
                                       std::vector<Tensor>& copies) {
    InlineVector<const Tensor*, 4> local;
    for (const Tensor* input : inputs) {
      if (!input->is_literal() && input->device() != device) {
        copies.reserve(inputs.size());
        input = &copies.emplace_back(runner_.transfer(*input, device));
      }
      local.push_back(input);
    }
    return local;
  }

  void run_composite(const Operation& operation, Inputs inputs, const Target& device,
                     std::span<Tensor> outputs) {
    Signature signature;
    signature.add_address(operation.composite);
    signature.add_tensor({operation.dtype, operation.ints}, &device);
    signature.add_address(operation.composite->decompose);
    signature.add(inputs.size() << 32 | outputs.size());
    for (const Tensor* input : inputs) {
      const TensorState& state = input->state();
      signature.add_tensor(state.spec, state.device);
      signature.add_dims(state.dense ? Strides{} : state.strides);
    }
    const auto compiled =
        composites_.get(signature, [&] { return compile_composite(operation, inputs, device); });

    InlineVector<const Tensor*, 4> arguments;
    for (const PureGraph::Binding& binding : compiled->parameters) {
      arguments.push_back(inputs[binding.index]);
    }
    compiled->executable.run(arguments, outputs);
  }

  [[gnu::noinline]] std::shared_ptr<const CompiledComposite> compile_composite(
      const Operation& operation, Inputs inputs, const Target& device) {
    const PureGraph pure =
        Simplifier::run(GraphContext::decompose(runtime(), operation, inputs, device));
    List<Strides> strides;
    for (const PureGraph::Binding& binding : pure.parameters) {
      strides.push_back(inputs[binding.index]->state().strides);
    }
    return std::make_shared<const CompiledComposite>(
        CompiledComposite{pure.parameters, {pure.graph, strides, runner_, workers_}});
  }

  const DeviceSet& devices_;
  Workers& workers_;
  OpRunner runner_;
  RandomSequence random_;
  std::mutex variables_mutex_;
  CompilationCache<Signature, const CompiledComposite, Signature::Hash> composites_;
};

}  // namespace rt::detail
