#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <rt/control/body.hpp>
#include <rt/control/body_call.hpp>
#include <rt/control/derivative_slots.hpp>
#include <rt/ops/elementwise.hpp>

namespace rt::detail {

/// `shape` with one more axis in front.
inline Shape with_leading(std::int64_t size, const Shape& shape) {
  Shape longer{size};
  for (const std::int64_t each : shape) longer.push_back(each);
  return longer;
}

inline Spec row_spec(const Spec& stacked) {
  return {stacked.dtype, stacked.shape.range(1, stacked.shape.rank())};
}

/// (key, carries, sequences, captures) -> (carries, stacked results). The body takes the carries
/// and a row of each sequence, and gives the next carries and a row of each result. Its last
/// results are the carries that it was given, which the gradient needs; unused results cost
/// nothing.
class Scan final : public BodyControl {
 public:
  struct Turns {
    std::int64_t length = 0;
    bool is_reversed = false;

    [[nodiscard]] std::int64_t row(std::int64_t step) const {
      return is_reversed ? length - 1 - step : step;
    }
  };

  Scan(Runtime& runtime, Turns its_turns, std::size_t carry_count, std::size_t sequence_count)
      : BodyControl(Kind::scan, "scan"),
        turns(its_turns),
        carries(carry_count),
        sequences(sequence_count),
        runtime_(runtime) {
    attributes = {turns.length, turns.is_reversed ? 1 : 0, carries, sequences};
  }

  /// The length is not 0.
  static TensorList apply(const Tensor& key, const BodyFunction& body, Tensors first, Tensors xs,
                          Turns turns, const AbstractDevice& device) {
    if (!is_tracing(key)) return run(key, body, first, xs, turns);
    ControlBuilder builder(key, device);
    builder.add_inputs(first);
    builder.add_inputs(xs);
    List<Spec> parameters = specs_of(first);
    for (const Tensor& x : xs) parameters.push_back(row_spec(x.spec()));
    const auto with_history = [&](Tensors arguments) {
      TensorList outputs = body(arguments);
      append(outputs, arguments.first(first.size()));
      return outputs;
    };
    List<Spec> specs = result_specs(builder.add_body(with_history, parameters));
    for (Spec& spec : std::span(specs).subspan(first.size())) {
      spec.shape = with_leading(turns.length, spec.shape);
      check_shape("scan", spec.shape);
    }
    const TensorList outputs = std::move(builder).execute(
        std::make_shared<Scan>(runtime_of(key), turns, first.size(), xs.size()), std::move(specs));
    return list_of(std::span(outputs).first(outputs.size() - first.size()));
  }

  /// In C++, with no trace. A result that the body leaves empty stays empty.
  static TensorList run(const Tensor& key, const BodyFunction& body, Tensors first, Tensors xs,
                        Turns turns) {
    TensorList state = list_of(first);
    List<List<Tensor>> rows;
    for (std::int64_t step = 0; step < turns.length; ++step) {
      runtime_of(key).check_cancelled();
      const std::int64_t row = turns.row(step);
      const TurnOfDraws draws(key, row);
      for (const Tensor& x : xs) state.push_back(squeeze(slice(x, 0, row, row + 1), 0));
      const TensorList outputs = body(state);
      state = list_of(std::span(outputs).first(first.size()));
      if (step == 0) rows = List<List<Tensor>>(outputs.size() - first.size());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (outputs[first.size() + i].has_value()) rows[i].push_back(outputs[first.size() + i]);
      }
    }
    for (List<Tensor>& parts : rows) {
      if (parts.empty()) {
        state.emplace_back();
        continue;
      }
      const Scope scope = parts.back().context().on(parts.back().device());
      for (Tensor& part : parts) part = part.to(parts.back().device());
      state.push_back(turns.is_reversed ? flip(stack(parts), 0) : stack(parts));
    }
    return state;
  }

  [[nodiscard]] std::size_t own_inputs() const override { return 1 + carries + sequences; }

