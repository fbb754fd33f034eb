#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include <rt/autodiff/gradient_sum.hpp>
#include <rt/autodiff/recording.hpp>
#include <rt/autodiff/rules.hpp>
#include <rt/core/abstract_tape.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/graph/replay.hpp>

namespace rt::detail {

/// Passes each op to the context beneath, and records those that depend on something watched.
class TapeContext final : public AbstractTape {
 public:
  TapeContext(Runtime& owner, bool is_persistent)
      : AbstractTape(owner),
        trace_(owner.current_trace()),
        is_persistent_(is_persistent),
        scope_(owner, {.context = this}) {}

  [[nodiscard]] Kind kind() const override { return Kind::tape; }

  void execute(const Operation& operation, Inputs inputs, std::span<Tensor> outputs) override {
    parent().execute(operation, inputs, outputs);
    const auto is_followed = [&](const Tensor* input) { return id_of(&input->state()) != none; };
    const auto is_differentiable = [](const Tensor& output) { return is_floating(output.dtype()); };
    if (operation.op == Op::stop_gradient || std::ranges::none_of(outputs, is_differentiable) ||
        std::ranges::none_of(inputs, is_followed)) {
      return;
    }
    recording_.add(operation, inputs, outputs);
    if (passes_ == 0) recording_.forget_unused();
  }

  /// Each read is recorded, so that their gradients add up.
  Tensor read(const Variable& variable) override {
    Tensor value = parent().read(variable);
    if (!is_floating(value.dtype())) return value;
    recording_.add_read(variable, value);
    if (passes_ == 0) recording_.forget_unused();
    return value;
  }

  void assign(const Variable& variable, const Tensor& value) override {
    parent().assign(variable, value);
  }

  void watch(const Tensor& tensor) override {
    check_open("watch", tensor);
    runtime().note_watched(tensor);
    recording_.watch(tensor);
  }

  void stop() override {
    check_thread("stop");
    scope_.end();
  }

  TensorList gradients(std::span<const Tensor> targets, std::span<const Tensor> seeds,
                       std::span<const Source> sources) override {
    Derivatives firsts;
    for (const Tensor& target : targets) {
      if (seeds.empty()) check_open("gradient", target);
      firsts.push_back({seeds.empty() ? ones_like(target) : seeds[firsts.size()]});
    }
    TensorList gradients;
    for (const Derivative& found : derivatives(targets, firsts.data(), sources)) {
      const auto [tensor, variable] = sources[gradients.size()];
      if (found.has_value()) {
        gradients.push_back(unary(Op::identity, found.value));  // Equal ones get a handle each.
      } else if (variable != nullptr) {
        gradients.push_back(
            filled(runtime(), {variable->dtype(), variable->shape()}, 0, &variable->device()));
      } else {
        gradients.push_back(zeros_like(*tensor));
      }
    }
    return gradients;
  }

  Derivatives derivatives(std::span<const Tensor> targets, const Derivative* seeds,
                          std::span<const Source> sources) override {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (!seeds[i].has_value()) continue;
      check_open("gradient", targets[i]);
      check_seed(seeds[i].value, targets[i]);
    }
    for (const Source& source : sources) {
      if (source.tensor != nullptr) check_open("gradient", *source.tensor);
      if (source.variable == nullptr) continue;
      const VariableState& state = source.variable->state();
      check_usable(state, runtime(), seen_from(trace_, state.trace));
      require_floating("gradient", source.variable->dtype());
      // A trace must know of each variable that the function names, even one that it never reads.
      if (trace_ != 0 && id_of(source) == none) static_cast<void>(source.variable->read());
    }
    return backward(targets, seeds, sources);
  }

 private:
  using Id = Recording::Id;
  using Slot = Recording::Slot;
  using Record = Recording::Record;
  static constexpr Id none = Recording::none;

  /// The state of one backward pass, by id. While it lives, the recording keeps its numbering.
  struct Pass {
    enum Need : std::uint8_t { unneeded, on_the_way, source };

    explicit Pass(TapeContext& owner)
        : needs(owner.recording_.ids()), gradients(needs.size()), count(++owner.passes_) {}
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { --count; }

