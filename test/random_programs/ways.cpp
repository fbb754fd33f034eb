#include "random_programs/ways.hpp"

#include <array>
#include <cstddef>
#include <memory>

#include <rt/real_time.hpp>

namespace rt::test {
namespace {

using Caller = std::function<Arrays(const Tensors&)>;

Arrays downloaded(const Tensors& tensors) {
  Arrays arrays;
  for (const Tensor& tensor : tensors) arrays.push_back(download(tensor));
  return arrays;
}

Caller downloading(const Function& f) {
  return [f](const Tensors& arguments) { return downloaded(f(arguments)); };
}

/// Only a function's very first call is compiled at once, so that one is made to do nothing.
Function lazily(const Function& f, const Tensors& examples) {
  const auto lazy =
      jit([f](const Tensors& inputs, bool calls) { return calls ? f(inputs) : Tensors(); },
          {.mode = Compilation::lazy});
  lazy(examples, false);
  return [lazy](const Tensors& arguments) { return lazy(arguments, true); };
}

Function under_tape(const Function& f) {
  return [compiled = jit(f)](const Tensors& arguments) {
    const Tape tape(arguments[0].context());
    return compiled(arguments);
  };
}

template <class Buffer>
Buffer buffer_over(std::vector<std::byte>& bytes, const Spec& spec) {
  Buffer buffer(static_cast<float*>(nullptr), static_cast<std::size_t>(spec.shape.product()));
  buffer.data = bytes.data();
  buffer.dtype = spec.dtype;
  return buffer;
}

Arrays run_plan(RealTimePlan& plan, const Tensors& arguments) {
  std::vector<std::vector<std::byte>> inputs;
  std::vector<std::vector<std::byte>> outputs;
  std::vector<InputBuffer> in;
  std::vector<OutputBuffer> out;
  for (const Tensor& x : arguments) {
    in.push_back(buffer_over<InputBuffer>(inputs.emplace_back(encode(download(x))), x.spec()));
  }
  for (const Spec& spec : plan.outputs()) {
    out.push_back(
        buffer_over<OutputBuffer>(outputs.emplace_back(spec.bytes(), std::byte{0xff}), spec));
  }
  const Status status = plan.run(in, out);
  plan.store();
  if (status != Status::ok) {
    fail(status == Status::index_out_of_range ? Code::out_of_range : Code::internal,
         to_string(status));
  }
  Arrays results;
  for (const Spec& spec : plan.outputs()) results.push_back(decode(spec, outputs[results.size()]));
  return results;
}

Caller caller_for(Way way, const Scenario& scenario, const Variables& variables,
                  const Tensors& examples) {
  const Function f = scenario.function(variables);
  switch (way) {
    case Way::eager: return downloading(f);
    case Way::compiled: return downloading(jit(f));
    case Way::lazy: return downloading(lazily(f, examples));
    case Way::under_tape: return downloading(under_tape(f));
    case Way::looped: return downloading(scenario.as_loop(variables));
    default: {
      const auto plan = std::make_shared<RealTimePlan>(jit(f).prepare(examples));
      return [plan](const Tensors& arguments) { return run_plan(*plan, arguments); };
    }
  }
}

/// Keeps the first error of `action`.
void attempt(std::optional<Error>& first, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (!first) first = error;
  }
}

std::string difference(std::string_view what, const Arrays& actual, const Arrays& expected) {
  if (actual.size() != expected.size()) return detail::join("the number of ", what, "s differs");
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string fault = mismatch(actual[i], {expected[i]});
    if (!fault.empty()) return detail::join(what, " ", i, ": ", fault);
  }
  return {};
}

std::string difference(Way way, const Outcome& actual, const Outcome& eager) {
  if (actual.error && eager.error && actual.error->code() == eager.error->code()) {
    // Eager code keeps the assignments that it got to.
    if (way == Way::eager) return {};
    return difference("after an error, variable", actual.variables, actual.variables_before);
  }
  if (actual.error) return detail::join("it threw ", actual.error->what());
  if (eager.error) return detail::join("it did not throw ", eager.error->what());
  const std::string fault = difference("result", actual.results, eager.results);
  return fault.empty() ? difference("variable", actual.variables, eager.variables) : fault;
}

}  // namespace

std::string_view name_of(Way way) {
  constexpr std::array names{"eager", "compiled", "lazy", "under a tape", "prepared", "looped"};
  return names.at(static_cast<std::size_t>(way));
}

bool applies(Way way, const Scenario& scenario) {
  if (way == Way::looped) return scenario.equals_a_loop();
  return way != Way::prepared || !scenario.features.compresses;
}

History run(const Scenario& scenario, Way way, AbstractContext& context) {
  const Variables variables = scenario.variables(context);
  const auto values = [&] { return downloaded({variables.stored.read(), variables.tally.read()}); };
  // A plan seeds a sequence of its own with the context's next key.
  context.seed(way == Way::prepared ? scenario.seed : detail::RandomSequence(scenario.seed).next());

  History history;
  Caller caller;
  for (const Arrays& inputs : scenario.calls) {
    Outcome& outcome = history.calls.emplace_back();
    outcome.variables_before = values();
    attempt(outcome.error, [&] {
      const Tensors arguments = scenario.arguments(context, inputs);
      if (!caller) caller = caller_for(way, scenario, variables, arguments);
      outcome.results = caller(arguments);
    });
    attempt(outcome.error, [&] { context.synchronize(); });
    outcome.variables = values();
    if (outcome.error) return history;
  }
  if (way != Way::prepared && way != Way::looped) history.next_draw = download(context.uniform({}));
  return history;
}

std::string difference(Way way, const History& actual, const History& eager) {
  for (std::size_t i = 0; i < actual.calls.size(); ++i) {
    const std::string fault = difference(way, actual.calls[i], eager.calls.at(i));
    if (!fault.empty()) return detail::join("call ", i, ", ", fault);
  }
  if (!actual.next_draw || !eager.next_draw) return {};
  return difference("later draw", {*actual.next_draw}, {*eager.next_draw});
}

}  // namespace rt::test
