#pragma once

#include <cstddef>
#include <mutex>

#include <rt/core/error.hpp>
#include <rt/exec/wiring.hpp>

/// What an executor demands of the entries that go into a node and come out of it. A value is asked
/// for `has_value()` and `dtype()` only if its type has them.
namespace rt::detail {

template <class Value>
bool is_initialised(const Value& value) {
  if constexpr (requires { value.has_value(); }) return value.has_value();
  return true;
}

/// For an input that is a reference, or must be one. Copies it, unless the node takes it as it is.
template <class Entry>
[[gnu::noinline]] void prepare_reference(const Wiring& wiring, const Wiring::Node& node,
                                         std::size_t place, Entry& input) {
  const char* name = wiring.name_of(&node);
  if (wiring.is_reference[node.first_slot + place] == 0) {
    if (input.state() != Entry::State::reference || is_initialised(input.get())) return;
  } else if (input.state() != Entry::State::reference) {
    fail(Code::invalid_argument, name, ": input ", place, " must be a reference");
  } else {
    const auto [value, mutex] = input.as_reference();
    const std::scoped_lock lock(*mutex);
    if (node.initialises || is_initialised(*value)) return;
  }
  fail(Code::failed_precondition, name, ": input ", place, " refers to an uninitialised value");
}

/// `node` is null for an argument.
template <class Entry>
[[gnu::noinline]] void check_output(const Wiring& wiring, const Wiring::Node* node,
                                    std::size_t place, Entry& output) {
  const Code code = node != nullptr ? Code::internal : Code::invalid_argument;
  const char* name = wiring.name_of(node);
  const bool is_reference = output.state() == Entry::State::reference;
  if (!output.has_value() || (!is_reference && !is_initialised(output.get()))) {
    fail(code, name, " gave no value for its output ", place);
  }
  if constexpr (requires { output.get().dtype(); }) {
    const Wiring::Value& wanted = wiring.values[(node != nullptr ? node->first_value : 0) + place];
    if (!wanted.is_typed) return;
    Entry snapshot = is_reference ? output : Entry::constant(output.get());
    if (!is_initialised(snapshot.get()) || snapshot.get().dtype() == wanted.dtype) return;
    fail(code, name, " gave ", snapshot.get().dtype(), " for its output ", place, ", which is ",
         wanted.dtype);
  }
}

}  // namespace rt::detail