    List<Need> needs;
    List<GradientSum> gradients;
    int& count;
  };

  AbstractContext& parent() { return runtime().beneath(scope_.frame()); }

  [[nodiscard]] Id id_of(const void* state) const { return recording_.id_of(state); }

  [[nodiscard]] Id id_of(const Source& source) const {
    if (source.tensor != nullptr) return id_of(&source.tensor->state());
    return id_of(&source.variable->state());
  }

  void check_seed(const Tensor& seed, const Tensor& target) const {
    check_usable("gradient", seed.state(), runtime(),
                 seen_from(runtime().current_trace(), seed.state().symbol.trace));
    if (seed.spec() == target.spec()) return;
    fail(Code::invalid_argument, "gradient: the target is ", target.spec(),
         ", and the gradient given for it is ", seed.spec());
  }

  void check_thread(std::string_view op) const {
    if (std::this_thread::get_id() == thread_) return;
    fail(Code::failed_precondition, op, ": a tape works only on the thread that made it");
  }

  void check_open(std::string_view op, const Tensor& tensor) const {
    check_thread(op);
    if (has_ended_) {
      fail(Code::failed_precondition, op,
           ": this tape has already given its gradients; construct it with rt::persistent to ask "
           "more than once");
    }
    if (tensor.state().symbol.trace > trace_ && runtime().current_trace() > trace_) {
      fail(Code::failed_precondition, op,
           ": the tape was made outside the jitted function, and cannot see its traced ops; make "
           "the tape inside");
    }
    check_usable(op, tensor.state(), runtime(), seen_from(trace_, tensor.state().symbol.trace));
    require_floating(op, tensor.dtype());
  }

  // NOLINTBEGIN(*-no-recursion): only as deep as composites nest

  Derivatives backward(std::span<const Tensor> targets, const Derivative* seeds,
                       std::span<const Source> sources) {
    if (!is_persistent_) {
      has_ended_ = true;
      scope_.end();
    }
    List<Id> source_ids;
    for (const Source& source : sources) source_ids.push_back(id_of(source));
    const List<std::uint32_t> history = recording_.history_of(targets);
    Pass pass(*this);
    mark_needs(pass, history, source_ids);
    Scope device(runtime(), {});
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Id id = id_of(&targets[i].state());
      if (id != none) accumulate(pass.gradients[id], seeds[i], targets[i], device);
    }
    for (std::size_t i = history.size(); i-- > 0;) visit(history[i], pass, device);

