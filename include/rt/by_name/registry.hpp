#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/by_name/attributes.hpp>
#include <rt/by_name/function.hpp>
#include <rt/by_name/op_table.hpp>
#include <rt/graph/difference.hpp>
#include <rt/graph/library.hpp>

/// The names that `OpCall` knows. Any thread may use these functions.
namespace rt {
namespace detail {

/// The type of each definition in a FunctionLibrary: a function, or else a composite.
struct Registered {
  OpSignature signature;
  std::optional<rt::Function> function{};
  const Composite* composite = nullptr;

  [[nodiscard]] bool is_same_as(const Registered& other) const {
    if (!function || !other.function) {
      return composite == other.composite && signature.inputs == other.signature.inputs;
    }
    const Function& mine = function->state().definition();
    const Function& theirs = other.function->state().definition();
    // The text of a graph leaves some of this out.
    const auto is_alike = [](const Node& a, const Node& b) {
      return a.is_requested == b.is_requested && a.spec == b.spec && a.payload == b.payload &&
             (a.control || a.operation == b.operation);
    };
    return std::ranges::equal(mine.graph.nodes, theirs.graph.nodes, is_alike) &&
           difference(mine, theirs).empty();
  }
};

/// Null if the name is free.
inline std::shared_ptr<const Registered> find_registered(Runtime& runtime, std::string_view name) {
  return std::static_pointer_cast<const Registered>(runtime.library().find(name));
}

inline void refuse_while_tracing(std::string_view action, const Runtime& runtime) {
  if (runtime.current_trace() == 0) return;
  fail(Code::unimplemented, action,
       ": a graph cannot record a change to the registered functions; do it outside the trace");
}

inline void add_registered(std::string_view action, Runtime& runtime, std::string_view name,
                           const Registered& entry) {
  refuse_while_tracing(action, runtime);
  if (name.empty()) fail(Code::invalid_argument, action, ": the name is empty");
  if (find_named_op(name) != nullptr) {
    fail(Code::invalid_argument, action, ": \"", name, "\" is the name of an op; choose another");
  }
  // Comparing may wait for a device, so it happens outside the library's lock.
  FunctionLibrary::Definition definition = std::make_shared<const Registered>(entry);
  while (FunctionLibrary::Definition earlier = runtime.library().add(name, definition)) {
    if (!entry.is_same_as(*static_cast<const Registered*>(earlier.get()))) {
      fail(Code::invalid_argument, action, ": \"", name,
           "\" already has a different definition; remove that first");
    }
    definition = std::move(earlier);
  }
}

}  // namespace detail

/// Makes `function` callable by name, until it is removed or the Context is destroyed. If the name
/// is taken, the definition must be identical, and then needs one more removal.
inline void register_function(AbstractContext& context, std::string_view name,
                              const Function& function) {
  if (&function.state().runtime() != &context.runtime()) {
    fail(Code::invalid_argument, "register_function: \"", name, "\" was traced in another context");
  }
  detail::add_registered("register_function", context.runtime(), name,
                         {{function.inputs().size()}, function});
}

/// The same for a composite, under its own name and with the optional attributes `ints` and
/// `dtype`.
inline void register_op(AbstractContext& context, const Composite& op, std::size_t input_count) {
  if (!detail::is_well_formed({.op = Op::composite, .composite = &op}, input_count, op.outputs)) {
    fail(Code::invalid_argument, "register_op: \"", op.name,
         "\" needs a decomposition or kernels with `infer`, and at least one output");
  }
  const detail::OpSignature signature{
      .inputs = input_count, .optional = detail::attribute::ints | detail::attribute::dtype};
  detail::add_registered("register_op", context.runtime(), op.name,
                         {.signature = signature, .composite = &op});
}
/// A composite must outlive the context.
void register_op(AbstractContext&, const Composite&&, std::size_t) = delete;

/// Undoes one registration of a function or a composite. The last frees the name, and lets go of
/// the definition and its compiled code; calls in flight finish.
inline void remove_function(AbstractContext& context, std::string_view name) {
  detail::refuse_while_tracing("remove_function", context.runtime());
  if (context.runtime().library().remove(name)) return;
  fail(Code::invalid_argument, "remove_function: nothing is registered as \"", name, '"');
}

/// Whether a function or a composite is registered under the name.
[[nodiscard]] inline bool has_function(const AbstractContext& context, std::string_view name) {
  return context.runtime().library().find(name) != nullptr;
}

/// Every name that `OpCall` takes, sorted: rt's own ops, and what is registered.
[[nodiscard]] inline std::vector<std::string> op_names(const AbstractContext& context) {
  std::vector<std::string> names;
  for (const detail::NamedOp& op : detail::named_ops()) names.emplace_back(op.name);
  context.runtime().library().for_each_name(
      [&](const std::string& name) { names.push_back(name); });
  std::ranges::sort(names);
  return names;
}

}  // namespace rt
