#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/random_sequence.hpp>
#include <rt/exec/async_queue.hpp>
#include <rt/exec/custom_runner.hpp>
#include <rt/exec/engine.hpp>
#include <rt/exec/op_plans.hpp>
#include <rt/exec/packed_weight.hpp>
#include <rt/exec/placer.hpp>

namespace rt::detail {

/// Checks and places each op. Then it brings the inputs over and launches the kernel: at once, or
/// in async mode on the queue.
class EagerContext final : public AbstractContext {
 public:
  EagerContext(Runtime& owner, const Placer& placer, Engine& engine, const Options& options)
      : AbstractContext(owner),
        placer_(placer),
        engine_(engine),
        is_async_by_default_(options.async),
        random_(options.seed),
        plans_(owner, engine, options.kernel_cache_size),
        queue_(options.queue_length) {}

  [[nodiscard]] Kind kind() const override { return Kind::eager; }

  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    if (!run_quickly(operation, inputs, outputs)) execute_in_general(operation, inputs, outputs);
  }

  Tensor read(const Variable& variable) override {
    check_usable(variable.state(), runtime(), 0);
    Tensor value;
    with_room([&] {
      const std::scoped_lock lock(variables_mutex_);
      if (!variable.state().is_initialized()) refuse_uninitialized();
      value = engine_.tensors.alias(whole_value(variable.state()));
    });
    return value;
  }

  void assign(const Variable& variable, const Tensor& value) override {
    check_usable(variable.state(), runtime(), 0);
    check_usable("assign", value.state(), runtime(), 0);
    const std::array inputs{&value};
    VariableState& state = variable.state();
    const bool is_initialized = state.is_initialized();
    if (is_initialized) check_assignable(state.spec, value);
    const Target& device = placer_.place(
        {.op = Op::assign_variable, .device = is_initialized ? state.device : &value.device()},
        inputs);
    const Operation move{.op = value.is_literal() || is_exposed(value) ? Op::copy : Op::transfer};
    Tensor replacement;
    std::unique_lock lock(variables_mutex_, std::defer_lock);
    if (is_initialized && queues_ops()) {
      auto task = Box(new OpTask(*this, move, inputs, value.spec(), device));
      replacement = engine_.tensors.pending(value.spec(), &device);
      lock.lock();
      task->fallbacks.push_back(whole_value(state));
      queue_.submit(std::move(task), {&replacement, 1});
    } else {
      with_room([&] {
        run(move, inputs, value.spec(), device, {&replacement, 1});
        confirm_values({&replacement, 1});
      });
      lock.lock();
      state.check_replacement(replacement);
    }
    state.swap(replacement);
    lock.unlock();
  }

  Tensor upload(const void* elements, const Spec& spec, AllocatorAttributes attributes) {
    const Target& device = placer_.place({.op = Op::copy}, {});
    if (!queues_ops() || device.cpu() == nullptr) return upload(elements, spec, device, attributes);
    // The elements wait on the host, so that they take no memory from the ops before them.
    const bool crosses = device.home(attributes).space() != MemorySpace::host;
    const Target& host = crosses ? Target::of(*device.cpu()) : device;
    pace_input(spec.bytes(), host.memory({.on_host = true}));
    Tensor result =
        upload(elements, spec, host, attributes | AllocatorAttributes{crosses, crosses});
    if (crosses)
      enqueue({.op = Op::transfer}, std::array{&std::as_const(result)}, spec, device, {&result, 1});
    return result;
  }

  /// Whether the calling thread is in async mode.
  [[nodiscard]] bool queues_ops() const {
    const Frame* frame = find_frame(this_thread.top, runtime(), [](const Frame& candidate) {
      return candidate.execution != Execution::inherited;
    });
    return (frame != nullptr ? frame->execution == Execution::async : is_async_by_default_) &&
           !queue_.is_own_thread();
  }

  /// Does `work`. If memory runs out before any effect, frees what can be freed and does it once
  /// more.
  template <class Work>
  void with_room(const Work& work) {
    const std::uint32_t effects = this_thread.effects;
    for (bool is_first = true;; is_first = false) {
      try {
        return work();
      } catch (const Error& error) {
        if (!is_first || effects != this_thread.effects || !make_room(error)) throw;
      }
    }
  }

  /// Queued ops let go of their inputs, and a mirror or a packed form can be made again.
  [[gnu::cold, gnu::noinline]] bool make_room(const Error& error) {
    if (error.code() != Code::resource_exhausted) return false;
    const bool had_queued_ops = queue_.drain();
    return engine_.tensors.notebook().drop_copies() || had_queued_ops;
  }

