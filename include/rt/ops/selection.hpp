#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <rt/ops/indexing.hpp>
#include <rt/ops/log_steps.hpp>
#include <rt/ops/reduction.hpp>

/// Ops whose shapes depend on data. Unless they are given a size they wait for their input, and
/// under `jit` each new size traces the rest of the function again.
namespace rt {
namespace detail {

/// Place `i` is the number of elements at which the running count is still at most `i`.
inline void search_places(const Operation& operation, Inputs mask, std::span<Tensor> places) {
  const std::int64_t length = mask[0]->size();
  const DType dtype = index_dtype(length + operation.ints[0]);
  const Tensor counts = running_totals(Op::add, astype(*mask[0], dtype), 0);
  const Tensor found =
      count_preceding(counts, counts.context().arange(operation.ints[0], dtype), less_equal);
  places[0] = where(found == length, 0, found);
}

/// [size] The places where a bool vector holds, cut off or filled up with zeros.
inline const Composite& places_op() {
  static constexpr std::array kernels{
      CustomKernel{"CPU", [](const KernelCall& call) {
                     const std::span<const bool> mask = call.input<bool>(0);
                     const std::span<std::int64_t> places = call.output<std::int64_t>(0);
                     std::size_t found = 0;
                     for (std::size_t i = 0; i < mask.size() && found < places.size(); ++i) {
                       places[found] = static_cast<std::int64_t>(i);
                       found += mask[i] ? 1U : 0U;
                     }
                     while (found < places.size()) places[found++] = 0;
                   }}};
  static constexpr Composite op{
      .name = "nonzero",
      .decompose = search_places,
      .infer = [](const Operation& operation, std::span<const Spec>,
                  std::span<Spec> results) { results[0] = {int64, operation.ints}; },
      .kernels = kernels};
  return op;
}

/// The row-major places of the elements of `x` that are not zero.
inline Tensor nonzero_places(std::string_view op, const Tensor& x,
                             std::optional<std::int64_t> size) {
  const Tensor mask = reshape(x.dtype() == bool_ ? x : x != 0, {x.size()});
  const std::int64_t count =
      size ? *size : x.state().runtime->size_from(op, sum(astype(mask, int64)));
  check_shape(op, {count});
  return apply_op(
      {.op = Op::composite, .composite = &places_op(), .device = &mask.device(), .ints = {count}},
      mask);
}

}  // namespace detail

/// The int64 indices of the elements that are not zero, in row-major order: a vector for each axis.
/// Given a `size`, they are cut off there, or filled up with zeros.
inline std::vector<Tensor> nonzero(const Tensor& x,
                                   std::optional<std::int64_t> size = std::nullopt) {
  if (x.rank() == 0) fail(Code::invalid_argument, "nonzero: the tensor has no axes");
  Tensor places = detail::nonzero_places("nonzero", x, size);
  const Scope scope = x.context().on(places.device());
  std::vector<Tensor> indices(static_cast<std::size_t>(x.rank()));
  for (std::size_t axis = indices.size(); --axis > 0;) {
    const std::int64_t length = x.size(static_cast<std::int64_t>(axis));
    const Tensor outer = floor_divide(places, length);
    indices[axis] = places - outer * length;
    places = outer;
  }
  indices[0] = places;
  return indices;
}

/// The slices of `x` along `axis` for which the bool vector `mask` holds.
inline Tensor compress(const Tensor& x, const Tensor& mask, std::int64_t axis = 0) {
  const int index = detail::checked_axis("compress", axis, x.shape());
  if (mask.spec() != Spec{bool_, {x.size(index)}}) {
    fail(Code::invalid_argument, "compress: axis ", index, " of ", x.shape(),
         " needs a mask of bool[", x.size(index), "], and got ", mask.spec());
  }
  return take(x, detail::nonzero_places("compress", mask, std::nullopt), index);
}

}  // namespace rt
