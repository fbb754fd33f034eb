#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>

#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>

namespace rt {

/// Whether a reduction keeps its axes, with size 1.
enum class Reduced : std::uint8_t { dropdims, keepdims };
using enum Reduced;

/// The axes of a reduction: `{0, -1}`, or `{}` for all. An empty `Axes` object means none.
class Over {
 public:
  Over() = default;
  Over(bool keepdims) = delete;  // NOLINT(*-explicit-*): write {}, rt::keepdims
  Over(const Axes& axes) : axes_(axes), is_all_(false) {}  // NOLINT(*-explicit-*)
  template <std::integral... Rest>
  Over(std::integral auto first, Rest... rest)  // NOLINT(*-explicit-*)
      : Over(Axes{first, rest...}) {}

  /// The axes, not negative and in order.
  [[nodiscard]] Axes of(std::string_view op, const Shape& shape) const {
    const detail::AxisSet set = is_all_ ? ~0U : detail::checked_axes(op, axes_, shape);
    Axes axes;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (detail::contains(set, axis)) axes.push_back(axis);
    }
    return axes;
  }

 private:
  Axes axes_;
  bool is_all_ = true;
};

namespace detail {

inline std::int64_t reduced_count(const Shape& shape, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) count *= shape[static_cast<int>(axis)];
  return count;
}

/// The result has `accumulator` as its dtype.
[[gnu::noinline]] inline Tensor reduce(Op op, const Tensor& x, const Over& over, Reduced reduced,
                                       DType accumulator) {
  const Axes axes = over.of(primitive(op).name, x.shape());
  Tensor result;
  if (reduced_count(x.shape(), axes) == 0 && (op == Op::sum || op == Op::prod)) {
    Spec spec{accumulator, x.shape()};
    for (const std::int64_t axis : axes) spec.shape[static_cast<int>(axis)] = 1;
    Runtime& runtime = *x.state().runtime;
    result = filled(runtime, spec, op == Op::sum ? 0 : 1,
                    &runtime.place({.op = op}, std::array{&x}, nullptr));
  } else {
    result = apply_op({.op = op, .dtype = accumulator, .ints = axes}, x);
  }
  return reduced == keepdims ? result : squeeze(result, axes);
}

inline Tensor accumulate(Op op, const Tensor& x, const Over& over, Reduced reduced) {
  const DType dtype = x.dtype();
  if (is_floating(dtype)) return astype(reduce(op, x, over, reduced, widened(dtype)), dtype);
  return reduce(op, x, over, reduced, is_unsigned_integer(dtype) ? uint64 : int64);
}

inline Tensor extreme(Op op, const Tensor& x, const Over& over, Reduced reduced) {
  return astype(reduce(op, x, over, reduced, widened(x.dtype())), x.dtype());
}

}  // namespace detail

/// Integers and bools add up in 64 bits, and 16-bit floats in float32.
inline Tensor sum(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  return detail::accumulate(Op::sum, x, axes, reduced);
}
inline Tensor prod(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  return detail::accumulate(Op::prod, x, axes, reduced);
}
/// NaN if any element is. An empty axis is an error.
inline Tensor max(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  return detail::extreme(Op::max, x, axes, reduced);
}
/// NaN if any element is. An empty axis is an error.
inline Tensor min(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  return detail::extreme(Op::min, x, axes, reduced);
}

/// Integers and bools give float32. An empty axis gives NaN.
inline Tensor mean(const Tensor& x, const Over& axes = {}, Reduced reduced = dropdims) {
  const std::int64_t count = detail::reduced_count(x.shape(), axes.of("mean", x.shape()));
  const DType result = is_floating(x.dtype()) ? x.dtype() : float32;
  return astype(detail::reduce(Op::sum, x, axes, reduced, widened(result)) / count, result);
}

namespace detail {

inline Tensor search(Builtin op, const Tensor& x, std::int64_t axis, Reduced reduced) {
  const Tensor found = along_axis(op, x, axis);
  return reduced == keepdims ? found : squeeze(found, axis);
}

}  // namespace detail

/// The int64 index of the first largest element, or of the first NaN.
inline Tensor argmax(const Tensor& x, std::int64_t axis, Reduced reduced = dropdims) {
  return detail::search(detail::Builtin::argmax, x, axis, reduced);
}
inline Tensor argmax(const Tensor& x) { return argmax(reshape(x, {x.size()}), 0); }

/// The int64 index of the first smallest element, or of the first NaN.
inline Tensor argmin(const Tensor& x, std::int64_t axis, Reduced reduced = dropdims) {
  return detail::search(detail::Builtin::argmin, x, axis, reduced);
}
inline Tensor argmin(const Tensor& x) { return argmin(reshape(x, {x.size()}), 0); }

}  // namespace rt