  void add_to(Counters& counters) const {
    plans_.add_to(counters);
    engine_.runner.kernels().add_to(counters);
  }

  void clear_caches() {
    plans_.clear();
    engine_.runner.kernels().clear();
  }

  /// Guards the value of every variable, so that a compiled call reads, and later replaces, all of
  /// its variables at one moment.
  std::mutex& variables_mutex() { return variables_mutex_; }
  /// Under that lock: the value, which is no stand-in from now on.
  const Tensor& whole_value(VariableState& state) {
    if (is_folded(state.value)) {
      state.value = unfolded(state.value, engine_.runner);
      state.stays_whole = true;
    }
    return state.value;
  }
  RandomSequence& context_random() { return random_; }
  /// The context's, unless the thread is inside a branch or a loop.
  RandomSequence& random() {
    const Frame* frame = find_frame(this_thread.top, runtime(), [](const Frame& candidate) {
      return candidate.random != nullptr;
    });
    return frame != nullptr ? *frame->random : random_;
  }
  /// For compilations that nobody waits for.
  WorkQueue& background() { return background_; }
  /// Cancelled when the Context ends.
  Cancellation& closing() { return closing_; }
  Engine& engine() { return engine_; }
  AsyncQueue& queue() { return queue_; }
  [[nodiscard]] Placer::Settings settings() const { return placer_.settings(); }

 private:
  static constexpr std::size_t most_background_jobs = 10;
  static constexpr std::size_t most_fed_bytes = std::size_t{256} << 20;

  class OpTask final : public AsyncQueue::Task {
   public:
    OpTask(EagerContext& context, const Operation& operation, Inputs inputs, const Spec& spec,
           const Target& device)
        : Task(operation.op == Op::gather ? "take" : operation.name(), inputs),
          context_(context),
          operation_(operation),
          spec_(spec),
          device_(device) {}

   private:
    void compute(Inputs inputs, std::span<Tensor> outputs) override {
      context_.with_room([&] {
        context_.run(operation_, inputs, spec_, device_, outputs);
        confirm_values(outputs.last(fallbacks.size()));
      });
    }

    EagerContext& context_;
    Operation operation_;
    Spec spec_;
    const Target& device_;
  };

  Tensor upload(const void* elements, const Spec& spec, const Target& device,
                AllocatorAttributes attributes) {
    const Span span(engine_.monitor, {Activity::Kind::op, "tensor", &device});
    Tensor result;
    with_room([&] { result = engine_.copier.upload(elements, spec, device, attributes); });
    return result;
  }

  /// Keeps a loop that feeds queued ops from filling the host's memory with their inputs.
  void pace_input(std::size_t bytes, const MemoryStats& host) {
    const std::size_t waiting = fed_bytes_ += bytes;
    if (waiting <= std::min(most_fed_bytes, (host.limit - host.in_use) / 4)) return;
    queue_.drain();
    fed_bytes_ = bytes;
  }

  /// The short ways, which leave all that is unusual to the general one.
  bool run_quickly(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) {
    const Target* device = placer_.only_device();
    if (device == nullptr || operation.device != nullptr || is_view(operation.op) ||
        engine_.monitor.is_watching()) {
      return false;
    }
    const bool is_async = queues_ops();
    try {
      if (is_elementwise(operation.op) && operation.composite == nullptr &&
          inputs.size() == primitive(operation.op).arity && outputs.size() == 1 &&
          (!is_async || is_quicker_than_queueing(inputs)) &&
          engine_.runner.run_flat(operation, inputs, *device, outputs[0], true)) {
        return true;
      }
      return !is_async && run_known(operation, inputs, *device, outputs);
    } catch (const Error&) {
      return false;
    }
  }

  static bool is_quicker_than_queueing(Inputs inputs) {
    constexpr std::int64_t small = 256;
    for (const Tensor* input : inputs) {  // NOLINT(*-anyofallof)
      if (input->size() > small) return false;
    }
    return true;
  }

  /// An output may be one of the inputs, so it is set last.
  bool run_known(const Operation& operation, Inputs inputs, const Target& device,
                 std::span<Tensor> outputs) {
    Tensor result;
    if (outputs.size() != 1 || operation.kernel_for(device) != nullptr ||
        !plans_.run_known(operation, inputs, device, {&result, 1})) {
      return false;
    }
    outputs[0] = std::move(result);
    return true;
  }

  [[gnu::noinline]] void execute_in_general(const Operation& operation, Inputs inputs,
                                            std::span<Tensor> outputs) {
    with_room([&] { check_and_run(operation, inputs, outputs); });
    engine_.monitor.count_op();
  }

