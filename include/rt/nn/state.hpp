#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <rt/nn/members.hpp>
#include <rt/nn/ties.hpp>
#include <rt/ops/reduction.hpp>

namespace rt::nn {

/// The values of variables by name, like PyTorch's `state_dict`.
using State = std::map<std::string, Tensor>;

/// A snapshot of the parameters and buffers. It copies no elements.
inline State state_of(const Members& model) {
  State state;
  for (const auto& [name, variable] : variables_of(model)) state.emplace(name, variable.read());
  return state;
}

namespace detail {

/// Where a checkpoint holds the context's random state.
constexpr std::string_view random_state_name = "random_state";

inline bool are_equal(const Tensor& a, const Tensor& b) {
  const Scope scope = a.context().on(a.device());
  const Tensor other = b.to(a.device());
  return sum((a != other) & ((a == a) | (other == other))).item<std::int64_t>() == 0;
}

/// The value that `state` has for a variable. Adds a line to `faults` for each thing that is wrong.
inline Tensor value_for(const Tie& tie, const State& state, std::string& faults) {
  const Variable& variable = tie.variable;
  const State::value_type* chosen = nullptr;
  bool is_named = false;
  for (const std::string& name : tie.names) {
    const auto found = state.find(name);
    if (found == state.end() || !found->second.has_value()) continue;
    is_named = true;
    const Spec& given = found->second.spec();
    const Spec needed =
        variable.is_initialized() ? Spec{variable.dtype(), variable.shape()} : given;
    if (given != needed) {
      faults += "\n  " + name + " is " + to_string(given) + ", and must be " + to_string(needed);
    } else if (chosen == nullptr) {
      chosen = &*found;
    } else if (given != chosen->second.spec() || !are_equal(chosen->second, found->second)) {
      faults += "\n  " + name + " differs from " + chosen->first + ", to which it is tied";
    }
  }
  if (!is_named) faults += "\n  " + tie.names[0] + " is missing";
  return chosen != nullptr ? chosen->second : Tensor();
}

inline void load(std::string_view op, const Parameters& variables, const State& state) {
  const std::vector<Tie> ties = ties_of(variables);
  std::string faults;
  std::vector<Tensor> values;
  values.reserve(ties.size());
  for (const Tie& tie : ties) values.push_back(value_for(tie, state, faults));
  for (const auto& [name, value] : state) {
    if (!variables.contains(name)) faults += "\n  " + name + " is not in the model";
  }
  if (!faults.empty()) {
    fail(Code::invalid_argument, op, ": the state does not fit, so nothing was loaded:", faults);
  }
  // Whatever may still fail, such as a copy to a device, comes before the first assignment.
  for (std::size_t i = 0; i < ties.size(); ++i) {
    const Variable& variable = ties[i].variable;
    if (variable.is_initialized()) values[i] = Variable(values[i].to(variable.device())).read();
  }
  for (std::size_t i = 0; i < ties.size(); ++i) ties[i].variable.assign(values[i]);
}

}  // namespace detail

/// Assigns each variable the value of its name; a tied one needs only one of its names. If any
/// name, dtype or shape does not fit, one error lists them all and no variable changes.
inline void load_state(const Members& model, const State& state) {
  detail::load("load_state", variables_of(model), state);
}

/// All that training goes on from: the state of `parts`, such as a model and its optimiser, and
/// that of the context's random sequence.
inline State checkpoint_of(AbstractContext& context, Members parts) {
  parts.add(detail::random_state_name, Variable(context.scalar(context.random_state())));
  return state_of(parts);
}

/// `load_state` for a checkpoint. The steps that follow give the bits that they would have given
/// when it was taken.
inline void resume(AbstractContext& context, Members parts, const State& checkpoint) {
  const Variable random_state(context.scalar(context.random_state()));
  parts.add(detail::random_state_name, random_state);
  detail::load("resume", variables_of(parts), checkpoint);
  context.set_random_state(random_state.read().item<std::uint64_t>());
}

}  // namespace rt::nn