    Derivatives results;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const bool is_target = sources[i].tensor != nullptr && targets.size() == 1 &&
                             &sources[i].tensor->state() == &targets[0].state();
      results.push_back(is_target && seeds[0].has_value() ? on_device(seeds[0], targets[0].device())
                                                          : pass.gradients[source_ids[i]].total());
    }
    if (!is_persistent_) recording_ = {};
    return results;
  }

  /// Marks the values that lie between a source and a target.
  void mark_needs(Pass& pass, std::span<const std::uint32_t> history, std::span<const Id> sources) {
    for (const Id id : sources) pass.needs[id] = id == none ? Pass::unneeded : Pass::source;
    const auto is_needed = [&](const Slot& slot) { return pass.needs[slot.id] != Pass::unneeded; };
    for (const std::size_t index : history) {
      const Record& record = recording_.record(index);
      const std::span slots = recording_.slots(record);
      if (std::ranges::none_of(slots.first(record.inputs), is_needed)) continue;
      for (const Slot& output : slots.last(record.outputs)) {
        if (output.id != none && !is_needed(output)) pass.needs[output.id] = Pass::on_the_way;
      }
    }
  }

  static void work_on(const AbstractDevice& device, Scope& scope) {
    scope.frame().request = {&device, DeviceRequest::gradient};
  }

  /// A gradient lives on the device of its value.
  static void accumulate(GradientSum& total, Derivative part, const Tensor& value, Scope& device) {
    if (!part.has_value()) return;
    work_on(value.device(), device);
    if (part.value.state().device != &value.device()) part = on_device(part, value.device());
    if (part.value.shape() != value.shape()) part.value = unbroadcast(part.value, value.shape());
    total.add(std::move(part));
  }

  /// Sends the gradients of an op's outputs to its inputs, working on the device where it ran.
  /// Copies the record, because a persistent tape grows meanwhile.
  void visit(std::size_t index, Pass& pass, Scope& device) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const Record record = recording_.record(index);
    if (record.inputs == 0) return;
    const std::size_t count = record.inputs + record.outputs;
    InlineVector<Tensor, 4> values(count);
    InlineVector<Id, 4> ids(count);
    Derivatives gradients(record.outputs);
    for (std::size_t i = 0; i < count; ++i) {
      Slot& slot = recording_.slots(record)[i];
      values[i] = is_persistent_ ? slot.tensor : std::move(slot.tensor);
      ids[i] = pass.needs[slot.id] != Pass::unneeded ? slot.id : none;
      if (i < record.inputs) continue;
      Derivative& gradient = pass.gradients[slot.id].total();
      gradients[i - record.inputs] =
          pass.needs[slot.id] == Pass::source ? gradient : std::move(gradient);
    }
    if (std::ranges::none_of(gradients, &Derivative::has_value) ||
        std::ranges::all_of(std::span(ids).first(record.inputs),
                            [](Id id) { return id == none; })) {
      return;
    }

    const std::span outputs = std::span(values).last(record.outputs);
    const Op op = record.operation.op;
    const AbstractDevice& ran_on =
        op == Op::composite ? outputs[0].producer() : outputs[0].device();
    work_on(ran_on, device);
    if (values[0].state().device == &ran_on &&
        GradientSum::is_part(record.operation, values[0].shape(), outputs[0].shape())) {
      const Tensor indices = op == Op::gather ? values[1].to(ran_on) : Tensor();
      return pass.gradients[ids[0]].add_part(record.operation.ints, indices, values[0].shape(),
                                             as_whole(gradients[0]));
    }
    InlineVector<bool, 4> wanted(record.inputs);
    for (std::size_t i = 0; i < record.inputs; ++i) wanted[i] = ids[i] != none;
    Derivatives parts = gradients_on(ran_on, record.operation, values, gradients, wanted);
    for (std::size_t i = 0; i < record.inputs; ++i) {
      if (wanted[i]) accumulate(pass.gradients[ids[i]], std::move(parts[i]), values[i], device);
    }
  }

  /// `values` are the op's inputs and then its outputs.
  Derivatives gradients_on(const AbstractDevice& ran_on, const Operation& operation,
                           std::span<Tensor> values, std::span<Derivative> gradients,
                           std::span<const bool> wanted) {
    const Op op = operation.op;
    const std::span outputs = values.last(gradients.size());
    TensorList inputs(wanted.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = op == Op::transfer || op == Op::control ? values[i] : values[i].to(ran_on);
    }
    for (std::size_t i = 0; op == Op::composite && i < outputs.size(); ++i) {
      outputs[i] = outputs[i].to(ran_on);
      gradients[i] = on_device(gradients[i], ran_on);
    }
    const GradientRequest request{operation, inputs, outputs, gradients, wanted};
    const bool has_rule = op != Op::composite || operation.composite->gradient != nullptr;
    return has_rule ? input_derivatives(request) : through_parts(request);
  }

  /// Differentiates a composite by running its decomposition again, on a tape of its own.
  Derivatives through_parts(const GradientRequest& op) {
    check_decomposable(op.operation);
    TensorList inputs;
    for (const Tensor& input : op.inputs) inputs.push_back(unary(Op::identity, input));
    TapeContext tape(runtime(), false);
    List<Source> sources;
    for (const Tensor& input : inputs) {
      if (op.wanted[sources.size()]) tape.recording_.watch(input);
      sources.push_back(input);
    }
    TensorList outputs(op.outputs.size());
    op.operation.composite->decompose(op.operation, borrowed(inputs), outputs);
    return tape.backward(outputs, op.seeds.data(), sources);
  }

  // NOLINTEND(*-no-recursion)

  std::thread::id thread_ = std::this_thread::get_id();
  std::uint64_t trace_;
  bool is_persistent_;
  bool has_ended_ = false;
  int passes_ = 0;  ///< Backward passes that are under way.
  Recording recording_;
  Scope scope_;
};

}  // namespace rt::detail