  void check_and_run(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) {
    check_arity(operation, inputs.size(), outputs.size());
    for (const Tensor* input : inputs) check_usable(operation.name(), input->state(), runtime(), 0);
    const Op op = operation.op;
    if (op == Op::control) {
      const Scope beneath_tapes(runtime(), {.context = this});
      return Control::of(operation).interpret(inputs, outputs, {});
    }
    const Spec spec = op == Op::composite ? Spec{} : result_spec(operation, inputs);
    if (op == Op::random_key) {
      outputs[0] = engine_.tensors.literal(uint64, random().next());
    } else if (is_view(op)) {
      const bool is_variable = inputs[0]->state().is_variable;
      outputs[0] = view(operation, *inputs[0], spec);
      outputs[0].state().is_variable = is_variable;
    } else {
      const Target& device = op == Op::transfer ? Target::of(own(*operation.device))
                                                : placer_.place(operation, inputs);
      if (queues_ops()) return enqueue(operation, inputs, spec, device, outputs);
      run(operation, inputs, spec, device, outputs);
    }
  }

  Tensor view(const Operation& operation, const Tensor& input, const Spec& spec) {
    if (operation.op == Op::identity || operation.op == Op::stop_gradient) {
      return engine_.tensors.alias(input);
    }
    if (input.state().promise == nullptr || !queues_ops()) {
      return engine_.runner.view(operation, resolved(input));
    }
    Tensor result;
    enqueue(operation, std::array{&input}, spec, Target::of(input.device()), {&result, 1});
    return result;
  }

  [[gnu::noinline]] void enqueue(const Operation& operation, Inputs inputs, const Spec& spec,
                                 const Target& device, std::span<Tensor> outputs) {
    TensorList promises(outputs.size());
    if (const CustomKernel* kernel = operation.kernel_for(device)) {
      const List<Spec> specs = inferred_specs(operation, inputs);
      for (std::size_t i = 0; i < specs.size(); ++i) {
        promises[i] = engine_.tensors.pending(specs[i], &device.home(kernel->output(i)), &device);
      }
    } else if (operation.op == Op::composite) {
      plans_.promise(operation, inputs, device, promises);
    } else {
      promises[0] = engine_.tensors.pending(spec, &device);
    }
    queue_.submit(Box(new OpTask(*this, operation, inputs, spec, device)), promises);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = std::move(promises[i]);
  }

  /// Runs an op that has been checked and placed. `spec` is its result, unless it is a composite.
  [[gnu::noinline]] void run(const Operation& operation, Inputs inputs, const Spec& spec,
                             const Target& device, std::span<Tensor> outputs) {
    const Op op = operation.op;
    if (op == Op::transfer) {
      outputs[0] = engine_.copier.transfer(resolved(*inputs[0]), device, !operation.ints.empty());
      return;
    }
    TensorList mirrors(inputs.size());
    InlineVector<const Tensor*, 4> local;
    for (const Tensor* given : inputs) {
      const std::size_t i = local.size();
      const Tensor* input = &resolved(*given);
      const Target& home = Target::of(home_of_input(operation, i, device));
      if (!input->is_literal() && input->device() != home) {
        input = &resolved(mirrors[i] = engine_.copier.mirror(*input, home));
      }
      local.push_back(input);
    }

    const Span span(engine_.monitor, {Activity::Kind::op, operation.name(), &device});
    if (operation.kernel_for(device) != nullptr) {
      run_custom_kernel(operation, local, device, outputs, engine_.runner, engine_.workers);
    } else if (op == Op::composite) {
      plans_.run_composite(operation, local, device, outputs);
    } else if (is_view(op)) {
      outputs[0] = engine_.runner.view(operation, *local[0]);
    } else if (!is_elementwise(op) || engine_.monitor.logs_memory() ||
               Proxy::of(device) != nullptr ||
               !engine_.runner.run_flat(operation, local, device, outputs[0], false)) {
      if (!local.empty() && placer_.only_device() != nullptr && !queue_.is_own_thread())
        plans_.consider(operation, local, spec, device);
      outputs[0] = engine_.runner.run(operation, local, spec, device);
    }
  }

  const Placer& placer_;
  Engine& engine_;
  bool is_async_by_default_;
  RandomSequence random_;
  std::mutex variables_mutex_;
  OpPlans plans_;
  std::atomic<std::size_t> fed_bytes_ = 0;
  AsyncQueue queue_;
  Cancellation closing_;
  WorkQueue background_{most_background_jobs};
};

}  // namespace rt::detail