  void interpret(Inputs given, std::span<Tensor> results_out,
                 std::span<const bool> needed) const override {
    const TensorList list = list_of(given);
    const Tensors inputs = list;
    const auto body = [&](Tensors arguments) {
      TensorList values = replay(0, inputs, arguments);
      for (std::size_t i = carries; i < needed.size(); ++i) {
        if (!needed[i]) values[i] = {};
      }
      return values;
    };
    const TensorList values = run(inputs[0], body, inputs.subspan(1, carries),
                                  inputs.subspan(1 + carries, sequences), turns);
    for (std::size_t i = 0; i < values.size(); ++i) results_out[i] = values[i];
  }

  /// Another scan, the other way, which computes each turn again from the carries that it had.
  [[nodiscard]] Derivatives gradients(const GradientRequest& op) const override {
    const std::size_t count = op.wanted.size();
    const std::size_t first_row = 1 + carries;
    const std::size_t own = own_inputs();
    // The gradient of a carry travels back from turn to turn, and that of a capture adds up.
    List<bool> is_source(op.wanted.data(), op.wanted.data() + count);
    Derivatives parts(count);
    for (std::size_t i = 1; i < first_row; ++i) {
      is_source[i] = is_floating(op.inputs[i].dtype());
      parts[i] = op.seeds[i - 1];
    }
    List<Spec> specs = specs_of(op.inputs);
    for (std::size_t i = first_row; i < own; ++i) specs[i] = row_spec(specs[i]);
    DerivativeSlots slots(runtime_, std::move(specs), *op.operation.device);
    TensorList xs = list_of(op.outputs.last(carries));
    append(xs, op.inputs.subspan(first_row, sequences));
    for (const Derivative& seed : op.seeds.subspan(carries)) append_rows(xs, seed);

    const auto turn = [&](Tensors arguments) { return turn_back(op, is_source, slots, arguments); };
    const TensorList all = Subset::settle([&] {
      slots.admit_first(parts, 1, first_row);
      slots.admit_first(parts, own, count);
      TensorList totals;
      slots.pack(totals, parts, 1, first_row);
      slots.pack(totals, parts, own, count);
      return apply(op.inputs[0], turn, totals, xs, {turns.length, !turns.is_reversed},
                   *op.operation.device);
    });
    Tensors packed = all;
    slots.unpack(packed, parts, 1, first_row);
    slots.unpack(packed, parts, own, count);
    slots.unpack(packed, parts, first_row, own);
    slots.drop_settled_flags(parts);
    return parts;
  }

  [[nodiscard]] std::shared_ptr<const Subprogram> compile(
      const Site& site, std::span<const bool> needed) const override {
    List<bool> live(needed.data(), needed.data() + needed.size());
    while (need_parameters(*bodies[0], live, std::span(live).first(carries))) {
    }
    auto code = std::make_shared<Compiled>(site);
    constexpr std::int64_t repays_packing = 4;
    code->body = runtime_.compile_body(*bodies[0], live,
                                       site.repeating(turns.length >= repays_packing, carries));
    code->turns = turns;
    for (const Binding& each : code->body->parameters) code->draws |= each.kind == Op::random_key;
    code->carries = carries;
    code->first_capture = own_inputs();
    code->first_output = first_capture(1);
    reserve(code->scratch_bytes, code->body->scratch_bytes);
    code->homes = {*code->body, std::span(results).first(carries), live, code->scratch_bytes};
    for (const Node& node : bodies[0]->graph.nodes) {
      if (node.op() == Op::parameter) code->parameter_bytes.push_back(node.spec.bytes());
    }
    for (const Spec& spec : result_specs(*bodies[0])) code->output_bytes.push_back(spec.bytes());
    return code;
  }

  const Turns turns;
  const std::size_t carries;
  const std::size_t sequences;

