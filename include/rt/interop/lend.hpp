#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include <rt/core/context.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/interop/streams.hpp>

/// A tensor's memory for the application. See docs/interop.md.
namespace rt {
namespace detail {

/// The handle that has the elements of `x`, once they are computed or queued on its device.
inline Tensor concrete(std::string_view op, const Tensor& x) {
  Runtime& runtime = *x.state().runtime;
  check_usable(op, x.state(), runtime, 0);
  return runtime.value_of(x);
}

/// A dense copy of a concrete tensor, which no tape or trace sees.
inline Tensor dense_copy(const Tensor& x) {
  Runtime& runtime = *x.state().runtime;
  const Scope eagerly(runtime, {.context = &runtime.eager(), .execution = Execution::sync});
  return apply_op({.op = Op::copy, .device = &x.device()}, x);
}

/// Whether a concrete tensor steps by less than `least` along any axis that has a step.
inline bool has_stride_below(std::int64_t least, const Tensor& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] > 1 && x.state().strides[axis] < least) return true;
  }
  return false;
}

/// The same as `concrete`, for elements that the host can read as `dtype`.
inline Tensor readable(std::string_view op, const Tensor& x, DType dtype) {
  if (x.dtype() != dtype) {
    fail(Code::invalid_argument, op, ": asked for ", dtype, " from a tensor of ", x.dtype(),
         "; convert it with astype first");
  }
  Tensor value = concrete(op, x);
  if (value.device().space() != MemorySpace::host) {
    fail(Code::invalid_argument, op, ": the tensor ", x.spec(), " is on ", x.device().name(),
         "; bring it over with to(\"CPU\")");
  }
  return value;
}

/// Holds a device's tensor for a stream that may be using it, past the end of the handle.
inline std::shared_ptr<const Tensor> kept_for(Stream stream, const Tensor& value) {
  const auto give_back = [stream](const Tensor* kept) {
    try {
      device_waits_for(kept->device(), stream);
    } catch (...) {  // NOLINT(*-empty-catch): a failed device reuses nothing
    }
    delete kept;
  };
  return {new Tensor(value), give_back};
}

}  // namespace detail

/// The elements of a host tensor in row-major order, which it keeps alive. It is a contiguous
/// range, and so converts to a `std::span<const T>` that lasts as long as it does.
template <Element T>
class HostSpan {
 public:
  /// Copies only a strided view. `T` must match the dtype.
  explicit HostSpan(const Tensor& x) : tensor_(detail::readable("to_span", x, dtype_of<T>())) {
    if (!tensor_.state().dense) tensor_ = detail::dense_copy(tensor_);
  }

  [[nodiscard]] const T* data() const { return std::bit_cast<const T*>(tensor_.state().data); }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(tensor_.size()); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] const T* end() const { return data() + size(); }
  const T& operator[](std::size_t index) const { return data()[index]; }

 private:
  Tensor tensor_;
};

template <Element T>
[[nodiscard]] HostSpan<T> to_span(const Tensor& x) {
  return HostSpan<T>(x);
}

/// The memory of a tensor on any device, valid while this or a copy of it lives.
struct Loan {
  void* data = nullptr;  ///< The element at index 0.
  Spec spec;
  Strides strides;
  const AbstractDevice* device = nullptr;
  std::shared_ptr<const void> keeper;
};

/// Gives out the memory of `x`, which from now on counts as borrowed: a write to it shows in every
/// tensor that shares it. With no stream, this waits for the device, and the borrower's work must
/// be done when the loan ends. With one, events order both ends, and the stream must outlive the
/// loan.
[[nodiscard]] inline Loan lend(const Tensor& x, std::optional<Stream> stream = {}) {
  const Tensor value = detail::concrete("lend", x);
  detail::check_addressable("lend", value.device());
  const detail::Target& device = detail::Target::of(value.device());
  // The borrower's writes come after all that was asked to read the tensor so far.
  detail::Runtime& runtime = *value.state().runtime;
  runtime.drain();
  runtime.expose(value);
  if (Lanes* lanes = device.lanes())
    lanes->hold(Lane::compute, *lanes->record(Lane::download, false));
  if (stream) {
    stream_waits_for(*stream, device);
  } else {
    device.synchronize();
  }
  return {value.state().data, value.spec(), value.state().strides, &device,
          stream ? detail::kept_for(*stream, value) : std::make_shared<const Tensor>(value)};
}

}  // namespace rt
