#pragma once

#include <span>
#include <utility>

#include <rt/core/abstract_tape.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/reduction.hpp>

/// Derivatives that exist only for some data, as when one branch uses a value and the other does
/// not. Zeros cannot stand in for a missing one, since an infinite slope turns them into NaN.
namespace rt::detail {

/// Whether any element of a `bool` tensor holds.
inline Tensor holds_anywhere(const Tensor& mask) { return max(astype(mask, int32)) > 0; }

/// With one flag for the whole value.
inline Derivative as_whole(const Derivative& d) {
  return d.exists.has_value() && d.exists.rank() > 0 ? Derivative{d.value, holds_anywhere(d.exists)}
                                                     : d;
}

inline Derivative on_device(const Derivative& d, const AbstractDevice& device) {
  return {d.has_value() ? d.value.to(device) : Tensor(),
          d.exists.has_value() ? d.exists.to(device) : Tensor()};
}

/// The flag of a sum, given those of its terms.
inline Tensor either(const Tensor& a, const Tensor& b) {
  return a.has_value() && b.has_value() ? a | b : Tensor();
}

/// The flag of what is computed from all of these, of which some have a value.
inline Tensor any_exists(std::span<const Derivative> terms) {
  Tensor exists;
  for (const Derivative& term : terms) {
    if (term.is_certain()) return {};
    if (!term.has_value()) continue;
    const Tensor flag = as_whole(term).exists;
    exists = exists.has_value() ? exists | flag : flag;
  }
  return exists;
}

[[gnu::noinline]] inline void add_to(Derivative& total, Derivative part) {
  if (!part.has_value()) return;
  if (!total.has_value()) {
    total = std::move(part);
    return;
  }
  total = {total.value + part.value, either(total.exists, part.exists)};
}

/// What a rule made of a derivative with the flag `exists`. The guard is a `where` with an
/// attribute, by which the next derivative knows that it too exists only then.
[[gnu::noinline]] inline Derivative guarded(Tensor value, const Tensor& exists) {
  if (!value.has_value() || !exists.has_value()) return {std::move(value)};
  const Tensor flag = value.is_literal() ? exists : exists.to(value.device());
  const Tensor zero = value.state().runtime->literal(value.dtype(), 0);
  return {apply_op({.op = Op::where, .ints = {1}}, flag, value, zero), flag};
}

/// A batch of guards is an ordinary `where`.
inline bool is_guard(const Operation& operation, std::span<const Tensor> inputs) {
  return operation.op == Op::where && !operation.ints.empty() && inputs[0].rank() == 0;
}

/// The gradient or tangent that crosses a guard with this condition.
inline Derivative through_guard(const Derivative& d, const Tensor& condition) {
  return guarded(d.value, d.exists.has_value() ? as_whole(d).exists & condition : condition);
}

}  // namespace rt::detail