 private:
  /// The arguments are the gradients so far, the turn's carries and rows, and those gradients of
  /// its results that are given.
  [[nodiscard]] TensorList turn_back(const GradientRequest& op, std::span<const bool> is_source,
                                     DerivativeSlots& slots, Tensors arguments) const {
    const std::size_t count = is_source.size();
    const std::size_t own = own_inputs();
    Derivatives totals(count);
    slots.unpack(arguments, totals, 1, 1 + carries);
    slots.unpack(arguments, totals, own, count);
    TensorList values = list_of(op.inputs);
    for (std::size_t i = 1; i < own; ++i) values[i] = take_front(arguments, 1)[0];
    Derivatives seeds(totals.begin() + 1, totals.begin() + 1 + carries);
    for (const Derivative& seed : op.seeds.subspan(carries))
      seeds.push_back(take_row(arguments, seed));
    // The gradient of a capture goes on from its total, so that picking a row adds only that row.
    for (std::size_t i = own; i < count; ++i) seeds.push_back(totals[i]);
    const auto results_and_captures = [&](Tensors inputs) {
      TensorList all = replay(0, inputs, inputs.subspan(1, own - 1));
      append(all, inputs.subspan(own));
      return all;
    };
    const Derivatives found = pull_back(results_and_captures, values, is_source, seeds);
    slots.require(found);
    TensorList next;
    slots.pack(next, found, 1, 1 + carries);
    slots.pack(next, found, own, count);
    slots.pack(next, found, 1 + carries, own);
    return next;
  }

  struct Compiled final : ControlProgram {
    using ControlProgram::ControlProgram;

    void run(std::byte* const* buffers) const override {
      constexpr std::int64_t long_loop = 8;
      const std::uint64_t key = key_of(buffers, *body);
      homes.start(*body, buffers[0], buffers + first_input + 1);
      for (std::int64_t step = 0; step < turns.length && body->may_go_on(step); ++step) {
        if (step == 1 && turns.length >= long_loop && !draws) {
          run_middle_turns(buffers);
          step = turns.length - 2;
        } else {
          at_turn(buffers, step, key,
                  [](const BodyCall& call, const auto&... addresses) { call.run(addresses...); });
        }
      }
      homes.finish(*body, buffers[0], buffers + first_input + first_output);
    }

    /// Between the first turn and the last, each address moves evenly from one turn to the next but
    /// one.
    [[gnu::noinline]] void run_middle_turns(std::byte* const* buffers) const {
      const std::size_t count = BodyCall{*body}.buffer_count();
      auto* const tables =
          static_cast<std::byte**>(__builtin_alloca(3 * count * sizeof(std::byte*)));
      auto* const moves =
          static_cast<std::ptrdiff_t*>(__builtin_alloca(count * sizeof(std::ptrdiff_t)));
      for (std::size_t i = 0; i < 3; ++i) {
        at_turn(buffers, static_cast<std::int64_t>(i) + 1, 0,
                [&](const BodyCall& call, const auto&... addresses) {
                  call.find_buffers(addresses..., tables + i * count, nullptr);
                });
      }
      for (std::size_t i = 0; i < count; ++i) moves[i] = tables[2 * count + i] - tables[i];
      body->repeat({tables, count, moves, turns.length - 2});
    }

    /// Calls `use(call, parameter, output)` with the addresses of one turn.
    template <class Use>
    void at_turn(std::byte* const* buffers, std::int64_t step, std::uint64_t key,
                 const Use& use) const {
      std::byte* const* inputs = buffers + first_input + 1;
      std::byte* const* outputs = buffers + first_input + first_output;
      const auto row = static_cast<std::size_t>(turns.row(step));
      const auto parameter = [&](std::size_t i) {
        if (i >= carries) return inputs[i] + row * parameter_bytes[i];
        return homes.before(step, i, buffers[0], inputs);
      };
      const auto output = [&](std::size_t i) {
        if (i >= carries) return outputs[i] + row * output_bytes[i];
        const bool is_result =
            step + 1 == turns.length && outputs[i] != nullptr && !homes.is_in_place(i);
        return is_result ? outputs[i] : homes.after(step, i, buffers[0]);
      };
      use(BodyCall{*body, buffers[0], buffers + first_input + first_capture, key + row, 0,
                   step == 0},
          parameter, output);
    }

    void describe(PlanSummary& summary, const std::string& indent) const override {
      body->describe(summary, indent);
    }

    std::shared_ptr<const CompiledBody> body;
    Turns turns;
    bool draws = false;
    std::size_t carries = 0;
    std::size_t first_capture = 0;
    std::size_t first_output = 0;
    Carries homes;
    List<std::size_t> parameter_bytes;
    List<std::size_t> output_bytes;
  };

  Runtime& runtime_;
};

}  // namespace rt::detail
