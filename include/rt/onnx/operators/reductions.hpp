#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include <rt/onnx/operators/elementwise.hpp>
#include <rt/onnx/operators/indexing.hpp>

/// Operators that combine the elements along some axes.
namespace rt::detail::onnx {

using Reducer = Tensor (*)(const Tensor&, const Over&, Reduced);

inline Reduced keeps_dims(const Call& in) {
  return in.flag("keepdims", true) ? keepdims : dropdims;
}

template <Reducer Reduce>
Values reduced(Call& in) {
  const Axes axes = in.integers("axes", 1);
  const Over over = axes.empty() && !in.flag("noop_with_empty_axes") ? Over() : Over(axes);
  return {
      astype(Reduce(astype(in[0], widened(in[0].dtype())), over, keeps_dims(in)), in[0].dtype())};
}

inline Tensor as_real(const Tensor& x) { return is_floating(x.dtype()) ? x : astype(x, float64); }

/// Empty axes give the far end of the dtype.
template <bool IsMax>
Values extreme_of(Call& in) {
  if (in[0].size() > 0) return IsMax ? reduced<max>(in) : reduced<min>(in);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Spec spec = reduced<sum>(in)[0].tensor.spec();
  const double limit = spec.dtype == bool_ && IsMax ? 0 : infinity;
  return {astype(in.context().full(spec.shape, IsMax ? -limit : limit), spec.dtype)};
}

inline Tensor sum_of_magnitudes(const Tensor& x, const Over& axes, Reduced kept) {
  return sum(abs(x), axes, kept);
}
inline Tensor sum_of_squares(const Tensor& x, const Over& axes, Reduced kept) {
  return sum(x * x, axes, kept);
}
inline Tensor length_of(const Tensor& x, const Over& axes, Reduced kept) {
  return sqrt(sum_of_squares(as_real(x), axes, kept));
}
inline Tensor log_of_sum(const Tensor& x, const Over& axes, Reduced kept) {
  return log(sum(as_real(x), axes, kept));
}
inline Tensor log_sum_exp(const Tensor& x, const Over& axes, Reduced kept) {
  return logsumexp(as_real(x), axes, kept);
}
inline Tensor mean_of(const Tensor& x, const Over& axes, Reduced kept) {
  if (is_floating(x.dtype())) return mean(x, axes, kept);
  const Tensor total = sum(x, axes, kept);
  return total.size() == 0 ? total : truncated_quotient(total, x.size() / total.size());
}

template <Tensor (*Find)(const Tensor&, std::int64_t, Reduced)>
Values found_along_axis(Call& in) {
  const int axis = in.axis(in[0].shape(), 0);
  if (!in.flag("select_last_index")) return {Find(in[0], axis, keeps_dims(in))};
  return {in[0].size(axis) - 1 - Find(flip(in[0], axis), axis, keeps_dims(in))};
}

inline Tensor hardmax(const Tensor& x, std::int64_t axis) {
  const int index = checked_axis("axis", axis, x.shape());
  return x.size() == 0 ? x
                       : astype(places_along(x, index) == argmax(x, index, keepdims), x.dtype());
}

/// Keeps the digits of a probability near 1, which are in the sum of the others.
inline Tensor log_probabilities(const Tensor& x, std::int64_t axis) {
  const Tensor y = log_softmax(astype(x, widened(x.dtype())), axis);
  const Tensor is_likely = y > -0.25;
  const Tensor others = sum(where(is_likely, 0, exp(y)), axis, keepdims);
  return astype(where(is_likely, log1p(-minimum(others, 0.5)), y), x.dtype());
}

/// Before opset 13, `axis` and all after it count as one.
template <Tensor (*Normalize)(const Tensor&, std::int64_t)>
Values normalized(Call& in) {
  if (in.opset() >= 13) return {Normalize(in[0], in.integer("axis", -1))};
  const int axis = in.axis(in[0].shape(), 1);
  if (axis == in[0].rank() - 1) return {Normalize(in[0], axis)};
  return {reshape(Normalize(as_matrix(in[0], axis), 1), in[0].shape())};
}

template <bool IsSum>
Values cumulative(Call& in) {
  const int axis = checked_axis("axis", in.integer(1), in[0].shape());
  const auto in_order = [&](const Tensor& x) { return in.flag("reverse") ? flip(x, axis) : x; };
  const Tensor x = in_order(in[0]);
  const bool excludes = in.flag("exclusive");
  const Tensor all = IsSum ? cumulative_sum(x, axis, excludes) : cumulative_prod(x, axis, excludes);
  return {in_order(astype(slice(all, axis, 0, x.size(axis)), x.dtype()))};
}

inline Values cumulative_log_sum_exp(Call& in) {
  const int axis = in.axis(in[0].shape(), 0);
  const std::int64_t size = in[0].size(axis);
  Tensor x = astype(in[0], widened(in[0].dtype()));
  for (std::int64_t reach = 1; reach < size; reach *= 2) {
    x = update_slice(x, logaddexp(slice(x, axis, reach, size), slice(x, axis, 0, size - reach)),
                     axis, reach);
  }
  return {astype(x, in[0].dtype())};
}

// clang-format off
inline constexpr auto reduction_operators = std::to_array<Operator>({
    {"ArgMax", found_along_axis<argmax>},
    {"ArgMin", found_along_axis<argmin>},
    {"CumProd", cumulative<false>, second_is_setting},
    {"CumSum", cumulative<true>, second_is_setting},
    {"Hardmax", normalized<hardmax>},
    {"LogCumSumExp", cumulative_log_sum_exp},
    {"LogSoftmax", normalized<log_probabilities>},
    {"ReduceL1", reduced<sum_of_magnitudes>, second_is_setting},
    {"ReduceL2", reduced<length_of>, second_is_setting},
    {"ReduceLogSum", reduced<log_of_sum>, second_is_setting},
    {"ReduceLogSumExp", reduced<log_sum_exp>, second_is_setting},
    {"ReduceMax", extreme_of<true>, second_is_setting},
    {"ReduceMean", reduced<mean_of>, second_is_setting},
    {"ReduceMin", extreme_of<false>, second_is_setting},
    {"ReduceProd", reduced<prod>, second_is_setting},
    {"ReduceSum", reduced<sum>, second_is_setting},
    {"ReduceSumSquare", reduced<sum_of_squares>, second_is_setting},
    {"Softmax", normalized<softmax>},
});
// clang-format on

}  // namespace rt::detail::onnx
