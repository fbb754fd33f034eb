#pragma once

/// For code that computes some values while it is traced, and leaves the rest to the trace.

#include <cstdint>

#include <rt/core/context.hpp>

namespace rt {

/// While it lives, this thread's ops run at once, and no tape or trace sees them.
inline Scope eagerly(AbstractContext& context) {
  detail::Runtime& runtime = context.runtime();
  return {runtime, {.context = &runtime.eager(), .execution = detail::Execution::sync}};
}

/// Whether this thread's ops are being traced.
inline bool is_tracing(const AbstractContext& context) {
  return context.runtime().current_trace() != 0;
}

/// The value of an int64 scalar, even a traced one. Under `jit` that cuts the function in two, as
/// `nonzero` does, and each new value traces the rest again.
inline std::int64_t concrete_value(const Tensor& x) {
  if (x.spec() != Spec{int64, {}}) {
    fail(Code::invalid_argument, "concrete_value: needs an int64 scalar, and got ", x.spec());
  }
  return x.state().runtime->size_from("concrete_value", x);
}

}  // namespace rt
