#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <rt/core/tree.hpp>
#include <rt/ops/cumulative.hpp>
#include <rt/ops/searching.hpp>
#include <rt/ops/selection.hpp>
#include <rt/ops/sorting.hpp>

/// Tensors as sets of their elements. The two zeros are equal, and each NaN differs from all else.
/// The shapes that the `unique` ops give depend on data, as those of `nonzero` do.
namespace rt {
namespace detail {

/// The runs of equal elements in a tensor that has been flattened and sorted.
class Runs {
 public:
  Runs(std::string_view op, const Tensor& x)
      : shape_(x.shape()),
        flat_(reshape(x, {x.size()})),
        order_(argsort(flat_)),
        is_start_(starts_in(take(flat_, order_))),
        starts_(nonzero_places(op, is_start_, std::nullopt)),
        firsts_(take(order_, starts_)) {}

  [[nodiscard]] Tensor values() const { return take(flat_, firsts_); }
  [[nodiscard]] const Tensor& indices() const { return firsts_; }
  [[nodiscard]] Tensor counts() const {
    return diff(pad(starts_, 0, 1, Border::constant, flat_.size()));
  }
  [[nodiscard]] Tensor inverse_indices() const {
    return reshape(scatter(order_, order_, cumulative_sum(is_start_) - 1), shape_);
  }

 private:
  static Tensor starts_in(const Tensor& sorted) {
    const std::int64_t size = sorted.size();
    if (size == 0) return astype(sorted, bool_);
    return pad(slice(sorted, 0, 1, size) != slice(sorted, 0, 0, -1), 1, 0, Border::constant, true);
  }

  Shape shape_;
  Tensor flat_;
  Tensor order_;
  Tensor is_start_;
  Tensor starts_;
  Tensor firsts_;
};

}  // namespace detail

/// The distinct elements, ascending.
inline Tensor unique_values(const Tensor& x) { return detail::Runs("unique_values", x).values(); }

struct UniqueAll {
  Tensor values;           ///< As `unique_values`.
  Tensor indices;          ///< Where each value first occurs, in row-major order.
  Tensor inverse_indices;  ///< For each element, which of the values it is.
  Tensor counts;           ///< How often each value occurs.
};
template <>
struct detail::Members<UniqueAll> : ListedMembers<&UniqueAll::values, &UniqueAll::indices,
                                                  &UniqueAll::inverse_indices, &UniqueAll::counts> {
};

inline UniqueAll unique_all(const Tensor& x) {
  const detail::Runs runs("unique_all", x);
  return {runs.values(), runs.indices(), runs.inverse_indices(), runs.counts()};
}

struct UniqueCounts {
  Tensor values;
  Tensor counts;
};
template <>
struct detail::Members<UniqueCounts> : ListedMembers<&UniqueCounts::values, &UniqueCounts::counts> {
};

inline UniqueCounts unique_counts(const Tensor& x) {
  const detail::Runs runs("unique_counts", x);
  return {runs.values(), runs.counts()};
}

struct UniqueInverse {
  Tensor values;
  Tensor inverse_indices;
};
template <>
struct detail::Members<UniqueInverse>
    : ListedMembers<&UniqueInverse::values, &UniqueInverse::inverse_indices> {};

inline UniqueInverse unique_inverse(const Tensor& x) {
  const detail::Runs runs("unique_inverse", x);
  return {runs.values(), runs.inverse_indices()};
}

/// Whether each element of `x` equals any of `members`; or with `invert`, none.
inline Tensor isin(const Tensor& x, const Tensor& members, bool invert = false) {
  if (members.size() == 0) {
    return detail::filled(*x.state().runtime, {bool_, x.shape()}, invert, &x.device());
  }
  const Tensor sorted = sort(reshape(members, {members.size()}));
  // With the last member left out, every place is an index.
  const Tensor nearest = take(sorted, searchsorted(slice(sorted, 0, 0, -1), x));
  return invert ? nearest != x : nearest == x;
}

}  // namespace rt
