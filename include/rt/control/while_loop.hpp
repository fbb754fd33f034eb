#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <rt/control/branch.hpp>
#include <rt/control/scan.hpp>

namespace rt::detail {

/// (key, carries, captures) -> carries. The first body is the condition, and the second the turn.
///
/// Each turn draws a key for its body and then the condition's own numbers, just as a scan over a
/// branch does. That is how the gradient of a bounded loop computes it again.
class WhileLoop final : public BodyControl {
 public:
  static constexpr std::int64_t unbounded = INT64_MAX;

  WhileLoop(Runtime& runtime, std::int64_t its_bound, std::size_t carry_count)
      : BodyControl(Kind::while_loop, "while_loop"),
        bound(its_bound),
        carries(carry_count),
        runtime_(runtime) {
    attributes = {bound, carries};
  }

  /// The bound is not 0.
  static TensorList apply(const Tensor& key, const BodyFunction& condition,
                          const BodyFunction& body, Tensors first, std::int64_t bound,
                          const AbstractDevice& device) {
    if (!is_tracing(key)) return run(key, condition, body, first, bound);

    ControlBuilder builder(key, device);
    builder.add_inputs(first);
    List<Spec> specs = specs_of(first);
    builder.add_body(condition, specs);
    builder.add_body(body, specs);
    return std::move(builder).execute(
        std::make_shared<WhileLoop>(runtime_of(key), bound, first.size()), std::move(specs));
  }

  /// In C++, with no trace.
  static TensorList run(const Tensor& key, const BodyFunction& condition, const BodyFunction& body,
                        Tensors first, std::int64_t bound) {
    TensorList state = list_of(first);
    for (std::int64_t turn = 0; turn < bound; ++turn) {
      runtime_of(key).check_cancelled();
      const TurnOfDraws draws(key, turn);
      const Tensor body_key = next_key(runtime_of(key));
      if (!condition(state)[0].item<bool>()) break;
      const TurnOfDraws body_draws(body_key, 0);
      state = body(state);
    }
    return state;
  }

  [[nodiscard]] std::size_t own_inputs() const override { return 1 + carries; }

  void interpret(Inputs given, std::span<Tensor> results_out,
                 std::span<const bool> /*needed*/) const override {
    const TensorList list = list_of(given);
    const Tensors inputs = list;
    const TensorList values = apply(
        inputs[0], [&](Tensors state) { return replay(0, inputs, state); },
        [&](Tensors state) { return replay(1, inputs, state); }, inputs.subspan(1, carries), bound,
        inputs[1].device());
    for (std::size_t i = 0; i < values.size(); ++i) results_out[i] = values[i];
  }

  [[nodiscard]] Derivatives gradients(const GradientRequest& op) const override {
    if (bound == unbounded) {
      fail(Code::invalid_argument,
           "while_loop: under jit its gradient needs a bound on the turns; give it max_iterations, "
           "or use jvp");
    }
    const auto scanned = [&](Tensors inputs) { return as_scan(inputs, *op.operation.device); };
    return pull_back(scanned, op.inputs, op.wanted, op.seeds);
  }

  [[nodiscard]] std::shared_ptr<const Subprogram> compile(
      const Site& site, std::span<const bool> needed) const override {
    constexpr std::array all{true};
    List<bool> live(needed.data(), needed.data() + needed.size());
    need_parameters(*bodies[0], all, live);
    while (need_parameters(*bodies[1], live, live)) {
    }
    auto code = std::make_shared<Compiled>(site);
    code->condition = runtime_.compile_body(*bodies[0], all, site);
    code->body = runtime_.compile_body(*bodies[1], live, site.repeating(true, carries));
    code->bound = bound;
    code->firsts = {first_capture(0), first_capture(1), first_capture(2)};
    reserve(code->scratch_bytes, code->body->scratch_bytes);
    code->condition_scratch = reserve(code->scratch_bytes, code->condition->scratch_bytes);
    code->flag = reserve(code->scratch_bytes, 1);
    code->homes = {*code->body, results, live, code->scratch_bytes};
    for (std::size_t i = 0; i < carries; ++i)
      code->bytes.push_back(needed[i] ? results[i].bytes() : 0);
    return code;
  }

  const std::int64_t bound;
  const std::size_t carries;

 private:
  /// One more carry says whether the loop is still going.
  [[nodiscard]] TensorList as_scan(Tensors inputs, const AbstractDevice& device) const {
    const auto turn = [&](Tensors arguments) {
      const Tensors state = arguments.first(carries);
      const Tensor body_key = next_key(runtime_);
      const Tensor goes_on = arguments.back() & reshape(replay(0, inputs, state)[0], {});
      const std::array<BodyFunction, 2> branches{[&](Tensors) { return replay(1, inputs, state); },
                                                 [&](Tensors) { return list_of(state); }};
      TensorList next = Branch::apply(body_key, goes_on, branches, device);
      next.push_back(goes_on);
      return next;
    };
    TensorList state = list_of(inputs.subspan(1, carries));
    state.push_back(filled(runtime_, {bool_, {}}, true, &device));
    state = Scan::apply(inputs[0], turn, state, {}, {bound}, device);
    state.pop_back();
    return state;
  }

  struct Compiled final : ControlProgram {
    using ControlProgram::ControlProgram;

    void run(std::byte* const* buffers) const override {
      std::byte* const* inputs = buffers + first_input;
      std::byte* const scratch = buffers[0];
      const std::uint64_t key = key_of(buffers, *body);
      std::int64_t turn = 0;
      const auto next = [&](std::size_t i) { return homes.after(turn, i, scratch); };
      const auto current = [&](std::size_t i) {
        return homes.before(turn, i, scratch, inputs + 1);
      };
      homes.start(*body, scratch, inputs + 1);
      for (; turn < bound && body->may_go_on(turn); ++turn) {
        const std::uint64_t seed = key + static_cast<std::uint64_t>(turn);
        BodyCall{*condition, scratch + condition_scratch, inputs + firsts[0], seed, 1}.run(
            current, [&](std::size_t) { return scratch + flag; });
        if (condition->read<std::uint8_t>(scratch + flag) == 0 && !body->is_rehearsal()) break;
        const std::uint64_t body_key = RandomSequence::key(RandomSequence::start(seed), 0);
        BodyCall{*body, scratch, inputs + firsts[1], body_key, 0, turn == 0}.run(current, next);
      }
      for (std::size_t i = 0; i < bytes.size(); ++i)
        body->copy(inputs[firsts[2] + i], current(i), bytes[i]);
    }

    void describe(PlanSummary& summary, const std::string& indent) const override {
      condition->describe(summary, indent);
      summary.text += indent + "and while that holds\n";
      body->describe(summary, indent);
    }

    std::shared_ptr<const CompiledBody> condition;
    std::shared_ptr<const CompiledBody> body;
    std::int64_t bound = 0;
    std::array<std::size_t, 3> firsts{};  ///< Of the captures of each body, and of the outputs.
    std::size_t condition_scratch = 0;
    std::size_t flag = 0;
    Carries homes;
    List<std::size_t> bytes;  ///< Of each output that is needed.
  };

  Runtime& runtime_;
};

}  // namespace rt::detail
